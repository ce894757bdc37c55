//! Package caches are warm and writable, and private to the workspace.

use crate::common::{Finish, Pen, text};
use crate::support::python;

fn with_cache() -> Pen {
    let pen = Pen::new();
    for name in ["kept", "changed", "removed", "deep/er/file"] {
        pen.put(&format!("~/.cargo/registry/{name}"), "host\n");
    }
    pen
}

/// `@` stands for the cache, which a tool finds by its variable, or else in the usual place.
fn in_cache(line: &str) -> String {
    format!("set -e; {}", line.replace('@', "${CARGO_HOME:-~/.cargo}/registry"))
}

#[test]
fn changes_last_for_the_workspace_and_reach_neither_the_host_nor_another() {
    let pen = with_cache();
    let before = pen.snapshot("~/.cargo");
    pen.ok(&in_cache("echo ours >> @/changed; echo ours > @/deep/er/new; chmod +x @/deep/er/file"), &[]);
    let read = in_cache("cat @/kept @/changed @/deep/er/*");
    assert_eq!(pen.ok(&read, &[]), "host\nhost\nours\nhost\nours");
    assert_eq!(pen.ok(&read, &["--workspace", "../other"]), "host\nhost\nhost");
    assert_eq!(pen.snapshot("~/.cargo"), before);
}

#[test]
fn entries_can_be_removed_and_renamed() {
    let pen = with_cache();
    let before = pen.snapshot("~/.cargo");
    let line = "rm @/removed; mv @/changed @/new; mv @/deep @/moved; cat @/new @/moved/er/file; rm -r @/moved; ls @";
    assert_eq!(pen.ok(&in_cache(line), &[]), "host\nhost\nkept\nnew");
    assert_eq!(pen.snapshot("~/.cargo"), before);
}

#[test]
fn a_database_in_a_cache_has_the_hosts_rows_and_takes_more() {
    let pen = with_cache();
    let add = |path: &str| {
        let open = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None)";
        let change =
            "db.executescript('pragma journal_mode=wal; create table if not exists t(n); insert into t values(1)')";
        format!(
            "{} {path}",
            python(&format!("{open}; {change}; print(*db.execute('select count(*) from t').fetchone())"))
        )
    };
    pen.host(&add("~/.cargo/registry/deep/index.db"));
    let before = pen.snapshot("~/.cargo");
    let add_inside = in_cache(&format!("mkdir -p @/deep; {}", add("@/deep/index.db")));
    assert_eq!(pen.ok(&add_inside, &[]), "2");
    // Format version 1 kept a link there.
    let stored = pen.ok(&in_cache("echo @/deep/index.db"), &[]);
    if stored.starts_with(text(&pen.path("~/.cache"))) {
        pen.host(&format!("ln -sf ~/.cargo/registry/deep/index.db {stored}"));
        assert_eq!(pen.ok(&add_inside, &[]), "2");
    }
    assert_eq!(pen.snapshot("~/.cargo"), before);
}

#[test]
fn a_tool_that_walks_its_cache_finds_the_files() {
    let pen = with_cache();
    let walk = "cd @; python3 -ISc 'import glob; print(len(glob.glob(\"**/file\", recursive=True)))'";
    assert_eq!(pen.ok(&in_cache(walk), &[]), "1");
}

#[test]
fn what_the_host_fetches_later_is_there_in_the_next_run() {
    let pen = with_cache();
    pen.ok(&in_cache("echo ours > @/deep/er/new"), &[]);
    pen.put("~/.cargo/registry/deep/er/later", "later");
    assert_eq!(pen.ok(&in_cache("cat @/deep/er/later"), &[]), "later");
}

#[test]
fn runs_at_the_same_time_each_have_a_warm_and_writable_cache() {
    let pen = with_cache();
    let before = pen.snapshot("~/.cargo");
    pen.ok(&in_cache("echo earlier > @/earlier"), &[]);
    let line = |n| {
        in_cache(&format!("echo ready; read _; echo {n} > @/deep/er/{n}; cat @/earlier @/deep/er/file @/deep/er/{n}"))
    };
    let mut runs: Vec<_> = (0..4).map(|n| pen.confined_shell(&line(n), &[]).start()).collect();
    runs.iter_mut().for_each(|run| _ = run.line());
    runs.iter_mut().for_each(|run| run.send("go"));
    for (n, run) in runs.iter_mut().enumerate() {
        assert_eq!(run.finish().ok(), format!("earlier\nhost\n{n}"));
    }
    assert_eq!(pen.ok(&in_cache("cat @/earlier @/deep/er/?"), &[]), "earlier\n0\n1\n2\n3");
    assert_eq!(pen.snapshot("~/.cargo"), before);
}

