//! File rules on real paths, and which of them decides an access.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{present, raw_path};
use crate::pattern::{Pattern, Progress};
use crate::resolve::Found;
use crate::sources::Consult;

pub const BUILT_IN: &str = "built-in";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    /// To a Unix socket.
    Connect,
}

/// On one path, the later effect wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    /// Grants above don't reach in, as for a home that lies in a system folder.
    Closed,
    /// An empty folder that lasts as long as the sandbox.
    Temp,
    /// A folder that starts empty and is private to the workspace.
    Private,
    Read,
    Socket,
    Device,
    /// The host's folder, with changes private to the workspace.
    Cache,
    /// A folder of sandpen's own that is writable at its real path.
    Scratch,
    Write,
    Protect,
    Hide,
}

impl Effect {
    pub fn denies(self) -> bool {
        matches!(self, Self::Protect | Self::Hide)
    }

    pub fn writable(self) -> bool {
        self.is_private() || matches!(self, Self::Write | Self::Device)
    }

    /// What is written here is the sandbox's own: the host's programs don't look at it.
    pub fn is_private(self) -> bool {
        matches!(self, Self::Temp | Self::Private | Self::Cache | Self::Scratch)
    }

    /// The host's own files are visible here.
    pub fn shows_host(self) -> bool {
        matches!(self, Self::Read | Self::Socket | Self::Device | Self::Cache | Self::Scratch | Self::Write)
    }
}

/// Why a rule exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// A layer asked for it.
    Asked,
    System,
    Workspace,
    Assistant,
    Toolchain,
    Dotfile,
    Private,
    /// The sandbox's own temp folder, where it has a real path.
    Temp,
    GitFolder,
    Credentials,
    Autostart,
    Settings,
    Own,
    GitHooks,
    /// Replaced only by a version that the git guard has judged.
    GitConfig,
    /// The same for that of a checkout in the workspace, which has a token. It may be removed.
    GitToken,
    OtherWorktree,
}

impl Reason {
    /// Whether the git guard may still accept content where this denies a write.
    pub fn is_gits(self) -> bool {
        matches!(self, Self::GitHooks | Self::GitConfig | Self::GitToken)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    /// If present, the rule holds for the matches below `path`.
    pub pattern: Option<Pattern>,
    pub effect: Effect,
    pub reason: Reason,
    pub layer: Cow<'static, str>,
    /// What was at `path` when the plan was made.
    pub found: Found,
}

impl Rule {
    pub fn built_in(path: PathBuf, found: Found, effect: Effect, reason: Reason) -> Self {
        Self { path, pattern: None, effect, reason, layer: BUILT_IN.into(), found }
    }

    /// Whether what is written under this rule has the same path on the host, and lasts, so that the guards must hold.
    pub fn is_guarded(&self) -> bool {
        self.effect == Effect::Write || self.effect == Effect::Scratch && self.reason != Reason::Temp
    }

    /// The path with its pattern, as a person would write it.
    pub fn shown(&self) -> String {
        let names = self.pattern.iter().flat_map(Pattern::names);
        names.fold(self.path.display().to_string(), |path, name| format!("{path}/{}", String::from_utf8_lossy(name)))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    by_path: BTreeMap<Vec<u8>, Vec<Rule>>,
    /// A bit for each key's `mark`. Most folders have no rule, and this tells so without a search.
    marks: [u64; 32],
    patterns: Vec<Rule>,
    fold_case: bool,
}

impl Rules {
    pub fn new(fold_case: bool) -> Self {
        Self { fold_case, ..Self::default() }
    }

    pub fn folds_case(&self) -> bool {
        self.fold_case
    }

    pub fn add(&mut self, rule: Rule) {
        if rule.pattern.is_some() {
            return self.patterns.push(rule);
        }
        let key = self.key(&rule.path).into_owned();
        let (word, bit) = mark(&key);
        self.marks[word] |= bit;
        let rules = self.by_path.entry(key).or_insert_with(|| Vec::with_capacity(1));
        if let Err(place) = rules.binary_search_by(|other| rank(&rule).cmp(&rank(other))) {
            rules.insert(place, rule);
        }
    }

