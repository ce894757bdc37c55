//! Network and FUSE mounts that don't answer. A look into one can't be broken off, so another process looks first.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::catalog::REMOTE_FILE_SYSTEMS;
use crate::pattern::wildcard;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Mounts {
    /// Those that nothing has looked into yet.
    untried: Vec<PathBuf>,
    /// Folders whose entries are mounted at the first look.
    automatic: Vec<PathBuf>,
    pub stuck: Vec<PathBuf>,
}

impl Mounts {
    /// Without those that hold one of `needed`: if they don't answer, nothing can run.
    pub fn of_this_process(needed: &[&Path]) -> Self {
        let table = cfg!(target_os = "linux").then(|| crate::files::read_small("/proc/self/mounts".as_ref()).ok());
        let mut mounts = Self::default();
        for line in table.flatten().unwrap_or_default().split(|&byte| byte == b'\n') {
            let mut fields = line.split(|&byte| byte == b' ').skip(1);
            let Some((place, kind)) = fields.next().zip(fields.next()) else { continue };
            if REMOTE_FILE_SYSTEMS.iter().any(|remote| wildcard(remote.as_bytes(), kind, false)) {
                let place = crate::files::from_bytes(&unescaped(place));
                if !needed.iter().any(|path| path.starts_with(&place)) {
                    if kind == b"autofs" { &mut mounts.automatic } else { &mut mounts.untried }.push(place);
                }
            }
        }
        mounts
    }

    /// For a search that can do without them all.
    pub fn taken_as_stuck(self) -> Self {
        Self { stuck: [self.untried, self.automatic].concat(), ..Self::default() }
    }

    /// Whether a look at this entry would hang. The folder that it is in has answered.
    pub fn is_stuck(&mut self, path: &Path) -> bool {
        if self.stuck.iter().any(|stuck| stuck == path) {
            return true;
        }
        let is_automatic = self.automatic.iter().any(|folder| folder == path || Some(&**folder) == path.parent());
        if !is_automatic && !self.untried.iter().any(|mount| mount == path) {
            return false;
        }
        self.untried.retain(|mount| mount != path);
        crate::sources::note_unknown();
        let is_stuck = !answers(path);
        self.stuck.extend(is_stuck.then(|| path.into()));
        is_stuck
    }
}

/// The kernel writes white space and `\` in octal.
fn unescaped(mut field: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b, c, rest @ ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return plain,
        };
        plain.push(byte);
        field = rest;
    }
}

fn answers(mount: &Path) -> bool {
    // No cache has an answer for this name.
    let name = mount.join(format!(".sandpen-{}", std::process::id()));
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "test -e \"$0\""]).arg(name).env_clear().current_dir("/");
    let Ok(mut child) = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() else {
        return true;
    };
    let began = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        if began.elapsed() > PATIENCE {
            // It may not even die before the mount answers, so it is not waited for.
            let _ = child.kill();
            return false;
        }
        std::thread::sleep(Duration::from_micros(200) + began.elapsed() / 8);
    }
    true
}
