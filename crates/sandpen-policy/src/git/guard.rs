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

/// What a broker installs as a `commondir`. Any other spelling could lead elsewhere once a folder around it has moved.
pub const COMMON_DIR: &[u8] = b"../..\n";

/// The names that give a folder the shape of a repository.
const SHAPING: [&str; 5] = ["HEAD", "objects", "refs", "commondir", "worktrees"];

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
    /// `twin` is a file that it may be a copy of: the main checkout's for a linked worktree, or the user's template.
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
    /// See `reaching_out`.
    reaching_out: Option<Runs>,
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Whether an entry of this name bears on what git makes of its folder.
pub fn is_marker(path: &Path) -> bool {
    let names = [".git", "config", "config.worktree", "hooks"];
    path.file_name().is_some_and(|name| is_one_of(name, &names) || is_one_of(name, &SHAPING))
}

/// The folder that would become a repository if `path` were created.
pub fn completes_git_folder(path: &Path) -> Option<&Path> {
    let (folder, new) = (path.parent()?, path.file_name()?);
    let has = |name: &str| new.eq_ignore_ascii_case(name) || present(&folder.join(name));
    (is_one_of(new, &SHAPING) && shaped(&has) && !is_git_folder(folder)).then_some(folder)
}

/// Whether moving the folder `content` to `place` would take a linked worktree's git folder out of `worktrees`. Its
/// `commondir` would then lead to a folder that nothing has judged.
pub fn strands_worktree(place: &Path, content: &Path) -> bool {
    let is_linked = |folder: &Path| present(&folder.join("commondir")) && is_git_folder(folder);
    let holds_linked = || content.read_dir().is_err() || children(content).iter().any(|child| is_linked(child));
    let was_nest = content.file_name().is_some_and(|name| is_one_of(name, &["worktrees"]));
    is_linked(content) && !place.parent().is_some_and(|folder| folder.ends_with("worktrees"))
        || was_nest && !place.ends_with("worktrees") && holds_linked()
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
        Self { plan, known: HashMap::new(), since: Instant::now(), reaching_out: None }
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
            let twin = || self.template_of(path).filter(|_| hooks == folder);
            return (!(is_sample(path) && hooks == folder)).then(|| (Part::Runs { twin: twin() }, hooks.to_owned()));
        }
        let part = match name {
            _ if is_one_of(name, &[ASIDE]) => Part::Runs { twin: None },
            _ if is_dot_git(path) && !path.symlink_metadata().is_ok_and(|entry| entry.is_dir()) => Part::Pointer,
            _ if is_one_of(name, &["config", "config.worktree"]) && is_git_folder(folder) => Part::Config,
            _ if is_one_of(name, &["commondir"]) && (is_git_folder(folder) || present(&folder.join("HEAD"))) => {
                Part::CommonDir
            }
            _ => return None,
        };
        Some((part, path.to_owned()))
    }

    /// The hook of this name in the user's `init.templateDir`, which git copies into each new repository.
    pub fn template_of(&self, hook: &Path) -> Option<PathBuf> {
        let name = hook.file_name().filter(|_| !is_sample(hook))?;
        let mut found = self.plan.git_templates().map(|folder| resolve(&folder.join("hooks").join(name)).path);
        found.find(|file| file.is_file() && !self.plan.rules.allows(crate::Access::Write, file))
    }

    /// What inner checkouts run from outside their own folders. Nothing on the way to such a path tells of it, and
    /// finding every checkout would take a scan, so this covers the workspace's submodules and its direct children.
    fn reaching_out(&mut self) -> Runs {
        if let Some(known) = &self.reaching_out {
            return known.clone();
        }
        let workspace = &self.plan.workspace;
        let inner = Checkout::at(workspace).map(|own| own.inner_git_folders()).unwrap_or_default();
        let entries = workspace.read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let tops = inner.iter().filter_map(|git| Checkout::owner_of(git)).chain(folders.map(|entry| entry.path()));
        let mut runs = Vec::new();
        for checkout in tops.filter_map(|top| Checkout::at(&top)) {
            let paths = self.runs_of(&checkout).into_iter().map(|(path, _)| path);
            runs.extend(paths.filter(|path| !path.starts_with(&checkout.top)).map(|path| (path, None)));
        }
        let runs = Arc::new(runs);
        self.reaching_out = (!is_out_of_descriptors()).then(|| runs.clone());
        runs
    }

    fn runs_around(&mut self, folder: &Path) -> Runs {
        if self.since.elapsed() > FRESH_FOR {
            self.forget();
        }
        let unknown: Vec<_> = folder.ancestors().take_while(|at| !self.known.contains_key(at.as_os_str())).collect();
        let nearest = folder.ancestors().nth(unknown.len()).and_then(|at| self.known.get(at.as_os_str()));
        let mut runs = nearest.cloned().unwrap_or_else(|| self.reaching_out());
        for at in unknown.into_iter().rev() {
            let has_entry = present(&at.join(".git"));
            let is_bare = !is_dot_git(at) && present(&at.join("HEAD")) && is_git_folder(at);
            if (has_entry || is_bare) && is_out_of_descriptors() {
                return Arc::new(vec![(at.to_owned(), None)]);
            }
            let bare = is_bare.then(|| Checkout::new(at, at.to_owned()));
            for checkout in has_entry.then(|| Checkout::at(at)).flatten().into_iter().chain(bare) {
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
        let is_copy = |hook: &Path| {
            let template =
                self.template_of(hook).filter(|_| !hook.is_symlink()).and_then(|file| read_small(&file).ok());
            template.is_some() && template == read_small(hook).ok()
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
