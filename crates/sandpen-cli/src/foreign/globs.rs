//! The other tools' path patterns, which also have `?`, `[…]`, and `**` next to other text.

pub use sandpen_policy::pattern::spread;

/// The one path that this names, if it is no pattern. `folder/**` is the folder.
pub fn plain(path: &str) -> Option<&str> {
    let path = trimmed(path);
    (!path.contains(['*', '?']) && !has_class(path)).then_some(path)
}

pub fn trimmed(glob: &str) -> &str {
    match glob.strip_suffix("/**") {
        Some("") => "/",
        folder => folder.unwrap_or(glob),
    }
}

pub fn needs_more_than_stars(glob: &str) -> bool {
    glob.contains('?') || has_class(glob)
}

fn has_class(glob: &str) -> bool {
    glob.split_once('[').is_some_and(|(_, rest)| rest.contains(']'))
}

/// Patterns of sandpen's that together match all that `glob` does, and more only where it has `?` or `[…]`.
pub fn covering(glob: &str) -> Vec<String> {
    spread(trimmed(glob)).iter().map(|glob| glob.split('/').map(with_stars).collect::<Vec<_>>().join("/")).collect()
}

fn with_stars(name: &str) -> String {
    if !needs_more_than_stars(name) {
        return name.into();
    }
    let (mut stars, mut rest) = (String::new(), name);
    let last_close = name.rfind(']').map_or(usize::MAX, |at| name.len() - at);
    while let Some(first) = rest.chars().next() {
        let class = (first == '[' && rest.len() > last_close).then(|| rest.find(']')).flatten();
        let is_wild = class.is_some() || first == '?' || first == '*';
        if !(is_wild && stars.ends_with('*')) {
            stars.push(if is_wild { '*' } else { first });
        }
        rest = &rest[class.map_or(first.len_utf8(), |end| end + 1)..];
    }
    stars
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn richer_patterns_are_covered_by_stars() {
        assert_eq!(covering("~/keys/**"), ["~/keys"]);
        assert_eq!(covering("**/k[0-9]?.pem"), ["**/k*.pem"]);
        assert_eq!(covering("/a/**.pem"), ["/a/*.pem", "/a/*/**/*.pem"]);
        assert_eq!(covering("a[b/é?"), ["a[b/é*"]);
        assert_eq!(covering(&"a**".repeat(1000)).len(), 8);
    }
}
