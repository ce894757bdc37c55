//! What stays of a setting or a comment, whatever the format.

use std::collections::BTreeSet;

use crate::catalog::{NAME_TABLES, STOCK_COMMENTS};
use crate::secrecy::{could_be_token, looks_random, secret_name, secret_setting, secret_value, shown_value};

/// Each value is searched for each of these, so a huge file must not add without end.
const MOST_TOKENS: usize = 256;

#[derive(Default)]
pub(super) struct Filter {
    /// Whether the file may not be shown as it is.
    pub changed: bool,
    pub doubted: Vec<String>,
    /// The settings that stay, and start like a path or have a variable in them.
    pub places: Vec<(String, String)>,
    /// Conda puts a token in a channel's address, as `/t/TOKEN/`.
    pub has_channels: bool,
    /// The values that had secret names.
    tokens: BTreeSet<String>,
    /// The variables and properties that those values refer to.
    referred: BTreeSet<String>,
}

impl Filter {
    pub fn has_learnt(&self) -> bool {
        !(self.tokens.is_empty() && self.referred.is_empty())
    }

    /// What may be shown of a value, if anything.
    pub fn value(&mut self, name: &str, value: &str) -> Option<String> {
        let shown = self.judge(name, value);
        self.changed |= shown.as_deref() != Some(value);
        let place = shown.as_deref().map(|shown| shown.trim_matches(['"', '\'']));
        if let Some(place) = place.filter(|it| it.starts_with(['/', '~']) || it.contains('$'))
            && self.places.len() < MOST_TOKENS
        {
            self.places.push((name.into(), place.into()));
        }
        shown
    }

    /// Whether a name may be shown. It can be an address with a login, or a token that was pasted on a line by itself.
    pub fn name(&mut self, name: &str) -> bool {
        let is_fit = !(secret_value(name) || self.is_known(name) || !name.contains('/') && looks_random("", name));
        self.changed |= !is_fit;
        is_fit
    }

    pub fn setting(&mut self, name: &str, value: &str) -> Option<String> {
        self.name(name).then(|| self.value(name, value))?
    }

    /// No comment is written out. This only decides whether the file has to be written anew.
    pub fn comment(&mut self, text: &str) {
        self.changed = self.changed || is_suspect_comment(text);
    }

    /// For a parser that doesn't report comments: all that follows a `#` might be one.
    pub fn hash_comments(&mut self, text: &str) {
        text.lines().filter_map(|line| line.split_once('#')).for_each(|(_, comment)| self.comment(comment));
    }

    fn is_known(&self, text: &str) -> bool {
        self.tokens.iter().any(|token| text == token || could_be_token(token) && text.contains(token))
    }

    fn judge(&mut self, name: &str, value: &str) -> Option<String> {
        if secret_setting(name, value) || self.referred.contains(name) {
            self.learn(value);
            return None;
        }
        let value = if self.has_channels { without_channel_token(value) } else { value.into() };
        let check = |text: &str| {
            // Where `#` starts no comment, people write one all the same.
            let remark = text.split_once(" #").is_some_and(|(_, remark)| is_suspect_comment(remark));
            shown_value(name, text).filter(|shown| !(remark || self.is_known(shown) || looks_random(name, shown)))
        };
        let shown = check(&value).or_else(|| {
            // The JVM's other options are of use without the one that has a password.
            let stays = |word: &&str| !word.starts_with("-D") || word.contains(['"', '\'']) || check(word).is_some();
            check(&value.split(' ').filter(stays).collect::<Vec<_>>().join(" "))
        });
        let is_news = !name.is_empty() && !self.is_known(&value) && !self.doubted.iter().any(|known| known == name);
        if shown.is_none() && is_news && self.doubted.len() < MOST_TOKENS {
            self.doubted.push(name.into());
        }
        shown
    }

    fn learn(&mut self, value: &str) {
        let value = value.trim().trim_matches(['"', '\'']);
        let names = value.split('$').skip(1).filter_map(|rest| rest.strip_prefix(['{', '('])?.split(['}', ')']).next());
        self.referred.extend(names.map(Into::into));
        if value.len() >= 6 && !value.starts_with(['$', '/', '~']) && self.tokens.len() < MOST_TOKENS {
            self.tokens.insert(value.into());
        }
    }
}

/// The name to judge a value by, given the keys that lead to it: a secret table makes all in it secret.
pub(super) fn deciding_name<'a>(keys: &[&'a str]) -> &'a str {
    let is_chosen = |at: usize| {
        at > 0 && NAME_TABLES.contains(&keys[at - 1]) || at == 2 && keys[0] == "patch" || keys[at].contains("//")
    };
    // npm's settings for one registry have the form `//HOST/:NAME`.
    let of_registry = |at: usize| Some(keys[at].strip_prefix("//")?.rsplit_once(':')?.1).filter(|it| !it.contains('/'));
    let own = (0..keys.len()).filter_map(|at| of_registry(at).or((!is_chosen(at)).then_some(keys[at])));
    own.clone().find(|key| secret_name(key)).or(own.clone().next_back()).unwrap_or_default()
}

/// Whether a comment could hold a token. In doubt it could: all that follows is that the file is written anew.
pub(crate) fn is_suspect_comment(text: &str) -> bool {
    let text = STOCK_COMMENTS.iter().fold(text.to_owned(), |text, stock| text.replace(stock, ""));
    let names_one = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        words.any(secret_name) && (words.next().is_some() || line.trim_end().ends_with([':', '=', '>']))
    };
    let mut words = text.split(|c: char| c.is_whitespace() || "<>=:/\"'.,".contains(c));
    secret_value(&text) || looks_random("", &text) || text.lines().any(names_one) || words.any(could_be_token) || {
        let has_login = |word: &str| word.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
        text.split_whitespace().any(has_login) || text.contains("/t/")
    }
}

fn without_channel_token(address: &str) -> String {
    match address.split_once("/t/") {
        Some((server, rest)) => [server, rest.find('/').map_or("", |at| &rest[at..])].concat(),
        None => address.into(),
    }
}
