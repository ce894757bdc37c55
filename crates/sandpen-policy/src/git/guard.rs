//! The git guard: which paths decide what git runs, and what may be put there. See docs/git.md.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkout::{Checkout, is_dot_git, is_git_folder, pointed_at, shaped};
use super::config::Entry;
use super::unsafe_change;
use crate::files::{children, present, read_small};
use crate::rules::link_on_the_way;
use crate::{Plan, resolve};

/// The host may change a checkout's config during a run, so what was read of it is soon read again.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// The name under which a broker writes a judged file, before it renames it into place.
pub const ASIDE: &str = ".sandpen-judged";

/// What a guarded path is to git.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Config,
    /// An entry named `.git` that is no folder.
    Pointer,
    CommonDir,
    /// Any of these, known by its name alone: see `by_name`.
    Named,
    /// A hooks folder, what is in it, or a file that a config includes.
    /// `twin` is the same path in the main checkout: a linked worktree may have a copy of that.
    Runs {
        twin: Option<PathBuf>,
    },
}

/// The paths that the checkouts around a folder run, each with its twin.
type Runs = Arc<Vec<(PathBuf, Option<PathBuf>)>>;

pub struct Guard<'a> {
    plan: &'a Plan,
    known: HashMap<OsString, Runs>,
    since: Instant,
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Whether an entry of this name bears on what git makes of its folder.
pub fn is_marker(path: &Path) -> bool {
    let names = [".git", "HEAD", "objects", "refs", "commondir", "config", "config.worktree", "hooks"];
    path.file_name().is_some_and(|name| is_one_of(name, &names))
}

/// The folder that would become a repository if `path` were created.
pub fn completes_git_folder(path: &Path) -> Option<&Path> {
    let (folder, new) = (path.parent()?, path.file_name()?);
    let has = |name: &str| new.eq_ignore_ascii_case(name) || present(&folder.join(name));
    (is_one_of(new, &["HEAD", "objects", "refs", "commondir"]) && shaped(&has) && !is_git_folder(folder))
        .then_some(folder)
}

/// A config that can't be opened would look like one that names no hooks.
fn is_out_of_descriptors() -> bool {
    std::io::pipe().is_err()
}

fn is_sample(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sample")
}

