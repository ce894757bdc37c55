//! A login of the user's that is lent to an agent: its file gets stand-ins, and the gateway has the real tokens.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::catalog::ACCOUNT_CLAIMS;
use crate::files::{digest, open_unlinked, present, read_limited};
use crate::hosts::HostPattern;
use crate::hosts::requests::RequestRule;
use crate::secrecy::{key_prefix, looks_random, secret_setting, secret_value};
use crate::sources::Consult;

/// In every stand-in, so that a login which was lent can be told from one that was made inside.
const MARK: &str = "sandpen-stand-in";
/// The year 2100. A stand-in must stay the same, since sandboxes of one workspace share its file.
const NEVER: u64 = 4_102_444_800;

pub(crate) type Fields = Map<String, Value>;

/// A token in an agent's file of logins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// Only they get it. They are thereby allowed.
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<HostPattern>,
    /// If there are any, only these requests get it.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub requests: Vec<RequestRule>,
    pub renewal: Option<Renewal>,
}

/// How the agent renews a token with OAuth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    #[schemars(with = "String")]
    pub host: HostPattern,
    pub path: String,
    /// The key of the refresh token, beside the token.
    pub token: String,
    /// The key beside them that holds the token's end, in milliseconds since 1970.
    pub expiry: Option<String>,
    /// The key at the file's top that holds the date of the last renewal.
    pub date: Option<String>,
    /// The folder that the agent makes while it renews. Without this, the file's name with `.lock`.
    pub lock: Option<String>,
}

/// What the gateway must know of one. It holds no real token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lent {
    pub file: OsString,
    /// The keys that lead to the token, joined with dots.
    pub key: String,
    pub stand_in: String,
    pub renewal_stand_in: String,
    pub token: Token,
}

impl Lent {
    pub fn pointer(&self) -> String {
        format!("/{}", self.key.replace('.', "/"))
    }

    /// Points to a neighbour of the token.
    pub fn beside(&self, key: &str) -> String {
        format!("{}/{key}", self.pointer().rsplit_once('/').map_or("", |(above, _)| above))
    }
}

/// The user's file, as the agent gets it.
#[derive(Default)]
pub(crate) struct Loan {
    pub shown: Fields,
    pub lent: Vec<Lent>,
    /// The logins that no `Token` describes.
    pub left_out: Vec<String>,
}

pub(crate) fn loan(file: &Path, users: &Value, tokens: &BTreeMap<String, Token>) -> Loan {
    let (mut shown, mut lent) = (users.clone(), Vec::new());
    clean("", &mut shown);
    for (key, token) in tokens {
        let id = format!("{MARK}-{}", &digest(format!("{} {key}", file.display()).as_bytes())[..16]);
        let renewal_stand_in = format!("{id}-renewal");
        let mut one =
            Lent { file: file.into(), key: key.clone(), stand_in: id, renewal_stand_in, token: token.clone() };
        let Some(real) = users.pointer(&one.pointer()).and_then(Value::as_str).filter(|it| is_literal(it)) else {
            continue;
        };
        one.stand_in = match claims(real) {
            Some((head, mut claims)) => {
                keep_account(&mut claims);
                claims.insert("exp".into(), NEVER.into());
                [head, &BASE64_URL_SAFE_NO_PAD.encode(Value::from(claims).to_string()), &one.stand_in].join(".")
            }
            None => [key_prefix(real).unwrap_or_default(), &one.stand_in].concat(),
        };
        let refresh = token.renewal.iter().map(|renewal| (one.beside(&renewal.token), &one.renewal_stand_in));
        for (place, stand_in) in refresh.chain([(one.pointer(), &one.stand_in)]) {
            shown.pointer_mut(&place).into_iter().for_each(|value| *value = stand_in.as_str().into());
        }
        lent.push(one);
    }
    let Value::Object(mut shown) = shown else { return Loan::default() };
    let is_lent = |name: &str| lent.iter().any(|one| one.key.split('.').next() == Some(name));
    let is_login = |value: &Value| value.as_object().is_some_and(|fields| !fields.is_empty());
    let left_out: Vec<_> = shown.keys().filter(|name| is_login(&shown[*name]) && !is_lent(name)).cloned().collect();
    shown.retain(|name, value| !lent.is_empty() && (is_lent(name) || !value.is_object()));
    Loan { shown, lent, left_out }
}

