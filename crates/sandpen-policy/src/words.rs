//! A rough reading of a command line, to guess which files it names. It runs nothing, and no verdict rests on it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::Plan;
use crate::catalog::COMMAND_LEADS;

/// A program with its arguments.
#[derive(Debug, Default, PartialEq)]
pub struct Simple {
    pub words: Vec<String>,
    /// Where `>` sends its output.
    pub outputs: Vec<String>,
}

impl Simple {
    /// The program and its arguments, without the keywords and variables before them.
    pub fn call(&self) -> &[String] {
        let is_lead = |word: &&String| COMMAND_LEADS.contains(&word.as_str()) || word.contains('=');
        &self.words[self.words.iter().take_while(is_lead).count()..]
    }

    /// The program's name without its folder.
    pub fn program(&self) -> Option<&str> {
        self.call().first()?.rsplit('/').next()
    }
}

/// The commands in `argv`: itself, or those in the line that it gives to a shell.
pub fn commands(argv: &[OsString]) -> Vec<Simple> {
    let whole = Simple { words: argv.iter().map(|word| word.to_string_lossy().into()).collect(), outputs: Vec::new() };
    let takes_line = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    let mut rest = whole.call().iter().skip_while(|word| !takes_line(word)).skip(1).filter(|word| *word != "--");
    match rest.next().filter(|_| whole.program().is_some_and(|name| name.ends_with("sh"))) {
        Some(line) => {
            split(line).into_iter().chain([Simple { words: rest.cloned().collect(), outputs: vec![] }]).collect()
        }
        None => vec![whole],
    }
}

fn split(line: &str) -> Vec<Simple> {
    let (mut all, mut now) = (Vec::new(), Simple::default());
    let (mut word, mut quote, mut is_output) = (String::new(), None, false);
    let mut chars = line.chars().chain(['\n']).peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(end), _) if c == end => quote = None,
            (None | Some('"'), '\\') => word.extend(chars.next().filter(|&next| next != '\n')),
            (None, '\'' | '"') => quote = Some(c),
            (None, '#') if word.is_empty() => while chars.next_if(|&next| next != '\n').is_some() {},
            (None, _) if c.is_whitespace() || ";|&()<>`".contains(c) => {
                if !word.is_empty() {
                    let list = if std::mem::take(&mut is_output) { &mut now.outputs } else { &mut now.words };
                    list.push(std::mem::take(&mut word));
                }
                is_output |= c == '>';
                if "\n;|&()`".contains(c) && !(c == '&' && is_output) {
                    all.push(std::mem::take(&mut now));
                }
            }
            _ => word.push(c),
        }
    }
    all.push(now);
    all.retain(|command| *command != Simple::default());
    all
}

/// The parts of a text that could each be a path, as in `--in=a`, `-Ia` or `open('a')`.
pub fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| c.is_whitespace() || "\"'`=:,;|&<>()[]".contains(c));
    let bare = pieces.map(|piece| piece.strip_prefix('-').and_then(|rest| rest.get(1..)).unwrap_or(piece));
    bare.map(|piece| piece.trim_start_matches('@')).filter(|piece| !piece.is_empty())
}

impl Plan {
    /// The path that a word stands for in the folder `from`, with `~` or a variable at its start filled in.
    pub fn path_named(&self, word: &str, from: &Path) -> PathBuf {
        let (first, rest) = word.split_once('/').unwrap_or((word, ""));
        let variable = first.strip_prefix('$').map(|name| OsStr::new(name.trim_matches(['{', '}'])));
        match variable.and_then(|name| self.env.get(name)) {
            _ if first == "~" => self.home.join(rest),
            Some(value) => from.join(value).join(rest),
            None => from.join(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_falls_into_programs_arguments_and_outputs() {
        let line = "A=1 /bin/cat 'a b' c\\ d >out 2>&1 && if x \"$y\"; then :; fi # z";
        let found = commands(&["bash", "-lc", "--", line].map(Into::into));
        assert_eq!(found.iter().filter_map(Simple::program).collect::<Vec<_>>(), ["cat", "x", ":"]);
        assert_eq!(found[0].call()[1..3], ["a b", "c d"]);
        assert_eq!(found[0].outputs, ["out", "1"]);
        assert_eq!(pieces("-I/a --b=c open('d')").collect::<Vec<_>>(), ["/a", "b", "c", "open", "d"]);
    }
}
