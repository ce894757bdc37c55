//! One program with its arguments, and the usual ways to read options from them.

pub(crate) struct Call<'a> {
    /// The name without its folder or `.exe`, in lower case, as some file systems ignore case.
    pub program: &'a str,
    pub args: &'a [String],
    /// The options that take a value, as the catalog lists them.
    pub valued: &'a [&'a str],
}

pub(crate) fn program_name(path: &str) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path).to_lowercase();
    name.strip_suffix(".exe").map(str::to_owned).unwrap_or(name)
}

/// Whether `word` is `option`, alone, in a cluster such as `-rf`, or with `=value`.
pub(crate) fn has_option(word: &str, option: &str) -> bool {
    match (option.as_bytes(), word.as_bytes()) {
        ([b'-', letter], [b'-', cluster @ ..]) if *letter != b'-' => {
            cluster.iter().take_while(|byte| byte.is_ascii_alphanumeric()).any(|byte| byte == letter)
        }
        _ => word.strip_prefix(option).is_some_and(|rest| rest.is_empty() || rest.starts_with('=')),
    }
}

impl<'a> Call<'a> {
    /// Whether the word after this one is its value, as in `-u root` and `-Eu root`.
    fn takes_next(&self, word: &str) -> bool {
        let is_valued_letter = |c| self.valued.iter().any(|option| option.len() == 2 && option.ends_with(c));
        self.valued.contains(&word)
            || (!word.starts_with("--") && word.find(|c| c != '-' && is_valued_letter(c)) == Some(word.len() - 1))
    }

    /// The places of the arguments that are neither options nor their values.
    pub fn operand_places(&self) -> impl Iterator<Item = usize> {
        let (mut is_value, mut past_options) = (false, false);
        (0..self.args.len()).filter(move |place| {
            let word = &self.args[*place];
            if std::mem::take(&mut is_value) {
                return false;
            }
            if past_options || word == "-" || !(word.starts_with('-') || self.valued.contains(&word.as_str())) {
                return true;
            }
            past_options = word == "--";
            is_value = self.takes_next(word);
            false
        })
    }

    pub fn operands(&self) -> impl Iterator<Item = &'a str> {
        self.operand_places().map(|place| self.args[place].as_str())
    }

    /// The call cut before its first operand, and the words from there on.
    pub fn split_options(&self) -> (Call<'a>, &'a [String]) {
        let (args, rest) = self.args.split_at(self.operand_places().next().unwrap_or(self.args.len()));
        (Call { args, ..*self }, rest)
    }

    pub fn has(&self, options: &[&str]) -> bool {
        self.args.iter().any(|word| options.iter().any(|option| has_option(word, option)))
    }

    /// The values of an option: `-o x`, `-sSo x`, `-ox`, `--output x` or `--output=x`.
    pub fn values(&self, options: &[&str]) -> Vec<&'a str> {
        let value = |place: usize, option: &str| {
            let word = self.args[place].as_str();
            let next = self.args.get(place + 1).map(String::as_str);
            if word == option {
                return next;
            }
            let Some(letter) = option.strip_prefix('-').filter(|letter| letter.len() == 1) else {
                return word.strip_prefix(option)?.strip_prefix('=');
            };
            let (before, after) = word.strip_prefix('-')?.split_once(letter)?;
            let is_cluster = before.chars().all(|c| c.is_ascii_alphanumeric() && !self.takes_next(&format!("-{c}")));
            if after.is_empty() { next } else { Some(after) }.filter(|_| is_cluster)
        };
        (0..self.args.len()).filter_map(|place| options.iter().find_map(|option| value(place, option))).collect()
    }
}
