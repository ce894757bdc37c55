//! Docker Desktop shows a folder of the Mac's or Windows's through a file system of its own, `fakeowner`. Landlock has
//! been seen to deny what a rule allows there, so every command would fail for no visible reason.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use sandpen_confine::sys::landlock::{READ_DIR, READ_FILE, Ruleset};

use crate::Error;

pub fn check(workspace: &Path) -> Result<(), Error> {
    let mounts = || std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let is_desktop = rustix::system::uname().release().to_bytes().ends_with(b"-linuxkit");
    if is_desktop && is_on_fakeowner(&mounts(), workspace) && is_denied_though_allowed(workspace) {
        return Err(Error::confinement(format!(
            "nothing was run, since Landlock can't allow {}, which Docker Desktop shares from outside; keep the project \
             in a named volume (docker run -v NAME:/work), or run sandpen outside the container",
            workspace.display()
        )));
    }
    Ok(())
}

fn is_on_fakeowner(mounts: &str, folder: &Path) -> bool {
    let fields = mounts.lines().filter_map(|line| line.split(' ').nth(1).zip(line.split(' ').nth(2)));
    let around = fields.filter(|(place, _)| folder.starts_with(place.replace(r"\040", " ")));
    around.max_by_key(|(place, _)| place.len()).is_some_and(|(_, kind)| kind == "fakeowner")
}

/// Landlock confines a single thread, so one is spent on the try.
fn is_denied_though_allowed(folder: &Path) -> bool {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())).map(|entry| entry.path());
    let samples: Vec<_> = files.filter(|file| File::open(file).is_ok()).take(1).chain([folder.into()]).collect();
    let attempt = || {
        let rules = Ruleset::new(READ_FILE | READ_DIR, 0, 0).ok()?;
        rules.allow(File::open(folder).ok()?, READ_FILE | READ_DIR).ok()?;
        rustix::thread::set_no_new_privs(true).and_then(|()| rules.enforce()).ok()?;
        samples.iter().find_map(|path| File::open(path).err()).map(|cause| cause.kind())
    };
    std::thread::scope(|scope| scope.spawn(attempt).join()).is_ok_and(|kind| kind == Some(ErrorKind::PermissionDenied))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mount_decides_and_a_plain_folder_passes_the_try() {
        let mounts = "overlay / overlay rw 0 0\n/run/host_mark/Users /my\\040app fakeowner rw 0 0\n\
                      /dev/vda1 /my\\040app/volume ext4 rw 0 0\n";
        let found = ["/my app/src", "/my app/volume/src", "/home"].map(|it| is_on_fakeowner(mounts, it.as_ref()));
        assert_eq!(found, [true, false, false]);
        assert!(!is_denied_though_allowed(env!("CARGO_MANIFEST_DIR").as_ref()));
        assert!(File::open("/etc/passwd").is_ok(), "the try confined more than its own thread");
    }
}
