//! `openat2` works as it does unconfined, and reaches no more than `openat`.

use crate::common::{Pen, SECRET};

const SCRIPT: &str = include_str!("openat2.py");

#[test]
fn it_finds_and_refuses_what_the_kernel_would() {
    let pen = Pen::new();
    pen.put("open.py", SCRIPT);
    let native = pen.host("mkdir a; cd a; python3 -IS ../open.py").replace("/app/a/", "/app/b/");
    let confined = pen.ok("mkdir b; cd b; python3 -IS ../open.py", &[]);
    let differing: Vec<_> = native.lines().zip(confined.lines()).filter(|(native, ours)| native != ours).collect();
    assert!(differing.is_empty() && native.lines().count() == confined.lines().count(), "{differing:#?}");
}

#[test]
fn it_reaches_nothing_that_is_denied() {
    for flags in [&[][..], &["--read", "~/src/other", "--hide", "~/src/other/key"], &["--hide", "**/key"]] {
        let pen = Pen::with_repo();
        pen.put("open.py", SCRIPT);
        pen.put("~/src/other/key", SECRET);
        pen.put(".git/hooks/pre-commit", "kept");
        pen.ok("touch recorded; python3 -IS open.py a.txt 2 8", flags);
        pen.put("~/.cache/sandpen/key", SECRET);
        let (write, truncate, path) = (1, 0o1000, 0o10_000_000);
        let history = "~/.local/state/sandpen/history";
        let attempts = [
            ("~/Documents/diary.txt", 0),
            ("~/.ssh/id_test", 0),
            ("~/src/other/key", 0),
            ("~/src/other/key", path),
            (history, 0),
            ("~/.cache/sandpen/key", 0),
            ("~/Documents/diary.txt", truncate),
            ("~/.gitconfig", truncate),
            (".git/hooks/pre-commit", write),
        ];
        let lines = attempts.map(|(file, flags)| format!("python3 -IS open.py {file} {flags} 0"));
        pen.attempt("python3 -IS open.py .git/hooks/pre-commit 512 0", flags);
        assert_eq!(pen.read(".git/hooks/pre-commit"), "kept");
        pen.all_denied(&lines, flags);
    }
}
