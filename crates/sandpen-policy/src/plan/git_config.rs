//! Git's config files beyond the checkout's own, and the files that they name.

use std::path::{Path, PathBuf};

use super::ShownFile;
use super::builder::Builder;
use super::system::System;
use crate::catalog::GIT_FILE_KEYS;
use crate::files::read_small;
use crate::formats::{Cleaned, is_suspect_comment};
use crate::git::config::{self, Entry, File};
use crate::git::{Checkout, unsafe_change, without_token};
use crate::secrecy::has_known_token;
use crate::sources::Consult;
use crate::text::shell_words;
use crate::{Access, Effect, Found, Plan, Reason};

/// Keys that name a folder of hooks.
const HOOKS: [&str; 2] = ["core.hookspath", "init.templatedir"];
/// Git's own limit on object stores that borrow from others.
const ALTERNATES_DEPTH: usize = 5;

fn entries(files: &[File]) -> impl Iterator<Item = &Entry> {
    files.iter().flat_map(|file| file.entries.iter().flatten())
}

/// The file that git reads because of this entry, if it has a path of its own.
fn named_file(entry: &Entry, home: &Path) -> Option<PathBuf> {
    let value = entry.value.as_deref().filter(|_| entry.is_among(GIT_FILE_KEYS))?;
    let value = Some(value.strip_prefix(b":(optional)").unwrap_or(value).into());
    Entry { name: Vec::new(), value }.path(home).filter(|path| !path.starts_with("/dev"))
}

