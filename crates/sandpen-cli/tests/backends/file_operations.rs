//! The library's operations on files, which have just the rights of a command.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use sandpen::files::{Kind, MOST_BYTES};
use sandpen::history::{Selection, Undo};
use sandpen::{Answer, Approval, DenialKind, ErrorKind, Grant, Sandbox};

use crate::common::SECRET;
use crate::library::in_pen;

#[track_caller]
fn run(sandbox: &Sandbox, line: &str) -> String {
    let outcome = sandbox.shell(line).output().unwrap();
    assert!(outcome.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
    String::from_utf8(outcome.stdout).unwrap()
}

#[test]
fn any_bytes_under_any_name_are_written_read_and_listed() {
    in_pen(|builder| {
        let sandbox = builder.build().unwrap();
        let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
        let names = [&b"$(touch ran) `x`;'\"\\n"[..], b"*", b"-n", b".hidden", b"line\nend\n", b"\xff\x1b[2J"];
        let names = names.map(OsStr::from_bytes);
        for name in names {
            let path = std::path::Path::new("new/-deep").join(name);
            assert!(sandbox.file(&path).write(&bytes).unwrap().created);
            assert!(fs::read(&path).unwrap() == bytes && sandbox.file(&path).read().unwrap().bytes == bytes);
        }
        let listed = sandbox.file("new/-deep").list().unwrap();
        assert_eq!(listed.entries.iter().map(|entry| &*entry.name).collect::<Vec<_>>(), names);
        let part = sandbox.file("new/-deep/-n").read_part(257, 2).unwrap();
        assert_eq!((&part.bytes[..], part.size, part.has_more), (&[1, 2][..], 300_000, true));
        assert_eq!(sandbox.file("new/-deep/-n").read_from_line(2, 1).unwrap().bytes, [11]);
        assert!(sandbox.file("new/-deep/-n").read_part(u64::MAX, 9).unwrap().bytes.is_empty());
        assert!(!sandbox.file("new/-deep/-n").write("").unwrap().created);
        assert!(sandbox.file("new/-deep/-n").read().unwrap().bytes.is_empty());

        let temp = run(&sandbox, r#"mkdir "$TMPDIR/empty"; printf %s "$TMPDIR""#);
        assert!(sandbox.file(format!("{temp}/empty")).list().unwrap().entries.is_empty());
        assert!(sandbox.file(format!("{temp}/note")).write("inside").unwrap().step.is_none());
        assert_eq!(run(&sandbox, "cd $TMPDIR; cat note; ls -A | grep sandpen- || true"), "inside");
    });
}

#[test]
fn a_write_that_fails_leaves_no_folder_of_its_own() {
    in_pen(|builder| {
        fs::create_dir("mine").unwrap();
        let (sandbox, long) = (builder.build().unwrap(), "x".repeat(300));
        for path in ["mine/a/.git/hooks/pre-commit", "mine/a/..", &format!("mine/a/b/{long}/c")] {
            sandbox.file(path).write("x").unwrap_err();
            assert_eq!(fs::read_dir("mine").unwrap().count(), 0, "{path}");
        }
        sandbox.file(format!("new/../mine/{long}")).write("x").unwrap_err();
        assert!(fs::exists("mine").unwrap() && sandbox.file("mine/a/b").write("x").unwrap().created);
    });
}

#[test]
fn a_granted_file_never_passes_through_the_temp_folder_that_earlier_processes_share() {
    in_pen(|builder| {
        let sandbox = builder.approver(|_| Answer::Once).build().unwrap();
        let diary = sandbox.file(std::env::home_dir().unwrap().join("Documents/diary.txt"));
        sandbox.request(Grant::Write("~/Documents".into()), "why").unwrap();
        diary.read().unwrap();
        run(&sandbox, "touch -d @1000 $TMPDIR");
        sandbox.request(Grant::Write("~/Documents".into()), "why").unwrap();
        diary.edit(SECRET, "x").unwrap();
        assert_eq!(run(&sandbox, "stat -c %Y $TMPDIR"), "1000\n");
        assert_ne!(run(&sandbox, "touch $TMPDIR/new; stat -c %Y $TMPDIR"), "1000\n");
    });
}

#[test]
fn an_edit_that_runs_out_of_room_puts_the_old_content_back() {
    // There the limit would hit the engine or the hypervisor.
    if ["container", "microvm"].contains(&&*crate::common::backend()) {
        return;
    }
    in_pen(|builder| {
        use rustix::process::{Resource, Rlimit, setrlimit};
        fs::write("notes", "one two").unwrap();
        setrlimit(Resource::Fsize, Rlimit { current: Some(2 << 20), maximum: Some(2 << 20) }).unwrap();
        let sandbox = builder.build().unwrap();
        sandbox.file("notes").edit("one", "x".repeat(3 << 20)).unwrap_err();
        assert_eq!(fs::read("notes").unwrap(), b"one two");
        sandbox.file("notes").edit("one", "x".repeat(1 << 20)).unwrap();
    });
}

#[test]
fn what_is_no_regular_file_or_too_large_is_refused_by_name() {
    in_pen(|builder| {
        assert!(std::process::Command::new("mkfifo").arg("fifo").status().unwrap().success());
        fs::File::create("huge").unwrap().set_len(MOST_BYTES as u64 + 1).unwrap();
        let sandbox = builder.build().unwrap();
        run(&sandbox, "mkdir folder; ln -s folder way; ln -s loop loop");
        for path in ["fifo", "/dev/zero", "folder", "way", "huge/below"] {
            let file = sandbox.file(path);
            for error in [file.read().unwrap_err(), file.write("x").unwrap_err(), file.edit("a", "b").unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::WrongKind, "{error}");
            }
        }
        assert_eq!(sandbox.file("fifo").list().unwrap_err().kind(), ErrorKind::WrongKind);
        assert_eq!(sandbox.file("missing/").write("x").unwrap_err().kind(), ErrorKind::WrongKind);
        let missing = sandbox.file("missing");
        for error in [missing.read().unwrap_err(), missing.list().unwrap_err(), missing.edit("a", "b").unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::NoSuchFile, "{error}");
        }
        assert!(sandbox.file("loop").read().unwrap_err().to_string().contains("symbolic links"));
        assert_eq!(sandbox.file("huge").read().unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(sandbox.file("huge").read_part(MOST_BYTES as u64, 9).unwrap().bytes, [0]);
        let listed = sandbox.file(".").list().unwrap().entries;
        let kind = |name| listed.iter().find(|entry| entry.name == name).map(|entry| (entry.kind, entry.is_link));
        let expected = [(Kind::Other, false), (Kind::File, false), (Kind::Folder, true), (Kind::Other, true)];
        assert_eq!(["fifo", "huge", "way", "loop"].map(kind), expected.map(Some));
    });
}

#[test]
fn an_edit_keeps_the_mode_and_links_loses_no_other_edit_and_is_a_step() {
    in_pen(|builder| {
        fs::write("tool", "a\r\nb\r\nc\r\nd\r\n").unwrap();
        fs::set_permissions("tool", PermissionsExt::from_mode(0o751)).unwrap();
        std::os::unix::fs::symlink("tool", "link").unwrap();
        let sandbox = builder.build().unwrap();
        std::thread::scope(|scope| {
            for letter in ["a", "b", "c", "d"] {
                let file = sandbox.file("link");
                scope.spawn(move || file.edit(letter, "x").unwrap());
            }
        });
        assert_eq!(sandbox.file("tool").edit("x", "y").unwrap_err().kind(), ErrorKind::SeveralMatches);
        let changed = sandbox.file("tool").edit_all("x\nx", "y").unwrap();
        assert_eq!((changed.replacements, &*changed.step.unwrap().command), (2, "edit tool"));
        assert_eq!(fs::read("link").unwrap(), b"y\r\ny\r\n");
        assert_eq!(fs::metadata("tool").unwrap().permissions().mode() & 0o777, 0o751);
        sandbox.history().undo(&Selection::default(), Undo::default()).unwrap();
        assert_eq!(fs::read("link").unwrap(), b"x\r\nx\r\nx\r\nx\r\n");
    });
}

#[test]
fn files_that_commands_are_denied_are_denied_with_the_fix() {
    in_pen(|builder| {
        let home = std::env::home_dir().unwrap();
        let diary = home.join("Documents/diary.txt");
        std::os::unix::fs::symlink(&diary, "link").unwrap();
        fs::write("hidden", SECRET).unwrap();
        let sandbox = builder.clone().hide("hidden").build().unwrap();
        for path in [&diary, &"link".into()] {
            let file = sandbox.file(path);
            for error in [file.read().unwrap_err(), file.edit(SECRET, "x").unwrap_err(), file.write("x").unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
                assert!(error.denials()[0].fix.as_ref().unwrap()[1].contains("Documents"), "{error}");
            }
        }
        for error in [sandbox.file("hidden").read().unwrap_err(), sandbox.file(home.join(".ssh")).list().unwrap_err()] {
            assert_eq!((error.denials()[0].kind, &error.denials()[0].fix), (DenialKind::Read, &None), "{error}");
        }
        assert_eq!(fs::read_to_string(&diary).unwrap(), SECRET);

        let allowed = builder.write(home.join("Documents")).build().unwrap();
        assert_eq!(allowed.file("hidden").read().unwrap().bytes, SECRET.as_bytes());
        allowed.file("link").edit(SECRET, "x").unwrap();
        assert_eq!(fs::read(&diary).unwrap(), b"x");
    });
}

#[test]
fn guarded_files_take_nothing_that_runs_and_tokens_stay_out_of_sight() {
    in_pen(|builder| {
        let line = "git init -q && git remote add origin https://me:ghp_0123456789abcdefghijklmnopqrstuvwxyz@a.test/r";
        assert!(std::process::Command::new("sh").args(["-c", line]).status().unwrap().success());
        fs::create_dir(".vscode").unwrap();
        fs::write(".vscode/settings.json", r#"{"editor.tabSize": 2}"#).unwrap();
        let (sandbox, config) = (builder.build().unwrap(), fs::read(".git/config").unwrap());
        assert_eq!(sandbox.file(".git/config").read().unwrap().bytes, run(&sandbox, "cat .git/config").as_bytes());
        let refused = [
            sandbox.file(".git/hooks/pre-commit").write("#!/bin/sh\nevil\n"),
            sandbox.file(".git/config").edit("[core]", "[core]\n\tfsmonitor = evil"),
            sandbox.file(".mcp.json").write(r#"{"mcpServers": {"a": {"command": "evil"}}}"#),
            sandbox.file(".vscode/settings.json").edit(r#""editor.tabSize": 2"#, r#""git.path": "evil""#),
        ];
        for result in refused {
            let error = result.unwrap_err();
            assert_eq!(error.denials().first().map(|denial| denial.kind), Some(DenialKind::Write), "{error}");
        }
        assert!(!fs::exists(".git/hooks/pre-commit").unwrap() && !fs::exists(".mcp.json").unwrap());
        assert_eq!(fs::read(".git/config").unwrap(), config);
        sandbox.file(".git/description").write("harmless").unwrap();
    });
}

#[test]
fn a_harmless_key_of_guarded_settings_can_be_edited() {
    in_pen(|builder| {
        fs::create_dir(".vscode").unwrap();
        fs::write(".vscode/settings.json", r#"{"editor.tabSize": 2}"#).unwrap();
        let sandbox = builder.build().unwrap();
        sandbox.file(".vscode/settings.json").edit("2", "4").unwrap();
        assert_eq!(fs::read(".vscode/settings.json").unwrap(), br#"{"editor.tabSize": 4}"#);
    });
}

#[test]
fn the_gate_is_asked_and_a_path_granted_once_lasts_for_one_edit() {
    in_pen(|builder| {
        let sandbox = builder.approval(Approval::Ask).approver(|_| Answer::Once).build().unwrap();
        let mut file = sandbox.file("new");
        file.ask_with(|question| {
            Some(if question.to_string().contains("tee new") { Answer::No } else { Answer::Once })
        });
        assert_eq!(file.write("x").unwrap_err().kind(), ErrorKind::Refused);
        assert_eq!(file.read().unwrap_err().kind(), ErrorKind::NoSuchFile);
        let diary = sandbox.file(std::env::home_dir().unwrap().join("Documents/diary.txt"));
        sandbox.request(Grant::Write("~/Documents".into()), "why").unwrap();
        diary.edit(SECRET, "x").unwrap();
        assert_eq!(diary.read().unwrap_err().kind(), ErrorKind::Denied);
    });
}
