//! A hard link is no way to change a file that can't be changed under its other name.

use crate::common::{Finish, Pen};
use crate::support::python;

/// As pnpm and uv leave a project when the host runs them.
fn installed() -> Pen {
    let pen = Pen::new();
    pen.put("~/store/package", "host\n");
    pen.host("mkdir node_modules; ln ~/store/package node_modules/package");
    pen
}

#[test]
fn a_package_that_the_host_has_linked_changes_only_in_the_project() {
    let changes = [
        ("echo ours >> node_modules/package; cat node_modules/package", "host\nours"),
        ("mv node_modules moved; echo ours > moved/package; cat moved/package", "ours"),
        ("ln node_modules/package a; ln a b; rm node_modules/package; echo ours > a; cat a", "ours"),
        ("chmod 700 node_modules/package; stat -c %a node_modules/package", "700"),
        (
            &*python("import os; os.truncate('node_modules/package', 2); print(open('node_modules/package').read())"),
            "ho",
        ),
    ];
    for (line, shown) in changes {
        let pen = installed();
        let store = || pen.host("cat ~/store/package; stat -c %a ~/store/package");
        let before = store();
        assert_eq!(pen.ok(line, &[]), shown, "{line}");
        assert_eq!(store(), before, "{line}");
        pen.sandpen(&["undo"]).finish().ok();
        assert_eq!(pen.read("node_modules/package"), "host\n", "{line}");
    }
}

#[test]
fn a_descriptor_is_no_way_to_such_a_file() {
    let open = "import os; fd = os.open('node_modules/package', os.O_RDONLY); link = f'/proc/self/fd/{fd}'";
    let (write, remove) = ("open(link, 'w').write('ours')", "os.remove('node_modules/package')");
    let name = "os.link(link, 'new', src_dir_fd=fd, follow_symlinks=True); open('new', 'w')";
    let after_removal = [write, "os.fchmod(fd, 0)", name].map(|step| format!("{remove}; {step}"));
    for steps in after_removal.iter().map(String::as_str).chain([write]) {
        let pen = installed();
        let store = || pen.host("cat ~/store/package; stat -c %a ~/store/package");
        let before = store();
        let line = python(&format!("{open}; {steps}"));
        pen.attempt(&line, &["--no-history"]).says("hard link");
        assert_eq!(store(), before, "{steps}");
        installed().host(&line);
    }
    let pen = installed();
    pen.host("rm ~/store/package");
    pen.ok(&python(&format!("{open}; {write}")), &[]);
}

#[test]
fn a_protected_file_keeps_its_content_under_another_name() {
    let pen = Pen::new();
    pen.host("echo host > kept; ln kept other");
    assert_eq!(pen.ok("echo ours > other; cat kept other", &["--protect", "kept"]), "host\nours");
}

#[test]
fn names_that_can_all_be_written_stay_one_file() {
    let pen = Pen::new();
    pen.host("mkdir -p deep/er; echo host > a; ln a deep/er/b");
    assert_eq!(pen.ok("echo ours >> a; ln a c; echo more >> c; cat deep/er/b", &[]), "host\nours\nmore");
    assert_eq!(pen.ok("echo new > d; ln d e; echo newer > e; cat d", &[]), "newer");
    let other = pen.put("~/other/file", "host\n");
    pen.host("ln ~/other/file f");
    pen.ok("echo ours > f", &["--write", crate::common::text(other.parent().unwrap())]);
    assert_eq!(pen.read("~/other/file"), "ours\n");
}

#[test]
fn a_name_that_history_keeps_parts_no_others() {
    let pen = Pen::new();
    pen.host("mkdir node_modules; echo host > a; ln a b; ln a node_modules/c");
    pen.ok("rm node_modules/c", &[]);
    assert_eq!(pen.ok("echo ours >> a; cat b", &[]), "host\nours");
    (0..2).for_each(|_| _ = pen.sandpen(&["undo"]).finish().ok());
    assert_eq!(pen.host("cat a b node_modules/c"), "host\nhost\nhost");
}

#[test]
fn an_undo_changes_no_name_that_a_file_has_got_since() {
    for change in ["echo ours >> file", "chmod 700 file"] {
        for relink in ["ln file ~/store/file", "ln -f ~/store/package file"] {
            let pen = installed();
            pen.host("echo old > file; chmod 600 file");
            pen.ok(change, &[]);
            pen.host(relink);
            let store = || pen.host("cat ~/store/*; stat -c %a ~/store/*");
            let before = store();
            pen.sandpen(&["undo", "--force"]).finish().ok();
            assert_eq!(store(), before, "{change}; {relink}");
            assert_eq!(pen.host("stat -c %a file"), "600", "{change}; {relink}");
            assert!(change.starts_with("chmod") || pen.read("file") == "old\n", "{relink}");
        }
    }
}

#[test]
fn an_undo_brings_back_a_package_that_has_a_second_name_in_the_project() {
    for change in ["echo ours >> package", "rm package", "chmod 700 package"] {
        let pen = installed();
        pen.host("ln node_modules/package node_modules/again");
        let all = || pen.host("set ~/store/package node_modules/*; cat $@; stat -c '%a %y' $@");
        let before = all();
        pen.ok(&format!("cd node_modules; touch -c -d 2001-01-01 package; {change}"), &[]);
        pen.sandpen(&["undo"]).finish().ok();
        assert_eq!(all(), before, "{change}");
    }
}

#[test]
fn what_fails_for_the_sake_of_a_copy_is_explained() {
    let pen = installed();
    let save = python(
        "import os; name = 'node_modules/package'; read = os.stat(name)
assert os.fstat(os.open(name, os.O_WRONLY)).st_ino == read.st_ino",
    );
    pen.attempt(&save, &[]).says("save again");
    pen.ok(&save, &[]);
    let pen = installed();
    pen.host("chmod 555 node_modules");
    let attempt = pen.attempt("echo ours >> node_modules/package", &[]);
    pen.host("chmod 755 node_modules");
    assert_eq!(pen.read("~/store/package"), "host\n");
    if !rustix::process::geteuid().is_root() {
        attempt.says("its folder's mode allows no copy");
    }
}

#[test]
fn a_stream_that_is_protected_keeps_its_times() {
    let pen = Pen::new();
    let backdate = |flags: &[&str]| {
        let log = std::fs::File::options().append(true).open(pen.put("log", "")).unwrap();
        let arguments = [&["run"], flags, &["-c", "echo > new; touch -d 2001-01-01 -"]].concat();
        pen.sandpen(&arguments).stdout(log).stderr(std::process::Stdio::null()).status().unwrap();
        pen.host("date -r log +%Y") == "2001"
    };
    assert!(!backdate(&["--protect", "log"]));
    assert!(backdate(&[]));
}

#[test]
fn a_link_from_a_cache_is_a_copy() {
    let pen = Pen::new();
    pen.put_script("~/.cache/uv/archive/old/tool", "echo host");
    let before = pen.snapshot("~/.cache/uv");
    let line = "set -e; cache=${XDG_CACHE_HOME:-~/.cache}/uv/archive; echo private > $cache/new
                ln -L $cache/old/tool tool; ln $cache/new new; ./tool
                echo ours >> tool; echo later > $cache/new; cat new";
    assert_eq!(pen.ok(line, &[]), "host\nprivate");
    assert_eq!(pen.snapshot("~/.cache/uv"), before);
    pen.denied("ln -fL ${XDG_CACHE_HOME:-~/.cache}/uv/archive/old/tool guarded", &["--protect", "guarded"]);
    pen.sandpen(&["undo"]).finish().ok();
    assert!(!pen.exists("tool"));
}