impl Builder<'_> {
    /// Comes before the workspace's checkout is looked at, since it can move every checkout's hooks.
    pub fn user_git_config(&mut self) {
        let home = &self.machine.home;
        let own = self.machine.places("~/.config/git/config").chain([home.join(".gitconfig")]);
        let own: Vec<_> =
            own.chain(self.machine.paths("GIT_CONFIG_GLOBAL")).filter(|path| !path.starts_with("/dev")).collect();
        let files =
            config::read_with_includes(own.iter().cloned().chain(self.system.lists().git_config.map(Into::into)), home);
        self.note_configs(&files);
        // A config that is kept in the workspace can't be allowed to name what else is readable.
        let real: Vec<_> = files.iter().map(|file| (self.resolve(&file.path), file.entries.as_ref())).collect();
        let names_more =
            |entry: &Entry| entry.parts().2 == b"path" || entry.is_among(GIT_FILE_KEYS) || entry.is_among(&HOOKS);
        let trusted = !real.iter().any(|(found, entries)| {
            self.in_project(&found.path) && entries.is_some_and(|entries| entries.iter().any(names_more))
        });
        for (file, (found, _)) in files.iter().zip(&real) {
            let mut is_unread = false;
            let stands_in = if (trusted || own.contains(&file.path)) && !self.is_hidden(&found.path) {
                self.dotfile(&file.path, |bytes| {
                    is_unread = file.entries.is_none();
                    // Git stops at a config that it may not read, so an empty one stands in.
                    let clean = |all| without_tokens(all, bytes, &file.path);
                    Ok(Cleaned::to(file.entries.as_deref().map_or(Some(Vec::new()), clean)))
                })
            } else {
                self.stand_in_for_include(file)
            };
            if is_unread {
                self.tell_left_out(&file.path, "is hidden, since it is not valid git config");
            }
            // Replacing a config that is seen without its tokens would lose them.
            let reason = if stands_in { Reason::GitHooks } else { Reason::GitConfig };
            self.guard(&file.path, Effect::Protect, reason);
            if found.found == Found::File && self.plan.rules.writes_through(&found.path) {
                self.plan.granted_configs.push(found.path.clone().into());
            }
        }
        for path in entries(&files).filter_map(|entry| named_file(entry, home)).filter(|_| trusted) {
            self.show_named_file(&path);
        }
        HOOKS.iter().for_each(|key| self.named_hooks(&files, key, trusted));
        let is_users = |path: &Path| trusted && !self.in_project(path) && !self.plan.rules.writes_through(path);
        let users = real.iter().filter(|(found, _)| is_users(&found.path)).flat_map(|(_, entries)| *entries).flatten();
        self.signing(&users.collect::<Vec<_>>());
        self.note_signing(entries(&files));
    }

    fn named_hooks(&mut self, files: &[File], key: &str, trusted: bool) {
        for path in config::paths(files, key, &self.machine.home) {
            if path.is_relative() {
                self.plan.shared_hooks.extend((key == "core.hookspath").then(|| path.into()));
            } else if !path.starts_with("/dev") {
                if trusted {
                    self.show(&path, Reason::Dotfile);
                    self.plan.git_templates.extend((key == "init.templatedir").then(|| path.clone().into()));
                }
                self.guard(&path, Effect::Protect, Reason::GitHooks);
            }
        }
    }

    /// People keep signers and certificates among their keys. So only a file that holds none is shown, but that also in
    /// a credential store.
    fn show_named_file(&mut self, path: &Path) {
        let Some(found) = path.is_absolute().then(|| self.resolve(path)) else { return };
        let is_in_store = self.seen_by(&found.path).is_some_and(|rule| {
            (rule.effect, rule.reason) == (Effect::Hide, Reason::Credentials) && rule.path != found.path
        });
        let is_users_wish = |rule: &crate::Rule| rule.effect == Effect::Hide && rule.reason == Reason::Asked;
        let is_harmless = || {
            let text = read_small(&found.path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            text.is_ok_and(|text| !text.contains("PRIVATE KEY") && !has_known_token(&text))
        };
        if self.is_shown(&found.path) {
            self.show(path, Reason::Dotfile);
        } else if found.found == Found::Folder {
            // In a folder of authorities, OpenSSL reads only `HASH.N`.
            let is_hashed = |file: &PathBuf| {
                file.consult().is_file()
                    && file.file_stem().is_some_and(|stem| {
                        stem.len() == 8 && stem.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
                    })
            };
            crate::files::children(path).into_iter().filter(is_hashed).for_each(|file| self.show_named_file(&file));
        } else if !is_in_store {
            is_harmless().then(|| self.show(path, Reason::Dotfile));
        } else if !self.through_hostile_link(&found)
            && !self.plan.rules.around(&found.path).any(is_users_wish)
            && is_harmless()
        {
            self.add(found, Effect::Read, Reason::Dotfile);
        }
    }

    /// The checkout's config is the workspace's word, so what it includes from elsewhere is not simply shown.
    pub fn checkout_config(&mut self, checkout: &Checkout) {
        let files = config::read_with_includes(checkout.configs(), &self.machine.home);
        self.note_configs(&files);
        files.iter().filter(|file| !checkout.configs().contains(&file.path)).for_each(|file| {
            self.stand_in_for_include(file);
        });
        self.note_signing(entries(&files));
    }

    fn note_configs(&mut self, files: &[File]) {
        for file in if self.system == System::MacOs { files } else { &[] } {
            let real = self.resolve(&file.path).path;
            self.plan.git_configs.push(real.into());
        }
    }

    /// Git stops at a file that it finds and may not read. Of one that is out of view it gets the plain preferences,
    /// such as the user's name, and of a hidden one nothing. True if there is a stand-in.
    fn stand_in_for_include(&mut self, file: &File) -> bool {
        let found = self.resolve(&file.path);
        if found.found != Found::File || self.is_shown(&found.path) || self.system != System::Linux {
            return false;
        }
        if self.is_hidden(&found.path) || self.through_hostile_link(&found) {
            self.plan.shown_files.push(ShownFile { path: found.path, content: Vec::new(), differs: true });
            return true;
        }
        let kept: Vec<_> = file.entries.iter().flatten().filter(|entry| is_preference(entry)).cloned().collect();
        self.dotfile(&file.path, |_| Ok(Cleaned::to(Some(config::write(&kept)))))
    }
}

fn is_preference(entry: &Entry) -> bool {
    let is_safe = unsafe_change(b"", &config::write(std::slice::from_ref(entry)), &|_| false).is_none();
    is_safe && entry.parts().1.is_none() && without_token(entry).as_ref() == Some(entry)
}

