//! Caches that settings move, that don't exist yet, or that hold a version manager's toolchains.

use crate::common::{Pen, SECRET, text};
use crate::support::python;

#[test]
fn a_cache_that_settings_move_is_warm_and_private() {
    let mut pen = Pen::new();
    pen.set("BIG_DISK", pen.path("~/big"));
    let home = text(&pen.home);
    pen.put("~/.npmrc", "store-dir=~/.pnpm-store\r\ncache=${BIG_DISK}/npm\r\n");
    pen.put("~/.yarnrc.yml", "cacheFolder: \"${UNSET:-~/yarn}\"\n");
    pen.put("~/.config/pip/pip.conf", "[global]\ncache_dir = ~/pip\n");
    pen.put("~/.config/uv/uv.toml", format!("cache-dir = '{home}/uv'\n"));
    pen.put("~/.m2/settings.xml", "<settings><localRepository>${user.home}/m2</localRepository></settings>");
    let caches = [
        ("${npm_config_store_dir:-~/.pnpm-store}", ".pnpm-store"),
        ("${npm_config_cache:-$BIG_DISK/npm}/_cacache", "big/npm/_cacache"),
        ("${YARN_CACHE_FOLDER:-~/yarn}", "yarn"),
        ("${PIP_CACHE_DIR:-~/pip}", "pip"),
        ("${UV_CACHE_DIR:-~/uv}", "uv"),
        ("$(m=${MAVEN_OPTS#*=}; echo ${m:-~/m2})", "m2"),
    ];
    caches.iter().for_each(|(_, folder)| _ = pen.put(&format!("~/{folder}/f"), "host\n"));
    let line = caches.map(|(cache, _)| format!("c={cache}; echo ours >> $c/f; cat $c/f\n")).concat();
    assert_eq!(pen.ok(&line, &[]), ["host\nours"; 6].join("\n"));
    caches.iter().for_each(|(_, folder)| assert_eq!(pen.read(&format!("~/{folder}/f")), "host\n"));
}

#[test]
fn a_projects_settings_move_a_cache_but_open_nothing() {
    let pen = Pen::new();
    pen.put("~/private/notes", SECRET);
    pen.put(".npmrc", "store-dir=~/private\ncache=~/.ssh\n");
    let line = "s=${npm_config_store_dir:-~/private}; echo ours > $s/new; cat $s/* ~/private/notes ~/.ssh/*";
    let done = pen.attempt(line, &[]);
    assert!(done.stdout == "ours\n" && !done.shows(SECRET) && !pen.exists("~/private/new"), "{done}");
}

#[test]
fn a_variable_that_settings_take_a_token_from_stays_out() {
    let mut pen = Pen::new();
    pen.set("FOR_REGISTRY", format!("/{SECRET}")).set("MIRROR", "https://mirror.test/");
    pen.put("~/.npmrc", "registry=${MIRROR}\n//mirror.test/:_authToken=${FOR_REGISTRY}\n");
    assert_eq!(pen.ok("echo $MIRROR $FOR_REGISTRY", &[]), "https://mirror.test/");
}

#[test]
fn a_cache_that_does_not_exist_can_be_made_where_the_home_is_readable() {
    let mut pen = Pen::new();
    pen.put_script("~/node/bin/npm", "true");
    pen.add_to_path("~/node/bin");
    pen.ok("mkdir -p ${npm_config_cache:-~/.npm}/_cacache/tmp", &["--read", "/"]);
    assert!(!pen.exists("~/.npm"));
}

#[test]
fn a_folder_from_the_hosts_cache_can_be_renamed_and_then_changed() {
    let pen = Pen::new();
    pen.put("~/.cargo/registry/old/shut/file", "host\n");
    pen.put("~/.cargo/registry/old/file", "host\n");
    pen.host("chmod 555 ~/.cargo/registry/old/shut");
    let before = pen.snapshot("~/.cargo");
    let rename = python("import os, sys; os.rename(*sys.argv[1:])");
    let line = format!(
        "set -e; c=${{CARGO_HOME:-~/.cargo}}/registry; {rename} $c/old $c/new; echo ours >> $c/new/file
         cd $c; cat new/file new/shut/file; stat -Lc %a new/shut; ls -A"
    );
    assert_eq!(pen.ok(&line, &[]), "host\nours\nhost\n555\nnew");
    assert_eq!(pen.snapshot("~/.cargo"), before);
}

#[test]
fn a_version_manager_installs_for_the_workspace_alone() {
    let pen = Pen::new();
    let managers = [
        ("MISE_DATA_DIR", ".local/share/mise", "installs"),
        ("ASDF_DATA_DIR", ".asdf", "installs"),
        ("NVM_DIR", ".nvm", "versions"),
        ("RUSTUP_HOME", ".rustup", "toolchains"),
    ];
    for (variable, folder, part) in managers {
        pen.put(&format!("~/{folder}/{part}/1/tool"), "host\n");
        let before = pen.snapshot(&format!("~/{folder}"));
        let at = format!("${{{variable}:-~/{folder}}}/{part}");
        pen.ok(&format!("mkdir {at}/2 && echo ours | tee -a {at}/1/tool {at}/2/tool"), &[]);
        assert_eq!(pen.ok(&format!("cat {at}/*/tool"), &[]), "host\nours\nours");
        assert_eq!(pen.snapshot(&format!("~/{folder}")), before);
    }
}

#[test]
fn a_registrys_login_in_pnpms_settings_is_left_out() {
    let pen = Pen::new();
    let logins = "//r.test/:_password: aHVudGVy\n'//s.test:8/:_auth': aHVudGVy\n//r.test/:username: bob\n";
    pen.put("~/.config/pnpm/config.yaml", logins);
    let shown = pen.ok("cat ~/.config/pnpm/config.yaml", &[]);
    assert!(shown.contains("bob") && !shown.contains("aHVudGVy"), "{shown}");
}