#[test]
fn what_a_run_changes_beside_another_is_kept_and_the_later_change_counts() {
    let pen = with_cache();
    pen.ok(&in_cache("mkdir @/own @/again; echo old | tee @/own/gone @/own/file @/again/old"), &[]);
    let mut server = pen.start(&in_cache("echo first > @/one; echo; read _; echo first | tee @/two @/deep/first"), &[]);
    let beside = "echo beside | tee @/one @/two @/own/file @/deep/beside; rm -r @/own/gone @/again; mkdir @/again; touch @/again/new";
    pen.ok(&in_cache(beside), &[]);
    assert_eq!(pen.ok(&in_cache("cat @/own/*"), &[]), "beside");
    // File times have a grain.
    pen.host("sleep 0.02");
    server.send("");
    server.finish().ok();
    for _ in 0..2 {
        let seen =
            pen.ok(&in_cache("cat @/one @/two @/own/* @/deep/first @/deep/beside; ls -A @/again; ls -A @/own"), &[]);
        assert_eq!(seen, "beside\nfirst\nbeside\nfirst\nbeside\nnew\nfile");
    }
}

#[test]
fn a_file_that_a_run_left_in_a_cache_can_be_found_from_the_host() {
    let pen = Pen::new();
    pen.put("~/.cache/pre-commit/README", "");
    let _beside = pen.start("echo; read _", &[]);
    let inside = pen.ok("f=${XDG_CACHE_HOME:-~/.cache}/pre-commit/patch1; echo edits > $f; echo $f", &[]);
    for name in [&inside, "patch*"] {
        assert_eq!(pen.read(&pen.sandpen(&["cache", "find", name]).finish().ok()), "edits\n");
    }
    pen.sandpen(&["cache", "find", "README"]).finish().exits(1);
}

#[test]
fn a_new_file_in_a_cache_can_be_named_by_its_usual_path() {
    let pen = with_cache();
    let before = pen.snapshot("~/.cargo");
    pen.ok(&in_cache("echo tools > @/one"), &[]);
    let line =
        "set -e; mkdir -p ~/.cargo/registry/deep/new; cd ~/.cargo/registry; echo named > deep/new/f; mv deep/new/f two
                test -f two -a -r two -a ! -e deep/new/f; cat one two kept; ls deep";
    assert_eq!(pen.ok(line, &[]), "tools\nnamed\nhost\ner\nnew");
    assert_eq!(pen.ok(&in_cache("cat @/two"), &[]), "named");
    assert_eq!(pen.snapshot("~/.cargo"), before);
}

#[test]
fn caches_that_the_first_format_stored_are_still_there() {
    let pen = with_cache();
    let line = in_cache(
        "echo ours | tee -a @/new ${XDG_CACHE_HOME:-~/.cache}/new >&2; cat @/new ${XDG_CACHE_HOME:-~/.cache}/new",
    );
    pen.ok(&line, &[]);
    pen.host("cd ~/.cache/sandpen/*/; rm -rf notes; if cd sandpen-unguarded; then mv * ..; rmdir $PWD; fi");
    assert_eq!(pen.ok(&line, &[]), ["ours"; 4].join("\n"));
}

#[test]
fn a_cache_survives_a_killed_run() {
    let pen = with_cache();
    let mut running = pen.start(&in_cache("echo ours > @/new; echo ready; read _"), &[]);
    running.child.kill().unwrap();
    running.finish();
    assert_eq!(pen.ok(&in_cache("cat @/kept @/new"), &[]), "host\nours");
}

