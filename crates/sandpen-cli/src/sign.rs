//! `sandpen` as git's signing program inside a sandbox. It asks the launcher's signer, or else runs the program that it
//! stands for, and says what is missing if that can't sign.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandpen_policy::signing::{
    SIGNER_VARIABLE, SIGNING_PROGRAM_KEYS, Signed, SigningRequest, WANTED_KEYS, key_as_path,
};

use crate::output::say;

/// The exit status, if these are the arguments that git gives gpg or ssh-keygen.
pub fn as_gits_program() -> Option<u8> {
    let first = std::env::args_os().nth(1)?;
    let is_ssh = first == "-Y";
    if !is_ssh && first != "--status-fd=2" && first != "--keyid-format=long" || std::env::var_os("SANDPEN").is_none() {
        return None;
    }
    let status = stand_in(is_ssh, &std::env::args_os().skip(1).collect::<Vec<_>>());
    Some(status.inspect_err(|cause| say(format!("cannot run git's signing program: {cause}"))).unwrap_or(1))
}

fn stand_in(is_ssh: bool, arguments: &[OsString]) -> std::io::Result<u8> {
    let program = real_program(is_ssh);
    let after = |flag: &str| arguments.iter().skip_while(|word| *word != flag).nth(1);
    let key =
        if is_ssh { after("-f").filter(|_| after("-Y").is_some_and(|verb| verb == "sign")) } else { after("-bsau") };
    let Some(key) = key.map(|key| key.to_string_lossy().into_owned()) else {
        let status = Command::new(program).args(arguments).status()?;
        if !is_ssh && !status.success() && !has_keyring() {
            say("your gpg keyring is outside the sandbox; verify signatures on the host");
        }
        return Ok(status.code().unwrap_or(1) as u8);
    };
    let (file, mut text) = (arguments.last().filter(|_| is_ssh).map(Path::new), Vec::new());
    match file {
        Some(file) => text = std::fs::read(file)?,
        None => _ = std::io::stdin().read_to_end(&mut text)?,
    }
    // Git puts a key that its config spells out into a file.
    let public =
        is_ssh.then(|| std::fs::read_to_string(&key).ok()).flatten().filter(|key| key.trim().lines().count() == 1);
    let names = [key].into_iter().chain(public.map(|key| key.trim().into())).collect();
    let request = SigningRequest { is_ssh, program, key: names };
    let socket = std::env::var_os(SIGNER_VARIABLE);
    let Some(Signed { signature, messages }) =
        socket.as_ref().map(|at| ask(at, &request, &text)).transpose()?.flatten()
    else {
        return Ok(sign_inside(&request, arguments, &text));
    };
    eprint!("{messages}");
    match (signature, file) {
        (Some(signature), Some(file)) => {
            std::fs::write([file.as_os_str(), ".sig".as_ref()].join("".as_ref()), signature)?
        }
        (Some(signature), None) => std::io::stdout().write_all(signature.as_bytes())?,
        (None, _) => {
            say("the signer asks for no passphrase on the terminal; if the key has one, unlock it in its agent first");
            return Ok(1);
        }
    }
    Ok(0)
}

fn has_keyring() -> bool {
    let folder =
        std::env::var_os("GNUPGHOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".gnupg")));
    folder.is_some_and(|folder| folder.join("private-keys-v1.d").is_dir())
}

/// The key may be one that the sandbox has, as in a project's tests.
fn sign_inside(request: &SigningRequest, arguments: &[OsString], text: &[u8]) -> u8 {
    let run = || {
        let mut child = Command::new(&request.program).args(arguments).stdin(Stdio::piped()).spawn()?;
        let _ = child.stdin.take().filter(|_| !request.is_ssh).map(|mut input| input.write_all(text));
        child.wait()
    };
    // Without its folder gpg has no key, and would only add a denial that misleads.
    let is_hopeless = request.program.ends_with("gpg") && !has_keyring();
    if !is_hopeless && run().is_ok_and(|status| status.success()) {
        return 0;
    }
    let own = std::env::var_os("SANDPEN_STATUS").map(|status| Path::new(&status).with_file_name(WANTED_KEYS));
    let _ = own.zip(request.key.last()).map(|(own, key)| std::fs::create_dir(own.join(key_as_path(key))));
    say("the signing key is outside the sandbox; the denial names the flag to have it signed there");
    1
}

/// What git's config names, but for this program.
fn real_program(is_ssh: bool) -> PathBuf {
    let keys = SIGNING_PROGRAM_KEYS[usize::from(is_ssh)];
    let listed = Command::new("git").args(["config", "-z", "--get-regexp", r"^gpg\..*program$"]).output();
    let listed = listed.map(|done| String::from_utf8_lossy(&done.stdout).into_owned()).unwrap_or_default();
    let mut entries = listed.split('\0').filter_map(|entry| entry.split_once('\n'));
    let named = entries.rfind(|(key, program)| keys.contains(key) && !Path::new(program).ends_with("sandpen"));
    named.map_or(if is_ssh { "ssh-keygen" } else { "gpg" }, |(_, program)| program).into()
}

#[cfg(unix)]
fn ask(socket: &OsString, request: &SigningRequest, text: &[u8]) -> std::io::Result<Option<Signed>> {
    let mut signer = std::os::unix::net::UnixStream::connect(socket)?;
    signer.write_all(&[&serde_json::to_vec(request)?, &b"\n"[..], text].concat())?;
    signer.shutdown(std::net::Shutdown::Write)?;
    Ok(serde_json::from_reader(std::io::BufReader::new(signer))?)
}

#[cfg(not(unix))]
fn ask(_: &OsString, _: &SigningRequest, _: &[u8]) -> std::io::Result<Option<Signed>> {
    Ok(None)
}
