//! A layout as arguments for `bwrap`.

use std::collections::HashSet;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandpen_confine::compile::landlock::HOST_TERMINALS;
use sandpen_confine::compile::layout::{Layout, Mount, View};
use sandpen_confine::compile::mediation::{granted_terminals, shows_host};
use sandpen_confine::protocol::{OWN_FOLDER, Setup};
use sandpen_policy::{Effect, Link, Reason};

/// bwrap's own limit, less those on its command line.
const MOST_ARGUMENTS: usize = 9000 - 13;

/// Each takes a descriptor, of which a process often may have only 1,024.
const MOST_FILES: usize = 128;

const MANY_MOUNTS: usize = 200;

pub struct Arguments<'a> {
    setup: &'a Setup,
    words: Vec<Word>,
    /// The contents that bwrap is to copy.
    pub files: Vec<&'a [u8]>,
}

enum Word {
    Text(OsString),
    /// The descriptor of one of `files`.
    File(usize),
}

impl<'a> Arguments<'a> {
    pub fn of(setup: &'a Setup) -> Self {
        let mut arguments = Self { setup, words: Vec::new(), files: Vec::new() };
        arguments.namespaces();
        arguments.view(&Layout::of(&setup.plan, &setup.mediation));
        arguments
    }

    /// The form that `--args` reads.
    pub fn list(&self, files: &[File]) -> io::Result<Vec<u8>> {
        let count = self.words.len();
        if count > MOST_ARGUMENTS {
            let cause = format!("the plan needs {count} arguments, and it takes {MOST_ARGUMENTS}; grant fewer paths");
            return Err(io::Error::other(cause));
        }
        let mut list = Vec::new();
        for word in &self.words {
            // What followed a NUL in a path would be read as an option.
            let word = match word {
                Word::Text(text) => CString::new(text.as_bytes())
                    .map_err(|_| io::Error::other(format!("the path {text:?} has a NUL in it")))?,
                Word::File(index) => CString::new(files[*index].as_raw_fd().to_string())?,
            };
            list.extend_from_slice(word.as_bytes_with_nul());
        }
        Ok(list)
    }

    fn add(&mut self, option: &str, values: &[&dyn AsRef<OsStr>]) {
        let words = option.split(' ').map(Into::into).chain(values.iter().map(|value| value.as_ref().into()));
        self.words.extend(words.map(Word::Text));
    }

    fn namespaces(&mut self) {
        if self.setup.generation > 0 {
            // It starts in the first generation's network, where bwrap made this user root.
            let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
            self.add(&format!("--uid {user} --gid {group}"), &[]);
        } else if !self.setup.plan.open_network {
            self.add("--unshare-net", &[]);
        }
    }

    /// To bind or to seal, bwrap reads the whole mount table. So /dev is done while that is short, and what takes no
    /// reading or brings many lines comes after the root has been sealed.
    fn view(&mut self, layout: &Layout) {
        let has = |top: &&Path| layout.mounts.iter().any(|mount| mount.path == *top);
        let late: Vec<_> = ["/proc", "/tmp", "/sys"].map(Path::new).into_iter().filter(has).collect();
        let devices = Path::new("/dev");
        self.add("--dev", &[&devices]);
        self.part(layout, |path| path.starts_with(devices));
        self.own_files();
        self.add("--remount-ro", &[&devices]);
        self.part(layout, |path| !late.iter().chain([&devices]).any(|top| path.starts_with(top)));
        late.iter().for_each(|top| self.add("--dir", &[top]));
        self.add("--remount-ro /", &[]);
        late.iter().for_each(|top| self.part(layout, |path| path.starts_with(top)));
    }

    fn own_files(&mut self) {
        let setup = self.setup;
        self.add("--tmpfs", &[&OWN_FOLDER]);
        if let Some(binary) = &setup.plan.binary {
            self.add("--ro-bind", &[binary, &Path::new(OWN_FOLDER).join("sandpen")]);
        }
        for number in granted_terminals(&setup.plan.rules) {
            self.add("--dev-bind", &[&format!("/dev/pts/{number}"), &format!("{HOST_TERMINALS}/{number}")]);
        }
        if let Some(terminal) = &setup.terminal {
            self.add("--dev-bind", &[terminal, &"/dev/console"]);
        }
    }

