//! A tool's settings file without its tokens.

use std::path::Path;

use crate::secrecy::{secret_name, secret_value, without_logins};

/// The text without secrets, or `None` if it has none.
pub fn redact(path: &Path, text: &str) -> Option<String> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let body = text.trim_start_matches('\u{feff}');
    let clean = match extension.to_str() {
        Some("xml" | "config") => without_logins(&xml(body)),
        Some("toml") => table(body).unwrap_or_default(),
        _ if path.to_string_lossy().ends_with("condarc") => lines(&without_channel_tokens(body)),
        _ => lines(body),
    };
    (clean != body).then_some(clean)
}

/// Conda puts a token in a channel's address, as `/t/TOKEN/`.
fn without_channel_tokens(text: &str) -> String {
    let mut pieces = text.split("/t/");
    let first = pieces.next().unwrap_or_default();
    let after_token = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_alphanumeric() || "-_.".contains(c)));
    std::iter::once(first).chain(after_token).collect()
}

/// `name = value` and `name: value` lines, as ini, properties, YAML and R's files have them.
fn lines(text: &str) -> String {
    let mut clean = String::new();
    let mut continued = false;
    let mut open_quote = None;
    // The indent of a dropped name whose value is in the lines below it.
    let mut block = None;
    let ends = text.split_inclusive('\n');
    // npm and R take a lone CR for the end of a line.
    for line in
        ends.flat_map(|line| if line.ends_with("\r\n") { vec![line] } else { line.split_inclusive('\r').collect() })
    {
        let indent = line.len() - line.trim_start().len();
        block = block.filter(|&outer| indent > outer || line.trim().is_empty());
        if block.is_some() || opens_secret_block(line) {
            block = block.or(Some(indent));
            continue;
        }
        let dropped = if let Some(quote) = open_quote {
            open_quote = open_quote.filter(|_| !line.contains(quote));
            true
        } else if continued {
            true
        } else if let Some(kept) = setting(line) {
            clean.push_str(&kept);
            false
        } else {
            open_quote =
                ['"', '\''].into_iter().find(|&quote| line.contains('=') && line.matches(quote).count() % 2 == 1);
            open_quote = open_quote.filter(|_| !line.trim_start().starts_with(['#', ';']));
            true
        };
        continued = dropped && line.trim_end().ends_with('\\');
    }
    clean
}

fn opens_secret_block(line: &str) -> bool {
    let head = line.trim_end().trim_end_matches(['>', '|', '-', '+']).trim();
    let is_name =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-:".contains(c)) && secret_name(name);
    head.strip_suffix([':', '=']).is_some_and(|name| is_name(name.trim_end()))
}

/// What may be shown of one line.
fn setting(line: &str) -> Option<String> {
    let line = without_logins(line);
    // In code, dropping a line would break the rest: empty the strings that are assigned to secret names.
    let is_code = line.contains('(') || line.trim_end().ends_with([',', ')']);
    let line = if is_code { blank_strings(&line) } else { line };
    let head = line.split_once('=').or_else(|| line.split_once(": ")).or_else(|| line.trim().split_once(' '));
    let named = head.is_some_and(|(name, value)| {
        // npm's names start with a registry's address, whose words mean nothing.
        let name = name.rsplit_once("/:").map_or(name, |(_, name)| name);
        secret_name(name) && !value.trim_start().starts_with("\"\"") && !value.trim().is_empty()
    });
    (!named && !secret_value(&line.replace("\"\"", " "))).then_some(line)
}

fn blank_strings(line: &str) -> String {
    let mut clean = String::new();
    let mut rest = line;
    while let Some((before, quote, after)) =
        rest.find(['"', '\'']).map(|at| (&rest[..at], &rest[at..=at], &rest[at + 1..]))
        && let Some((string, after)) = after.split_once(quote)
    {
        let name = before.rsplit(['(', ',']).next().unwrap_or_default();
        let secret = secret_name(name) || secret_value(string);
        clean.extend(if secret { [before, "\"", "", "\""] } else { [before, quote, string, quote] });
        rest = after;
    }
    clean + rest
}

