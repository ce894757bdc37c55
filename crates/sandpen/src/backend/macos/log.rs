//! Denials, as the kernel writes them to the system log.

use std::path::Path;

use sandpen_policy::catalog::{MACOS_HARMLESS, MACOS_PARENT_LISTERS, MACOS_TEMP, MACOS_WAYS_OUT};
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Access, Cause, Checker, FileDenial, Need, is_service_name};
use serde::Deserialize;

use crate::denials::Journal;
use crate::{Hint, HintKind};

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "eventMessage")]
    message: String,
    #[serde(rename = "processID")]
    process: u32,
}

/// Takes one line of `log stream --style ndjson`.
pub fn note(journal: &Journal, tag: &str, line: &[u8]) {
    // Any process can write to the log, but only the kernel as process 0.
    let Some(Line { message, .. }) = serde_json::from_slice::<Line>(line).ok().filter(|line| line.process == 0) else {
        return;
    };
    let Some((program, operation, target)) = parts(&message, tag) else { return };
    let is_lister = MACOS_PARENT_LISTERS.contains(&program.trim_end_matches(".exe"));
    if is_lister && operation == "file-read-data" && journal.plan.workspace.starts_with(target) {
        let text = format!(
            "{program} must list the folders above the project, which is allowed only if it is installed outside the \
             project and on your PATH; install it so"
        );
        return journal.suspect(&Hint::new(HintKind::Program, program, text));
    }
    let need = match operation {
        "file-write-create" => Need::Create,
        "file-write-unlink" => Need::Remove,
        "file-read-data" if journal.plan.trace_reads => Need::Read,
        "network-outbound" => Need::Connect,
        "mach-lookup" | "sysctl-read" => return call_denied(journal, operation, target),
        "network-bind" => return port_denied(journal, target.strip_prefix("local:"), "listen on"),
        _ if operation.starts_with("file-write") => Need::Change,
        _ => return,
    };
    if !target.starts_with('/') {
        return port_denied(journal, target.strip_prefix("remote:"), "connect to");
    }
    let path = Path::new(target);
    if need == Need::Connect && path.ends_with("run/mDNSResponder") {
        let rule = "names are looked up only by the gateway, for programs that heed the proxy variables";
        return journal.connection_denied("the system's name server".into(), rule.into(), None);
    }
    // The system's bash asks whether it may put a here-document there, and then takes the current folder.
    if operation == "file-write-data" && MACOS_TEMP.contains(&target) {
        return;
    }
    if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"sh-thd")) {
        let text = "the system's bash can't make a here-document in a folder that is read-only; run `cd \"$TMPDIR\"` \
                    first, or install a newer bash with `brew install bash`";
        return journal.suspect(&Hint::new(HintKind::Program, "bash", text.into()));
    }
    let verdict = Checker::new(&journal.plan, None).verdict(need.access(), path);
    let cause = match verdict.allowed {
        false => verdict.cause(need.access(), path),
        true if need.access() == Access::Write => Cause::fixed("a rule goes by this name, so make or move it outside"),
        true => return,
    };
    journal.file_denied(FileDenial { need, path: target.into(), cause }, None);
}

/// A message reads `Sandbox: NAME(PID) deny(1) OPERATION TARGET`, and has the tag on its last line.
fn parts<'a>(message: &'a str, tag: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let (process, denial) = message.strip_suffix(tag)?.strip_suffix('\n')?.split_once(") deny(")?;
    let program = process.rsplit_once('(')?.0.rsplit(' ').next()?;
    denial.split_once(") ")?.1.split_once(' ').map(|(operation, target)| (program, operation, target))
}

fn call_denied(journal: &Journal, operation: &str, name: &str) {
    // A service's name may have the asker's number after it.
    let name = name.split(' ').next().unwrap_or(name);
    let is_among = |list: &[&str]| list.iter().any(|known| wildcard(known.as_bytes(), name.as_bytes(), false));
    let (text, fix) = match MACOS_WAYS_OUT.iter().find(|(_, services)| is_among(services)) {
        _ if is_among(MACOS_HARMLESS) || !is_service_name(name) => return,
        _ if operation == "sysctl-read" => {
            (format!("denied reading the kernel's setting {name}: no flag allows that"), None)
        }
        Some((why, _)) => (format!("denied the service {name}, since {why}; run that step outside"), None),
        None => (format!("denied the service {name}"), Some(vec!["--socket".into(), format!("mach:{name}")])),
    };
    let fix = fix.filter(|_| !journal.plan.is_locked(&["files.sockets"]));
    journal.suspect(&Hint { fix, ..Hint::new(HintKind::Call, name, text) });
}

/// The log has the port, but never the host.
fn port_denied(journal: &Journal, address: Option<&str>, verb: &str) {
    if let Some(port) = address.and_then(|address| address.rsplit_once(':')?.1.parse::<u16>().ok()) {
        let rule = format!(
            "a command can't {verb} a port directly; for servers on this machine add --allow-host 'localhost:*'"
        );
        journal.connection_denied(format!("*:{port}"), rule, None);
    }
}
