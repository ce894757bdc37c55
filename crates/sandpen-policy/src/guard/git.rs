//! The git guard: which paths decide what git runs, and what may be put there.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::references::{checkouts_at, runs_of};
use super::unguarded::{LEADS_THERE, enters_a_process, may_lead_there, way_along};
use super::{Guard, Part, stock};
use crate::catalog::{GIT_HOOKS, INERT_HOOKS};
use crate::files::{children, present, read_small};
use crate::git::by_name::{ASIDE, is_one_of};
use crate::git::config::{self, Entry};
use crate::git::{Checkout, Steps, hidden_tokens, is_dot_git, is_git_folder, pointed_at, shaped, steps, unsafe_change};
use crate::pattern::wildcard;
use crate::rules::link_on_the_way;
use crate::sources::Consult;
use crate::{Access, resolve};

/// The host may change a checkout's config during a run, so what was read of it is soon read again.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// What a broker installs as a `commondir`. Any other spelling could lead elsewhere once a folder around it has moved.
pub const COMMON_DIR: &[u8] = b"../..\n";

const HOOK: &str = "a hook, or a file that git's config includes";

/// The names that give a folder the shape of a repository.
const SHAPING: [&str; 5] = ["HEAD", "objects", "refs", "commondir", "worktrees"];

/// The folders of a git folder that may hold no files. The last two are old places for a remote's address.
const KEPT_EMPTY: [&str; 3] = ["hooks", "remotes", "branches"];

/// The paths that the checkouts around a folder run, each with its original.
pub(super) type Runs = Arc<Vec<(PathBuf, Option<PathBuf>)>>;

/// The folder that is, or could become, a git folder or a checkout, and that an entry at this path bears on.
pub fn folder_at_stake(path: &Path) -> Option<&Path> {
    let is_named = |at: &Path, names: &[&str]| at.file_name().is_some_and(|name| is_one_of(name, names));
    let is_marker = is_named(path, &[".git", "config", "config.worktree"]) || is_named(path, &SHAPING);
    let holder = path.ancestors().take(2).find(|at| is_named(at, &KEPT_EMPTY) || is_named(at, &steps::FOLDERS));
    holder.or(is_marker.then_some(path))?.parent()
}

/// The files of a git folder that are judged by their content.
pub fn judged_files() -> impl Iterator<Item = (&'static str, Part)> {
    let own = [("config", Part::Config), ("config.worktree", Part::Config), ("commondir", Part::CommonDir)];
    own.into_iter().chain(Steps::FILES.map(|(name, steps)| (name, Part::Steps(steps))))
}

/// The folder that would become a repository if `path` were created.
pub fn completes_git_folder(path: &Path) -> Option<&Path> {
    let (folder, new) = (path.parent()?, path.file_name()?);
    let has = |name: &str| new.eq_ignore_ascii_case(name) || present(&folder.join(name));
    (is_one_of(new, &SHAPING) && shaped(&has) && !is_git_folder(folder)).then_some(folder)
}

/// Whether moving the folder `content` to `place` would take a linked worktree's git folder out of `worktrees`. Its
/// `commondir` would then lead to a folder that nothing has judged.
pub(super) fn strands_worktree(place: &Path, content: &Path) -> bool {
    let is_linked = |folder: &Path| present(&folder.join("commondir")) && is_git_folder(folder);
    let holds_linked =
        || content.consult().read_dir().is_err() || children(content).iter().any(|child| is_linked(child));
    let was_nest = content.file_name().is_some_and(|name| is_one_of(name, &["worktrees"]));
    is_linked(content) && !place.parent().is_some_and(|folder| folder.ends_with("worktrees"))
        || was_nest && !place.ends_with("worktrees") && holds_linked()
}

/// A config that can't be opened just now, for a lease or a lack of descriptors, would look like one that names no hooks.
pub(super) fn is_unreadable(top: &Path) -> bool {
    let is_leased = |file: &Path| read_small(file).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    let files =
        checkouts_at(top).flat_map(|checkout| checkout.configs().into_iter().chain([checkout.git.join("commondir")]));
    std::io::pipe().is_err() || files.chain([top.join(".git")]).any(|file| is_leased(&file))
}

