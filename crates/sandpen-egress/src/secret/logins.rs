//! Logins that are lent to an agent. The user's own file stays the one place of the real tokens: it is read for each
//! request, since the agent outside renews them too, and a renewal from inside is written back to it.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use hyper::header::{HOST, HeaderMap, HeaderValue};
use sandpen_policy::files::{open_to_change, read_small};
use sandpen_policy::hosts::Destination;
use sandpen_policy::profiles::{Lent, Renewal};
use serde_json::Value;

use super::values::replace;
use super::{Masks, Secret};
use crate::inside::random_hex;
use crate::{Error, lock};

/// A token with less time than this is not worth handing out.
const SOON: Duration = Duration::from_secs(600);
/// So that a command can't have the user's login renewed without end.
const REST: Duration = Duration::from_secs(60);
const USUAL_LIFE: Duration = Duration::from_secs(3600);
/// A lock that is older has been left behind.
const STALE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Logins {
    all: Vec<Arc<Login>>,
    /// Held from before a renewal is sent until its result is on disk.
    pub(crate) renewing: tokio::sync::Mutex<()>,
}

pub(crate) struct Login {
    pub lent: Lent,
    /// As a secret it has this value, which is then swapped for the token of the moment.
    handle: String,
    /// The token that the agent believes it has.
    known: Mutex<String>,
    renewed: Mutex<Option<Instant>>,
}

impl Logins {
    pub fn new(lent: &[Lent]) -> Result<Self, Error> {
        let login = |lent: &Lent| {
            let (handle, known, renewed) = (random_hex(32)?, Mutex::default(), Mutex::default());
            let login = Login { lent: lent.clone(), handle, known, renewed };
            *lock(&login.known) = login.read().map(|file| login.token_in(&file).into()).unwrap_or_default();
            Ok(Arc::new(login))
        };
        Ok(Self { all: lent.iter().map(login).collect::<Result<_, Error>>()?, renewing: Default::default() })
    }

    /// A refresh token's stand-in stands only for itself. Its host is thereby decrypted, and gets no other key.
    pub fn secrets(&self) -> Result<Vec<Secret>, Error> {
        let mut secrets = Vec::new();
        for login in &self.all {
            let Lent { key, stand_in, renewal_stand_in: other, token, .. } = &login.lent;
            let secret = Secret::new(key, &login.handle, token.hosts.clone())?.with_stand_in(stand_in.clone());
            secrets.push(if token.requests.is_empty() { secret } else { secret.only_for(&token.requests) });
            if let Some(renewal) = &token.renewal {
                secrets.push(Secret::new(key, other, vec![renewal.host.clone()])?.with_stand_in(other.clone()));
            }
        }
        Ok(secrets)
    }

    pub(crate) fn renewed_at(&self, destination: &Destination, path: &str) -> Vec<Arc<Login>> {
        let is_there = |renewal: &Renewal| renewal.host.allows(destination) && renewal.path == path;
        self.all.iter().filter(|login| login.lent.token.renewal.as_ref().is_some_and(is_there)).cloned().collect()
    }

    /// Puts the real tokens into the headers, and adds them to what is taken out of the reply.
    pub(crate) fn swap(&self, to: &Destination, headers: &mut HeaderMap, masks: &mut Arc<Masks>) -> io::Result<()> {
        for login in self.all.iter().filter(|login| login.lent.token.hosts.iter().any(|host| host.allows(to))) {
            let Lent { stand_in, token, .. } = &login.lent;
            let file = login.read();
            let real = file.as_ref().map_or("", |file| login.token_in(file));
            if !real.is_empty() {
                Arc::make_mut(masks).add(real, stand_in);
            }
            for (_, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
                let swapped = replace(value.as_bytes(), &login.handle, real);
                if swapped == value.as_bytes() {
                    continue;
                } else if real.is_empty() {
                    return Err(login.gone());
                }
                *value = HeaderValue::from_bytes(&swapped).map_err(|_| login.gone())?;
                value.set_sensitive(true);
                // Without a known end, an agent asks for a renewal when the token that was sent is refused.
                if token.renewal.as_ref().is_some_and(|renewal| renewal.expiry.is_none()) {
                    real.clone_into(&mut lock(&login.known));
                }
            }
        }
        Ok(())
    }
}

impl Login {
    fn path(&self) -> &Path {
        self.lent.file.as_ref()
    }

    pub fn gone(&self) -> io::Error {
        io::Error::other(format!("{} has no login any more; log in again outside the sandbox", self.path().display()))
    }

