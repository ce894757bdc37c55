//! A slip of the user's, or a full disk, must not open anything or lose anything.

use serde_json::Value;

use crate::common::{Done, Finish, Pen, SECRET, binary, text};

fn run_in(pen: &Pen, folder: impl AsRef<std::path::Path>, line: &str, flags: &[&str]) -> Done {
    pen.confined_shell(line, flags).current_dir(folder).finish()
}

#[test]
fn a_mistyped_restriction_covers_what_was_meant_and_says_so() {
    let pen = Pen::new();
    pen.put("conf/.env", SECRET);
    pen.put("conf/.env.example", "open");
    assert_eq!(pen.ok("cat conf/.env", &[]), SECRET);
    for rule in [
        "conf/.env ",
        " conf/.env\r",
        "conf/\u{200b}.env",
        "other,conf/.env",
        "conf/.env; other",
        "conf/.env other",
        r"**\.env",
        r".\conf\.env",
        "\"conf/.env\"",
        "['conf/.env', 'other']",
        "Conf/.ENV",
        "**/.Env",
        "conf/.{env,key}",
        "conf/.en?,x",
        "/conf/.env",
    ] {
        let done = pen.attempt("cat conf/.env; cat conf/.env.example", &["--hide", rule]);
        assert!(!done.says("also covers").shows(SECRET) && (done.shows("open") || rule.contains('?')), "{done}");
        pen.attempt("echo >> conf/.env", &["--protect", rule]).says("also covers");
        assert_eq!(pen.read("conf/.env"), SECRET, "{rule}");
    }
    pen.put("sandpen.toml", "files.hide = ['conf/.env ']");
    pen.denied("cat conf/.env", &[]).says("sandpen.toml");
    for rule in ["$PWD/conf/.env", "~pen/src", r"%USERPROFILE%\src"] {
        pen.run("true", &["--hide", rule]).exits(125).says("write ~");
    }
}

#[test]
fn an_odd_name_can_be_named_and_a_rule_for_later_is_quiet() {
    let pen = Pen::new();
    ["a", "b", "notes"].iter().for_each(|name| drop(pen.put(name, "open")));
    for name in ["a,b", "a ", r"a\b", "'a'", "A", "a,b.d/c"] {
        pen.put(name, SECRET);
        let done = pen.run("cat a b; cat ./* ./*/* 2>/dev/null", &["--hide", name]);
        assert!(done.stdout.starts_with("openopen") && !done.shows(SECRET) && !done.shows("covers"), "{done}");
        std::fs::remove_file(pen.path(name)).unwrap();
    }
    for rule in [".env", "**/*.pem", "notes for later.txt", "build/Out", "**/Cargo.lock", "~/absent"] {
        assert_eq!(pen.run("cat notes", &["--hide", rule]).exits(0).stderr, "");
    }
}

#[test]
fn a_policy_under_a_name_that_is_almost_right_stops_the_run() {
    let pen = Pen::new();
    let in_project =
        ["Sandpen.toml", ".sandpen.toml", "sandpen.toml.txt", "sandpen.yaml", "sandpne.toml", ".sandpenrc"];
    let in_home = ["~/.config/sandpen/Policy.toml", "~/.config/sandpen/config.toml", "~/.sandpen.toml"];
    for name in in_project.iter().chain(&in_home) {
        let file = pen.put(name, "files.hide = ['key']");
        pen.run("true", &[]).exits(125).says(text(&file));
        pen.ok("true", &["--policy", text(&file)]);
        std::fs::remove_file(file).unwrap();
    }
    pen.put("sandpen.toml.example", "files.hide = ['key']");
    pen.put("sandpen.yml", "on: push");
    for _ in 0..2 {
        assert_eq!(pen.run("true", &["--report", "sandpen.json"]).exits(0).stderr, "");
    }
}

#[test]
fn a_large_folder_is_still_searched_for_the_usual_slips() {
    let pen = Pen::new();
    pen.host("seq 3000 | xargs touch");
    pen.put("key", SECRET);
    pen.denied("cat key", &["--hide", "KEY"]);
    pen.put(".sandpen.toml", "");
    pen.run("true", &[]).exits(125).says(".sandpen.toml");
}

#[test]
fn a_subfolders_policy_is_not_passed_over_in_silence() {
    let pen = Pen::with_repo();
    pen.put("web/sandpen.toml", "files.hide = ['key']");
    pen.put("web/key", SECRET);
    run_in(&pen, pen.path("web"), "true", &[]).exits(0).says("--workspace .");
    assert!(!run_in(&pen, pen.path("web"), "cat key", &["--workspace", "."]).shows(SECRET));
}