fn table(text: &str) -> Option<String> {
    fn keep(value: &mut toml::Value) -> bool {
        match value {
            toml::Value::Table(table) => table.retain(|name, value| !secret_name(name) && keep(value)),
            toml::Value::Array(items) => items.retain_mut(keep),
            toml::Value::String(text) => {
                *text = without_logins(text);
                return !secret_value(text);
            }
            _ => {}
        }
        true
    }
    let original = toml::Value::Table(text.parse().ok()?);
    let mut value = original.clone();
    keep(&mut value);
    // Comments can hold old tokens, too.
    if value == original && lines(text) == text { Some(text.into()) } else { toml::to_string(&value).ok() }
}

/// Drops the elements that hold secrets, in Maven's and NuGet's settings.
fn xml(text: &str) -> String {
    let mut clean = String::new();
    let mut rest = text;
    while let Some((before, from_tag)) = rest.find('<').map(|at| rest.split_at(at))
        && let Some((tag, after)) = from_tag[1..].split_once('>')
    {
        clean.push_str(if secret_value(&without_logins(before)) { "" } else { before });
        let name = tag.split([' ', '\t', '\r', '\n', '/']).next().unwrap_or_default();
        let key = tag.split("key=\"").nth(1).and_then(|key| key.split('"').next()).unwrap_or_default();
        rest = after;
        if !(secret_name(name) || secret_name(key) || name == "httpHeaders") {
            if name.starts_with("!--") && tag.contains('<') {
                // A comment that holds elements may hold a secret one.
                rest = from_tag.split_once("-->").map_or("", |(_, after)| after);
            } else {
                clean.extend(["<", tag, ">"]);
            }
        } else if !tag.ends_with('/') {
            rest = after.split_once(&format!("</{name}>")).map_or("", |(_, after)| after);
        }
    }
    clean + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_go_and_other_settings_stay() {
        for (name, text, expected) in [
            (".npmrc", "fund=false\r\n//auth.test/:_authToken=S\r\n", "fund=false\r\n"),
            (
                ".npmrc",
                "\u{feff}_auth = S\n;_password=S\nregistry=https://me:S@r.test/\n",
                "registry=https://r.test/\n",
            ),
            (".Renviron", "GITHUB_PAT='S\nS'\nR_LIBS_USER=~/R\n", "R_LIBS_USER=~/R\n"),
            (".Rprofile", "Sys.setenv(A = 'a',\n  API_KEY = 'S')\n", "Sys.setenv(A = 'a',\n  API_KEY = \"\")\n"),
            (".yarnrc.yml", "npmAuthToken: S\nnodeLinker: pnp\n", "nodeLinker: pnp\n"),
            (".yarnrc.yml", "a:\n  npmAuthToken: >-\n    S\n  npmAuthIdent:\n    S\n  b: 1\n", "a:\n  b: 1\n"),
            (".npmrc", "fund=false\r//auth.test/:_authToken=S\r", "fund=false\r"),
            ("pip.conf", "index-url = https://me:S/S@p.test:8/\n", "index-url = https://p.test:8/\n"),
            ("gradle.properties", "repoPassword=S\\\n  S\nx=1\n", "x=1\n"),
            ("config.toml", "[registries]\na = { index = 'i', token = 'S' }\n", "[registries.a]\nindex = \"i\"\n"),
            (
                "settings.xml",
                "<s><id>a</id><password>S</password><!-- <password>S</password> --></s>",
                "<s><id>a</id></s>",
            ),
            (
                "NuGet.Config",
                "<c><add key=\"ClearTextPassword\" value=\"S\" /><add key=\"a\" /></c>",
                "<c><add key=\"a\" /></c>",
            ),
        ] {
            assert_eq!(redact(Path::new(name), text).as_deref(), Some(expected), "{name}");
        }
    }

    #[test]
    fn a_file_without_secrets_is_left_alone() {
        assert_eq!(redact(Path::new(".npmrc"), "registry=https://r.test/\nsave-exact=true\n"), None);
        assert_eq!(redact(Path::new("config.toml"), "# mine\n[build]\njobs = 2\n"), None);
    }
}