fn is_sample(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    INERT_HOOKS.iter().any(|inert| wildcard(inert.as_bytes(), name, false))
}

impl Guard<'_> {
    pub(super) fn classify_for_git(&mut self, path: &Path) -> Option<(Part, PathBuf)> {
        let (folder, name) = (path.parent()?, path.file_name()?);
        let runs = self.runs_around(folder);
        if let Some((top, original)) = runs.iter().find(|(top, _)| self.plan.rules.within(path, top)) {
            let original =
                original.as_ref().map(|original| original.iter().chain(path.iter().skip(top.iter().count())).collect());
            return Some((Part::Runs { original }, top.clone()));
        }
        let is_kept_empty = |at: &&Path| at.file_name().is_some_and(|name| is_one_of(name, &KEPT_EMPTY));
        if let Some(top) = path.ancestors().filter(is_kept_empty).find(|top| top.parent().is_some_and(is_git_folder)) {
            let is_hook = top == folder && top.file_name().is_some_and(|name| is_one_of(name, &["hooks"]));
            let original = || self.template_of(path).filter(|_| is_hook);
            return (!(is_hook && is_sample(path))).then(|| (Part::Runs { original: original() }, top.to_owned()));
        }
        let part = match name {
            _ if is_one_of(name, &[ASIDE]) => Part::Runs { original: None },
            _ if is_dot_git(path) && !path.consult().symlink_metadata().is_ok_and(|entry| entry.is_dir()) => {
                Part::Pointer
            }
            _ if is_one_of(name, &["config", "config.worktree"]) && is_git_folder(folder) => Part::Config,
            _ if is_one_of(name, &["commondir"]) && (is_git_folder(folder) || present(&folder.join("HEAD"))) => {
                Part::CommonDir
            }
            // It can be made and filled, but can't come with its content.
            _ if is_one_of(name, &steps::FOLDERS) && is_git_folder(folder) => Part::Runs { original: None },
            _ => Part::Steps(Steps::at(path)?),
        };
        Some((part, path.to_owned()))
    }

    /// The hook of this name in the user's `init.templateDir`, which git copies into each new repository.
    pub fn template_of(&self, hook: &Path) -> Option<PathBuf> {
        let name = hook.file_name().filter(|_| !is_sample(hook))?;
        let mut found = self.plan.git_templates().map(|folder| resolve(&folder.join("hooks").join(name)).path);
        found.find(|file| file.consult().is_file() && !self.plan.rules.allows(Access::Write, file))
    }

    pub(super) fn runs_around(&mut self, folder: &Path) -> Runs {
        if self.since.elapsed() > FRESH_FOR {
            self.forget();
        }
        let unknown: Vec<_> = folder.ancestors().take_while(|at| !self.known.contains_key(at.as_os_str())).collect();
        let nearest = folder.ancestors().nth(unknown.len()).and_then(|at| self.known.get(at.as_os_str()));
        let mut runs = nearest.cloned().unwrap_or_default();
        for at in unknown.into_iter().rev() {
            if present(&at.join(".git")) || !is_dot_git(at) && present(&at.join("HEAD")) {
                let more: Vec<_> = checkouts_at(at).flat_map(|checkout| self.with_originals(&checkout)).collect();
                if is_unreadable(at) {
                    return Arc::new(vec![(at.to_owned(), None)]);
                }
                runs = Arc::new([&runs[..], &more].concat());
            }
            self.known.insert(at.into(), runs.clone());
        }
        runs
    }

    fn with_originals(&self, checkout: &Checkout) -> Vec<(PathBuf, Option<PathBuf>)> {
        let main = checkout.common.parent().filter(|_| checkout.git != checkout.common && is_dot_git(&checkout.common));
        let original = |path: &Path| Some(main?.join(path.strip_prefix(&checkout.top).ok()?));
        runs_of(checkout, self.plan).map(|path| (path.clone(), original(&path))).collect()
    }

    pub(super) fn accept_for_git(&self, part: &Part, path: &Path, old: &[u8], new: &[u8]) -> Result<Vec<u8>, String> {
        let folder = path.parent().unwrap_or(path);
        let problem = match part {
            Part::Config if self.plan.hides_tokens_in(path) => {
                let new = hidden_tokens::carried_over(old, new)?;
                return self.refuses_config(folder, old, &new).map_or(Ok(new), Err);
            }
            _ if old == new && !new.is_empty() => None,
            Part::Config => self.refuses_config(folder, old, new),
            Part::Steps(steps) => return steps.made_safe(old, new).ok_or("a step that would run a program".into()),
            Part::Runs { original } => {
                let original = original.as_deref();
                let is_copy = original.and_then(|file| read_small(file).ok()).as_deref() == Some(new);
                let copy = (is_copy && !stock::is_out_of_place(path, original)).then(|| new.into());
                return copy.or_else(|| stock::accept(path, original, old, new)).ok_or(HOOK.into());
            }
            Part::Named | Part::Settings(_) => Some(HOOK.into()),
            // Git stops at an empty pointer; uv uses one to that end.
            Part::Pointer if new.is_empty() => None,
            Part::Pointer => match self.guarded_target(folder, new, "gitdir: ") {
                Some(git) => self.refuses_checkout(&Checkout::new(folder, git)),
                None => Some("a pointer to anything but a guarded git folder".into()),
            },
            Part::CommonDir => {
                let common = self.guarded_target(folder, new, "");
                let common = common.filter(|common| folder.parent() == Some(&common.join("worktrees")));
                let common = common.ok_or("a pointer to anything but the worktree's own repository")?;
                let mut users = self.survey.known.iter().filter(|(_, found)| found.git.as_deref() == Some(folder));
                let checkout =
                    |top: &PathBuf| Checkout { top: top.clone(), git: folder.into(), common: common.clone() };
                return users
                    .find_map(|(top, _)| self.refuses_checkout(&checkout(top)))
                    .map_or(Ok(COMMON_DIR.into()), Err);
            }
        };
        problem.map_or_else(|| Ok(new.into()), Err)
    }

    fn guarded_target(&self, folder: &Path, text: &[u8], prefix: &str) -> Option<PathBuf> {
        let named = pointed_at(folder, text, prefix)?;
        let way = way_along(&named);
        Some(resolve(&named).path).filter(|git| self.is_guarded(git) && !way.iter().any(|at| at.starts_with("/proc")))
    }

    fn refuses_config(&self, git: &Path, old: &[u8], new: &[u8]) -> Option<String> {
        unsafe_change(old, new, &|entry| self.is_submodule_worktree(git, entry)).or_else(|| {
            let old: std::collections::HashSet<_> =
                config::parse(old)?.into_iter().map(|entry| (entry.name, entry.value)).collect();
            // A relative address starts at the top of each checkout that uses this config.
            let users =
                self.survey.known.iter().filter(|(_, it)| it.git.as_ref().is_some_and(|at| at.starts_with(git)));
            let starts: Vec<&Path> = users.map(|(top, _)| &**top).chain([git]).chain(git.parent()).collect();
            let is_unguarded = |address: PathBuf| {
                may_lead_there(address.as_os_str().as_encoded_bytes())
                    || starts.iter().any(|start| enters_a_process(&way_along(&start.join(&address))))
            };
            let mut added = config::parse(new)?
                .into_iter()
                .filter(|entry| !old.contains(&(entry.name.clone(), entry.value.clone())));
            let entry = added.find(|entry| entry.remote_path(&self.plan.home).is_some_and(is_unguarded))?;
            Some(format!("the key {}: {}", String::from_utf8_lossy(&entry.name), LEADS_THERE))
        })
    }

    /// What is wrong with the folder now at `content` becoming the git folder `place`, if anything.
    pub fn refuses_folder(&self, place: &Path, content: &Path) -> Option<String> {
        let hooks = content.join("hooks");
        let listable = !present(&hooks) || !hooks.consult().is_symlink() && hooks.consult().read_dir().is_ok();
        let is_copy = |hook: &Path| {
            let template = self.template_of(hook).and_then(|file| read_small(&file).ok());
            let is_known = |text: Vec<u8>| stock::is_stock(hook, &text) || Some(text) == template;
            !hook.consult().is_symlink() && read_small(hook).is_ok_and(is_known)
        };
        // The hooks of a push are looked for from the git folder.
        let is_waiting = |named: &PathBuf| {
            let named = named.strip_prefix(".git").unwrap_or(named);
            let (path, depth) = (content.join(named), content.iter().count());
            let is_other = path != hooks && path != content && !named.starts_with("..");
            is_other && (present(&path) || link_on_the_way(content, &path, depth))
        };
        if !listable
            || !children(&hooks).iter().all(|hook| is_sample(hook) || is_copy(hook))
            || self.plan.shared_hooks().iter().any(is_waiting)
        {
            return Some("a repository with hooks".into());
        }
        let is_filled =
            |name: &&str| content.join(name).consult().is_symlink() || !children(&content.join(name)).is_empty();
        if KEPT_EMPTY[1..].iter().any(is_filled)
            || steps::FOLDERS.iter().any(|name| content.join(name).consult().is_symlink())
        {
            return Some("a repository with remotes or steps that can't be checked".into());
        }
        let refused =
            judged_files().filter(|(name, _)| present(&content.join(name))).find_map(|(name, part)| match read_small(
                &content.join(name),
            )
            .ok()
            .filter(|_| !content.join(name).consult().is_symlink())
            {
                Some(text) => match self.accept_for_git(&part, &place.join(name), b"", &text) {
                    Ok(safe) if safe != text && part != Part::CommonDir => {
                        Some("a repository with steps to run".into())
                    }
                    accepted => accepted.err(),
                },
                None => Some(format!("a repository whose {name} is no plain file")),
            });
        refused.or_else(|| {
            let top = place.parent().filter(|_| is_dot_git(place)).unwrap_or(place);
            self.refuses_checkout(&Checkout::new(top, content.to_owned()))
        })
    }

    /// A new checkout must not find hooks waiting where a relative `core.hooksPath` will look.
    pub(super) fn refuses_checkout(&self, checkout: &Checkout) -> Option<String> {
        let depth = checkout.top.iter().count();
        let waiting = |path: &PathBuf| present(path) || link_on_the_way(&checkout.top, path, depth);
        let hooks = |path: PathBuf| match checkout.top.starts_with(resolve(&path).path) {
            true => GIT_HOOKS.iter().map(|hook| path.join(hook)).collect(),
            false => vec![path],
        };
        let mut runs = checkout.runs(&self.plan.home, &self.plan.shared_hooks()).into_iter().flat_map(hooks);
        if runs.any(|path| path.starts_with(&checkout.top) && !path.starts_with(&checkout.common) && waiting(&path)) {
            return Some("a checkout around hooks that are already there".into());
        }
        let places = checkout.places(&self.plan.home);
        places.iter().any(|place| enters_a_process(&way_along(place))).then(|| LEADS_THERE.into())
    }

    /// Whatever the command can put at this path has been judged, and the host sees the same folder there.
    pub(super) fn is_guarded(&self, git: &Path) -> bool {
        let rule = self.plan.rules.decide(Access::Read, git).0;
        rule.is_some_and(|rule| rule.is_guarded() || rule.effect.shows_host() && !rule.effect.is_private())
    }

    /// Git on the host writes wherever `core.worktree` says, so only a submodule may set it, and only to its own project.
    fn is_submodule_worktree(&self, git: &Path, entry: &Entry) -> bool {
        let Some(top) = entry.path(&self.plan.home).map(|top| resolve(&git.join(top)).path) else { return false };
        git.iter().any(|name| name == "modules")
            && self.plan.rules.guards(&top)
            && self.plan.rules.below(&top).all(|rule| !rule.effect.denies())
            && !top.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }
}