    pub fn read(&self) -> io::Result<Value> {
        let once = || {
            let bytes = read_small(self.path()).ok()?;
            serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).ok()
        };
        // Some agents write the file in place.
        let again = || (std::thread::sleep(Duration::from_millis(20)), once()).1;
        once().or_else(again).ok_or_else(|| self.gone())
    }

    fn token_in<'a>(&self, file: &'a Value) -> &'a str {
        file.pointer(&self.lent.pointer()).and_then(Value::as_str).unwrap_or_default()
    }

    /// How long the file's token lasts, if it will do in place of a new one.
    pub fn good_for(&self, file: &Value, renewal: &Renewal) -> Option<Duration> {
        let end = renewal.expiry.as_ref().and_then(|key| file.pointer(&self.lent.beside(key))?.as_f64());
        let left = end.map_or(USUAL_LIFE, |end| Duration::from_millis(end as u64).saturating_sub(now()));
        let token = self.token_in(file);
        let is_new = std::mem::replace(&mut *lock(&self.known), token.into()) != token;
        (is_new && left > SOON || lock(&self.renewed).is_some_and(|then| then.elapsed() < REST)).then_some(left)
    }

    /// Stores a server's answer to a renewal, and returns how long the token lasts.
    pub fn store(&self, before: Value, renewal: &Renewal, answer: &Value) -> io::Result<Duration> {
        let token = answer["access_token"].as_str().ok_or_else(|| io::Error::other("its answer has no token"))?;
        let life =
            answer["expires_in"].as_u64().map_or(USUAL_LIFE, |seconds| Duration::from_secs(seconds.min(1 << 32)));
        let mut file = self.read().unwrap_or(before);
        let (end, date) = ((now() + life).as_millis() as u64, humantime::format_rfc3339_seconds(SystemTime::now()));
        let given = |name| Some(answer.get(name)?.as_str()?.into());
        let changes: [Option<(String, Value)>; 5] = [
            Some((self.lent.pointer(), token.into())),
            Some(self.lent.beside(&renewal.token)).zip(given("refresh_token")),
            Some(self.lent.beside("id_token")).zip(given("id_token")),
            renewal.expiry.as_ref().map(|key| (self.lent.beside(key), end.into())),
            renewal.date.as_ref().map(|key| (format!("/{key}"), date.to_string().into())),
        ];
        for (place, new) in changes.into_iter().flatten() {
            file.pointer_mut(&place).map(|old| std::mem::replace(old, new));
        }
        let written = self.open().and_then(|old| overwrite(old, &format!("{file:#}")));
        written.map_err(|cause| io::Error::other(format!("{cause}; log in again outside")))?;
        (*lock(&self.known), *lock(&self.renewed)) = (token.into(), Some(Instant::now()));
        Ok(life)
    }

    pub fn open(&self) -> io::Result<File> {
        let failed = |cause| io::Error::other(format!("cannot write {}: {cause}", self.path().display()));
        open_to_change(self.path()).map_err(failed)
    }

    /// A refresh token works once, so this takes turns with other sandboxes and with the agent outside.
    pub async fn take_turn(&self, renewal: &Renewal) -> io::Result<Turn> {
        let usual = || PathBuf::from([&*self.lent.file, ".lock".as_ref()].join("".as_ref()));
        let folder = renewal.lock.as_ref().map_or_else(usual, |name| self.path().with_file_name(name));
        let failed = |cause| io::Error::other(format!("cannot make {}: {cause}", folder.display()));
        let started = Instant::now();
        while let Err(cause) = std::fs::create_dir(&folder) {
            if cause.kind() != io::ErrorKind::AlreadyExists || started.elapsed() > 2 * STALE {
                return Err(failed(cause));
            }
            let age = folder.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_none_or(|age| age < STALE) || std::fs::remove_dir(&folder).is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(Turn(folder))
    }
}

/// In place: only this file is hidden, so a command could read a draft beside it. And one that is mounted by itself, as
/// in a container, can't be replaced. The spaces keep it whole JSON between the steps, and on a full disk.
fn overwrite(mut file: File, json: &str) -> io::Result<()> {
    let before = file.seek(io::SeekFrom::End(0))? as usize;
    file.write_all(" ".repeat(json.len().saturating_sub(before)).as_bytes())?;
    file.rewind()?;
    file.write_all([json, &" ".repeat(before.saturating_sub(json.len()))].concat().as_bytes())?;
    file.set_len(json.len() as u64)?;
    file.sync_data()
}

pub(crate) struct Turn(PathBuf);

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