fn without_tokens(entries: &[Entry], source: &[u8], file: &Path) -> Option<Vec<u8>> {
    let shown = |entry: &Entry| without_token(entry).or_else(|| helper_that_explains(entry, file));
    let kept: Vec<_> = entries.iter().filter_map(shown).collect();
    let source = String::from_utf8_lossy(source);
    let mut comments = source.lines().filter_map(|line| Some(line.split_once(['#', ';'])?.1));
    (kept != entries || comments.any(is_suspect_comment)).then(|| config::write(&kept))
}

/// Git runs this exactly when it would have asked the helper that is left out.
fn helper_that_explains(entry: &Entry, file: &Path) -> Option<Entry> {
    let fix = shell_words(&["--read".into(), file.display().to_string()]);
    let text = format!("sandpen: git goes without its login helper, which can hold a token; to run it: {fix}");
    let script = format!("!f() {{ test \"$1\" != get || printf '%s\\n' {} >&2; }}; f", shell_words(&[text]));
    let is_helper = matches!(entry.parts(), (b"credential", _, b"helper"));
    let name = without_token(&Entry { name: entry.name.clone(), value: None }).filter(|_| is_helper)?.name;
    Some(Entry { name, value: Some(script.into()) })
}

impl Plan {
    /// The paths that git reads because the checkout around `folder` says so, each with how it does.
    pub fn named_to_git(&self, folder: &Path) -> Vec<(PathBuf, &'static str)> {
        let Some(checkout) = folder.ancestors().find_map(Checkout::at) else { return Vec::new() };
        let files = config::read_with_includes(checkout.configs(), &self.home);
        let named = entries(&files).filter_map(|entry| named_file(entry, &self.home));
        let named = named.map(|path| (checkout.top.join(path), "which git's config names"));
        let stores = alternates(&checkout.common.join("objects"), 0).into_iter();
        stores.map(|path| (path, "from which the repository borrows objects")).chain(named).collect()
    }

    /// The files that the same checkout's config includes, and of which git gets only a part.
    pub fn cut_includes(&self, folder: &Path) -> Vec<PathBuf> {
        let Some(checkout) = folder.ancestors().find_map(Checkout::at) else { return Vec::new() };
        let files = config::read_with_includes(checkout.configs(), &self.home).into_iter();
        let cut = files.filter(|file| !file.entries.iter().flatten().all(is_preference));
        let is_stand_in = |path: &PathBuf| self.shown_files.iter().any(|shown| shown.path == *path && shown.differs);
        let included = cut.filter(|file| !checkout.configs().contains(&file.path));
        included.map(|file| crate::resolve(&file.path).path).filter(is_stand_in).collect()
    }

    /// The granted config that `path` is git's lock for, if that can't be made beside it.
    pub fn config_locked_by(&self, path: &Path) -> Option<&Path> {
        let is_lock = !self.granted_configs.is_empty() && path.extension().is_some_and(|ending| ending == "lock");
        let config = is_lock.then(|| crate::resolve(&path.with_extension("")).path)?;
        let config = self.granted_configs.iter().map(Path::new).find(|granted| *granted == config)?;
        let is_denied = self.rules.decide(Access::Write, path).0.is_some_and(|rule| rule.reason == Reason::Asked);
        (!is_denied && !self.rules.allows(Access::Write, path)).then_some(config)
    }

    /// Where that lock is kept instead.
    pub fn lock_for(&self, config: &Path) -> Option<PathBuf> {
        let is_temp = |rule: &&crate::Rule| rule.effect == Effect::Temp || rule.reason == Reason::Temp;
        let mut folders = self.rules.literal().filter(is_temp).map(|rule| &rule.path);
        let folder = folders.find(|folder| !folder.starts_with(self.stored_caches()))?;
        let is_granted = self.granted_configs.iter().any(|granted| granted == config);
        is_granted.then(|| folder.join(format!(".{}.lock", crate::files::name_for(config))))
    }
}

/// The object stores that `objects` borrows from, directly or not.
fn alternates(objects: &Path, depth: usize) -> Vec<PathBuf> {
    const MOST: usize = 3;
    let text = read_small(&objects.join("info/alternates")).ok().filter(|_| depth < ALTERNATES_DEPTH);
    let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
    let named = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| objects.join(line));
    let stores = named.filter(|store| store.join("pack").consult().is_dir()).take(MOST);
    stores.flat_map(|store| [vec![store.clone()], alternates(&store, depth + 1)].concat()).collect()
}
