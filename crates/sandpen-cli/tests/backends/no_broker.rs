//! `--no-broker` holds for what exists at start, and names what it gives up.

use crate::common::{Finish, Pen, SECRET};
use crate::support::words;

#[test]
fn what_it_gives_up_is_named_in_the_report_and_the_description() {
    let pen = Pen::new();
    let (done, report) = pen.report("true", &["--no-broker"]);
    let description = pen.subcommand("describe", &["--no-broker"]).finish().ok();
    if report["backend"] == "landlock" {
        done.says("that stays on");
        assert!(words(&report["unenforced"]).is_empty());
    } else {
        assert_eq!(words(&report["unenforced"]), ["future-paths", "git-guard"]);
        assert!(description.contains("Not enforced: future-paths, git-guard"), "{description}");
    }
}

#[test]
fn everyday_work_goes_on() {
    let pen = Pen::with_repo();
    pen.put("~/.cargo/registry/index/host", "host");
    let line = "echo two > a.txt && git commit -qam two && git init -q new && mktemp >&2 &&
                cache=${CARGO_HOME:-~/.cargo}/registry && touch $cache/new && cat $cache/index/host";
    assert_eq!(pen.ok(line, &["--no-broker"]), "host");
}

#[test]
fn what_exists_at_start_is_guarded() {
    let pen = Pen::with_repo();
    pen.put("deep/.env", SECRET);
    pen.put("deep/er/key.pem", "");
    pen.put(".mcp.json", "{}");
    let lines = [
        "cat ~/Documents/diary.txt",
        "touch ~/new",
        "grep . deep/.env",
        "echo x > deep/er/key.pem",
        "echo x > .mcp.json",
        "touch .git/hooks/pre-commit",
        "git config core.pager x",
        "mv deep/er deep/moved",
        "mv .git aside",
    ];
    pen.all_denied(&lines, &["--no-broker", "--hide", "**/.env", "--protect", "**/*.pem"]);
}

#[test]
fn an_assistant_still_cannot_reach_the_credentials_that_exist() {
    let (pen, flags) = (Pen::new(), ["--no-broker", "--mode", "assistant"]);
    pen.ok("echo x > ~/.zshrc", &flags);
    pen.all_hidden(&["~/.ssh/id_test", "~/.netrc", "~/.config/gh/hosts.yml"], &flags);
    pen.all_denied(&["mv ~/.config ~/seen", "echo x > ~/.ssh/authorized_keys"], &flags);
}