#[test]
fn the_home_is_the_workspace_only_by_name() {
    let mut pen = Pen::new();
    let read = "cat ~/Documents/diary.txt";
    pen.host("git init -q ~ && ln -s home ~/../link");
    for home in [pen.home.clone(), pen.root.join("link")] {
        pen.set("HOME", home);
        for (folder, flags) in [(&pen.home, &[][..]), (&pen.home, &["--mode", "read-only"]), (&pen.root, &[])] {
            run_in(&pen, folder, read, flags).exits(125).says("--workspace");
            assert_eq!(run_in(&pen, folder, read, &[flags, &["--workspace", "."]].concat()).ok(), SECRET);
        }
    }
    assert_eq!(run_in(&pen, &pen.home, read, &["--mode", "assistant"]).ok(), SECRET);
    for server in ["mcp", "serve"] {
        assert!(pen.subcommand(server, &[]).current_dir(&pen.home).finish().exits(125).shows("--workspace"));
    }
}

#[test]
fn a_shared_folder_is_no_workspace() {
    let pen = Pen::new();
    pen.host("mkdir -m 1777 ../drop");
    for folder in ["/", "/tmp", "/etc", "/usr", text(&pen.path("../drop"))] {
        run_in(&pen, folder, "true", &[]).exits(125).says("--workspace");
        run_in(&pen, folder, "true", &["--workspace", text(&pen.workspace)]).ok();
    }
}

#[test]
fn what_runs_nothing_works_in_the_home_and_tells_the_truth() {
    let pen = Pen::new();
    let at_home = |words: &[&str]| pen.sandpen(words).current_dir(&pen.home).finish();
    for words in [&["cache", "clear"][..], &["grants"], &["gate", "-c", "ls"], &["srt", "true"]] {
        at_home(words).ok();
    }
    assert!(at_home(&["doctor"]).ok().contains("refuses to start here"));
    let private = "home is private";
    assert!(!at_home(&["describe"]).says("--workspace").ok().contains(private));
    for (flags, is_private) in [(&[][..], true), (&["--workspace", "~"], false), (&["--read", "/"], false)] {
        assert_eq!(pen.subcommand("describe", flags).finish().ok().contains(private), is_private);
    }
}

/// Runs a line on the host, in which no file can grow past this many bytes.
fn with_room(pen: &Pen, bytes: usize, line: &str) -> Done {
    let line = line.replace("RUN", &pen.run_words(&[]).replace(" '--'", ""));
    pen.shell(&format!("trap '' XFSZ; exec prlimit --fsize={bytes} {line}")).arg(binary()).finish()
}

fn caches(pen: &Pen) -> Vec<Value> {
    let listed = pen.sandpen(&["cache", "list", "--json"]).current_dir(&pen.home).finish().json();
    listed["caches"].as_array().unwrap().clone()
}

#[test]
fn a_full_disk_leaves_no_part_of_a_file() {
    let pen = Pen::new();
    with_room(&pen, 10, "RUN -- true");
    with_room(&pen, 10, "RUN --report ~/report.json -- true").exits(125);
    with_room(&pen, 10, "$0 init").exits(125);
    assert_eq!(pen.host("ls -A; find ~ -name '*.json' -o -name '*draft*'"), "");
    pen.sandpen(&["init"]).finish().ok();
    pen.put("sandpen.toml", "env.set.X = 'set'");
    pen.sandpen(&["trust"]).finish().ok();
    with_room(&pen, 10, "$0 trust").exits(125);
    assert_eq!(pen.ok("echo $X", &[]), "set");
    assert_eq!(caches(&pen)[0]["workspace"], text(&pen.workspace));
}

#[test]
fn the_audit_log_has_only_whole_lines() {
    let pen = Pen::new();
    let before = format!("\"{}\"\n", "x".repeat(1 << 20));
    pen.put("~/log", &before);
    with_room(&pen, before.len() + 20, "RUN --audit ~/log -- touch ran").exits(125).says("log");
    assert!(pen.read("~/log") == before && !pen.exists("ran"));
    pen.put("~/log", "{\"cut short");
    pen.ok("true", &["--audit", "~/log"]);
    assert_eq!(pen.read("~/log").lines().filter(|line| serde_json::from_str::<Value>(line).is_ok()).count(), 2);
}

#[test]
fn caches_with_a_damaged_record_are_listed_cleared_and_mended() {
    let pen = Pen::new();
    for damage in [": > workspace.json", "rm workspace.json", "printf %999s x > workspace.json"] {
        let spoil = || pen.host(&format!("cd ~/.cache/sandpen/* && {damage}"));
        pen.ok("true", &[]);
        spoil();
        assert!(matches!(&caches(&pen)[..], [one] if one["workspace"].is_null()), "{damage}");
        pen.ok("true", &[]);
        assert_eq!(caches(&pen)[0]["workspace"], text(&pen.workspace));
        spoil();
        pen.sandpen(&["cache", "clear"]).finish().says("removed");
        assert!(caches(&pen).is_empty());
    }
}

#[test]
fn mending_a_record_keeps_a_running_sandboxs_lock() {
    let pen = Pen::new();
    let _running = pen.start("echo ready; cat", &[]);
    pen.host("cd ~/.cache/sandpen/* && : > workspace.json");
    pen.ok("true", &[]);
    pen.sandpen(&["cache", "clear"]).finish().says("a sandbox is using them");
}
