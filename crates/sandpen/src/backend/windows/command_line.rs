//! What a new process is given on Windows: one line in place of arguments, and one block in place of variables.

use std::collections::BTreeMap;
use std::io;

/// Text as Windows has it, which need not be valid Unicode.
pub type Wide = Vec<u16>;

const QUOTE: u16 = b'"' as u16;
const BACKSLASH: u16 = b'\\' as u16;
const LONGEST_LINE: usize = 32_766;
const USUAL_ENDINGS: &str = ".COM;.EXE;.BAT;.CMD";

pub fn wide(text: &str) -> Wide {
    text.encode_utf16().collect()
}

fn has_any(word: &[u16], of: &str) -> bool {
    of.encode_utf16().any(|unit| word.contains(&unit))
}

fn ends_with(word: &[u16], end: &str) -> bool {
    String::from_utf16_lossy(word).to_ascii_lowercase().ends_with(end)
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}

/// Only cmd.exe can run such a file.
pub fn is_script(program: &[u16]) -> bool {
    // Windows drops dots and spaces from the end of a name.
    let name = String::from_utf16_lossy(program).trim_end_matches(['.', ' ']).to_ascii_lowercase();
    name.ends_with(".bat") || name.ends_with(".cmd")
}

/// The file names that a program's name may stand for, in order. `endings` is PATHEXT.
pub fn file_names(program: &str, endings: Option<&str>) -> Vec<String> {
    let runnable = |ending: &&str| USUAL_ENDINGS.split(';').any(|usual| usual.eq_ignore_ascii_case(ending));
    let endings: Vec<_> = endings.unwrap_or(USUAL_ENDINGS).split(';').filter(runnable).collect();
    if program.rfind('.').is_some_and(|dot| runnable(&&program[dot..])) {
        return vec![program.into()];
    }
    endings.iter().map(|ending| format!("{program}{}", ending.to_ascii_lowercase())).collect()
}

/// A word as the C runtime reads it back: backslashes are special only before a quote.
fn quoted(word: &[u16]) -> Wide {
    let (mut text, mut backslashes) = (vec![QUOTE], 0);
    for &unit in word {
        if unit == QUOTE {
            text.extend(std::iter::repeat_n(BACKSLASH, backslashes + 1));
        }
        backslashes = if unit == BACKSLASH { backslashes + 1 } else { 0 };
        text.push(unit);
    }
    text.extend(std::iter::repeat_n(BACKSLASH, backslashes).chain([QUOTE]));
    text
}

/// The line that starts `program`, a file's full path, with these arguments.
pub fn line(program: &[u16], arguments: &[Wide]) -> io::Result<Wide> {
    let all = || [program].into_iter().chain(arguments.iter().map(Vec::as_slice));
    if all().any(|word| word.contains(&0)) {
        return Err(invalid("an argument has a NUL in it"));
    }
    let words = |arguments: &[Wide], needs_quotes: &str| {
        let word =
            |word: &Wide| if word.is_empty() || has_any(word, needs_quotes) { quoted(word) } else { word.clone() };
        let words: Vec<_> = [quoted(program)].into_iter().chain(arguments.iter().map(word)).collect();
        words.join(&u16::from(b' '))
    };
    // cmd.exe has rules of its own. With /s it takes off the outer quotes, and reads the rest as it stands.
    let for_cmd = |start: Wide, text: &[u16]| [&start[..], &wide(" /s /c \""), text, &[QUOTE]].concat();
    let line = match arguments {
        _ if is_script(program) => {
            if all().any(|word| has_any(word, "\"%\r\n")) {
                return Err(invalid(
                    "cmd.exe would take a quote, a `%` or a line break in a script's argument for code",
                ));
            }
            for_cmd(wide("cmd.exe /d /v:off"), &words(arguments, " \t&|<>^(),;=!"))
        }
        [options @ .., switch, text]
            if ends_with(program, r"\cmd.exe") && switch.len() == 2 && ends_with(switch, "/c") =>
        {
            for_cmd(words(options, " \t"), text)
        }
        // The runtimes of Cygwin and Git for Windows expand more than the C runtime does, but not within quotes.
        _ => words(arguments, " \t\n\r\x0b\"'*?[{~"),
    };
    if line.len() > LONGEST_LINE {
        return Err(invalid("the command line is longer than Windows's limit of 32,766 characters"));
    }
    Ok(line)
}