impl<'a> Guard<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, known: HashMap::new(), since: Instant::now() }
    }

    /// To be called when a folder has moved, or a checkout has come or changed.
    pub fn forget(&mut self) {
        self.known.clear();
        self.since = Instant::now();
    }

    /// What `path` is to git, and the guarded path that it is or lies in.
    pub fn classify(&mut self, path: &Path) -> Option<(Part, PathBuf)> {
        let (folder, name) = (path.parent()?, path.file_name()?);
        let runs = self.runs_around(folder);
        if let Some((top, twin)) = runs.iter().find(|(top, _)| self.plan.rules.within(path, top)) {
            let twin = twin.as_ref().map(|twin| twin.iter().chain(path.iter().skip(top.iter().count())).collect());
            return Some((Part::Runs { twin }, top.clone()));
        }
        let is_hooks = |at: &&Path| at.file_name().is_some_and(|name| name.eq_ignore_ascii_case("hooks"));
        if let Some(hooks) = path.ancestors().filter(is_hooks).find(|hooks| hooks.parent().is_some_and(is_git_folder)) {
            return (!(is_sample(path) && hooks == folder)).then(|| (Part::Runs { twin: None }, hooks.to_owned()));
        }
        let part = match name {
            _ if is_one_of(name, &[ASIDE]) => Part::Runs { twin: None },
            _ if is_dot_git(path) && !path.symlink_metadata().is_ok_and(|entry| entry.is_dir()) => Part::Pointer,
            _ if is_one_of(name, &["config", "config.worktree"]) && is_git_folder(folder) => Part::Config,
            _ if is_one_of(name, &["commondir"]) && (is_dot_git(folder) || present(&folder.join("HEAD"))) => {
                Part::CommonDir
            }
            _ => return None,
        };
        Some((part, path.to_owned()))
    }

    fn runs_around(&mut self, folder: &Path) -> Runs {
        if self.since.elapsed() > FRESH_FOR {
            self.forget();
        }
        let unknown: Vec<_> = folder.ancestors().take_while(|at| !self.known.contains_key(at.as_os_str())).collect();
        let nearest = folder.ancestors().nth(unknown.len()).and_then(|at| self.known.get(at.as_os_str()));
        let mut runs = nearest.cloned().unwrap_or_default();
        for at in unknown.into_iter().rev() {
            let has_entry = present(&at.join(".git"));
            if has_entry && is_out_of_descriptors() {
                return Arc::new(vec![(at.to_owned(), None)]);
            }
            if let Some(checkout) = has_entry.then(|| Checkout::at(at)).flatten() {
                runs = Arc::new([&runs[..], &self.runs_of(&checkout)].concat());
            }
            self.known.insert(at.into(), runs.clone());
        }
        runs
    }

    fn runs_of(&self, checkout: &Checkout) -> Vec<(PathBuf, Option<PathBuf>)> {
        let main = checkout.common.parent().filter(|_| checkout.git != checkout.common && is_dot_git(&checkout.common));
        let named = checkout.runs(&self.plan.home, &self.plan.shared_hooks());
        let real = named
            .iter()
            .map(|path| resolve(path))
            .flat_map(|found| found.links.into_iter().map(|link| link.path).chain([found.path]));
        let twin = |path: &Path| Some(main?.join(path.strip_prefix(&checkout.top).ok()?));
        // A hooks folder that is the whole checkout, or holds it, would stop all work: see the threat model.
        real.filter(|path| !checkout.top.starts_with(path)).map(|path| (path.clone(), twin(&path))).collect()
    }

    /// Whether a link at `place`, or the folder now at `content` arriving there, would supply something that git runs.
    pub fn supplies_hooks(&mut self, place: &Path, content: Option<&Path>) -> bool {
        let depth = place.iter().count();
        let runs = place.parent().map(|folder| self.runs_around(folder)).unwrap_or_default();
        runs.iter().filter(|(path, _)| self.plan.rules.within(path, place)).any(|(path, _)| {
            content.is_none_or(|content| {
                link_on_the_way(content, path, depth)
                    || present(&content.iter().chain(path.iter().skip(depth)).collect::<PathBuf>())
            })
        })
    }

    /// What is wrong with giving the guarded file `path` this content, if anything.
    pub fn refuses(&self, part: &Part, path: &Path, old: &[u8], new: &[u8]) -> Option<String> {
        let folder = path.parent()?;
        let problem = match part {
            _ if old == new && !new.is_empty() => return None,
            Part::Config => return unsafe_change(old, new, &|entry| self.is_submodule_worktree(folder, entry)),
            Part::Runs { twin } if twin.as_ref().and_then(|twin| read_small(twin).ok()).as_deref() == Some(new) => {
                return None;
            }
            Part::Runs { .. } | Part::Named => "a hook, or a file that git's config includes",
            // Git stops at an empty pointer; uv uses one to that end.
            Part::Pointer if new.is_empty() => return None,
            Part::Pointer => match pointed_at(folder, new, "gitdir: ").filter(|git| self.is_guarded(git)) {
                Some(git) => return self.refuses_checkout(&Checkout::new(folder, git)),
                None => "a pointer to anything but a guarded git folder",
            },
            Part::CommonDir => match pointed_at(folder, new, "").filter(|common| self.is_guarded(common)) {
                Some(common) if folder.parent() == Some(&common.join("worktrees")) => return None,
                _ => "a pointer to anything but the worktree's own repository",
            },
        };
        Some(problem.into())
    }

    /// What is wrong with the folder now at `content` becoming the git folder `place`, if anything.
    pub fn refuses_folder(&self, place: &Path, content: &Path) -> Option<String> {
        let hooks = content.join("hooks");
        let listable = !present(&hooks) || !hooks.is_symlink() && hooks.read_dir().is_ok();
        if !listable || !children(&hooks).iter().all(|hook| is_sample(hook)) {
            return Some("a repository with hooks".into());
        }
        let files = [("config", Part::Config), ("config.worktree", Part::Config), ("commondir", Part::CommonDir)];
        let refused = files.iter().filter(|(name, _)| present(&content.join(name))).find_map(|(name, part)| {
            match read_small(&content.join(name)).ok().filter(|_| !content.join(name).is_symlink()) {
                Some(text) => self.refuses(part, &place.join(name), b"", &text),
                None => Some(format!("a repository whose {name} is no plain file")),
            }
        });
        refused.or_else(|| {
            let top = place.parent().filter(|_| is_dot_git(place)).unwrap_or(place);
            self.refuses_checkout(&Checkout::new(top, content.to_owned()))
        })
    }

    /// A new checkout must not find hooks waiting where a relative `core.hooksPath` will look.
    fn refuses_checkout(&self, checkout: &Checkout) -> Option<String> {
        let depth = checkout.top.iter().count();
        let waiting = |path: &PathBuf| present(path) || link_on_the_way(&checkout.top, path, depth);
        let runs = checkout.runs(&self.plan.home, &self.plan.shared_hooks());
        let mut inside =
            runs.iter().filter(|path| path.starts_with(&checkout.top) && !path.starts_with(&checkout.common));
        inside.any(waiting).then(|| "a checkout around hooks that are already there".into())
    }

    /// Whatever the command can put at this path has been judged, and the host sees the same folder there.
    fn is_guarded(&self, git: &Path) -> bool {
        let rule = self.plan.rules.settle(crate::Access::Read, git).0;
        rule.is_some_and(|rule| rule.effect.shows_host() && !rule.effect.is_private())
    }

    /// Git on the host writes wherever `core.worktree` says, so only a submodule may set it, and only to its own project.
    fn is_submodule_worktree(&self, git: &Path, entry: &Entry) -> bool {
        let Some(top) = entry.path(&self.plan.home).map(|top| resolve(&git.join(top)).path) else { return false };
        git.iter().any(|name| name == "modules")
            && self.plan.rules.writes_through(&top)
            && self.plan.rules.below(&top).all(|rule| !rule.effect.denies())
            && !top.iter().any(|name| name.eq_ignore_ascii_case(".git"))
    }
}
