//! Policy files, their layers, locks and trust, and what bad ones are told. None of this depends on the back end.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use common::{Done, Finish, Pen, SECRET, text};
use serde_json::{Value, json};

const USER: &str = "~/.config/sandpen/policy.toml";
const DIARY: &str = "cat ~/Documents/diary.txt";

fn described(pen: &Pen, flags: &[&str]) -> Value {
    pen.subcommand("describe", flags).arg("--json").finish().json()
}

#[track_caller]
fn refused(pen: &Pen, flags: &[&str]) -> Done {
    let (done, report) = pen.report("touch ran", flags);
    assert!(report["started"] == false && report["error"].is_string() && !pen.exists("ran"), "{done}{report}");
    assert!(done.exits(125).stderr.starts_with("sandpen: ") && done.stdout.is_empty(), "{done}");
    done
}

#[test]
fn lists_add_up_and_the_last_single_value_wins() {
    let pen = Pen::new();
    let folders = ["~/a", "~/b", "~/c", "~/d"].map(|folder| pen.mkdir(folder));
    for (file, folder, seconds) in [(USER, "a", 10), ("sandpen.toml", "b", 20), ("~/extra.toml", "c", 30)] {
        pen.put(file, format!("files.read = ['~/{folder}']\nlimits.timeout = {seconds}"));
    }
    pen.sandpen(&["trust"]).finish().ok();
    assert_eq!(described(&pen, &[])["timeout_seconds"], 20.0);
    assert_eq!(described(&pen, &["--policy", "~/extra.toml"])["timeout_seconds"], 30.0);
    let all = described(&pen, &["--read", "~/d", "--timeout", "40", "--policy", "~/extra.toml"]);
    assert_eq!([&all["readable"], &all["timeout_seconds"]], [&json!(folders), &json!(40.0)]);
}

#[test]
fn a_files_relative_path_starts_at_the_workspace_and_a_flags_at_the_current_directory() {
    let pen = Pen::with_repo();
    pen.put(USER, "files.protect = ['by-file']");
    let done = pen.subcommand("describe", &["--json", "--protect", "by-flag"]).current_dir(pen.mkdir("sub")).finish();
    assert_eq!(done.json()["protected"], json!([pen.path("by-file"), pen.path("sub/by-flag")]));
}

#[test]
fn the_search_for_the_workspace_stops_below_the_home() {
    let pen = Pen::new();
    pen.host("git init -q ~");
    assert_eq!(described(&pen, &[])["workspace"], text(&pen.workspace));
    pen.denied("cat ~/.git/HEAD", &[]);
}

#[test]
fn an_untrusted_project_can_only_restrict() {
    let pen = Pen::new();
    pen.put(USER, "limits.timeout = 100");
    let policy = "mode = 'assistant'\nbroker = false\nnetwork.open = true\nenv.set = { X = 'set' }\n\
                  limits.timeout = 200\n[files]\nread = ['~/Documents']\nprotect = ['kept']";
    pen.put("sandpen.toml", policy);
    let found = described(&pen, &[]);
    let values = ["mode", "broker", "open_network", "timeout_seconds", "readable"].map(|key| &found[key]);
    assert_eq!(json!(values), json!(["workspace", true, false, 100.0, []]));
    assert_eq!(pen.denied("touch kept", &[]).stderr.matches("sandpen trust").count(), 1);
    assert_eq!(pen.ok("echo $X", &[]), "");
}

#[test]
fn a_project_that_only_restricts_needs_no_trust() {
    let pen = Pen::new();
    pen.put("sandpen.toml", "mode = 'read-only'\nlimits.timeout = '1h'");
    assert_eq!(pen.denied("touch new 2>&-", &["--quiet"]).stderr, "");
    assert_eq!(pen.run("true", &[]).exits(0).stderr, "");
}

