//! Which headers, parameters and values are a credential's.

use sandpen_policy::secrecy::{joined, key_prefix, secret_name, secret_value};

/// Ends of names that look secret, and stand for a position, a label or a count.
const HARMLESS_ENDS: &str = "pagetoken nexttoken prevtoken previoustoken continuationtoken continuetoken \
    paginationtoken cursortoken synctoken resumetoken starttoken startingtoken skiptoken deltatoken locktoken \
    idempotencytoken csrftoken xsrftoken tokenizer idempotencykey websocketkey sortkey orderkey groupkey partitionkey \
    rowkey cachekey routingkey objectkey issuekey projectkey startkey endkey nextkey dedupkey deduplicationkey \
    type method mode version marker prefix count name email user id ids";

/// The fields by which a form logs in. Others that look secret, such as a new user's password, are its content.
const LOGIN_FIELDS: &str =
    "accesstoken oauthtoken authtoken apitoken privatetoken refreshtoken apikey clientsecret clientassertion";

/// Shorter runs of letters and digits turn up in ordinary names, and in UUIDs.
const RANDOM_RUN: usize = 20;

pub(super) fn is_for_a_key(name: &str) -> bool {
    let plain = joined(name);
    // A header's name has lost the capitals that would part its words.
    let looks_secret = secret_name(name)
        || plain == "sig"
        || ["key", "signature", "authentication"].iter().any(|end| plain.ends_with(end));
    looks_secret && !HARMLESS_ENDS.split(' ').any(|end| plain.ends_with(end))
}

pub(super) fn is_login_field(name: &str) -> bool {
    let plain = joined(name);
    name.len() <= plain.len() + 4 && LOGIN_FIELDS.split(' ').any(|field| field == plain)
}

/// Whether a server may answer this field with a session for whoever it names.
pub(super) fn may_open_a_session(name: &str) -> bool {
    is_for_a_key(name) || ["code", "devicecode", "assertion", "ticket", "samlresponse"].contains(&&*joined(name))
}

/// A switch or a small number, as in `max_tokens=100`.
pub(super) fn is_trivial(value: &str) -> bool {
    matches!(value, "true" | "false") || value.len() <= 8 && value.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether this is a key of a well-known maker's, under whatever name it is sent.
pub(super) fn is_known_key(value: &str) -> bool {
    value.starts_with("Bearer ") || key_prefix(value).is_some() && is_random(value)
}

/// For a place that holds either a name or a key.
pub(super) fn looks_like_a_key(word: &str) -> bool {
    secret_value(word) || is_random(word)
}

fn is_random(word: &str) -> bool {
    let has_digit = |run: &str| run.contains(|c: char| c.is_ascii_digit());
    word.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= RANDOM_RUN && has_digit(run))
}

/// The name and the value in one part of a query or a form.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_or_a_label_is_no_key() {
        for name in ["x-goog-api-key", "private-token", "x-authkey", "X-Amz-Credential", "sig", "key[]", "pwd"] {
            assert!(is_for_a_key(name), "{name}");
        }
        for name in ["idempotency-key", "sec-websocket-key", "npm-auth-type", "pageToken", "next_token", "author"] {
            assert!(!is_for_a_key(name), "{name}");
        }
    }
}