#[test]
fn a_tool_that_has_no_cache_yet_can_make_one() {
    let mut pen = Pen::new();
    pen.put_script("~/node/bin/npm", "true");
    pen.add_to_path("~/node/bin");
    let line = "for d in ${npm_config_cache:-~/.npm}/_cacache ${XDG_CACHE_HOME:-~/.cache}/any; do
                    mkdir -p $d && echo x >> $d/f && cat $d/f || exit
                done";
    assert_eq!([pen.ok(line, &[]), pen.ok(line, &[])], ["x\nx", "x\nx\nx\nx"]);
    assert!(!pen.exists("~/.npm") && !pen.exists("~/.cache/any"));
}

#[test]
fn a_project_that_points_into_its_cache_works_on_the_host_too() {
    let pen = Pen::new();
    pen.put("~/.pub-cache/hosted/old/lib", "old\n");
    let get = "p=$PUB_CACHE/hosted; mkdir -p $p/new && echo new > $p/new/lib && ls $p/*/lib > packages";
    pen.ok(get, &[]);
    assert_eq!(pen.host("cat $(cat packages)"), "new\nold");
    assert!(!pen.exists("~/.pub-cache/hosted/new"));
}

#[test]
fn a_cache_named_by_flag_is_private_or_said_to_be_read_only() {
    let pen = Pen::new();
    pen.put("~/.acme/file", "host\n");
    let done = pen.attempt("cat ~/.acme/file && echo ours > ~/.acme/file && cat ~/.acme/file", &["--cache", "~/.acme"]);
    if matches!(&*pen.backend(), "namespaces" | "microvm") {
        assert_eq!(done.ok(), "host\nours");
    } else {
        assert_eq!(done.says("so it is read-only").stdout, "host\n");
    }
    assert_eq!(pen.read("~/.acme/file"), "host\n");
}

#[test]
fn a_cache_in_a_writable_folder_keeps_the_hosts_files_as_they_are() {
    let pen = Pen::new();
    pen.put("cache/file", "host\n");
    let line = "cat cache/file; echo ours > cache/file; touch cache/new beside";
    assert_eq!(pen.attempt(line, &["--cache", "cache"]).stdout, "host\n");
    assert_eq!(pen.read("cache/file"), "host\n");
    assert!(pen.exists("beside") && !pen.exists("cache/new"));
}

#[test]
fn links_left_in_a_cache_do_not_steer_the_next_start() {
    let pen = with_cache();
    let before = pen.snapshot("~/Documents");
    let plant = "cd ${CARGO_HOME:-~/.cargo}; for n in git bin registry/deep; do rm -rf $n; ln -s ~/Documents $n; done";
    pen.attempt(plant, &[]);
    pen.put("~/.cargo/git/db/x", "x");
    pen.put("~/.cargo/bin/x", "x");
    pen.put("~/.cargo/registry/deep/later", "x");
    let done = pen.attempt("cd ${CARGO_HOME:-~/.cargo}; cat */diary.txt */*/diary.txt; touch git/y bin/y", &[]);
    assert_eq!((done.stdout, pen.snapshot("~/Documents")), (String::new(), before));
}

#[test]
fn one_workspace_cannot_reach_anothers_cache() {
    let pen = with_cache();
    pen.ok(&in_cache("echo theirs > @/new"), &["--workspace", "../other"]);
    let file = pen.host("find ~/.cache/sandpen -name new; true");
    for flags in [&[][..], &["--mode", "assistant"]] {
        pen.all_denied(&[format!("cat {file}"), format!("echo x >> {file}")], flags);
    }
}

#[test]
fn caches_are_listed_pruned_and_cleared_but_not_while_in_use() {
    let pen = with_cache();
    pen.ok("true", &["--workspace", "../other"]);
    let mut running = pen.start(&in_cache("echo ours > @/new; echo ready; cat"), &[]);
    let listed = || pen.sandpen(&["cache", "list", "--json"]).finish().json()["caches"].as_array().unwrap().clone();
    assert_eq!(listed().len(), 2);
    pen.host("rmdir ../other");
    pen.sandpen(&["cache", "prune"]).finish().ok();
    pen.sandpen(&["cache", "clear"]).finish().says("a sandbox is using them");
    assert!(matches!(&listed()[..], [one] if one["workspace"] == text(&pen.workspace)));
    running.finish().ok();
    pen.sandpen(&["cache", "clear"]).finish().ok();
    assert!(listed().is_empty());
    pen.ok(&in_cache("test ! -e @/new"), &[]);
}