#[test]
fn trust_is_for_that_text_in_that_folder() {
    let pen = Pen::new();
    let policy = "files.read = ['~/Documents']\n";
    pen.put("sandpen.toml", policy);
    pen.put("../other/sandpen.toml", policy);
    pen.sandpen(&["trust"]).finish().exits(0).says("files.read");
    assert_eq!(pen.ok(DIARY, &[]), SECRET);
    pen.denied(DIARY, &["--workspace", "../other"]);
    pen.put("sandpen.toml", format!("{policy}# edited"));
    pen.denied(DIARY, &[]).says("not trusted");
}

#[test]
fn a_locked_key_is_widened_by_no_flag_and_no_trusted_project() {
    let pen = Pen::new();
    pen.put(USER, "locked = ['files', 'network', 'env.pass', 'limits', 'broker']\nlimits.timeout = 100");
    let wider: [&[&str]; 7] = [
        &["--read", "~/Documents"],
        &["--write", "../other"],
        &["--mode", "assistant"],
        &["--open-network"],
        &["--env", "KEY"],
        &["--timeout", "200"],
        &["--no-broker"],
    ];
    for flags in wider {
        refused(&pen, flags).says("locked").says("policy.toml");
    }
    pen.ok("true", &["--timeout", "50", "--protect", "x", "--mode", "read-only"]);
    assert_eq!(pen.report("touch ../other/x", &[]).1["denials"][0]["fix"], Value::Null);
    pen.put("sandpen.toml", "files.read = ['~/Documents']");
    pen.sandpen(&["trust"]).finish();
    refused(&pen, &[]).says("locked");
}

#[test]
fn a_locked_denial_is_not_lifted_by_a_more_specific_grant() {
    let pen = Pen::new();
    pen.put(USER, "locked = ['files.hide']\nfiles.hide = ['~/Documents']");
    refused(&pen, &["--read", "~/Documents/diary.txt"]).says("locked");
}

#[test]
fn a_bad_policy_is_told_its_file_its_line_and_the_fix() {
    let pen = Pen::new();
    for (policy, fix) in [
        (&b"[files]\nwirte = []"[..], "`write`"),
        (b"\nmode = 'readonly'", "read-only"),
        (b"[files]\nread = '~/x'", "["),
        (b"[limits]\ntimeout = 'soon'", "10m"),
        (b"[limits]\nmemory = -1", "GiB"),
        (b"\nwrite = ['x']", "under `[files]`"),
        (b"[files]\ndeny = ['x']", "`hide` denies reading"),
        (b"[files]\nmode = 'read-only'", "at the top"),
        (b"[files]\nwrite = ['logs/*']", "name the folder"),
        (b"[files]\nhide = ['$HOME/Documents']", "write ~"),
        (b"[files]\nread = ['/dev']", "--device"),
        (b"\nlocked = ['netwrk']", "`network`"),
        (b"\nmode = 'workspace", "mode"),
        (b"\n# caf\xe9", "UTF-8"),
    ] {
        pen.put("p.toml", policy);
        refused(&pen, &["--policy", "p.toml"]).says("p.toml:2").says(fix);
    }
}

#[test]
fn a_wildcard_of_another_tools_is_not_taken_literally_in_silence() {
    let pen = Pen::new();
    pen.mkdir("app/[id]");
    pen.run("true", &["--hide", "*.{pem,key}"]).exits(0).says("as it is spelt");
    assert_eq!(pen.run("true", &["--hide", "app/[id]/*.pem", "--protect", "~/absent"]).exits(0).stderr, "");
    pen.denied("touch app/key.pem", &["--protect", "**.pem"]);
}

#[test]
fn no_fix_is_offered_that_a_lock_would_refuse() {
    let pen = Pen::new();
    pen.put(USER, "locked = ['files.read']");
    assert_eq!(pen.report("touch ../other/x", &[]).1["denials"][0]["fix"], Value::Null);
}

