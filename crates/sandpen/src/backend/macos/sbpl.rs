//! Writes Seatbelt's profile language. No byte of a path is ever read as code.

use std::fmt::Write;
use std::path::Path;

use crate::{Error, ErrorKind};

/// The profile reader's buffer for one literal has 1,024 bytes.
const LONGEST_LITERAL: usize = 1000;
/// The kernel can't name a longer path to Seatbelt.
const LONGEST_PATH: usize = 1023;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Allow,
    Deny,
    /// Denies, with the error for a file that isn't there.
    Conceal,
}

pub struct Profile {
    pub text: String,
    /// The values of `P0`, `P1` and so on: the strings that would need quoting, or are too long.
    pub parameters: Vec<Vec<u8>>,
    /// Ends the log's line for each denial.
    tag: String,
}

impl Profile {
    /// `tag` is plain text of sandpen's own.
    pub fn new(tag: &str) -> Self {
        let text = format!("(version 1)\n(deny default (with message \"{tag}\"))\n");
        Self { text, parameters: Vec::new(), tag: tag.into() }
    }

    pub fn heading(&mut self, words: &str) {
        let _ = writeln!(self.text, "\n;; {words}");
    }

    /// A rule with no filter would match everything, so none is written.
    pub fn rule(&mut self, action: Action, operations: &str, filters: &[String]) {
        let filters: String = filters.iter().flat_map(|filter| ["\n  ", filter]).collect();
        let _ = match action {
            _ if filters.is_empty() => Ok(()),
            Action::Allow => writeln!(self.text, "(allow {operations}{filters})"),
            Action::Deny => writeln!(self.text, "(deny {operations}{filters}\n  (with message \"{}\"))", self.tag),
            Action::Conceal => writeln!(self.text, "(deny {operations}{filters}\n  (with errno ENOENT))"),
        };
    }

    /// `kind` is `literal` or `subpath`.
    pub fn path(&mut self, kind: &str, path: &Path) -> Result<String, Error> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() > LONGEST_PATH {
            let start: String = path.to_string_lossy().chars().take(80).collect();
            let problem = format!("{start}… is longer than Seatbelt's limit of 1,023 bytes; name a folder above it");
            return Err(Error::new(ErrorKind::Policy, problem));
        }
        // `subpath` refuses a slash at the end.
        let bytes = bytes.strip_suffix(b"/").filter(|rest| !rest.is_empty()).unwrap_or(bytes);
        Ok(format!("({kind} {})", self.string(bytes, "", b"\"\\")))
    }

    pub fn regex(&mut self, expression: &[u8]) -> String {
        format!("(regex {})", self.string(expression, "#", b"\""))
    }

    fn string(&mut self, bytes: &[u8], lead: &str, special: &[u8]) -> String {
        if bytes.len() <= LONGEST_LITERAL
            && bytes.iter().all(|byte| matches!(byte, b' '..=b'~') && !special.contains(byte))
        {
            return format!("{lead}\"{}\"", String::from_utf8_lossy(bytes));
        }
        self.parameters.push(bytes.into());
        format!("(param \"P{}\")", self.parameters.len() - 1)
    }

    /// The arguments that give `sandbox-exec` the parameters.
    #[cfg(target_os = "macos")]
    pub fn definitions(&self) -> Vec<std::ffi::OsString> {
        let define = |(index, value): (usize, &Vec<u8>)| [format!("P{index}=").as_bytes(), value].concat();
        let definitions = self.parameters.iter().enumerate().map(define);
        definitions.flat_map(|bytes| ["-D".into(), std::os::unix::ffi::OsStringExt::from_vec(bytes)]).collect()
    }

    /// The text, with the parameters as comments.
    pub fn shown(&self) -> String {
        let comment = |(index, value): (usize, &Vec<u8>)| format!(";; -D P{index}=$'{}'\n", value.escape_ascii());
        self.text.clone() + &self.parameters.iter().enumerate().map(comment).collect::<String>()
    }
}

/// A regular expression for exactly this text, or with `fold_case` for it in any letter case.
pub fn escaped(text: &[u8], fold_case: bool) -> Vec<u8> {
    let one = |&byte: &u8| match byte {
        _ if br"\.+*?()|[]{}^$".contains(&byte) => vec![b'\\', byte],
        _ if fold_case && byte.is_ascii_alphabetic() => {
            vec![b'[', byte.to_ascii_lowercase(), byte.to_ascii_uppercase(), b']']
        }
        _ => vec![byte],
    };
    text.iter().flat_map(one).collect()
}
