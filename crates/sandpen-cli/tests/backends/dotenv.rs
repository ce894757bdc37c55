//! `.env` files are shown with stand-ins, can be edited, and keep their real values on the host.

use crate::common::{Finish, Pen};

const KEY: &str = "q7Lm2Xv9Rt4Kp8Zw3Nb6Yc5Hd1";

fn real() -> String {
    format!("PORT=3000\nexport API_KEY=\"{KEY}\"\n")
}

fn with_dotenv() -> Pen {
    let pen = Pen::with_repo();
    pen.put(".env", real());
    pen
}

/// What the line prints, which must have a stand-in and not the key.
fn seen(pen: &Pen, line: &str) -> String {
    let text = pen.ok(line, &[]);
    assert!(text.contains("sandpen") && !text.contains(KEY), "{line}: {text}");
    text
}

#[test]
fn secrets_are_stand_ins_that_stay_the_same_unless_the_file_is_granted() {
    let pen = Pen::new();
    pen.put(".env", real());
    let shown = seen(&pen, "cat .env");
    assert!(shown.starts_with("PORT=3000\nexport API_KEY=\"sandpen"), "{shown}");
    assert_eq!(pen.ok("cat .env", &["--mode", "read-only"]), shown);
    assert_eq!(pen.ok("cat .env", &["--read", ".env"]), real().trim());
    assert!(pen.ok("sandpen describe", &[]).contains("stand-ins for secret values"));
    assert!(pen.ok("sandpen why read .env", &[]).contains("--read"));
}

#[test]
fn a_monorepos_packages_are_covered_and_what_git_tracks_is_not() {
    let pen = Pen::with_repo();
    let files = ["apps/web/.env.local", "packages/@a/db/prisma/.env", "things/99/.env.test", "conf/dev.env"];
    (0..100).for_each(|number| _ = pen.put(&format!("things/{number}/package.json"), "{}"));
    files.iter().chain(&[".env.development"]).for_each(|file| _ = pen.put(file, real()));
    pen.host("git add -f .env.development && ln -s conf/dev.env .env");
    assert_eq!(seen(&pen, &format!("cat .env {}", files.join(" "))).matches("sandpen").count(), 5);
    assert_eq!(pen.ok("cat .env.development", &[]), real().trim());
    pen.ok("echo A=1 >> .env", &[]);
    assert_eq!(pen.read("conf/dev.env"), real() + "A=1\n");
}

#[test]
fn edits_reach_the_host_with_the_real_values_and_can_be_undone() {
    let pen = with_dotenv();
    let rewrite = "t = open('.env').read().replace('3000', '4000')";
    for line in [
        "sed -i s/3000/4000/ .env",
        "text=$(sed s/3000/4000/ .env) && echo \"$text\" > .env",
        "sed s/3000/4000/ .env > $TMPDIR/new && mv $TMPDIR/new .env",
        "mv .env .env~ && sed s/3000/4000/ .env~ > .env && rm .env~",
        "cp .env .env.bak && echo > .env && sed -i s/3000/4000/ .env.bak && mv .env.bak .env",
        &format!("python3 -c \"{rewrite}; f = open('.env', 'r+'); f.write(t); f.close()\""),
        &format!(
            "python3 -c \"import os; {rewrite}; f = open('n', 'w'); f.write(t); os.replace('n', '.env'); f.close()\""
        ),
    ] {
        assert!(seen(&pen, &format!("{line} && cat .env")).contains("4000"), "{line}");
        assert_eq!(pen.read(".env"), real().replace("3000", "4000"), "{line}");
        pen.sandpen(&["undo"]).finish().ok();
        assert_eq!((pen.read(".env"), pen.host("git status --short")), (real(), "?? .env".into()), "{line}");
    }
    pen.ok("chmod 600 .env && truncate -s 10 .env && test $(stat -c %a.%s .env) = 600.10", &[]);
    assert_eq!(pen.host("stat -c %a .env; cat .env"), "600\nPORT=3000");
}

#[test]
fn a_value_that_a_command_sets_or_a_template_has_reads_as_it_is() {
    let pen = with_dotenv();
    let own = "OWN_SECRET=Zw3Nb6Yc5Hd1q7Lm\n";
    assert!(seen(&pen, &format!("printf '{own}' | tee .env.test >> .env; cat .env")).ends_with(own.trim()));
    assert!(seen(&pen, "cat .env .env.test").ends_with(own.repeat(2).trim()));
    assert_eq!(pen.read(".env"), real() + own);
    ["a/.env", "a/.env.example"].iter().for_each(|file| _ = pen.put(file, "DB_PASSWORD=local-4711\n"));
    assert_eq!(pen.ok("cat a/.env", &[]), "DB_PASSWORD=local-4711");
}

