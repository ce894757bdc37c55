//! The tool by which a model asks the person for a path, a host or some requests.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, bail};
use sandpen::{Answer, DenialKind, Grant, Sandbox};
use sandpen_policy::hosts::{Destination, HostPattern};
use serde::Deserialize;
use serde_json::{Value, json};

use super::using::Using;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestAccess {
    path: Option<PathBuf>,
    access: Option<Access>,
    host: Option<String>,
    fix: Option<Vec<String>>,
    justification: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Access {
    Read,
    Write,
    WriteNew,
    /// Goes with a host, as in a denial.
    Connect,
}

pub fn request(using: &Using, arguments: Value) -> anyhow::Result<Value> {
    let RequestAccess { path, access, host, fix, justification } =
        serde_json::from_value(arguments).context("bad arguments")?;
    let Using { sandbox, caller, .. } = using;
    // Some models fill in every field.
    let fix = fix.filter(|fix| fix.iter().any(|word| !word.is_empty())).unwrap_or_default();
    let grant = match (path.filter(|path| !path.as_os_str().is_empty()), host.filter(|host| !host.is_empty()), access) {
        _ if justification.trim().is_empty() => bail!("the justification is empty; say why the task needs it"),
        _ if !fix.is_empty() => match &fix[..] {
            [flag, pin] if flag == "--resolve" => refused_address(sandbox, pin).map(Grant::Connect),
            [flag, path] if flag == "--read" => Some(Grant::Read(path.into())),
            [flag, path] if flag == "--write" => Some(Grant::Write(path.into())),
            [flag, path] if flag == "--write-new" => Some(Grant::WriteNew(path.into())),
            [flag, value] => Grant::from_flag(flag, value),
            _ => bail!("a `fix` is a list of two words, a flag and its value; ask for one at a time"),
        }
        .context(
            "this `fix` can't be requested; tell it to the user, and the `sandpen allow` line if it came with one",
        )?,
        (None, Some(host), _) => Grant::Connect(refused_address(sandbox, &host).unwrap_or(host)),
        (Some(path), None, Some(Access::Read)) => Grant::Read(path),
        (Some(path), None, Some(Access::WriteNew)) => Grant::WriteNew(path),
        (Some(path), None, Some(Access::Write)) => denied_write(using, &path).unwrap_or(Grant::Write(path)),
        (Some(path), None, None) => denied_write(using, &path).unwrap_or(Grant::Read(path)),
        _ => bail!("give a denial's `fix`; or a `path`, with `access` as read, write or write-new; or a `host`"),
    };
    let reply = OnceLock::new();
    let answer =
        sandbox.request_with(grant.clone(), &justification, |question| *reply.get_or_init(|| caller.ask(question)))?;
    let span = if answer == Answer::Once { "for the next command or file operation only" } else { "from now on" };
    let message = match reply.get() {
        None => format!("The sandbox already allows {grant}."),
        Some(None) => "This client can't put a question to the user, so the answer is no. Tell the user the denial's `fix`, and the `sandpen allow` line if it came with one.".into(),
        _ if caller.is_unanswered() => {
            let message = "The form was closed without an answer, so nothing is granted. That is no refusal: check with the user, and then ask again.";
            return Ok(json!({ "version": 1, "granted": false, "answer": "unanswered", "message": message }));
        }
        _ if answer == Answer::No => "The user said no. Don't work around it.".into(),
        _ => format!("The user allowed {grant}, {span}."),
    };
    Ok(answered(answer, &message))
}

/// Where an allowed name led to a private address, that address is what must be granted. `host` is the name, or the pin
/// that the denial's fix has.
fn refused_address(sandbox: &Sandbox, host: &str) -> Option<String> {
    let asked: HostPattern = host.split('=').next()?.parse().ok()?;
    sandbox.denials().iter().find_map(|denial| {
        let (fix, refused) = (denial.fix.as_ref()?, denial.target.parse::<Destination>().ok()?);
        let (_, address) = fix.get(1).filter(|_| fix[0] == "--resolve")?.split_once('=')?;
        let is_meant = asked.allows(&refused) || host == fix[1];
        is_meant.then_some(SocketAddr::new(address.parse().ok()?, refused.port).to_string())
    })
}

/// The grant that would have let a denied write at or below this path through.
fn denied_write(using: &Using, named: &Path) -> Option<Grant> {
    let path = sandpen_policy::resolve(&using.path(named)).path;
    let mut denials = using.sandbox.denials();
    denials.retain(|denial| denial.kind == DenialKind::Write && !denial.harmless);
    let fixes = || denials.iter().filter_map(|denial| denial.fix.as_deref());
    match fixes().find(|fix| fix.get(1).is_some_and(|fixed| path == **fixed)) {
        Some([flag, file]) if flag == "--write-new" => Some(Grant::WriteNew(file.into())),
        // With its `/`, if it is a new folder.
        Some([flag, fixed]) if flag == "--write" => Some(Grant::Write(fixed.into())),
        _ => denials
            .iter()
            .any(|denial| Path::new(&denial.target).starts_with(&path))
            .then(|| Grant::Write(named.into())),
    }
}

pub fn answered(answer: Answer, message: &str) -> Value {
    json!({ "version": 1, "granted": answer != Answer::No, "answer": answer, "message": message })
}