/// Some agents also take a command there, or a variable's name.
fn is_literal(text: &str) -> bool {
    let is_variable = text.contains('_') && !text.contains(|c: char| c.is_ascii_lowercase());
    text.len() >= 6 && text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with(['!', '$']) && !is_variable
}

/// A JSON Web Token's header and claims. Agents read those, and without the signature they log nobody in.
fn claims(token: &str) -> Option<(&str, Fields)> {
    let [head, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    Some((head, serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?).ok()?))
}

fn keep_account(claims: &mut Fields) {
    claims.retain(|name, value| match value {
        Value::Object(inner) => {
            keep_account(inner);
            !inner.is_empty()
        }
        _ => ACCOUNT_CLAIMS.iter().any(|ending| name.ends_with(ending)),
    });
}

fn clean(name: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| clean(name, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| clean(name, item)),
        Value::String(text) if claims(text).is_some() => {
            text.replace_range(text.rfind('.').unwrap_or_default() + 1.., MARK);
        }
        Value::String(text) => {
            let is_token = ["access", "refresh"].contains(&name) || secret_setting(name, text);
            if is_token || secret_value(text) || looks_random(name, text) {
                *text = MARK.into();
            }
        }
        _ => {}
    }
}

fn is_lent(value: &Value) -> bool {
    value.to_string().contains(MARK)
}

/// Commands write this file, so a link is not followed.
fn read_inside(path: &Path) -> Option<(Fields, SystemTime)> {
    let file = open_unlinked(path).ok()?;
    Some((serde_json::from_slice(&read_limited(&file).ok()?).ok()?, file.metadata().ok()?.modified().ok()?))
}

/// Keeps a login that was made inside, which `shown` is about to replace, for when nothing is lent any more.
pub(super) fn set_aside(path: &Path, shown: &Fields, aside: &Path) -> io::Result<()> {
    let Some((mut own, _)) = read_inside(path).filter(|_| !present(aside)) else { return Ok(()) };
    own.retain(|name, value| shown.contains_key(name) && !is_lent(value));
    let has_login = own.iter().any(|(name, value)| !value.is_null() && is_lent(&shown[name]));
    if has_login { replace(aside, own, SystemTime::now(), aside) } else { Ok(()) }
}

/// Puts `shown` in the place of what was lent before. The agent's other logins in the file stay.
pub(super) fn bring(path: &Path, shown: &Fields, aside: &Path) -> io::Result<()> {
    let (mut fields, time) = read_inside(path).unwrap_or((Fields::new(), SystemTime::UNIX_EPOCH));
    if shown.is_empty() && !fields.values().any(is_lent)
        || path.consult().symlink_metadata().is_ok_and(|old| old.is_dir())
    {
        return Ok(());
    }
    fields.retain(|_, value| value.is_object() && !is_lent(value));
    let own = read_inside(aside).filter(|_| shown.is_empty()).map(|(own, _)| own);
    fields.extend(own.clone().unwrap_or_else(|| shown.clone()));
    if fields.is_empty() {
        fs::remove_file(path)?
    } else {
        replace(path, fields, time, aside)?
    }
    own.map_or(Ok(()), |_| fs::remove_file(aside))
}

/// The time decides which workspace has the newest login. The draft is made near `aside`, where no command writes.
fn replace(path: &Path, fields: Fields, time: SystemTime, aside: &Path) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(aside.parent().unwrap_or(aside))?;
    io::Write::write_all(&mut draft.as_file(), Value::from(fields).to_string().as_bytes())?;
    draft.as_file().set_modified(time)?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}
