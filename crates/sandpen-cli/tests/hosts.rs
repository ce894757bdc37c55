//! Hosts that are laid out or set up in other ways, made up in a mount namespace in which the test is root.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use common::{Done, Finish, Pen, SECRET, binary};

/// bubblewrap is left out: in a user namespace, its program does not belong to root.
const BACKENDS: [&str; 2] = ["namespaces", "landlock"];

const USE_CACHE: &str = "cache=${CARGO_HOME:-~/.cargo}/registry; touch $cache/new && cat $cache/file";

/// Runs a script in which `/etc` is the pen's `~/../etc`, and `sandpen` is the binary.
fn on_made_up_host(pen: &Pen, script: &str) -> Done {
    let prepare = r#"set -e; mkdir -p ~/../etc; cp /etc/passwd ~/../etc; mount --bind ~/../etc /etc; set +e
                     sandpen() { "$SANDPEN_BINARY" "$@"; }"#;
    let mut command = pen.program("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("{prepare}\n{script}")]);
    command.env("SANDPEN_BINARY", binary()).finish()
}

#[test]
fn root_cannot_read_the_systems_secrets() {
    let pen = Pen::new();
    for file in ["shadow", "ssh/ssh_host_ed25519_key", "ssl/private/key.pem"] {
        pen.put(&format!("~/../etc/{file}"), SECRET);
    }
    pen.put("~/../etc/ssh/ssh_config", "public");
    let read = "cat /etc/ssh/ssh_config /etc/shadow /etc/ssh/*_key /etc/ssl/private/key.pem";
    assert_eq!(on_made_up_host(&pen, read).ok().matches(SECRET).count(), 3);
    for backend in BACKENDS {
        for flags in ["", "--read /", "--mode assistant"] {
            let done = on_made_up_host(&pen, &format!("sandpen run --backend {backend} {flags} -c '{read}'"));
            assert_eq!(done.stdout, "public", "{done}");
        }
    }
}

#[test]
fn an_assistant_that_is_root_cannot_change_system_folders() {
    let pen = Pen::new();
    for backend in BACKENDS {
        let line = format!("sandpen run --backend {backend} --mode assistant -- mkdir /etc/cron.d");
        on_made_up_host(&pen, &line).exits(1).says("denied writing /etc/cron.d");
    }
    on_made_up_host(&pen, "mkdir /etc/cron.d").ok();
}

#[test]
fn what_the_system_policy_denies_no_later_layer_lifts() {
    let pen = Pen::new();
    pen.put("~/../etc/sandpen/policy.toml", "files.hide = ['~/Documents']\nnetwork.open = false");
    for flags in ["--read ~/Documents/diary.txt", "--workspace ~/Documents", "--open-network", "--no-broker"] {
        on_made_up_host(&pen, &format!("sandpen run {flags} -- true")).exits(125).says("/etc/sandpen/policy.toml");
    }
    let done = on_made_up_host(&pen, "sandpen run --read ~ -- cat ~/.gitconfig ~/Documents/diary.txt");
    assert!(done.exits(1).shows("[user]") && !done.shows(SECRET), "{done}");
}

#[test]
fn a_home_in_a_system_folder_is_private_too() {
    let pen = Pen::new();
    for backend in BACKENDS {
        let script = format!(
            "mount -t tmpfs none /opt && cp -r ~ /opt/me && echo tool > /opt/tool && export HOME=/opt/me && cd ~/src/app &&
             sandpen run --backend {backend} -c 'touch made && cat /opt/tool ~/Documents/diary.txt'"
        );
        assert_eq!(on_made_up_host(&pen, &script).exits(1).stdout, "tool\n");
    }
}

#[test]
fn a_home_with_mounts_in_it_still_has_warm_caches() {
    let pen = Pen::new();
    pen.put("~/.cargo/registry/file", "warm");
    for backend in BACKENDS {
        let script = format!(
            "mount -t tmpfs none ~/src/app && cd ~/src/app && mkdir sub && mount -t tmpfs none sub &&
             sandpen run --backend {backend} -c 'touch sub/made; {USE_CACHE}' &&
             test -e sub/made"
        );
        assert_eq!(on_made_up_host(&pen, &script).ok(), "warm");
    }
}

#[test]
fn a_read_only_home_is_no_obstacle() {
    let pen = Pen::new();
    pen.put("~/.cargo/registry/file", "warm");
    for backend in BACKENDS {
        let script = format!(
            "mount --bind . . && mount --rbind ~ ~ && mount -o remount,bind,ro ~ && cd ~/src/app &&
             sandpen run --backend {backend} -c 'touch made; {USE_CACHE}'"
        );
        assert_eq!(on_made_up_host(&pen, &script).ok(), "warm");
    }
}

#[test]
fn a_resolver_file_that_links_out_of_etc_as_on_wsl_is_readable_with_the_hosts_network() {
    let pen = Pen::new();
    pen.put("~/../wsl/resolv.conf", "# made up");
    pen.put("~/../wsl/other", SECRET);
    for backend in BACKENDS {
        let script = format!(
            "ln -sf ~/../wsl/resolv.conf /etc
             sandpen run --backend {backend} --open-network -- cat /etc/resolv.conf ~/../wsl/other"
        );
        assert_eq!(on_made_up_host(&pen, &script).exits(1).stdout, "# made up");
    }
}

#[test]
fn without_user_namespaces_landlock_takes_over_and_a_named_back_end_is_refused() {
    let pen = Pen::new();
    // This setting belongs to the test's own user namespace.
    let forbid = "echo 0 > /proc/sys/user/max_user_namespaces || exit";
    let done = on_made_up_host(&pen, &format!("{forbid}; sandpen run -c 'echo $SANDPEN; cat ~/Documents/diary.txt'"));
    assert_eq!(done.exits(1).stdout, "landlock\n");
    for run in ["sandpen run --backend namespaces", "export SANDPEN_LANDLOCK_ABI=0; sandpen run --no-broker"] {
        on_made_up_host(&pen, &format!("{forbid}; {run} -- touch ran")).exits(125).says("nothing was run");
    }
    assert!(!pen.exists("ran"));
}

#[test]
fn without_landlock_the_gaps_are_refused_until_they_are_accepted_by_name() {
    let mut pen = Pen::new();
    pen.set("SANDPEN_LANDLOCK_ABI", "0");
    pen.run("true", &["--backend", "namespaces"]).exits(125).says("--accept-unenforced git-guard");
    let flags = ["--backend", "namespaces", "--accept-unenforced", "future-paths,git-guard"];
    assert_eq!(pen.report("touch made", &flags).1["unenforced"], serde_json::json!(["future-paths", "git-guard"]));
    assert!(pen.exists("made"));
    pen.denied("cat ~/Documents/diary.txt", &flags);
    pen.denied("touch ~/new", &flags);
}
