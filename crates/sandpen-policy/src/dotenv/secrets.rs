//! Which parts of a `.env` file look like secrets. An ordinary value that is taken for one breaks the app.

use std::collections::HashSet;
use std::ops::Range;

use super::syntax::{Assignment, LINE_ENDS, assignments};
use crate::catalog::{
    DOTENV_ID_WORDS, DOTENV_KEYED_URLS, DOTENV_ORDINARY_NAMES, DOTENV_PUBLIC_NAMES, DOTENV_PUBLIC_WORDS,
    DOTENV_SECRET_WORDS, DOTENV_SETTING_WORDS, DOTENV_TOKEN_PREFIXES, PLACEHOLDERS, PLAIN_WORDS, SECRET_FRAGMENTS,
    SETTING_WORDS,
};
use crate::pattern::wildcard;
use crate::secrecy::{
    could_be_token, is_count, joined, key_prefix, login_length, looks_random, names_the_secret_itself, secret_name,
    starts_like_a_token, without_logins,
};

/// What makes a signed link a key.
const SIGNATURE: &str = "sig";

/// Sorted, and apart from each other. `text` comes from `syntax::ascii`.
pub fn secrets(text: &str) -> Vec<Range<usize>> {
    let all = assignments(text);
    let mut found: Vec<&str> = all.iter().flat_map(|assignment| by_name(text, assignment)).collect();
    let names: HashSet<usize> = all.iter().map(|assignment| assignment.name.end).collect();
    let is_in_public = |token: &str| {
        let at = place(text, token).start;
        let around = all.get(all.partition_point(|it| it.value.end <= at)).filter(|it| it.value.start <= at);
        around.is_some_and(|it| is_public(&text[it.name.clone()]))
    };
    let is_name = |word: &str| names.contains(&place(text, word).end);
    found.extend(tokens(text).filter(|it| !is_name(it) && (key_prefix(it).is_some() || !is_in_public(it))));
    found.extend(text.split(LINE_ENDS).flat_map(|line| line.split("://").skip(1)).filter_map(password));
    let is_inner_secret = |name, value| !is_name(name) && (name == SIGNATURE || is_secret(name, value));
    found.extend(inner_pairs(text).filter(|&(name, value)| is_inner_secret(name, value)).map(|it| it.1));
    let mut found: Vec<_> = found.into_iter().flat_map(literal_parts).filter(|part| !is_placeholder(part)).collect();
    found.extend(private_keys(text));
    merged(found.into_iter().map(|part| place(text, part)).collect())
}

pub fn merged(mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.sort_by_key(|part| part.start);
    parts.dedup_by(|next, kept| (next.start < kept.end).then(|| kept.end = kept.end.max(next.end)).is_some());
    parts
}

fn place(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

fn is_among(list: &[&str], word: &str) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known))
}

fn has_word(name: &str, list: &[&str]) -> bool {
    words(name).any(|word| is_among(list, word))
}

fn fits(patterns: &[&str], text: &str) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern.as_bytes(), text.as_bytes(), true))
}

fn by_name<'t>(text: &'t str, assignment: &Assignment) -> Vec<&'t str> {
    let (name, value) = (&text[assignment.name.clone()], &text[assignment.value.clone()]);
    let value = ["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    let is_prose = assignment.is_comment && text[assignment.name.end..].starts_with(':') && value.contains(' ');
    if is_url(value) {
        // A webhook's address is its key.
        let steps = value.split(['?', '#']).take(1).flat_map(|address| address.split('/').skip(3));
        let is_keyed = DOTENV_KEYED_URLS.iter().any(|word| joined(name).contains(word) || value.contains(word));
        steps.filter(|step| is_keyed && step.len() >= 20 && is_jumbled(step)).collect()
    } else if is_secret(name, value) || is_random_key(name, value) {
        if is_prose { value.split(' ').filter(|word| is_jumbled(word)).collect() } else { vec![value] }
    } else {
        let has_login = |word: &&str| word.contains("@tcp(") || !word.contains("://") && without_logins(word) != *word;
        value
            .split(' ')
            .filter(has_login)
            .filter_map(|word| Some(word.rsplit_once('@')?.0.split_once(':')?.1))
            .collect()
    }
}

fn is_url(value: &str) -> bool {
    let is_in_scheme = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "+.-:".contains(c);
    value.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(is_in_scheme))
}

fn is_public(name: &str) -> bool {
    (has_word(name, DOTENV_PUBLIC_WORDS) || fits(DOTENV_PUBLIC_NAMES, name))
        && !["secret", "secretkey", "password", "privatekey"].iter().any(|end| joined(name).ends_with(end))
}

fn is_setting_word(word: &str) -> bool {
    is_among(SETTING_WORDS, word) || is_among(DOTENV_SETTING_WORDS, word)
}

/// For a name that says nothing, or that a setting could have too. Hosts, UUIDs and wallets' addresses are no keys.
fn is_random_key(name: &str, value: &str) -> bool {
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-:".contains(&byte));
    let is_id = || {
        has_word(name, DOTENV_ID_WORDS)
            || value.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !secret_name(name)
            || value.starts_with("0x") && value.len() == 42
            || value.matches(':').count() > 1
    };
    let (stem, last) = name.rsplit_once('_').unwrap_or(("", name));
    let is_setting = || is_setting_word(last) && !names_the_secret_itself(stem);
    is_one_word && looks_random(name, value) && !(is_id() || is_setting() || is_public(name))
}

