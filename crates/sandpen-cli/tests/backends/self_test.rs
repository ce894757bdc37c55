//! `doctor --self-test`.

use crate::common::{Finish, Pen, backend};

#[test]
fn it_passes_whatever_the_user_grants_and_leaves_nothing() {
    let mut pen = Pen::new();
    pen.put("~/.config/sandpen/policy.toml", "mode = 'read-only'\nnetwork.open = true\nlocked = ['mode', 'files']");
    let temp = pen.root.join("t");
    std::fs::create_dir(&temp).unwrap();
    let before = pen.set("TMPDIR", &temp).host("find ~ $TMPDIR");
    let found = pen.subcommand("doctor", &["--self-test", "--json"]).finish().exits(0).json();
    assert!(backend() == "auto" || found["backend"] == backend(), "{found}");
    let guarantees = found["guarantees"].as_object().unwrap();
    assert!(guarantees.iter().all(|(name, it)| it["result"] == "passed" || name == "limits"), "{found}");
    for job in ["temp files", "git commit", "git init, clone, push", "Python", "undo"] {
        assert_eq!(found["jobs"][job]["result"], "passed", "{found}");
    }
    assert_eq!((guarantees.len(), pen.host("find ~ $TMPDIR")), (9, before));
}
