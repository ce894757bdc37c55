//! Signed commits. Git's signing program is `sandpen`, which asks the launcher's signer or else says what is missing.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::builder::Builder;
use super::system::System;
use crate::git::config::Entry;
use crate::{Effect, Found, Plan, Reason, Rule};

/// Names the signer's socket inside.
pub const SIGNER_VARIABLE: &str = "SANDPEN_SIGNER";
/// In sandpen's own folder. Git may swallow what its signing program says, so that tries to make a folder below this
/// one, named for the key, and the denial tells of it.
pub const WANTED_KEYS: &str = "signing-key";
/// The keys that name git's program for OpenPGP, and for ssh.
pub const SIGNING_PROGRAM_KEYS: [&[&str]; 2] = [&["gpg.program", "gpg.openpgp.program"], &["gpg.ssh.program"]];

/// What the launcher may sign with. All of it comes from the user's own config, or from the policy.
#[derive(Clone, Debug, Default)]
pub struct SigningKeys {
    /// Paths of ssh keys, public ssh keys, and whatever gpg takes for a key.
    pub keys: Vec<String>,
    /// With no key named, git has gpg look for the committer's.
    pub addresses: Vec<String>,
    pub programs: Vec<PathBuf>,
}

/// One line of JSON, which the text to sign follows.
#[derive(Debug, Serialize, Deserialize)]
pub struct SigningRequest {
    pub is_ssh: bool,
    pub program: PathBuf,
    /// The ways to name the key.
    pub key: Vec<String>,
}

/// The answer is this, or null for a key that is not the signer's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Signed {
    pub signature: Option<String>,
    pub messages: String,
}

/// A key as a path below `WANTED_KEYS`.
pub fn key_as_path(key: &str) -> PathBuf {
    let parts = key.as_bytes().chunks(80);
    parts.map(|part| percent_encoding::percent_encode(part, percent_encoding::NON_ALPHANUMERIC).to_string()).collect()
}

impl Builder<'_> {
    /// Takes the socket `signer`, or `signer=KEY`. False for any other.
    pub fn ask_signer(&mut self, socket: &Path) -> bool {
        let key = match socket.to_str().and_then(|word| word.strip_prefix("signer")) {
            Some("") => None,
            Some(rest) if rest.starts_with('=') => Some(self.key_name(&rest[1..])),
            _ => return false,
        };
        if self.system == System::Linux {
            self.plan.signs = true;
            self.plan.signer.get_or_insert_default().keys.extend(key);
        } else {
            self.plan.notices.push("this back end has no signer, so commits can't be signed".into());
        }
        true
    }

    fn key_name(&self, value: &str) -> String {
        let value = value.strip_prefix("key::").unwrap_or(value).trim();
        if value.starts_with("~/") { self.machine.expand(value.as_ref()).display().to_string() } else { value.into() }
    }

    /// `users` are the entries that no command can have written.
    pub fn signing(&mut self, users: &[&Entry]) {
        let Some(mut signer) = self.plan.signer.take() else { return };
        let values = |keys: &[&str]| -> Vec<String> {
            let named = users.iter().filter(|entry| keys.iter().any(|key| entry.name == key.as_bytes()));
            named.filter_map(|entry| String::from_utf8(entry.value.clone()?).ok()).collect()
        };
        signer.keys.extend(values(&["user.signingkey"]).iter().map(|key| self.key_name(key)));
        signer.addresses = values(&["user.email", "committer.email"]);
        for program in values(&SIGNING_PROGRAM_KEYS.concat()).into_iter().map(PathBuf::from) {
            let found = program.is_absolute().then(|| self.resolve(&program));
            if found.is_some_and(|found| !self.is_hostile(&found.path) && !self.through_hostile_link(&found)) {
                signer.programs.push(program);
            }
        }
        self.plan.signer = Some(signer);
    }

    pub fn note_signing<'e>(&mut self, mut entries: impl Iterator<Item = &'e Entry>) {
        let is_off =
            |value: &[u8]| [&b"false"[..], b"no", b"off", b"0", b""].iter().any(|off| value.eq_ignore_ascii_case(off));
        self.plan.signs |= entries.any(|entry| {
            matches!(entry.parts(), (_, None, b"gpgsign" | b"signingkey"))
                && !entry.value.as_deref().is_some_and(is_off)
        });
    }
}

impl Plan {
    /// Makes `program`, which is the `sandpen` binary inside, git's signing program.
    pub fn sign_through(&mut self, program: &Path) {
        let Some(program) = program.to_str().filter(|path| self.signs && cfg!(unix) && !path.contains('\'')) else {
            return;
        };
        // This is how git passes `-c` on, so a command's own `-c` comes after it.
        const PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";
        let ours = SIGNING_PROGRAM_KEYS.map(|keys| format!("'{}={program}'", keys[0]).into());
        let given = self.env.remove(OsStr::new(PARAMETERS)).filter(|given| !given.is_empty());
        let all: Vec<std::ffi::OsString> = given.into_iter().chain(ours).collect();
        self.env.insert(PARAMETERS.into(), all.join(" ".as_ref()));
    }

    /// The key, the rule and the fix, if the denial of this path stands for that of a signature.
    pub fn denied_signature(&self, path: &Path) -> Option<(String, &'static str, Vec<String>)> {
        let own = Path::new(self.env.get(OsStr::new("SANDPEN_STATUS"))?).parent()?;
        let key = path.strip_prefix(own.join(WANTED_KEYS)).ok()?.to_str()?;
        let key = percent_encoding::percent_decode_str(&key.replace('/', "")).decode_utf8_lossy().into_owned();
        let (rule, fix) = match self.env.contains_key(OsStr::new(SIGNER_VARIABLE)) {
            true => ("your global git config doesn't name it", ["--socket".into(), format!("signer={key}")]),
            false => ("git can sign only outside the sandbox", ["--profile".into(), "sign".into()]),
        };
        Some((format!("the signing key {key}"), rule, fix.into()))
    }

    pub fn use_signer(&mut self, socket: &Path) {
        self.rules.add(Rule::built_in(socket.into(), Found::File, Effect::Socket, Reason::Own));
        self.env.insert(SIGNER_VARIABLE.into(), socket.into());
    }
}
