//! `protect` and `hide` hold at the moment of access, for paths that are there and paths that are not.

use crate::common::{Finish, Pen, SECRET};
use crate::support::python;

#[test]
fn a_checkout_that_a_command_makes_in_a_subfolder_keeps_the_projects_restrictions() {
    let mut pen = Pen::with_repo();
    pen.put("sandpen.toml", "files.hide = ['**/.env']");
    pen.put("web/.env", SECRET);
    pen.ok("git init -q web", &[]);
    pen.workspace = pen.path("web");
    pen.denied("cat .env", &[]);
}

#[test]
fn a_protected_name_cannot_come_to_be_by_any_call() {
    let pen = Pen::new();
    pen.ok("mkdir -p a/b && echo x > a/b/key.pem.txt && mv a c && ln -s c d", &["--protect", "**/*.pem"]);
    let lines = [
        "echo x > 1.pem",
        "mkdir -p new/deep && echo x > new/deep/2.pem",
        "mkdir 3.pem",
        "mkfifo 4.pem",
        "ln -s x 5.pem",
        "touch x && ln x 6.pem",
        "touch y && mv y 7.pem",
        "ln -sf 8.pem alias && echo x > alias",
        "echo x > /proc/self/cwd/9.pem",
        "t=$(mktemp -d) && touch $t/10.pem && mv $t .",
        &python("import socket; socket.socket(socket.AF_UNIX).bind('11.pem')"),
    ];
    pen.all_denied(&lines, &["--protect", "**/*.pem"]);
}

#[test]
fn a_protected_file_is_read_and_nothing_else() {
    for rule in ["a/b/lock", "**/lock", "a/*/lo*", "a"] {
        let (pen, flags) = (Pen::new(), ["--protect", rule]);
        pen.put("a/b/lock", "kept");
        assert_eq!(pen.ok("cp a/b/lock copy && cat copy", &flags), "kept");
        let lines = [
            "echo x >> a/b/lock",
            "chmod +x a/b/lock",
            "touch -d 2001-01-01 a/b/lock",
            "exec 3< a/b/lock; echo x > /dev/fd/3",
            &python("import os; os.utime(os.open('a/b/lock', os.O_RDONLY), (0, 0))"),
            &python("import os; os.truncate('a/b/lock', 0)"),
            "ln a/b/lock second",
            "cp copy new && mv new a/b/lock",
            "mv a/b a/c && mv a/c a/b",
            "mv a z && mv z a",
            "rm a/b/lock",
        ];
        pen.all_denied(&lines, &flags);
    }
}

#[test]
fn a_protected_path_cannot_be_supplied_through_its_parents() {
    let lines = [
        "mkdir -p staged && touch staged/ci.yml && mv -T staged conf && rm -r conf",
        "mkdir -p real && touch real/ci.yml && ln -s real conf && rm conf",
        "mkdir -p conf && touch conf/ci.yml",
    ];
    for rule in ["conf/ci.yml", "conf/*.yml"] {
        Pen::new().all_denied(&lines, &["--protect", rule]);
    }
}

#[test]
fn one_star_stays_within_a_name() {
    let pen = Pen::new();
    pen.ok("mkdir sub && touch sub/a.lock a.lock.txt", &["--protect", "*.lock"]);
    pen.all_denied(&["touch a.lock", "touch .lock"], &["--protect", "*.lock"]);
}

#[test]
fn a_pattern_beats_a_more_specific_grant() {
    let pen = Pen::new();
    pen.put("sub/a.pem", "");
    pen.denied("echo x > sub/a.pem", &["--protect", "**/*.pem", "--write", "sub/a.pem"]);
}

#[test]
fn a_hidden_file_is_neither_read_nor_changed_nor_moved_into_view() {
    for rule in ["**/.env", "app/.env"] {
        let pen = Pen::new();
        pen.put("app/.env", SECRET);
        let lines = [
            "grep . app/.env",
            "grep -r made-up .",
            "ln -sf app/.env soft; grep . soft",
            "ln app/.env hard; grep . hard",
            &python("import os; print(open('/proc/self/fd/%d' % os.open('app/.env', os.O_PATH)).read()[0])"),
            "echo >> app/.env",
            "mv app moved && mv moved app",
            "mv app/.env seen",
        ];
        pen.all_denied(&lines, &["--hide", rule]);
    }
}

#[test]
fn a_pattern_that_matches_a_link_denies_going_through_it() {
    let pen = Pen::new();
    pen.put("local", SECRET);
    pen.link(".env", "local");
    pen.all_denied(&["grep . .env", "echo >> .env"], &["--hide", "**/.env"]);
    pen.denied("echo >> .env", &["--protect", "**/.env"]).says("protect");
    pen.subcommand("why", &["--hide", "**/.env", "read", ".env"]).finish().exits(1);
}

#[test]
fn a_hidden_file_that_the_host_makes_or_replaces_stays_hidden() {
    let pen = Pen::new();
    pen.put(".env", "old");
    pen.put("plain", "plain");
    let mut running = pen.start("echo ready; read _; cat .env new/.env plain", &["--hide", "**/.env"]);
    std::fs::rename(pen.put("draft", SECRET), pen.path(".env")).unwrap();
    pen.put("new/.env", SECRET);
    assert_eq!(running.finish().stdout, "plain");
}

#[test]
fn a_hidden_program_cannot_be_run() {
    for rule in ["private", "**/tool"] {
        let pen = Pen::new();
        pen.host("mkdir private && cp /bin/true private/tool");
        pen.denied("private/tool", &["--hide", rule]);
    }
}

#[test]
fn ordinary_work_goes_on_beside_a_hidden_pattern() {
    let pen = Pen::with_repo();
    pen.put(".env", SECRET);
    let line = "cp /bin/true new && ./new && mkdir d && cp new d && d/new && git add d && git commit -qm two && ls";
    assert_eq!(pen.ok(line, &["--hide", "**/.env"]), "a.txt\nd\nnew");
}