fn is_secret(name: &str, value: &str) -> bool {
    let last = words(name).next_back().unwrap_or_default();
    let is_setting = || {
        is_setting_word(last)
            || is_public(name)
            || has_word(name, &["max", "min"]) && value.parse::<u64>().is_ok()
            || fits(DOTENV_ORDINARY_NAMES, name)
    };
    if !(secret_name(name) || has_word(name, DOTENV_SECRET_WORDS)) || is_setting() || is_count(name, value) {
        return false;
    }
    let is_number = value.trim_end_matches(|c: char| c.is_ascii_lowercase()).parse::<u16>().is_ok() && value.len() < 6;
    match () {
        () if is_path(value) || is_url(value) => false,
        () if last.eq_ignore_ascii_case("auth") => could_be_token(value) || value.contains(':'),
        () if names_the_secret_itself(name) || is_among(DOTENV_SECRET_WORDS, last) => !is_number || value.len() > 3,
        // A word follows, which may say whose secret it is, or make it a setting.
        () if SECRET_FRAGMENTS.iter().any(|fragment| joined(name).contains(fragment)) => !is_number && value.len() >= 6,
        () => could_be_token(value),
    }
}

fn is_path(value: &str) -> bool {
    let has_ending =
        [".json", ".pem", ".key", ".crt", ".p12", ".p8", ".jks"].iter().any(|ending| value.ends_with(ending));
    let has_start = ["./", "../", "~/"].iter().any(|start| value.starts_with(start));
    has_ending || has_start || value.starts_with('/') && value[1..].contains('/') && !is_jumbled(value)
}

/// Whether it has a run of characters that is no word.
fn is_jumbled(value: &str) -> bool {
    let is_mixed = |run: &str| {
        let capitals = run.bytes().filter(u8::is_ascii_uppercase).count();
        run.len() >= 16 && (4..run.len() - 3).contains(&capitals)
    };
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| (could_be_token(run) || is_mixed(run)) && !run.trim_matches(['x', 'X']).is_empty())
}

fn is_placeholder(value: &str) -> bool {
    let is_blank =
        value.bytes().all(|byte| b"*01 ".contains(&byte)) && value.len() < 2 || value.trim_matches('*').is_empty();
    is_blank || (is_among(PLAIN_WORDS, value) || fits(PLACEHOLDERS, value)) && !is_jumbled(value)
}

/// What is left beside `${NAME}`, which the app has to fill in.
fn literal_parts(value: &str) -> Vec<&str> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_variable = |name: &str| is_name(name) && name.starts_with(|c: char| c.is_ascii_uppercase());
    if value.strip_prefix('$').is_some_and(|name| is_variable(name) && name == name.to_ascii_uppercase())
        || value.starts_with("$(") && value.ends_with(')')
    {
        return Vec::new();
    }
    let (mut parts, mut copied) = (Vec::new(), 0);
    for piece in value.split("${").skip(1) {
        let Some((inner, _)) = piece.split_once('}') else { continue };
        let (name, default) = inner.split_once(":-").or(inner.split_once('-')).unwrap_or((inner, &inner[..0]));
        if is_name(name) {
            let inner = place(value, inner);
            parts.extend([&value[copied..inner.start - 2], default]);
            copied = inner.end + 1;
        }
    }
    parts.push(&value[copied..]);
    parts.retain(|part| copied == 0 || part.len() > 3);
    parts
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_vendors =
        |word: &str| starts_like_a_token(word) || DOTENV_TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).map(|it| it.trim_matches('.'));
    let is_made_up = |word: &str| is_jumbled(word) || key_prefix(word).is_some() && word.len() >= 24;
    words.filter(move |word| word.len() >= 20 && is_vendors(word) && is_made_up(word))
}

/// In what follows `://`.
fn password(address: &str) -> Option<&str> {
    let login = address[..login_length(address)].strip_suffix('@')?;
    // A reference may have a colon of its own.
    let user = login.strip_prefix("${").and_then(|rest| rest.find('}')).unwrap_or(0);
    match login[user..].split_once(':') {
        Some((_, "" | "x-oauth-basic")) | None => login.split(':').next().filter(|it| it.len() >= 16 && is_jumbled(it)),
        Some((_, password)) => Some(password),
    }
}

/// As in a query, a connection string, a command line or JSON.
fn inner_pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    const QUOTES: [char; 3] = ['"', '\'', '\\'];
    let mut reached = 0;
    text.match_indices(['=', ':']).filter_map(move |(at, sign)| {
        let (before, after) = (text[..at].trim_end_matches(QUOTES), &text[at + 1..]);
        let name = &before[before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-.".contains(c)).len()..];
        // Looking for the end of each value would take long in a text of nothing but such names.
        if sign == ":" && before.len() == at || !(secret_name(name) || name == SIGNATURE) || at < reached {
            return None;
        }
        let after = if sign == ":" { after.trim_start_matches(' ') } else { after };
        let value = after.trim_start_matches(QUOTES);
        let is_quoted = value.len() < after.len();
        let ends = |c: char| LINE_ENDS.contains(&c) || "\"'".contains(c) || !is_quoted && " \t&;,".contains(c);
        let value = value[..value.find(ends).unwrap_or(value.len())].trim_end_matches('\\');
        reached = place(text, value).end;
        (is_quoted || sign == "=").then_some((name, value))
    })
}

fn private_keys(text: &str) -> impl Iterator<Item = &str> {
    const BEGIN: &str = "-----BEGIN ";
    text.split(BEGIN).skip(1).filter_map(move |block| {
        let (kind, body) = block.split_once("-----").filter(|(kind, _)| kind.contains("PRIVATE KEY"))?;
        let last = format!("-----END {kind}-----");
        let length = body.find(&last).map(|at| at + last.len()).or(body.find(['"', '\'', '\n'])).unwrap_or(body.len());
        let key = &text[place(text, block).start - BEGIN.len()..place(text, body).start + length];
        is_jumbled(&body[..length]).then_some(key)
    })
}
