//! Finds QEMU, a kernel and its modules, and packs the guest's first files.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use sandpen_policy::files::children;
use sandpen_policy::settings::Microvm;
use sandpen_policy::{Access, Effect, Rules};

use super::messages::MODULES_INSIDE;
use crate::backend::linux::runtime::{self, Runtime};

/// What the guest needs, where a kernel doesn't have it built in.
const MODULES: [&str; 11] = [
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci",
    "drivers/char/virtio_console",
    "fs/netfs/netfs",
    "fs/fscache/fscache",
    "net/9p/9pnet",
    "net/9p/9pnet_virtio",
    "fs/9p/9p",
];

const GET_KERNEL: &str = "run `sudo apt-get install linux-image-amd64`, or name another kernel with `microvm.kernel`";

pub struct Parts {
    pub qemu: PathBuf,
    pub kernel: PathBuf,
    modules: Vec<PathBuf>,
}

impl Parts {
    /// The error says what is missing, and how to get it.
    pub fn find(settings: &Microvm) -> Result<Self, String> {
        if !cfg!(target_arch = "x86_64") {
            return Err("it needs an x86-64 host".into());
        }
        let qemu = match &settings.qemu {
            Some(named) if named.is_file() => named.clone(),
            Some(named) => return Err(format!("`microvm.qemu` names {}, which is not a file", named.display())),
            None => runtime::installed("qemu-system-x86_64")
                .ok_or("there is no /usr/bin/qemu-system-x86_64; run `sudo apt-get install qemu-system-x86`")?,
        };
        let kernels = settings.kernel.clone().map_or_else(installed_kernels, |named| vec![named]);
        let mut tried =
            kernels.into_iter().map(|kernel| Ok(Self { qemu: qemu.clone(), modules: modules_of(&kernel)?, kernel }));
        let first = tried.next().unwrap_or_else(|| Err(format!("there is no kernel in /boot; {GET_KERNEL}")));
        first.or_else(|problem| tried.find(Result::is_ok).unwrap_or(Err(problem)))
    }

    /// The guest gets to see the kernel and its modules, so a command must not have made them lead to a secret.
    pub fn check(&self, rules: &Rules) -> Result<(), String> {
        for file in self.modules.iter().chain([&self.kernel]) {
            let found = sandpen_policy::resolve(file);
            let is_hidden = rules.decide(Access::Read, &found.path).0.is_some_and(|rule| rule.effect == Effect::Hide);
            if is_hidden || found.links.iter().any(|link| rules.writes_through(&link.path)) {
                return Err(format!(
                    "{} is hidden, or behind a link that commands can change; move it",
                    file.display()
                ));
            }
        }
        match rules.allows(Access::Read, &sandpen_policy::resolve(&self.qemu).path) {
            true => Ok(()),
            false => Err(format!(
                "QEMU runs in the sandbox, which lacks {}; add --read with its folder",
                self.qemu.display()
            )),
        }
    }

    /// A cpio archive in memory: this program, and the modules.
    pub fn initramfs(&self, runtime: &Runtime) -> io::Result<File> {
        let memory = File::from(rustix::fs::memfd_create("initramfs", rustix::fs::MemfdFlags::CLOEXEC)?);
        let modules = self.modules.iter().enumerate().map(|(index, file)| {
            let name = format!("{index:02}-{}", file.file_name().unwrap_or_default().display());
            (Path::new(MODULES_INSIDE).join(name), file.clone())
        });
        let files: Vec<_> = runtime.files.iter().cloned().chain(modules).collect();
        let folders: std::collections::BTreeSet<_> =
            files.iter().flat_map(|(place, _)| place.ancestors().skip(1)).collect();
        let mut archive = BufWriter::new(memory);
        for folder in folders.into_iter().skip(1) {
            entry(&mut archive, folder, libc::S_IFDIR, 0)?;
        }
        for (place, path) in &files {
            let file = File::open(path).map_err(|cause| io::Error::other(format!("{}: {cause}", path.display())))?;
            let length = file.metadata()?.len();
            entry(&mut archive, place, libc::S_IFREG, length)?;
            io::copy(&mut io::Read::take(file, length), &mut archive)?;
            pad(&mut archive, length)?;
        }
        entry(&mut archive, Path::new("TRAILER!!!"), 0, 0)?;
        Ok(archive.into_inner()?)
    }
}

fn entry(archive: &mut impl Write, path: &Path, kind: u32, length: u64) -> io::Result<()> {
    let name = path.strip_prefix("/").unwrap_or(path).as_os_str().as_encoded_bytes();
    let fields = [0, u64::from(kind | 0o755), 0, 0, 1, 0, length, 0, 0, 0, 0, name.len() as u64 + 1, 0];
    let head = [b"070701", fields.map(|field| format!("{field:08x}")).concat().as_bytes(), name, b"\0"].concat();
    archive.write_all(&head).and_then(|()| pad(archive, head.len() as u64))
}

fn pad(archive: &mut impl Write, length: u64) -> io::Result<()> {
    archive.write_all(&[0; 3][..(length.next_multiple_of(4) - length) as usize])
}

/// The most recently built first.
fn installed_kernels() -> Vec<PathBuf> {
    let in_boot = children(Path::new("/boot")).into_iter().filter(|path| release_of(path).is_some());
    let with_modules = children(Path::new("/usr/lib/modules")).into_iter().map(|folder| folder.join("vmlinuz"));
    let mut kernels: Vec<_> = in_boot.chain(with_modules).filter(|path| path.is_file()).collect();
    kernels.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok()));
    kernels
}

fn release_of(kernel: &Path) -> Option<&str> {
    kernel.file_name()?.to_str()?.strip_prefix("vmlinuz-")
}

fn modules_of(named: &Path) -> Result<Vec<PathBuf>, String> {
    let shown = named.display();
    File::open(named).map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => format!("this user can't read {shown}; run `sudo chmod a+r {shown}`"),
        _ => format!("cannot read the kernel {shown}: {cause}"),
    })?;
    let kernel = sandpen_policy::resolve(named).path;
    let beside = kernel.parent().unwrap_or(&kernel);
    let by_release = release_of(&kernel).into_iter().flat_map(|release| {
        ["lib/modules", "usr/lib/modules"].map(|modules| beside.with_file_name(modules).join(release))
    });
    let mut folders = by_release.chain([beside.join("modules"), beside.into()]);
    let folder = folders
        .find(|folder| folder.join("modules.builtin").is_file())
        .ok_or_else(|| format!("{shown} has no modules in lib/modules beside its folder; {GET_KERNEL}"))?;
    let file_of = |module: &str| {
        let mut forms =
            ["ko", "ko.xz", "ko.zst", "ko.gz"].into_iter().map(|form| folder.join(format!("kernel/{module}.{form}")));
        forms.find(|file| file.is_file())
    };
    let is_built_in =
        || std::fs::read_to_string(folder.join("modules.builtin")).is_ok_and(|list| list.contains("/9p.ko"));
    if file_of("fs/9p/9p").is_none() && !is_built_in() {
        return Err(format!("{shown} lacks the 9p file system, as cloud kernels do; {GET_KERNEL}"));
    }
    Ok(MODULES.into_iter().filter_map(file_of).collect())
}
