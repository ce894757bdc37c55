//! What `history`, `diff` and the end of a run say.

use super::project;
use crate::common::{Finish, Pen, binary, text};

fn diff(pen: &Pen, arguments: &[&str]) -> crate::common::Done {
    pen.sandpen(&[&["diff"], arguments].concat()).finish()
}

#[test]
fn git_applies_a_diff_in_both_directions() {
    let pen = project();
    pen.host(r"printf 'one\r\ntwo\351\rthree' > latin; echo x > 'with space'; : > none");
    let before = pen.snapshot("src") + &pen.host("cksum latin with* none notes.md; readlink link");
    let line = r#"mv src lib; echo more >> lib/main.py; chmod -x lib/main.py; rm notes.md none; printf ' \351' >> latin
        echo y >> 'with space'; ln -sf dev.db link; echo new > "$(printf 'odd\t"\377')"; rm a.txt; ln -s lib a.txt"#;
    pen.ok(line, &[]);
    let sandpen = text(&binary()).to_owned();
    pen.host(&format!("{sandpen} diff > ../patch; git apply -R ../patch"));
    assert_eq!(pen.snapshot("src") + &pen.host("cksum latin with* none notes.md; readlink link"), before);
    assert_eq!(pen.host("git apply ../patch; cat lib/main.py; readlink a.txt"), "print(1)\nmore\nlib");
}

#[test]
fn a_diff_still_shows_a_step_after_later_ones_and_after_its_undo() {
    let pen = project();
    pen.ok("echo second > notes.md", &[]);
    pen.ok("echo third > notes.md", &[]);
    assert!(diff(&pen, &["1"]).ok().ends_with("-untracked\n+second"));
    pen.undo(&[]).ok();
    assert!(diff(&pen, &["2"]).ok().ends_with("-second\n+third"));
    assert_eq!(diff(&pen, &["--since", "1", "--json"]).json()["changes"], serde_json::json!([]));
}

#[test]
fn a_diff_sums_up_git_binaries_and_what_can_be_rebuilt() {
    let pen = project();
    pen.ok("git commit -qam three; mkdir node_modules; echo code | tee node_modules/a node_modules/b; head -c 99 /dev/zero > blob", &[]);
    let done = diff(&pen, &[]);
    assert_eq!(
        done.says("in .git not shown").says("2 changes in node_modules").ok(),
        "Binary file blob: created, 99 bytes"
    );
    assert!(diff(&pen, &["--", "node_modules/a"]).ok().ends_with("+code"));
    assert!(diff(&pen, &["--stat"]).ok().contains("created   blob\n          node_modules/: 2 created\n"));
    let changes = diff(&pen, &["--json", "--", "blob"]).json();
    assert_eq!(
        changes,
        serde_json::json!({ "version": 1, "changes": [{ "path": pen.path("blob"), "kind": "created" }] })
    );
}

#[test]
fn on_a_terminal_a_diff_is_coloured_and_paged_and_steers_nothing() {
    let mut pen = Pen::new();
    pen.ok("printf '\\033]0;title\\a\\n' > \"$(printf 'name\\033[2J')\" # \x1b[3J", &[]);
    pen.set("PAGER", "sed s/^/paged:/");
    let line = format!("{0} diff; {0} diff --stat; {0} history; {0} undo", text(&binary()));
    let shown = pen.program("script").args(["-qec", &line, "/dev/null"]).finish().ok();
    assert!(shown.contains("paged:\x1b[32m+\\u{1b}]0;title"), "{shown:?}");
    assert!(["\x1b]", "\x1b[2J", "\x1b[3J"].iter().all(|control| !shown.contains(control)), "{shown:?}");
}

#[test]
fn one_line_says_when_many_files_are_gone_that_git_cannot_bring_back() {
    let pen = project();
    pen.host("mkdir tracked node_modules; for n in $(seq 12); do touch tracked/$n node_modules/$n; done; git add tracked; git commit -qm more; cp -r tracked mine");
    assert_eq!(pen.run("git rm -rq tracked; rm -r node_modules; git gc -q", &[]).exits(0).stderr, "");
    let (done, report) = pen.report("rm -r mine", &[]);
    assert_eq!(done.stderr, "sandpen: deleted 12 files that git can't bring back; `sandpen undo` restores them\n");
    assert_eq!(report["step"], pen.steps()[0]);
    assert_eq!(pen.undo(&[]).ok(), "restored 12 files, from: rm -r mine");
    let done = pen.run("rm -rf .git 2>/dev/null", &[]);
    assert_eq!(done.says("with every commit in .git").stderr.lines().count(), 1, "{done}");
}
