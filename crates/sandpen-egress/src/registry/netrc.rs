//! `.netrc`, where pip, uv and Go look for a host's login.

/// Only the entry for this very host: a `default` entry was not meant for it.
pub(super) fn login(netrc: &str, host: &str) -> Option<String> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    let mut entries = words.split(|word| matches!(*word, "machine" | "default"));
    let entry = entries.find(|entry| entry.first().is_some_and(|name| name.eq_ignore_ascii_case(host)))?;
    let field = |name| entry[1..].chunks_exact(2).find(|pair| pair[0] == name).map(|pair| pair[1].trim_matches('"'));
    Some(format!("{}:{}", field("login").unwrap_or_default(), field("password")?))
}

/// `None` for a login that the format can't hold.
pub(super) fn entry(host: &str, login: &str) -> Option<String> {
    let is_word = |text: &str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "\"#\\".contains(c));
    let (user, password) = login.split_once(':').filter(|(user, password)| is_word(user) && is_word(password))?;
    Some(format!("machine {host} login {user} password {password}\n"))
}