#[test]
fn a_copy_gets_the_real_values_only_as_a_dotenv_file() {
    let pen = with_dotenv();
    pen.put("app/.env", real());
    seen(
        &pen,
        "cp .env .env.local && cp .env .env.example && cp -r app b && mkdir c && tar c app | tar xC c && cat .env.* b/.env c/app/.env",
    );
    [".env.local", "b/.env", "c/app/.env"].iter().for_each(|file| assert_eq!(pen.read(file), real(), "{file}"));
    assert!(!pen.read(".env.example").contains(KEY));
}

#[test]
fn a_file_that_goes_away_in_one_run_comes_back_in_the_next() {
    let pen = with_dotenv();
    for (away, back) in [
        ("mv .env away && cat away", "cat away && mv away .env"),
        ("cat .env && git stash -uq", "git stash pop -q"),
        ("cat .env | tee .git/copy && git clean -fq", "cp .git/copy .env"),
    ] {
        seen(&pen, away);
        assert!(!pen.exists(".env"));
        seen(&pen, &format!("{back} && cat .env"));
        assert_eq!(pen.read(".env"), real(), "{back}");
    }
    pen.ok("git stash -uq", &[]);
    pen.host("git stash pop");
    pen.run("touch .env", &[]).says("has stand-ins in place of its secrets").ok();
    assert_eq!(pen.read(".env"), real());
    pen.ok("rm .env", &[]);
    pen.sandpen(&["undo"]).finish().ok();
    assert_eq!(pen.read(".env"), real());
}

#[test]
fn no_other_name_or_descriptor_leads_to_a_real_value() {
    let pen = with_dotenv();
    pen.put("app/.env", real());
    let held = "import os; f = os.open('.env', os.O_PATH); print(open(f'/proc/self/fd/{f}').read())";
    for line in [
        "! ln .env hard && cat .env",
        "ln -s .env soft && ln -s .env .env.sample && cat soft .env.sample /proc/self/cwd/.env /proc/self/root$PWD/.env",
        "cat <> .env",
        &format!("python3 -c \"{held}\""),
        "cp .env copy && : > .env.new && exec 3< .env.new && cat copy > .env.new && cat .env.new - <&3",
        "sed -i 's/API_KEY/NOTE/' .env && cat .env",
        "mkdir -p node_modules/a && mv app node_modules/a && cat node_modules/a/app/.env",
        "git add -f .env && git commit -qm env && git show",
        "rm .env && git checkout .env && cat .env",
    ] {
        seen(&pen, line);
        seen(&pen, "grep -r '' . --exclude-dir .git");
    }
    pen.ok("chmod 0 .env node_modules", &[]);
    assert!(!pen.run("chmod 700 .env node_modules; cat .env node_modules/a/app/.env", &[]).shows(KEY));
    pen.host("chmod 700 .env node_modules");
    assert!(pen.ok("cat .env", &["--read", ".env"]).contains(KEY));
}

#[test]
fn what_the_host_changes_meanwhile_is_shown_with_stand_ins() {
    let pen = with_dotenv();
    let mut running = pen.start("echo up; while read file; do until grep NEW $file; do sleep 0.05; done; done", &[]);
    pen.host(&format!("echo NEW_TOKEN={KEY} >> .env"));
    running.send(".env");
    assert!(running.line().starts_with("NEW_TOKEN=sandpen"));

    let named = |line: &str| pen.ok(line, &["--name", "one"]);
    named("true");
    pen.host(&format!("echo A_TOKEN={KEY} > new && mv new .env && mkdir -p apps/a && cp .env apps/a"));
    let shown = named("cat .env apps/a/.env");
    pen.sandpen(&["stop", "one"]).finish().ok();
    assert_eq!(shown.matches("A_TOKEN=sandpen").count(), 2, "{shown}");
}

#[test]
fn a_file_that_git_stops_tracking_is_covered_before_the_next_command() {
    let pen = with_dotenv();
    pen.host("git add -f .env");
    let read = || pen.run("cat .env", &["--name", "one"]);
    let tracked = read();
    pen.host("git rm -q --cached .env");
    let untracked = read();
    pen.sandpen(&["stop", "one"]).finish().ok();
    assert_eq!(tracked.ok(), real().trim());
    assert!(untracked.ok().contains("API_KEY=\"sandpen") && !untracked.shows(KEY), "{untracked}");
}

#[test]
fn a_process_that_waits_for_a_real_value_gets_none() {
    let pen = with_dotenv();
    let reader = format!(
        "import os\nwhile not os.path.exists('done'):\n for name in '.env', '.env.new':\n  try: assert '{}' not in open(name).read()\n  except OSError: pass",
        &KEY[..8]
    );
    pen.put("read.py", reader);
    let edits = "cp .env .env.new; rm .env; cat .env.new > .env; mv .env.new .env";
    pen.ok(&format!("python3 read.py & for i in $(seq 12); do {edits}; done; touch done; wait $!"), &[]);
    assert_eq!(pen.host("cat .env; ls -A"), real() + ".env\n.git\na.txt\ndone\nread.py");
}