    /// Gives each rule a new effect, or drops it.
    pub(crate) fn replace_effects(&mut self, replace: impl Fn(&Rule) -> Option<Effect>) {
        let change = |rule: &mut Rule| replace(rule).map(|effect| rule.effect = effect).is_some();
        self.patterns.retain_mut(change);
        for rules in self.by_path.values_mut() {
            rules.retain_mut(change);
            rules.sort_by_key(|rule| std::cmp::Reverse(rank(rule)));
            rules.dedup_by_key(|rule| rank(rule));
        }
    }

    /// For a cache that is no longer private: a writable folder around it would reach the host's files.
    pub(crate) fn protect_if_written_through(&mut self, cache: Rule) {
        if self.writes_through(&cache.path) {
            self.add(Rule { effect: Effect::Protect, ..cache });
        }
    }

    /// The rules without a pattern. A folder comes before what is in it.
    pub fn literal(&self) -> impl Iterator<Item = &Rule> {
        self.by_path.values().flatten()
    }

    pub fn patterns(&self) -> &[Rule] {
        &self.patterns
    }

    /// The literal rules at `path` and around it: the most specific first, and on one path the strongest.
    pub fn around<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Rule> {
        let key = self.key(path);
        let mut end = Some(key.len());
        let folders = std::iter::from_fn(move || {
            let folder = &key[..end?];
            end = folder.iter().rposition(|&byte| byte == b'/');
            let (word, bit) = mark(folder);
            Some((self.marks[word] & bit != 0).then(|| self.by_path.get(folder)).flatten())
        });
        folders.flatten().flatten()
    }

    /// The literal rules strictly below `path`.
    pub fn below<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let key = self.key(path);
        self.by_path.range([&key[..], b"/"].concat()..[&key[..], b"0"].concat()).flat_map(|(_, rules)| rules)
    }

    /// The rule that decides this access, if any does, and whether the access is allowed.
    pub fn decide(&self, access: Access, path: &Path) -> (Option<&Rule>, bool) {
        if let Some(rule) = self.pattern_against(access, path) {
            return (Some(rule), false);
        }
        let mut rules = self.around(path);
        let rule = match access {
            Access::Read => rules.find(|rule| rule.effect != Effect::Protect),
            Access::Connect => rules.find(|rule| matches!(rule.effect, Effect::Socket | Effect::Hide)),
            Access::Write => {
                // `read` only adds: it takes no write away, except where it lays the host's files over private ones.
                let mut read = None;
                let rule = rules.find(|rule| {
                    let adds = matches!(rule.effect, Effect::Read | Effect::Socket);
                    read = read.or(adds.then_some(*rule));
                    !adds
                });
                if rule.is_none_or(|rule| matches!(rule.effect, Effect::Temp | Effect::Private)) {
                    read.or(rule)
                } else {
                    rule
                }
            }
        };
        let allowed = rule.is_some_and(|rule| match access {
            Access::Write => rule.effect.writable(),
            Access::Read | Access::Connect => !matches!(rule.effect, Effect::Hide | Effect::Closed),
        });
        (rule, allowed)
    }

    /// The pattern that denies this access. One that matches a link also denies going through it.
    pub fn pattern_against(&self, access: Access, path: &Path) -> Option<&Rule> {
        let applies = |rule: &Rule| rule.effect == Effect::Hide || access == Access::Write;
        let matched = |rule: &Rule| self.progress(rule, path).is_some_and(|progress| progress.matched());
        self.patterns.iter().find(|rule| applies(rule) && matched(rule))
    }

    pub fn allows(&self, access: Access, path: &Path) -> bool {
        self.decide(access, path).1
    }

