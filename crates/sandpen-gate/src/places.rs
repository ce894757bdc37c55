//! Works out from its text alone where a path lies. The file system is never asked.

use std::path::Path;

use crate::unknown::is_unknown;

/// No system opens a longer path, and a folder name without a bound would make each later path cost as much.
const LONGEST_FOLDER: usize = 4096;

pub(crate) struct Places {
    pub home: String,
    pub workspace: String,
}

pub(crate) fn from_path(path: &Path) -> String {
    resolve("/", &path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
}

fn is_rooted(path: &str) -> bool {
    path.starts_with('/') || path.starts_with(is_unknown) || path.get(1..3) == Some(":/")
}

/// The path from the root, without `.` and `..`. A path that starts with unknown text keeps that start.
pub(crate) fn resolve(folder: &str, path: &str) -> String {
    let folder = if is_rooted(path) || folder.len() > LONGEST_FOLDER { "" } else { folder };
    let mut names = Vec::new();
    for name in folder.split('/').chain(path.split('/')).filter(|name| !matches!(*name, "" | ".")) {
        if name != ".." || names.last().is_some_and(|last: &&str| last.contains(is_unknown)) {
            names.push(name);
        } else {
            names.pop();
        }
    }
    let joined = names.join("/");
    let start = if folder.is_empty() { path } else { folder };
    if start.starts_with(is_unknown) { joined } else { format!("/{joined}") }
}

/// `folder/*` means the same loss as `folder`.
pub(crate) fn without_globs(mut path: &str) -> &str {
    while let Some((folder, "*" | "**" | ".*" | ".[!.]*" | ".??*")) = path.rsplit_once('/') {
        path = folder;
    }
    if path.is_empty() { "/" } else { path }
}

/// Whether `path` is `folder` or lies below it.
pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    folder == "/" && path.starts_with('/')
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Places {
    /// The path as the catalog spells it, with `~` for the home.
    pub fn short(&self, path: &str) -> String {
        if self.home != "/" && is_within(path, &self.home) {
            format!("~{}", &path[self.home.len()..])
        } else {
            path.into()
        }
    }

    /// The likely home of `~user`.
    pub fn home_of(&self, user: &str) -> String {
        match self.home.rsplit_once('/') {
            Some((_, name)) if name == user => self.home.clone(),
            _ if user == "root" => "/root".into(),
            _ => format!("/home/{user}"),
        }
    }

    /// Whether the path is the user's own work: below the workspace, unless that is the whole home.
    pub fn is_in_workspace(&self, path: &str) -> bool {
        is_within(path, &self.workspace) && !is_within(&self.home, &self.workspace)
    }
}
