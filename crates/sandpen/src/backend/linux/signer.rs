//! Signs commits and tags for the sandbox, with the user's own gpg or ssh-keygen. Only the text and the signature pass.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sandpen_policy::signing::{Signed, SigningKeys, SigningRequest};
use sandpen_policy::{Machine, Plan};

use super::runtime::installed;
use crate::caches::TempTree;

const LONGEST_REQUEST: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(10);
/// How a commit, a tag and a push's certificate begin. Nothing else is signed.
const BEGINNINGS: [&str; 3] = ["tree ", "object ", "certificate version "];

pub struct Signer {
    listener: UnixListener,
    _folder: TempTree,
}

impl Signer {
    /// Starts one if the plan asks for it, and grants its socket.
    pub fn start(plan: &mut Plan, machine: &Machine) -> io::Result<Option<Self>> {
        let Some(keys) = plan.signer.clone() else { return Ok(None) };
        let folder = TempTree::new_in(&sandpen_policy::resolve("/tmp".as_ref()).path)?;
        let socket = folder.path().join("signer");
        let listener = UnixListener::bind(&socket)?;
        let (incoming, machine) = (listener.try_clone()?, machine.clone());
        std::thread::Builder::new().spawn(move || {
            incoming.incoming().map_while(Result::ok).for_each(|asker| _ = answer(&asker, &keys, &machine));
        })?;
        plan.use_signer(&socket);
        Ok(Some(Self { listener, _folder: folder }))
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        // This ends the thread's wait.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn answer(mut asker: &UnixStream, keys: &SigningKeys, machine: &Machine) -> io::Result<()> {
    asker.set_read_timeout(Some(PATIENCE))?;
    asker.set_write_timeout(Some(PATIENCE))?;
    let (mut reader, mut line, mut text) = (BufReader::new(asker.take(LONGEST_REQUEST)), String::new(), Vec::new());
    reader.read_line(&mut line)?;
    reader.read_to_end(&mut text)?;
    let request: SigningRequest = serde_json::from_str(&line)?;
    let is_gits = reader.get_ref().limit() > 0 && BEGINNINGS.iter().any(|start| text.starts_with(start.as_bytes()));
    let signed = key_for(&request, keys).map(|key| {
        let refusal = || Err(io::Error::other("it signs only commits and tags"));
        let signed = if is_gits { sign(&request, &key, &text, keys, machine) } else { refusal() };
        signed.unwrap_or_else(|cause| Signed { signature: None, messages: format!("{cause}\n") })
    });
    asker.write_all(&serde_json::to_vec(&signed)?)
}

/// The user's own name for the key that is asked for. No word of the command's reaches the program.
fn key_for(request: &SigningRequest, keys: &SigningKeys) -> Option<String> {
    let is_committers = |address: &&String| request.key.iter().any(|key| key.ends_with(&format!("<{address}>")));
    let by_address = || keys.addresses.iter().find(is_committers).map(|address| format!("<{address}>"));
    let named = keys.keys.iter().find(|key| request.key.contains(key)).cloned();
    named.or_else(|| by_address().filter(|_| !request.is_ssh))
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("signer", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(content).and_then(|()| file.rewind()).map(|()| file)
}

fn sign(request: &SigningRequest, key: &str, text: &[u8], keys: &SigningKeys, machine: &Machine) -> io::Result<Signed> {
    let usual = if request.is_ssh { "ssh-keygen" } else { "gpg" };
    let program = keys.programs.iter().find(|program| **program == request.program).cloned();
    let program = program.or_else(|| installed(usual));
    let mut command = Command::new(program.ok_or_else(|| io::Error::other(format!("there is no /usr/bin/{usual}")))?);
    // Nothing may ask for a passphrase on the terminal, where the command could read it.
    command.env_clear().envs(&machine.env).env_remove("GPG_TTY").env("SSH_ASKPASS_REQUIRE", "force");
    command.env("PATH", "/usr/bin:/bin").current_dir("/").stdin(in_memory(text)?);
    let public_key = in_memory(key.as_bytes())?;
    if !request.is_ssh {
        command.args(["--no-tty", "--status-fd=2", "-bsau", key]);
    } else {
        let held = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), public_key.as_raw_fd()));
        let file = if Path::new(key).is_absolute() { key.as_ref() } else { &*held };
        command.args(["-q", "-Y", "sign", "-n", "git", "-f"]).arg(file);
    }
    let done = command.output()?;
    let signature = done.status.success().then(|| String::from_utf8_lossy(&done.stdout).into());
    Ok(Signed { signature, messages: String::from_utf8_lossy(&done.stderr).into() })
}