    /// Whether a write to `path` changes the host's own files.
    pub fn writes_through(&self, path: &Path) -> bool {
        matches!(self.decide(Access::Write, path), (Some(rule), true) if rule.effect == Effect::Write)
    }

    /// Whether `path` can be written, under the guards.
    pub fn guards(&self, path: &Path) -> bool {
        self.decide(Access::Write, path).0.is_some_and(Rule::is_guarded)
    }

    /// The denying rule that would be upset if the folder now at `content` arrived at `place`, or left it.
    pub fn upset_by_folder(&self, place: &Path, content: &Path) -> Option<&Rule> {
        let depth = place.components().count();
        let holds = |path: &Path| present(&content.join(path.components().skip(depth).collect::<PathBuf>()));
        // A private folder that moved would leave its path to the host's files, which nothing guards there.
        let is_private = |rule: &Rule| rule.effect.is_private() && rule.reason == Reason::Asked;
        let mut literal = self.below(place).filter(|rule| rule.effect.denies() || is_private(rule));
        literal.find(|rule| holds(&rule.path) || link_on_the_way(content, &rule.path, depth)).or_else(|| {
            self.patterns.iter().find(|rule| match self.progress(rule, place) {
                Some(progress) => !progress.hopeless() && progress.search(content, &mut |_| true),
                None => self.within(&rule.path, place) && holds(&rule.path),
            })
        })
    }

    /// The denying rule whose path would lead elsewhere if `place` were a link.
    pub fn upset_by_link(&self, place: &Path) -> Option<&Rule> {
        self.below(place).find(|rule| rule.effect.denies()).or_else(|| {
            self.patterns.iter().find(|rule| {
                self.within(&rule.path, place) || self.progress(rule, place).is_some_and(|found| found.on_the_way())
            })
        })
    }

    pub fn progress<'a>(&self, rule: &'a Rule, path: &Path) -> Option<Progress<'a>> {
        let pattern = rule.pattern.as_ref().filter(|_| self.within(path, &rule.path))?;
        let mut rest = path.components();
        rest.by_ref().take(rule.path.components().count()).for_each(drop);
        Some(pattern.walk(rest.as_path(), self.fold_case))
    }

    /// Whether `path` is `folder` or lies in it.
    pub fn within(&self, path: &Path, folder: &Path) -> bool {
        self.key(path)
            .strip_prefix(&*self.key(folder))
            .is_some_and(|rest| rest.first().is_none_or(|&byte| byte == b'/'))
    }

    /// A path's bytes, with `/` between names and none at the end.
    fn key<'a>(&self, path: &'a Path) -> Cow<'a, [u8]> {
        let bytes = path.as_os_str().as_encoded_bytes();
        let is_separator = |byte: u8| std::path::is_separator(byte.into());
        let bytes = bytes.split_last().filter(|(last, _)| is_separator(**last)).map_or(bytes, |(_, rest)| rest);
        if !self.fold_case {
            return bytes.into();
        }
        bytes.iter().map(|&byte| if is_separator(byte) { b'/' } else { byte.to_ascii_lowercase() }).collect()
    }
}

/// Of two rules with the same effect, one that a layer asked for counts.
fn rank(rule: &Rule) -> (Effect, bool) {
    (rule.effect, rule.reason == Reason::Asked)
}

/// A word and a bit in it, from a key's length and its end.
fn mark(key: &[u8]) -> (usize, u64) {
    let end = key.last_chunk().map_or(0, |end| u64::from_le_bytes(*end));
    let hash = (end ^ key.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53;
    (hash as usize / 64, 1 << (hash % 64))
}

/// Whether `content`, standing in for the first `depth` names of `path`, has a link among the remaining ones.
pub(crate) fn link_on_the_way(content: &Path, path: &Path, depth: usize) -> bool {
    let mut at = content.to_owned();
    path.components().skip(depth).any(|name| {
        at.push(name);
        at.consult().is_symlink()
    })
}
