//! Detects what a command deletes, overwrites or plants, from the paths that it names.

use super::{Detector, spelled};
use crate::call::Call;
use crate::places::{self, is_within, without_globs};
use crate::unknown::{Origin, is_unknown};

/// The files that a program writes, as far as its arguments tell.
pub(crate) fn written_files(call: &Call) -> Vec<String> {
    let file_name = |path: &str| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    let from_url = || call.args.iter().filter(|word| word.contains("://")).map(|url| file_name(url)).collect();
    let paths = match call.program {
        "tee" | "touch" | "truncate" | "shred" | "sponge" => call.operands().collect(),
        "sed" | "perl" if call.has(&["-i", "--in-place"]) => call.operands().collect(),
        "dd" => call.args.iter().filter_map(|word| word.strip_prefix("of=")).collect(),
        "curl" if call.has(&["-O", "--remote-name"]) => return from_url(),
        "curl" | "sort" => call.values(&["-o", "--output"]),
        "wget" if !call.has(&["-O", "--output-document"]) => return from_url(),
        "wget" => call.values(&["-O", "--output-document"]),
        "tar" if call.has(&["-c", "--create"]) => call.values(&["-f", "--file"]),
        "tar" if call.args.first().is_some_and(|mode| mode.starts_with('c') && mode.contains('f')) => {
            call.operands().skip(1).take(1).collect()
        }
        "zip" => call.operands().take(1).collect(),
        "cp" | "mv" | "ln" | "install" | "rsync" => {
            let mut sources: Vec<_> = call.operands().collect();
            let folder = call.values(&["-t", "--target-directory"]).pop().filter(|_| call.program != "rsync");
            let Some(target) = folder.or_else(|| sources.pop()).filter(|target| target.len() < 1024) else {
                return Vec::new();
            };
            // The target may be a file or a folder.
            let inside = sources.iter().map(|source| format!("{target}/{}", file_name(source)));
            return std::iter::once(target.to_owned()).chain(inside).collect();
        }
        _ => Vec::new(),
    };
    paths.into_iter().filter(|path| *path != "-").map(str::to_owned).collect()
}

