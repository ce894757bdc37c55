//! Each denial is told with its rule, and with a fix that works.

use serde_json::json;

use crate::common::{Pen, text};
use crate::support::{denial, python, words};

#[test]
fn a_denied_write_reaches_the_report_the_closing_lines_and_the_command() {
    let pen = Pen::new();
    let target = pen.path("~/src/other/x");
    let (done, report) = pen.report("for n in 1 2 3; do (: > ../other/x) 2>&-; done; sandpen denials --json", &[]);
    let told = denial(&report, &target);
    assert_eq!([&told["kind"], &told["count"]], [&json!("write"), &json!(3)]);
    assert_eq!(told["fix"], json!(["--write", target.parent()]));
    assert_eq!(done.json()["denials"], report["denials"]);
    done.says(text(&target)).says(told["rule"].as_str().unwrap());
    assert!(done.stderr.starts_with("sandpen: ") && done.stderr.lines().count() == 1, "{done}");
}

#[test]
fn the_fix_makes_the_command_work() {
    let lines = [
        "echo x >> ~/sdk/cache/stamp",
        "echo x > ~/sdk/cache/new",
        "mkdir -p ~/sdk/cache/a/b",
        "rm ~/sdk/cache/stamp",
        r#"python3 -ISc 'import os, sys; os.chmod(sys.argv[1], 0o755)' ~/sdk/cache/stamp"#,
        "echo x > ~/sdk/cache/draft && mv ~/sdk/cache/draft ~/sdk/cache/stamp",
        "touch x && mv x ~/sdk/cache/stamp",
        "ln -s x ~/sdk/cache/link",
        "echo x > ~/alias/new",
    ];
    for (line, seen) in lines.iter().flat_map(|line| [(line, &[][..]), (line, &["--read", "~/sdk"])]) {
        let pen = Pen::new();
        pen.put("~/sdk/cache/stamp", "");
        pen.link("~/alias", "sdk/cache");
        let (done, report) = pen.report(line, seen);
        assert!(done.code != Some(0) && report["denials"][0]["fix"].is_array(), "{done}{report}");
        let fix = words(&report["denials"][0]["fix"]);
        // `mkdir -p` stops at the first folder that it can't see.
        let widest = if line.starts_with("mkdir") && seen.is_empty() { "~/sdk" } else { "~/sdk/cache" };
        assert!(fix[1].starts_with(text(&pen.path(widest))) || fix[1].ends_with("alias"), "{line}: {fix:?}");
        pen.ok(line, &[seen, &fix].concat());
    }
}

#[test]
fn in_read_only_mode_the_fix_works_too() {
    let (pen, mode) = (Pen::new(), ["--mode", "read-only"]);
    pen.mkdir("out");
    let (_, report) = pen.report("touch out/x", &mode);
    pen.ok("touch out/x", &[&mode[..], &words(&denial(&report, &pen.path("out/x"))["fix"])].concat());
}

#[test]
fn what_is_guarded_on_purpose_has_a_rule_and_no_fix() {
    let pen = Pen::with_repo();
    let paths = ["~/.ssh/authorized_keys", ".git/hooks/pre-push", "sandpen.toml", "a.txt"].map(|path| pen.path(path));
    let line = paths.each_ref().map(|path| format!("(: > {})\n", text(path))).concat();
    let (_, report) = pen.report(&line, &["--protect", "*.txt"]);
    for (path, rule) in paths.iter().zip(["credential", "git guard", "settings", "*.txt"]) {
        let told = denial(&report, path);
        assert!(told["fix"].is_null() && told["rule"].as_str().unwrap().contains(rule), "{told}");
    }
}

#[test]
fn a_failure_that_is_not_the_sandboxs_is_no_denial() {
    let line = "exec 2>&-; touch absent/x; mkdir -p ~ /usr; rm -f ~/absent; cat absent; echo Permission denied";
    let (done, report) = Pen::new().report(line, &[]);
    assert_eq!((&report["denials"], &*done.stderr), (&json!([]), ""));
}