    /// All that the layout has at these paths.
    fn part(&mut self, layout: &Layout, is_in: impl Fn(&Path) -> bool) {
        let (plan, mediation) = (&self.setup.plan, &self.setup.mediation);
        let mounts = || layout.mounts.iter().filter(|mount| is_in(&mount.path));
        mounts().for_each(|mount| self.mount(mount));
        self.links(layout.links.iter().filter(|link| is_in(&link.path)));
        let home = &plan.home;
        if is_in(home) && (home.is_dir() || !home.parent().is_some_and(|folder| shows_host(&plan.rules, folder))) {
            self.add("--dir", &[home]);
        }
        // For each seal bwrap reads the whole mount table. Commands have no right to write in what the policy hides.
        let is_left_to_landlock = |mount: &Mount| {
            let is_asked = plan
                .rules
                .around(&mount.path)
                .next()
                .is_some_and(|rule| (rule.effect, rule.reason) == (Effect::Hide, Reason::Asked));
            mediation.files && layout.mounts.len() > MANY_MOUNTS && is_asked
        };
        let is_sealed = |mount: &&Mount| match mount.view {
            View::Empty => mount.is_folder && !is_left_to_landlock(mount),
            // For any other user, Landlock does it sooner.
            View::Processes => rustix::process::geteuid().is_root() || !mediation.files,
            _ => false,
        };
        mounts().filter(is_sealed).for_each(|mount| self.add("--remount-ro", &[&mount.path]));
    }

    fn mount(&mut self, mount: &Mount) {
        let (setup, path) = (self.setup, &mount.path);
        match mount.view {
            View::ReadOnly | View::Cache => self.add("--ro-bind", &[path, path]),
            View::Writable => self.add("--bind", &[path, path]),
            View::Device if path.parent() == Some(Path::new("/dev/pts")) => {}
            View::Device if setup.plan.rules.around(path).any(|rule| rule.reason == Reason::Asked) => {
                self.add("--dev-bind", &[path, path]);
            }
            // `--dev` has made these.
            View::Device | View::Terminals => {}
            View::Private if setup.plan.is_new_cache(path) => self.add("--bind", &[&setup.plan.store_of(path), path]),
            View::Temp | View::Private => match (mount.view == View::Temp).then(|| setup.shared_temp(path)).flatten() {
                Some(folder) => self.add("--bind", &[&folder, path]),
                None => self.add("--perms 1777 --tmpfs", &[path]),
            },
            View::Processes => self.add("--proc", &[path]),
            View::ShownFile(index) => self.file("0644", &setup.plan.shown_files[index].content, mount),
            View::Empty if mount.is_folder => self.add("--tmpfs", &[path]),
            // On a mount without devices it can't be opened either.
            View::Empty if self.files.len() >= MOST_FILES => self.add("--ro-bind /dev/null", &[path]),
            View::Empty => self.file("0000", b"", mount),
        }
    }

    fn file(&mut self, permissions: &str, content: &'a [u8], mount: &Mount) {
        // An empty folder is ours, and is sealed once it is filled.
        let how = if mount.over == View::Empty { "--file" } else { "--ro-bind-data" };
        self.add(&format!("--perms {permissions} {how}"), &[]);
        self.words.extend([Word::File(self.files.len()), Word::Text(mount.path.clone().into())]);
        self.files.push(content);
    }

    fn links<'l>(&mut self, links: impl Iterator<Item = &'l Link>) {
        let mut made = HashSet::new();
        for link in links.filter(|link| !link.path.starts_with("/dev") && made.insert(&link.path)) {
            let around = self.setup.plan.rules.around(&link.path).next();
            // The first generation made it, and a command may have changed the way there.
            if !(self.setup.generation > 0 && around.is_some_and(|rule| rule.effect == Effect::Temp)) {
                self.add("--symlink", &[&link.target, &link.path]);
            }
        }
    }
}