/// Sorted, as Windows wants it. Of two names that differ only in letter case, the later counts.
pub fn environment(variables: impl IntoIterator<Item = (Wide, Wide)>) -> io::Result<Wide> {
    let mut sorted = BTreeMap::new();
    for (name, value) in variables {
        // cmd.exe keeps each drive's current directory under a name such as `=C:`.
        if name.is_empty() || has_any(&name[1..], "=") || name.contains(&0) || value.contains(&0) {
            return Err(invalid("a variable has an empty name, `=` in its name, or a NUL"));
        }
        let entry = [&name[..], &wide("="), &value, &[0]].concat();
        sorted.insert(wide(&String::from_utf16_lossy(&name).to_uppercase()), entry);
    }
    let end = if sorted.is_empty() { &[0, 0][..] } else { &[0] };
    Ok(sorted.into_values().flatten().chain(end.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(program: &str, arguments: &[&str]) -> io::Result<String> {
        let arguments: Vec<_> = arguments.iter().copied().map(wide).collect();
        line(&wide(program), &arguments).map(|line| String::from_utf16(&line).unwrap())
    }

    #[test]
    fn arguments_are_quoted_as_the_c_runtime_reads_them() {
        for (argument, expected) in [
            ("plain", "plain"),
            ("", r#""""#),
            ("two words", r#""two words""#),
            ("tab\tand\nline", "\"tab\tand\nline\""),
            (r#"say "hi""#, r#""say \"hi\"""#),
            (r"C:\dir\", r"C:\dir\"),
            (r"C:\my dir\", r#""C:\my dir\\""#),
            (r#"a\"b"#, r#""a\\\"b""#),
            (r#"a\\"b"#, r#""a\\\\\"b""#),
            (r"a\\b c", r#""a\\b c""#),
            ("*.rs", r#""*.rs""#),
            ("%PATH%&^", "%PATH%&^"),
            ("é😀", "é😀"),
        ] {
            assert_eq!(
                line_of(r"C:\My Tools\x.exe", &[argument]).unwrap(),
                format!(r#""C:\My Tools\x.exe" {expected}"#)
            );
        }
        assert!(line(&wide("x.exe"), &[vec![0xd800]]).unwrap().ends_with(&[0xd800]));
    }

    #[test]
    fn a_script_goes_through_cmd_with_its_operators_in_quotes() {
        for (arguments, expected) in [
            (&["run", "build"][..], "run build"),
            (&["a&calc", "x|y", "<in", "!v!"], r#""a&calc" "x|y" "<in" "!v!""#),
            (&["", "k=v"], r#""" "k=v""#),
        ] {
            let expected = format!(r#"cmd.exe /d /v:off /s /c ""C:\n\npm.CMD" {expected}""#);
            assert_eq!(line_of(r"C:\n\npm.CMD", arguments).unwrap(), expected);
        }
        for argument in ["\"&calc", "%PATH%", "a\ncalc", "a\rb"] {
            assert!(line_of(r"C:\n\x.bat. ", &[argument]).is_err(), "{argument:?}");
        }
    }

    #[test]
    fn a_line_for_cmd_arrives_as_it_was_written() {
        let line = line_of(r"C:\Windows\System32\CMD.EXE", &["/d", "/C", r#"echo "a b" & dir"#]).unwrap();
        assert_eq!(line, r#""C:\Windows\System32\CMD.EXE" /d /s /c "echo "a b" & dir""#);
    }

    #[test]
    fn a_nul_or_too_long_a_line_is_refused() {
        assert!(line_of("x.exe", &["a\0b"]).unwrap_err().to_string().contains("NUL"));
        assert!(line_of("x.exe", &[&"a".repeat(32_758)]).is_ok());
        assert!(line_of("x.exe", &[&"a".repeat(32_759)]).unwrap_err().to_string().contains("32,766"));
    }

    #[test]
    fn a_name_stands_for_the_files_that_can_be_run() {
        assert_eq!(file_names("npm", Some(".EXE;.JS;.CMD")), ["npm.exe", "npm.cmd"]);
        assert_eq!(file_names("Git.Exe", None), ["Git.Exe"]);
        assert_eq!(file_names("python3.12", None)[1], "python3.12.exe");
    }

    #[test]
    fn variables_are_sorted_and_each_is_there_once() {
        let block = |pairs: &[(&str, &str)]| environment(pairs.iter().map(|(name, value)| (wide(name), wide(value))));
        assert_eq!(
            block(&[("B", "1"), ("PATH", "old"), ("Path", "new"), ("a", "")]).unwrap(),
            wide("a=\0B=1\0Path=new\0\0")
        );
        assert_eq!(block(&[]).unwrap(), [0, 0]);
        assert_eq!(block(&[("=C:", "C:")]).unwrap(), wide("=C:=C:\0\0"));
        assert!(block(&[("A=B", "")]).is_err() && block(&[("A", "\0")]).is_err());
    }
}