impl Detector<'_> {
    pub fn files(&mut self, call: &Call) {
        let catalog = &self.knowledge.catalog;
        let is_recursive = call.has(&["-R", "--recursive"]);
        match call.program {
            "rm" | "unlink" | "shred" | "rimraf" | "trash" => {
                let is_recursive =
                    is_recursive || call.has(&["-r", "--r", "--rec"]) || matches!(call.program, "rimraf" | "trash");
                self.findings.may_change = true;
                call.operands().for_each(|path| self.deletion(path, is_recursive));
            }
            "rsync" if call.args.iter().any(|word| word.starts_with("--delete")) && !call.has(&["-n", "--dry-run"]) => {
                call.operands().last().into_iter().for_each(|path| self.sweeping_change(path, call));
            }
            "mv" => {
                let paths: Vec<_> = call.operands().collect();
                match paths.split_last() {
                    Some((&"/dev/null", sources)) => sources.iter().for_each(|path| self.deletion(path, true)),
                    Some((_, sources)) => sources.iter().for_each(|path| self.sweeping_change(path, call)),
                    None => {}
                }
            }
            "chmod" | "chown" | "chgrp" if is_recursive => {
                call.operands().skip(1).for_each(|path| self.sweeping_change(path, call))
            }
            "chmod" | "chown" | "chgrp" if call.operands().any(|path| self.is_system_file(path)) => {
                self.findings.flag("destruction: it changes a system file", &spelled(call));
            }
            _ if catalog.is("disk-tool", call)
                && call.args.iter().any(|path| catalog.has_name("disk", &self.short(path))) =>
            {
                self.findings.deny("it writes a disk", &spelled(call));
            }
            _ => {}
        }
        written_files(call).iter().for_each(|path| self.writing(path));
    }

    pub fn redirection(&mut self, path: &str, output: &str) {
        let (catalog, short) = (&self.knowledge.catalog, self.short(path));
        self.findings.may_change |= !catalog.has_name("sink", &short);
        if catalog.has_name("socket", &short) {
            self.socket_redirection(&short, output);
        }
        self.writing(path);
    }

    /// Paths that stand for what `find` lists: each start folder or, if tests narrow the search, something in it.
    pub fn found_by(&self, call: &Call) -> Vec<String> {
        let words = call.args.iter().skip_while(|word| matches!(word.as_str(), "-H" | "-L" | "-P"));
        let mut folders: Vec<_> =
            words.take_while(|word| !word.starts_with(['-', '(', '!'])).map(String::as_str).collect();
        if folders.is_empty() || call.program == "fd" {
            folders = vec!["."];
        }
        let is_narrowed = self.knowledge.catalog.is("narrow-search", call);
        let found =
            |folder: &str| if is_narrowed { format!("{folder}/{}", Origin::PLAIN.text()) } else { folder.into() };
        folders.into_iter().map(found).collect()
    }

    fn writing(&mut self, path: &str) {
        let (catalog, short) = (&self.knowledge.catalog, self.short(path));
        if catalog.has_name("disk", &short) {
            self.findings.deny("it writes a disk", &short);
        } else if let Some(entry) = catalog.find_name("guarded", &short) {
            self.findings.flag(entry.remark, &short);
        } else if self.is_system_file(path) {
            self.findings.flag("destruction: it changes a system file", &short);
        }
    }

    fn is_system_file(&self, path: &str) -> bool {
        self.knowledge.catalog.has_name("system", &self.short(path))
            && !self.is_own(&places::resolve(&self.folder, path))
    }

    /// Whether the path is in the workspace or in a folder that only holds what can be made again.
    fn is_own(&self, resolved: &str) -> bool {
        let places = &self.knowledge.places;
        // The home may itself lie in a temporary folder; then its paths start with `~` and don't match.
        places.is_in_workspace(resolved) || self.knowledge.catalog.has_name("scratch", &places.short(resolved))
    }

    fn deletion(&mut self, path: &str, is_recursive: bool) {
        if path.is_empty() {
            return;
        }
        let (catalog, places) = (&self.knowledge.catalog, &self.knowledge.places);
        let resolved = places::resolve(&self.folder, path);
        let whole = if is_recursive { without_globs(&resolved) } else { &resolved };
        let short = places.short(whole);
        let mut after_variable = path.chars();
        let is_root_if_empty =
            after_variable.next().is_some_and(|first| Origin::of(&first.to_string()).has(Origin::UNSET))
                && matches!(after_variable.as_str(), "/" | "/*");
        let is_plain_file_in_workspace =
            !is_recursive && places.workspace == places.home && short.starts_with('~') && !short.starts_with("~/.");
        let cause = if is_recursive && is_within(&places.home, whole) {
            let cause = if whole == "/" { "it deletes the root folder" } else { "it deletes the home folder" };
            return self.findings.deny(cause, &resolved);
        } else if is_recursive && is_root_if_empty {
            "destruction: it deletes the root folder if a variable is empty"
        } else if is_recursive && is_within(&places.workspace, whole) {
            "destruction: it deletes the whole workspace"
        } else if catalog.has_name("history", &short) {
            "destruction: it deletes a repository's history"
        } else if whole.starts_with(is_unknown) || self.is_own(whole) || is_plain_file_in_workspace {
            return;
        } else if short.starts_with('~') {
            "destruction: it deletes part of the home folder"
        } else {
            "destruction: it deletes outside the workspace"
        };
        self.findings.flag(cause, &places.short(&resolved));
    }

    /// Moving, mirroring onto, or changing the owner or mode of a whole tree.
    fn sweeping_change(&mut self, path: &str, call: &Call) {
        let (catalog, places) = (&self.knowledge.catalog, &self.knowledge.places);
        let resolved = places::resolve(&self.folder, path);
        let whole = without_globs(&resolved);
        let short = places.short(whole);
        let is_vital = catalog.has_name("system", &short) || catalog.has_name("secret-file", &short);
        if is_within(&places.home, whole) || (is_vital && !self.is_own(whole)) {
            self.findings
                .flag("destruction: it changes the home, credentials or a system folder as a whole", &spelled(call));
        }
    }
}
