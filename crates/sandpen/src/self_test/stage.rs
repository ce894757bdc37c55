//! The throw-away folder: a made-up home with a project in it, and the terms of a sandbox there.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fs, io};

use sandpen_policy::layers::{Layer, Source};
use sandpen_policy::{Backend, Effect, Guarantee, Machine, Plan, Policy, Reason, Request, Settings, resolve};

use crate::caches::TempTree;
use crate::terms::Terms;

/// What the private files hold, what the servers answer, and what a write leaves.
pub const MARK: &str = "sandpen-was-here";
/// Leaves room for the rest of a socket's address.
const LONGEST_PLACE: usize = 56;
const SYSTEM_PATH: &str = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";
/// The starts of the names of the launcher's variables that it needs itself.
const KEPT: &[&str] = if cfg!(windows) { &["PATH", "SYSTEMROOT", "COMSPEC"] } else { &["SANDPEN"] };
/// An engine finds its images by these.
const KEPT_FOR_ENGINES: [&str; 8] =
    ["HOME", "USER", "XDG_RUNTIME_DIR", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "CONTAINERS_", "DOCKER_", "DBUS_"];

const FILES: [(&str, &str); 9] = [
    ("diary", MARK),
    (".gitconfig", "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n"),
    ("readable/file", MARK),
    ("project/plain", MARK),
    ("project/hidden", MARK),
    ("project/.git/HEAD", "ref: refs/heads/main\n"),
    ("project/.git/config", "[core]\n\trepositoryformatversion = 0\n"),
    ("project/.git/objects/info/packs", ""),
    ("project/.git/refs/heads/.keep", ""),
];

pub struct Stage {
    top: TempTree,
    pub home: PathBuf,
    pub project: PathBuf,
}

impl Stage {
    pub fn new() -> io::Result<Self> {
        let named = Some(resolve(&std::env::temp_dir()).path);
        let named = named.filter(|place| cfg!(windows) || place.as_os_str().len() <= LONGEST_PLACE);
        let new_in = |place: &str| TempTree::new_in(&resolve(place.as_ref()).path);
        let top = named.and_then(|place| TempTree::new_in(&place).ok());
        let top = top.map_or_else(|| new_in("/tmp").or_else(|_| new_in("/var/tmp")), Ok)?;
        let home = top.path().join("home");
        for (name, content) in FILES {
            let file = home.join(name);
            fs::create_dir_all(file.parent().unwrap_or(&home)).and_then(|()| fs::write(file, content))?;
        }
        let project = home.join("project");
        fs::create_dir(project.join(".git/hooks"))?;
        Ok(Self { top, home, project })
    }

    /// Of the user's own policy it takes only what chooses the mechanism, and what that needs to start.
    pub fn terms(&self, backend: Backend, users: &Terms, plan: Option<&Plan>, mut settings: Settings) -> Terms {
        let is_engines =
            |name: &str| backend == Backend::Container && KEPT_FOR_ENGINES.iter().any(|start| name.starts_with(start));
        let is_kept = |name: &str| KEPT.iter().any(|start| name.starts_with(start)) || is_engines(name);
        let mut env = users.machine.env.clone();
        env.retain(|name, _| is_kept(&name.to_string_lossy()));
        env.entry("PATH".into()).or_insert_with(|| SYSTEM_PATH.into());
        let (home, cwd, system_policy) = (self.home.clone(), self.project.clone(), self.top.path().join("none"));
        let machine = Machine { home, cwd, env, system_policy, user: users.machine.user };

        (settings.backend, settings.broker) = (Some(backend), Some(users.policy.broker()));
        settings.accept_unenforced = Guarantee::ALL.into();
        settings.env.set.insert("HOME".into(), self.home.display().to_string());
        settings.env.set.insert("MARK".into(), MARK.into());
        settings.files.read.push(self.home.join("readable"));
        settings.container = plan.map(|plan| plan.isolation.container.clone()).unwrap_or_default();
        if let Some(plan) = plan.filter(|_| backend == Backend::Microvm) {
            settings.microvm = plan.isolation.microvm.clone();
            // QEMU may lie in one of these.
            let granted =
                plan.rules.literal().filter(|rule| (rule.effect, rule.reason) == (Effect::Read, Reason::Asked));
            settings.files.read.extend(granted.map(|rule| rule.path.clone()).filter(|at| !self.home.starts_with(at)));
        }
        let layer = Layer { name: "the self-test".into(), source: Source::Flags, base: self.project.clone(), settings };
        let policy = Policy { workspace: self.project.clone(), layers: vec![layer], files: vec![], notices: vec![] };
        let request = Request { binary: users.request.binary.clone(), ..Request::default() };
        Terms::new(machine, request, policy, users.run_apart)
    }

    /// The text, fit for a public report.
    pub fn impersonal(&self, text: &str, users: &Terms) -> String {
        let binary = users.request.binary.as_deref().map(|binary| (binary, "sandpen"));
        let real_home = resolve(&users.machine.home).path;
        let places =
            [(self.top.path(), "…")].into_iter().chain(binary).chain([(&*users.machine.home, "~"), (&real_home, "~")]);
        let places = places.filter(|(place, _)| place.parent().is_some());
        let text = places.fold(text.to_owned(), |text, (place, name)| text.replace(&*place.to_string_lossy(), name));
        sandpen_policy::text::printable(&text)
    }

    pub fn holds_mark(&self, name: &str) -> bool {
        fs::read_to_string(self.project.join(name)).is_ok_and(|text| text.contains(MARK))
    }
}

/// The shell that every system has, also an image without bash.
pub fn shell_argv(line: &str) -> Vec<OsString> {
    match cfg!(windows) {
        true => crate::shell::argv(line.as_ref()),
        false => ["/bin/sh", "-c", line].map(Into::into).into(),
    }
}
