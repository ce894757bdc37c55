//! Modes, grants and denials of plain paths, and that `why` agrees with the kernel.

use crate::common::{Finish, Pen, SECRET, text};

#[test]
fn read_only_mode_reads_the_workspace_and_writes_only_temp() {
    let (pen, flags) = (Pen::with_repo(), ["--mode", "read-only"]);
    assert_eq!(pen.ok("git status -s && cp a.txt $TMPDIR && cat $TMPDIR/a.txt", &flags), "one");
    pen.all_denied(&["touch new", "echo >> a.txt", "chmod +x a.txt", "git tag v1", "rm a.txt"], &flags);
}

#[test]
fn a_sibling_that_is_granted_leaves_the_others_closed() {
    let pen = Pen::new();
    pen.make_repo("../other");
    pen.put("../third/file", SECRET);
    pen.put("../other-too/file", SECRET);
    let flags = ["--write", "../other"];
    pen.ok("cd ../other && echo two > a.txt && git commit -qam two", &flags);
    let lines = ["cat ../third/file", "cat ../other-too/file", "touch ../new", "touch ../other/.git/hooks/pre-push"];
    pen.all_denied(&lines, &flags);
}

#[test]
fn a_single_file_can_be_granted() {
    let pen = Pen::new();
    pen.put("~/Documents/log", "one\n");
    let flags = ["--write", "~/Documents/log"];
    assert_eq!(pen.ok("echo two >> ~/Documents/log && cat ~/Documents/log", &flags), "one\ntwo");
    pen.all_denied(&["cat ~/Documents/diary.txt", "touch ~/Documents/new"], &flags);
}

#[test]
fn what_is_only_readable_keeps_its_content_and_metadata() {
    let pen = Pen::new();
    pen.put("~/data/file", "rows");
    let lines = [
        "chmod 600 ~/data/file",
        "touch -d 2001-01-01 ~/data/file",
        "python3 -ISc 'import os; os.utime(3, (0, 0))' 3< ~/data/file",
        "python3 -ISc 'import os; os.fchmod(3, 0o700)' 3< ~/data/file",
        "python3 -ISc 'import os; os.open(os.environ[\"HOME\"] + \"/data/file\", os.O_RDONLY | os.O_TRUNC)'",
        "python3 -ISc 'import os; os.truncate(os.environ[\"HOME\"] + \"/data/file\", 0)'",
        "exec 3< ~/data/file; echo x > /proc/self/fd/3",
        "ln ~/data/file second",
        "mv ~/data/file .",
    ];
    assert_eq!(pen.ok("cat ~/data/file", &["--read", "~/data"]), "rows");
    pen.all_denied(&lines, &["--read", "~/data"]);
}

#[test]
fn the_most_specific_rule_wins_in_any_order_and_why_agrees() {
    let pen = Pen::new();
    let rules = [
        ["--write", "~/d"],
        ["--protect", "~/d/kept"],
        ["--write", "~/d/kept/open"],
        ["--hide", "~/d/dark"],
        ["--read", "~/d/dark/lit"],
        ["--read", "~/d/plain"],
        ["--write", "~/d/tie"],
        ["--protect", "~/d/tie"],
    ];
    let expected = [
        ("", "read write"),
        ("kept", "read"),
        ("kept/open", "read write"),
        ("dark", ""),
        ("dark/lit", "read"),
        ("plain", "read write"),
        ("tie", "read"),
    ];
    let files = expected.map(|(folder, _)| pen.put(&format!("~/d/{folder}/f"), "x"));
    for flags in [rules.concat(), rules.iter().rev().flatten().copied().collect()] {
        let ask = r#"for f; do
                       echo $(grep -q . $f && echo read; (echo >> $f) && echo write)
                       echo $(for verb in read write; do sandpen why $verb $f >&2 && echo $verb; done)
                     done"#;
        let done = pen.confined_shell(ask, &flags).arg("sh").args(&files).finish();
        let twice: Vec<_> = expected.iter().flat_map(|(_, allowed)| [*allowed; 2]).collect();
        assert_eq!(done.stdout.lines().collect::<Vec<_>>(), twice, "{done}");
    }
}

#[test]
fn protect_grants_no_reading() {
    Pen::new().denied("cat ~/Documents/diary.txt", &["--protect", "~/Documents"]);
}