#[test]
fn a_bad_flag_is_told_its_cause() {
    let pen = Pen::new();
    for (flags, cause) in [
        (["--wirte", "x"], "--write"),
        (["--mode", "open"], "assistant"),
        (["--timeout", "0"], "--timeout"),
        (["--memory", "lots"], "--memory"),
        (["--processes", "0"], "--processes"),
        (["--policy", "absent.toml"], "absent.toml"),
        (["--workspace", "absent"], "not a folder"),
        (["--workspace", "/"], "too wide"),
        (["--write", "*.log"], "pattern"),
        (["--env", "=x"], "empty name"),
        (["--device", "~/Documents"], "not a device"),
        (["--accept-unenforced", "all"], "git-guard"),
        (["--backend", "windows"], "windows"),
    ] {
        refused(&pen, &flags).says(cause);
    }
}

#[test]
fn a_policy_saved_with_crlf_or_a_bom_reads_the_same() {
    let pen = Pen::new();
    let clean = "mode = 'read-only'\n[env.set]\nX = '''\na\nb'''\n[files]\nprotect = [\n'a',\n]\n";
    let seen = |policy: &str| (pen.put(USER, policy), described(&pen, &[]), pen.ok("echo \"$X\"", &[]));
    assert_eq!(seen(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), seen(clean));
}

#[test]
fn a_policy_past_a_limit_is_refused() {
    let pen = Pen::new();
    let rules = |count| format!("files.protect = {:?}", (0..count).map(|n| format!("f{n}")).collect::<Vec<_>>());
    pen.put("sandpen.toml", rules(10_000));
    pen.denied("touch f9999", &[]);
    for (policy, limit) in [(rules(10_001), "10,000"), ("#".repeat((1 << 20) + 1), "1 MiB")] {
        pen.put("sandpen.toml", policy);
        refused(&pen, &[]).says(limit);
    }
    pen.put("sandpen.toml", format!("x = {}", "[".repeat(100_000)));
    refused(&pen, &[]).says("sandpen.toml:1");
}

#[test]
fn a_hostile_project_file_neither_hangs_nor_leaks_nor_writes_to_the_terminal() {
    let pen = Pen::new();
    for make in ["mkfifo", "ln -s ~/Documents/diary.txt", "ln -s /dev/zero", r#"printf '"\\u001b[2J" = \033' >"#] {
        pen.host(&format!("rm -f sandpen.toml; {make} sandpen.toml"));
        let done = refused(&pen, &[]);
        assert!(!done.says("sandpen.toml").shows(SECRET) && !done.shows("\x1b"), "{done}");
    }
}

#[test]
fn why_names_the_rule_its_layer_and_the_fix() {
    let pen = Pen::new();
    let file = pen.put(USER, "files.protect = ['*.lock']");
    let why = |access, target, code| pen.subcommand("why", &["--json", access, target]).finish().exits(code).json();
    let locked = why("write", "a.lock", 1);
    assert_eq!(json!([locked["allowed"], locked["layer"], locked["fix"]]), json!([false, file, null]));
    assert_eq!(why("read", "a.lock", 0)["allowed"], true);
    assert_eq!(why("write", "/dev/stdout", 0)["allowed"], true);
    assert_eq!(why("write", "../other/new", 1)["fix"], json!(["--write", pen.path("~/src/other")]));
}

#[test]
fn init_writes_a_policy_that_changes_nothing_and_never_overwrites() {
    let pen = Pen::new();
    let before = described(&pen, &[]);
    pen.sandpen(&["init"]).finish().ok();
    assert_eq!((described(&pen, &[]), &*pen.run("true", &[]).stderr), (before, ""));
    pen.put("sandpen.toml", "# mine");
    pen.sandpen(&["init"]).finish().exits(125).says("sandpen.toml");
    assert_eq!(pen.read("sandpen.toml"), "# mine");
}

#[test]
fn the_schema_and_the_completions_know_the_keys_and_flags() {
    let pen = Pen::new();
    assert!(pen.sandpen(&["schema"]).finish().json()["properties"]["files"].is_object());
    pen.put("complete", pen.sandpen(&["completions", "bash"]).finish().ok());
    pen.host("bash -n complete && grep -q -e --trace-reads complete && grep -q -e --version complete");
    pen.host("grep -qw doctor complete && ! grep -wE 'hook|dial' complete");
}