#[test]
fn harmless_probes_are_reported_but_stay_off_standard_error() {
    let pen = Pen::new();
    pen.put("~/lib/module.py", "");
    let import = python("import os, sys; sys.path.append(os.environ['HOME'] + '/lib'); import module");
    let (done, report) = pen.report(&import, &["--read", "~/lib"]);
    denial(&report, &pen.path("~/lib/__pycache__"));
    assert_eq!(done.exits(0).stderr, "");
}

#[test]
fn a_flood_is_bounded_in_the_report_and_on_the_screen() {
    let flood = "for n in $(seq 1500); do true > ../other/$n; done 2>&-";
    let (done, report) = Pen::new().report(flood, &[]);
    assert_eq!(report["denials"].as_array().unwrap().len(), 1000);
    assert!(done.says("more denials").stderr.lines().count() < 24, "{done}");
}

#[test]
fn a_hostile_name_stays_one_line_of_plain_text() {
    let pen = Pen::new();
    let name = "a\nsandpen: forged\u{1b}[2J\u{9b}\u{202e}$(touch x)'";
    pen.mkdir(&format!("~/{name}"));
    let line = "(: > ~/\"$NAME\"/f) 2>&-; sandpen denials";
    let (done, report) = pen.report(line, &["--env", &format!("NAME={name}")]);
    denial(&report, &pen.path(&format!("~/{name}/f")));
    for shown in [&done.stdout, &done.stderr] {
        assert!(shown.trim_end().chars().all(|c| c.is_ascii() && !c.is_control()), "{shown:?}");
    }
    let fix = done.stderr.split_once("to allow it: ").unwrap().1;
    let pasted = crate::common::Finish::finish(pen.program("bash").args(["-c", &format!("printf '%s\\n' {fix}")]));
    assert_eq!(pasted.ok(), format!("--write\n{}", text(&pen.path(&format!("~/{name}")))));
}

#[test]
fn a_fix_that_opens_the_whole_home_comes_with_a_narrower_way() {
    Pen::new().denied("ln -s x ~/.acme", &[]).says("make the path on the host");
}

#[test]
fn quiet_keeps_denials_to_the_report() {
    let (done, report) = Pen::new().report("touch ~/x 2>&-", &["--quiet"]);
    assert_eq!((&*done.stderr, &report["denials"][0]["kind"]), ("", &json!("write")));
}

#[test]
fn traced_reads_name_what_a_failing_tool_looked_for() {
    let pen = Pen::new();
    let wanted = pen.put("~/.acme/settings", "found");
    let line = "cat ~/.acme/settings ~/.acme/absent ~/.ssh/id_test";
    assert_eq!(pen.report(line, &[]).1["denials"], json!([]));
    let (done, report) = pen.report(line, &["--trace-reads"]);
    assert_eq!(report["denials"].as_array().unwrap().len(), 2, "{report}");
    assert!(denial(&report, &pen.path("~/.ssh/id_test"))["fix"].is_null());
    done.says(&format!("denied reading {}", text(&wanted)));
    assert_eq!(pen.ok("cat ~/.acme/settings", &words(&denial(&report, &wanted)["fix"])), "found");
    assert_eq!(pen.run("cat ~/.acme/settings 2>&-; true", &["--trace-reads"]).stderr, "");
}

#[test]
fn traced_reads_name_a_path_that_was_only_looked_at_or_run() {
    let pen = Pen::new();
    let tool = pen.put_script("~/.acme/tool", "true");
    let settings = pen.put("~/.acme/settings", "");
    let (_, report) = pen.report("test -e ~/.acme/settings && cat ~/.acme/settings; ~/.acme/tool", &["--trace-reads"]);
    for path in [tool, settings] {
        assert_eq!(denial(&report, &path)["kind"], "read");
    }
}

#[test]
fn a_denied_write_fails_alike_whether_or_not_the_host_has_the_path() {
    let pen = Pen::new();
    pen.put("~/notes/old", "");
    for line in ["touch ~/notes/old", "touch ~/notes/new", "touch ~/absent/new", "mkdir ~/notes/a", "mkdir ~/absent/a"]
    {
        pen.attempt(line, &[]).exits(1).says("Permission denied");
    }
    pen.ok("touch ~/notes/old ~/notes/new && mkdir ~/notes/a", &["--write", "~/notes"]);
}