#[test]
fn a_credential_store_is_opened_by_its_own_name_and_never_by_a_parents() {
    let pen = Pen::new();
    for parent in [["--read", "~"], ["--write", "~"]] {
        assert_eq!(pen.ok("cat ~/Documents/diary.txt", &parent), SECRET);
        pen.all_hidden(&["~/.ssh/id_test", "~/.netrc", "~/.config/gh/hosts.yml"], &parent);
    }
    pen.put("~/.ssh/known_hosts", "hosts");
    assert_eq!(pen.ok("cat ~/.ssh/known_hosts", &["--read", "~/.ssh/known_hosts"]), "hosts");
    pen.denied("cat ~/.ssh/id_test", &["--read", "~/.ssh/known_hosts"]);
}

#[test]
fn a_credential_that_appears_under_a_granted_parent_is_hidden_too() {
    for parent in ["--read", "--write"] {
        let pen = Pen::new();
        pen.put("~/.netrc", "old");
        let mut running = pen.start("echo ready; read _; cat ~/.netrc ~/.aws/credentials; echo end", &[parent, "~"]);
        pen.put("~/.aws/credentials", SECRET);
        std::fs::rename(pen.put("~/draft", SECRET), pen.path("~/.netrc")).unwrap();
        let done = running.finish();
        assert_eq!(done.stdout, "end\n", "{done}");
    }
}

#[test]
fn a_grant_of_a_missing_path_is_a_notice_and_makes_nothing() {
    let pen = Pen::new();
    pen.run("true", &["--write", "~/absent"]).exits(0).says("absent does not exist");
    assert!(!pen.exists("~/absent"));
}

#[test]
fn a_link_that_a_command_left_does_not_turn_a_grant_elsewhere() {
    let pen = Pen::new();
    pen.ok("ln -s ~/Documents out", &[]);
    pen.denied("cat out/diary.txt", &["--write", "out"]).says("grants nothing");
}

#[test]
fn the_start_directory_grants_nothing() {
    let pen = Pen::new();
    assert_eq!(pen.ok("pwd", &["--cwd", text(&pen.mkdir("sub"))]), text(&pen.path("sub")));
    pen.run("cat diary.txt", &["--cwd", "~/Documents"]).exits(125).says("--cwd grants nothing");
}

#[test]
fn the_policy_file_and_the_report_cannot_be_changed_even_in_the_workspace() {
    let pen = Pen::new();
    pen.put("conf/policy.toml", "");
    let lines = ["echo >> conf/policy.toml", "mv conf aside", "echo x > out.json", "rm out.json"];
    pen.all_denied(&lines, &["--policy", "conf/policy.toml", "--report", "out.json"]);
}

#[test]
fn a_link_left_at_the_reports_name_is_not_written_through() {
    let pen = Pen::new();
    pen.ok("ln -s ~/Documents/diary.txt out.json", &[]);
    pen.run("true", &["--report", "out.json"]).exits(125).says("link");
    assert_eq!(pen.read("~/Documents/diary.txt"), SECRET);
}

#[test]
fn a_grant_of_thousands_of_paths_works_or_is_refused_by_name() {
    let pen = Pen::new();
    let folders: Vec<_> = (0..3100).map(|n| pen.mkdir(&format!("~/many/{n}"))).collect();
    pen.put("~/many/3099/file", "last");
    pen.put("~/policy.toml", format!("[files]\nread = {folders:?}"));
    let done = pen.run("cat ~/many/3099/file", &["--policy", "~/policy.toml"]);
    if matches!(&*pen.backend(), "bubblewrap" | "container") {
        done.exits(125).says("grant fewer paths");
    } else {
        assert_eq!(done.ok(), "last");
    }
}

#[test]
fn dozens_of_files_can_be_hidden_in_a_readable_folder() {
    let pen = Pen::new();
    let files: Vec<_> = (0..30).map(|n| format!("~/src/other/{n}")).collect();
    let flags: Vec<_> = files.iter().flat_map(|file| ["--hide", file]).chain(["--read", "~/src/other"]).collect();
    pen.all_hidden(&files.iter().map(String::as_str).collect::<Vec<_>>(), &flags);
    pen.put("~/src/other/shown", "plain");
    assert_eq!(pen.ok("cat ~/src/other/shown", &flags), "plain");
}
