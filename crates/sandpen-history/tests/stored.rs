//! What an earlier release stored still opens. `version-1` is a workspace's folder as that format wrote it: never change it.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::time::Duration;

use sandpen_history::{ChangeKind, Host, Past, Selection, Store};
use sandpen_policy::layers::HistoryLimits;

#[test]
fn a_store_of_version_1_opens_whole() {
    let (root, workspace) = (tempfile::tempdir().unwrap(), Path::new("/home/me/app"));
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1");
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-R").arg(stored).arg(root.path().join("fd865ce82eb8c9dba0930d15")).status().unwrap().success());
    let limits = HistoryLimits { enabled: true, max_size: 1 << 20, max_age: Duration::from_secs(3600) };
    let store = Store::new(root.path().into(), workspace, limits);
    assert_eq!(store.checkpoints().unwrap()["start"], 0);
    let top = std::fs::File::open("/").unwrap();
    let host =
        Host { root: std::sync::Arc::new(top.into()), is_alone: |_| false, has_writers: |_| false, true_ids: None };
    let mut past = Past::read(store, host, None).unwrap();
    let steps = past.steps();
    assert_eq!((&*steps[0].command, steps[1].undone, steps[1].complete), ("sandpen undo 1", true, true));

    let changes = past.changes(&Selection::step("1")).unwrap();
    let changes: Vec<_> = changes.iter().map(|it| (it.path.file_name().unwrap().to_str().unwrap(), it.kind)).collect();
    let [created, modified, deleted] = [ChangeKind::Created, ChangeKind::Modified, ChangeKind::Deleted];
    assert_eq!(changes, [("a", modified), ("d", deleted), ("e", created), ("made", created), ("notes", deleted)]);
    let patch = past.patch(&Selection::step("1").path("notes"), &|_| true).unwrap();
    assert!(patch.text.ends_with(b"\n-old\n"), "{}", patch.text.escape_ascii());
}
