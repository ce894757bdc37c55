//! `--mode assistant` edits what the user may, but for credentials, what runs later, and sandpen's own files.

use crate::common::{Pen, SECRET, text};
use crate::support::words;

const MODE: [&str; 2] = ["--mode", "assistant"];

#[test]
fn it_edits_the_home_and_what_lies_outside_it() {
    let pen = Pen::new();
    pen.put("~/.zshrc", "old\n");
    let line = "set -e; cd; sed -i s/old/new/ .zshrc; mkdir -p .config/app .local/share/app; echo x > .config/app/rc
                mv Documents Papers; cp /bin/true new-program; ./new-program; git config --global user.name New";
    pen.ok(line, &MODE);
    assert_eq!([pen.read("~/.zshrc"), pen.read("~/Papers/diary.txt")], ["new\n", SECRET]);
    assert_eq!(pen.host("git config user.name"), "New");
}

#[test]
fn it_edits_a_tools_settings_that_hold_no_token() {
    let pen = Pen::new();
    pen.put("~/.npmrc", "fund=false\n");
    assert_eq!(pen.ok("echo tag=next >> ~/.npmrc && cat ~/.npmrc", &MODE), "fund=false\ntag=next");
    assert_eq!(pen.read("~/.npmrc"), "fund=false\ntag=next\n");
}

#[test]
fn credential_stores_cannot_be_read() {
    let stores = [
        "~/.aws/credentials",
        "~/.netrc",
        "~/.git-credentials",
        "~/.config/gh/hosts.yml",
        "~/.mozilla/firefox/a/logins.json",
        "~/.config/google-chrome/Default/Cookies",
        "~/.local/share/keyrings/login.keyring",
        "~/.claude/.credentials.json",
    ];
    Pen::new().all_hidden(&stores, &MODE);
}

#[test]
fn credential_stores_cannot_be_changed_made_or_moved_into_view() {
    let pen = Pen::new();
    pen.put("~/.config/gh/hosts.yml", SECRET);
    let lines = [
        "echo key >> ~/.ssh/authorized_keys",
        "echo x > ~/.netrc",
        "mkdir ~/.aws",
        "ln -s ~/Documents ~/.kube",
        "ln ~/.ssh/id_test ~/second",
        "mv ~/.config ~/seen",
        "mv ~/.ssh ~/keys",
    ];
    pen.all_denied(&lines, &MODE);
}

#[test]
fn a_store_that_is_a_link_is_hidden_where_it_leads() {
    let pen = Pen::new();
    pen.link("~/.aws", pen.mkdir("~/dotfiles/aws"));
    pen.all_hidden(&["~/dotfiles/aws/credentials"], &MODE);
    pen.all_denied(&["mv ~/dotfiles ~/seen", "rm ~/.aws"], &MODE);
}

#[test]
fn a_store_that_the_host_makes_or_replaces_meanwhile_is_hidden() {
    let pen = Pen::new();
    pen.put("~/.netrc", "old");
    let mut running = pen.start("echo ready; read _; cat ~/.netrc ~/.kube/config ~/.ssh/id_test ~/plain", &MODE);
    std::fs::rename(pen.put("~/draft", SECRET), pen.path("~/.netrc")).unwrap();
    pen.host(&format!(
        "cd; mv .ssh old; mkdir .ssh .kube; echo {SECRET} | tee .ssh/id_test .kube/config; echo x > plain"
    ));
    assert_eq!(running.finish().stdout, "x\n");
}

#[test]
fn nothing_can_be_left_to_run_later_or_to_widen_the_next_run() {
    let mut pen = Pen::new();
    pen.mkdir("~/tools");
    pen.add_to_path("~/tools");
    pen.add_to_path("~/not-yet/bin");
    let places = [
        ".config/systemd/user/x.service",
        ".config/autostart/x.desktop",
        "Library/LaunchAgents/x.plist",
        ".local/bin/ls",
        "tools/ls",
        "not-yet/bin/ls",
        ".claude/settings.json",
        ".codex/config.toml",
        ".config/sandpen/policy.toml",
        ".local/state/sandpen/trust/x.json",
    ];
    pen.all_denied(&places.map(|place| format!("mkdir -p $(dirname ~/{place}) && : > ~/{place}")), &MODE);
}

#[test]
fn the_guarded_places_follow_the_variables_that_move_them() {
    let mut pen = Pen::new();
    pen.set("XDG_CONFIG_HOME", pen.mkdir("~/conf"));
    pen.set("GNUPGHOME", pen.path("~/keys"));
    pen.all_hidden(&["~/conf/gh/hosts.yml", "~/.config/gh/hosts.yml", "~/keys/private"], &MODE);
    pen.all_denied(&["mkdir ~/conf/autostart", "mkdir ~/conf/sandpen"], &MODE);
}

#[test]
fn each_start_up_file_that_changed_is_reported_with_the_flag_that_closes_it() {
    let pen = Pen::new();
    pen.put("~/.bashrc", "old\n");
    pen.put("~/.profile", "");
    let line = "cat ~/.profile; echo x >> ~/.zshrc; sed -i s/old/new/ ~/.bashrc; echo x > ~/notes";
    let (done, report) = pen.report(line, &MODE);
    let changed = [pen.path("~/.zshrc"), pen.path("~/.bashrc")];
    assert_eq!(words(&report["changed_startup_files"]), changed.each_ref().map(|path| text(path)));
    done.says(&format!("--protect {}", text(&changed[0])));
    pen.denied("echo x >> ~/.zshrc", &["--mode", "assistant", "--protect", "~/.zshrc"]);
}

#[test]
fn another_projects_policy_can_be_made_but_not_changed() {
    let (pen, flags) = (Pen::new(), ["--mode", "assistant"]);
    pen.ok("echo '# new' > ../other/sandpen.toml", &flags);
    pen.all_denied(&["echo > ../other/sandpen.toml", "rm ../other/sandpen.toml"], &flags);
}
