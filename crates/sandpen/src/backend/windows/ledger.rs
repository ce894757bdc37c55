//! Puts entries on files, and keeps the list from which `sandpen cache clear` takes them back.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use sandpen_policy::files::{Existing, write_whole};
use serde::{Deserialize, Serialize};

use super::acl::{Ace, Acl};
use super::entries::{Entry, Kind};

/// In a workspace's cache folder.
const NAME: &str = "access.json";

#[derive(Serialize, Deserialize)]
struct Ledger {
    version: u32,
    entries: BTreeSet<Entry>,
}

/// A file has its integrity label in a list of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Access,
    Label,
}

/// Gets a list, and whether it is a folder's.
pub type Edit<'a> = &'a mut dyn FnMut(&mut Acl, bool) -> io::Result<()>;

/// Reads a file's list, has it edited, and writes it back if that changed it. It follows no link.
pub type Store<'a> = &'a mut dyn FnMut(&Path, List, Edit) -> io::Result<()>;

/// One write serves all of a path's entries in one list: each spreads over the whole tree below, which is slow.
fn in_groups(
    entries: &BTreeSet<Entry>,
    mut work: impl FnMut(&Path, List, &[&Entry]) -> io::Result<()>,
) -> io::Result<()> {
    let list = |entry: &Entry| if entry.kind == Kind::LowLabel { List::Label } else { List::Access };
    let entries: Vec<_> = entries.iter().collect();
    entries.chunk_by(|a, b| a.path == b.path && list(a) == list(b)).try_for_each(|group| {
        let path = &group[0].path;
        work(path, list(group[0]), group)
            .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
    })
}

fn read(folder: &Path) -> io::Result<BTreeSet<Entry>> {
    match std::fs::read(folder.join(NAME)) {
        Err(missing) if missing.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        bytes => match serde_json::from_slice(&bytes?)? {
            Ledger { version: 1, entries } => Ok(entries),
            _ => Err(io::Error::other(format!("{NAME} is of a newer sandpen"))),
        },
    }
}

fn write(folder: &Path, entries: &BTreeSet<Entry>) -> io::Result<()> {
    let bytes = serde_json::to_vec(&Ledger { version: 1, entries: entries.clone() })?;
    write_whole(&folder.join(NAME), &bytes, Existing::Replace)
}

/// Two launchers that edit one list at once would lose each other's entries.
fn take_turn(folder: &Path) -> io::Result<File> {
    let turn = File::options().create(true).truncate(false).write(true).open(folder.with_file_name("access.lock"))?;
    turn.lock().map(|()| turn)
}

/// Adds what is missing. Each entry is noted before it is made, so that a crash leaves none that can't be taken back.
pub fn apply(folder: &Path, entries: &BTreeSet<Entry>, store: Store) -> io::Result<()> {
    let _turn = take_turn(folder)?;
    let mut noted = read(folder)?;
    // A folder's owner may change its access list, but a label takes full control. So all is opened before any is changed.
    in_groups(entries, |path, list, _| {
        store(path, list, &mut |_, _| Ok(())).map_err(|cause| match cause.kind() {
            io::ErrorKind::PermissionDenied => io::Error::new(cause.kind(), needs_full_control(path)),
            _ => cause,
        })
    })?;
    in_groups(entries, |path, list, group| {
        store(path, list, &mut |acl, is_folder| {
            let mut is_news = false;
            for &entry in group {
                is_news |= acl.add(Ace::of(entry, is_folder))? && !entry.is_private && noted.insert(entry.clone());
            }
            if is_news { write(folder, &noted) } else { Ok(()) }
        })
    })
}

