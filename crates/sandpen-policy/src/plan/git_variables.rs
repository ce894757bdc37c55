//! Git's settings in `GIT_CONFIG_COUNT`, `GIT_CONFIG_KEY_n` and `GIT_CONFIG_VALUE_n`, which are of use only together.

use super::builder::Builder;
use crate::git::config::Entry;
use crate::git::without_token;

const COUNT: &str = "GIT_CONFIG_COUNT";

fn pair(number: usize) -> [String; 2] {
    [format!("GIT_CONFIG_KEY_{number}"), format!("GIT_CONFIG_VALUE_{number}")]
}

impl Builder<'_> {
    /// If the count has passed, so does each setting that holds no token, or whose value was asked for `by_name`.
    pub fn git_variables(&mut self, by_name: &[&str]) {
        let env = &mut self.plan.env;
        let Some(count) = env.get(std::ffi::OsStr::new(COUNT)).and_then(|count| count.to_str()?.parse().ok()) else {
            return;
        };
        let hosts = |name: &String| self.machine.env.get(std::ffi::OsStr::new(name)).cloned();
        let mut kept = 0;
        for names in (0..count).map(pair) {
            // Git stops here on the host too.
            let [Some(key), Some(value)] = names.each_ref().map(hosts) else { return };
            names.iter().for_each(|name| _ = env.remove(std::ffi::OsStr::new(name)));
            let entry = Entry { name: lowered(key.as_encoded_bytes()), value: Some(value.as_encoded_bytes().into()) };
            if by_name.contains(&&*names[1]) || without_token(&entry).as_ref() == Some(&entry) {
                env.extend(pair(kept).map(Into::into).into_iter().zip([key, value]));
                kept += 1;
            } else {
                let name = &names[1];
                self.plan
                    .notices
                    .push(format!("git goes without {name}, in case of a token; to pass it: --env {name}"));
            }
        }
        env.insert(COUNT.into(), kept.to_string().into());
    }
}

/// Only a subsection's letter case counts.
fn lowered(name: &[u8]) -> Vec<u8> {
    let mut name = name.to_vec();
    let first = name.iter().position(|&byte| byte == b'.').unwrap_or(0);
    let last = name.iter().rposition(|&byte| byte == b'.').unwrap_or(0);
    name[..first].make_ascii_lowercase();
    name[last..].make_ascii_lowercase();
    // An entry always has a section.
    if name.contains(&b'.') { name } else { [&b"none."[..], &name].concat() }
}
