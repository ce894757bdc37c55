//! The other tools' path patterns, which also have `?`, `[…]`, and `**` next to other text.

/// A pattern with more `**` next to other text than this is cut short at the next one.
const SPLITS: usize = 3;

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

/// The same matches, with each `**` a name of its own.
pub fn spread(glob: &str) -> Vec<String> {
    let mut done = vec![String::new()];
    for (index, name) in glob.split('/').enumerate() {
        let pieces: Vec<_> = if name == "**" { vec![name] } else { name.split("**").collect() };
        done.iter_mut().for_each(|path| path.extend([if index == 0 { "" } else { "/" }, pieces[0]]));
        for piece in &pieces[1..] {
            if done.len() >= 1 << SPLITS {
                return done.into_iter().map(|path| path + "*").collect();
            }
            let piece = piece.trim_start_matches('*');
            done = done.iter().flat_map(|path| [format!("{path}*{piece}"), format!("{path}*/**/*{piece}")]).collect();
        }
    }
    done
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