#[test]
fn a_folder_or_a_fifo_of_that_name_is_an_ordinary_one() {
    let pen = Pen::new();
    pen.put(".env/bin/activate", "API_KEY=abcdef123\n");
    pen.put("a/.env", real());
    pen.host("mkfifo .env.local");
    let line = "cat .env/bin/activate; echo a > .env.local & cat .env.local; mv .env b; rm -r b .env.local a";
    assert_eq!(pen.ok(line, &[]), "API_KEY=abcdef123\na");
}

#[test]
fn a_secret_takes_its_value_from_there_and_the_file_shows_its_stand_in() {
    let pen = with_dotenv();
    let flags = ["--secret", "API_KEY=a.test"];
    let shown = pen.ok("echo $API_KEY; . ./.env; echo $API_KEY", &flags);
    assert!(matches!(shown.lines().collect::<Vec<_>>()[..], [a, b] if a == b && a.starts_with("sandpen")), "{shown}");
    // The gateway would take a key of the command's own for the user's.
    pen.ok("echo API_KEY=Zw3Nb6Yc5Hd1q7Lm > .env", &[]);
    pen.run("true", &flags).exits(125).says("secret API_KEY");
}

#[test]
fn a_failure_gets_a_hint_only_if_a_real_key_could_have_helped() {
    let pen = with_dotenv();
    let has_hint = |line, flags| pen.run(line, flags).shows("--secret NAME=HOST");
    assert!(has_hint("cat .env; false", &["--allow-host", "a.test"]));
    // By then the broker has looked at the file again.
    assert!(has_hint("cat .env; sleep 1; false", &["--allow-host", "a.test"]));
    let _database = std::os::unix::net::UnixListener::bind(pen.path("db")).unwrap();
    assert!(has_hint("cat .env; false", &["--socket", "db"]));
    assert!(!has_hint("false", &["--allow-host", "a.test"]) && !has_hint("cat .env; false", &[]));
}

#[test]
fn stand_ins_that_the_host_writes_over_the_real_values_can_be_turned_back() {
    let pen = with_dotenv();
    pen.put(".env", seen(&pen, "cat .env") + "\n");
    pen.run("touch .env", &[]).says("has stand-ins in place of its secrets").ok();
    assert_eq!(pen.read(".env"), real());
}

#[test]
fn a_granted_file_gets_its_own_values_back_and_no_others() {
    let pen = with_dotenv();
    pen.put(".env.production", "LIVE_KEY=Zw3Nb6Yc5Hd1q7Lm\n");
    pen.ok("cp .env own && cp .env.production other", &[]);
    pen.ok("cp own .env", &["--read", ".env"]);
    assert_eq!(pen.read(".env"), real());
    pen.run("cat own other > .env", &["--read", ".env"]).says("has stand-ins on the host too").ok();
    assert_eq!(pen.read(".env"), real() + &pen.read("other"));
}

#[test]
fn an_edit_does_not_overwrite_what_the_host_has_added_meanwhile() {
    let pen = with_dotenv();
    let mut running = pen.start("exec 3>> .env; echo up; read line; echo A=1 >&3", &[]);
    pen.host("echo NEW_TOKEN=Zw3Nb6Yc5Hd1q7Lm >> .env");
    running.send("go");
    running.finish().says("changed from outside meanwhile");
    assert_eq!(pen.read(".env"), real() + "NEW_TOKEN=Zw3Nb6Yc5Hd1q7Lm\n");
}

#[test]
fn deep_packages_worktrees_a_builds_copy_and_granted_projects_are_covered() {
    let pen = Pen::with_repo();
    (0..80).for_each(|number| _ = pen.put(&format!("src/{number}/a.js"), ""));
    let marks = ["tools/a/b/package.json", "backend/site/conf/settings.py", "infra/a/b/.env.example"];
    marks.iter().for_each(|mark| _ = pen.put(mark, ""));
    pen.host("git add . && git init -q ../other");
    let files = "tools/a/b/.env.test backend/site/conf/.env infra/a/b/.env .claude/worktrees/a/apps/b/.env \
        .next/standalone/.env .env_old ../other/apps/a/.env";
    files.split(' ').for_each(|file| _ = pen.put(file, real()));
    let shown = pen.ok(&format!("grep API_KEY {files}"), &["--read", "../other"]);
    assert_eq!(shown.matches("=\"sandpen").count(), 7, "{shown}");
}

#[test]
fn stand_ins_that_a_commands_last_act_leaves_on_the_host_are_told() {
    let pen = with_dotenv();
    pen.host("touch .env.test && git add -f .env.test");
    pen.run("exec cp .env .env.test", &[]).says("has stand-ins on the host too").ok();
}