fn needs_full_control(path: &Path) -> String {
    let grant = format!(r#"icacls "{}" /grant "%USERNAME%:(OI)(CI)F""#, path.display());
    format!("you lack full control of it, so nothing was changed; if it is yours, run `{grant}`")
}

/// Removes the entries that `apply` made for this workspace.
pub fn take_back(folder: &Path, store: Store) -> io::Result<()> {
    let _turn = take_turn(folder)?;
    in_groups(&read(folder)?, |path, list, group| {
        let removed = store(path, list, &mut |acl, is_folder| {
            group.iter().for_each(|entry| acl.remove(&Ace::of(entry, is_folder)));
            Ok(())
        });
        removed.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::path::PathBuf;

    use super::super::sid::Sid;
    use super::*;

    #[derive(Default)]
    struct Disk {
        lists: BTreeMap<(PathBuf, List), Acl>,
        writes: usize,
        fails: Option<io::ErrorKind>,
    }

    impl Disk {
        fn edit(&mut self, path: &Path, list: List, edit: Edit) -> io::Result<()> {
            let stored = self.lists.entry((path.into(), list)).or_default();
            let mut edited = stored.clone();
            edit(&mut edited, true)?;
            self.fails.filter(|_| edited != *stored).map_or(Ok(()), Err)?;
            self.writes += usize::from(edited != *stored);
            *stored = edited;
            Ok(())
        }
    }

    fn entry(path: &str, kind: Kind) -> Entry {
        Entry { path: path.into(), kind, sid: Sid::capability(path), is_private: path == "temp" }
    }

    fn workspace_folder() -> (tempfile::TempDir, PathBuf) {
        let all = tempfile::tempdir().unwrap();
        let folder = all.path().join("workspace");
        std::fs::create_dir(&folder).unwrap();
        (all, folder)
    }

    #[test]
    fn entries_are_written_once_and_only_sandpens_own_are_taken_back() {
        let ((_all, folder), mut disk) = (workspace_folder(), Disk::default());
        let label = entry("a", Kind::LowLabel);
        disk.edit("a".as_ref(), List::Label, &mut |acl, _| acl.add(Ace::of(&label, true)).map(drop)).unwrap();
        let labelled = disk.lists.clone();
        let entries =
            [entry("a", Kind::Write), entry("a", Kind::NoDeleteChild), label, entry("temp", Kind::Write)].into();
        for _ in 0..2 {
            apply(&folder, &entries, &mut |path, list, edit| disk.edit(path, list, edit)).unwrap();
            assert_eq!(disk.writes, 3);
        }
        take_back(&folder, &mut |path, list, edit| disk.edit(path, list, edit)).unwrap();
        disk.lists.retain(|(path, _), acl| path != Path::new("temp") && *acl != Acl::default());
        assert_eq!(disk.lists, labelled);
    }

    #[test]
    fn an_entry_is_noted_before_it_is_made_and_a_path_that_is_gone_is_passed_over() {
        let (_all, folder) = workspace_folder();
        let mut disk = Disk { fails: Some(io::ErrorKind::PermissionDenied), ..Disk::default() };
        let entries = [entry("some folder", Kind::Write)].into();
        let error = apply(&folder, &entries, &mut |path, list, edit| disk.edit(path, list, edit)).unwrap_err();
        assert!(error.to_string().starts_with("some folder: "));
        assert_eq!(read(&folder).unwrap(), entries);
        take_back(&folder, &mut |_, _, _| Err(io::ErrorKind::PermissionDenied.into())).unwrap_err();
        take_back(&folder, &mut |_, _, _| Err(io::ErrorKind::NotFound.into())).unwrap();
    }

    #[test]
    fn a_folder_that_can_take_no_label_is_left_as_it_was() {
        let ((_all, folder), mut disk) = (workspace_folder(), Disk::default());
        let entries = [entry("a", Kind::Write), entry("a", Kind::LowLabel)].into();
        let error = apply(&folder, &entries, &mut |path, list, edit| match list {
            List::Access => disk.edit(path, list, edit),
            List::Label => Err(io::ErrorKind::PermissionDenied.into()),
        });
        assert!(error.unwrap_err().to_string().contains(r#"icacls "a" /grant"#));
        assert!(disk.writes == 0 && read(&folder).unwrap().is_empty());
    }
}
