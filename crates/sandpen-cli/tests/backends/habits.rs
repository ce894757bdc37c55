//! What real tools do, imitated. `scripts/toolchains` runs the tools themselves.

use crate::common::{Pen, text};

fn with_programs(names: &[&str]) -> Pen {
    let mut pen = Pen::new();
    names.iter().for_each(|name| _ = pen.put_script(&format!("~/tools/bin/{name}"), "true"));
    pen.set("PATH", format!("{}:/usr/bin:/bin", text(&pen.path("~/tools/bin"))));
    pen
}

#[test]
fn the_systems_settings_are_readable_beside_its_secrets() {
    let pen = Pen::new();
    assert_eq!(pen.ok("cat /etc/passwd", &[]), pen.host("cat /etc/passwd"));
}

#[test]
fn an_installer_that_asks_first_learns_what_is_read_only() {
    let pen = with_programs(&["pip"]);
    pen.put("~/.cache/pip/old/file", "");
    let ask = "for path in ~/tools/bin ~/tools/bin/pip . $TMPDIR ${XDG_CACHE_HOME:-~/.cache}/pip/old; do
                   python3 -ISc 'import os, sys; print(int(os.access(sys.argv[1], os.W_OK)), end=\"\")' $path
               done";
    assert_eq!(pen.ok(ask, &[]), "00111");
    assert_eq!(pen.ok(ask, &["--write", "~/tools/bin"]), "11111");
}

#[test]
fn pyenv_finds_no_hook_that_would_rewrite_its_shims() {
    let pen = Pen::new();
    pen.put("~/.pyenv/version", "3");
    pen.put("~/.pyenv/pyenv.d/exec/pip-rehash.bash", "");
    assert_eq!(pen.ok("cat ~/.pyenv/version", &[]), "3");
    pen.denied("ls ~/.pyenv/pyenv.d/exec", &[]);
}

#[test]
fn a_script_that_pip_installs_for_the_user_runs_inside_and_stays_private() {
    let pen = with_programs(&["pip"]);
    pen.put("~/.local/lib/python/site-packages/old", "old\n");
    pen.put_script("~/.local/bin/mine", "true");
    pen.mkdir(crate::history::STORE);
    let before = pen.snapshot("~/.local");
    let install = "set -e; base=$PYTHONUSERBASE; mkdir -p $base/bin; echo new > $base/lib/python/site-packages/new
                   echo cat $base/lib/python/site-packages/* > $base/bin/tool; chmod +x $base/bin/tool";
    pen.ok(install, &[]);
    assert_eq!(pen.ok("tool", &[]), "new\nold");
    assert_eq!(pen.snapshot("~/.local"), before);
    pen.denied("touch ~/.local/bin/tool", &[]);
}

#[test]
fn pnpm_is_content_with_its_store_and_gets_no_second_name_for_a_file() {
    let pen = with_programs(&["pnpm"]);
    let store = "store=${PNPM_HOME:-~/.local/share/pnpm}; mkdir -p $store";
    pen.ok(&format!("{store}; touch _tmp_1; ln _tmp_1 $store/probe; rm -f $store/probe; ln _tmp_1 $store/probe"), &[]);
    assert_eq!(pen.host("stat -c %h _tmp_1"), "1");
    pen.denied(&format!("{store}; echo data > _tmp_2; ln _tmp_2 $store/other"), &[]);
}

#[test]
fn r_installs_beside_the_hosts_packages_by_the_librarys_real_path() {
    let pen = with_programs(&["R"]);
    pen.put("~/R/x86_64-pc-linux-gnu-library/4.4/old/DESCRIPTION", "");
    let library = "echo ${R_LIBS_USER:-~/R/%p-library/%v} | sed 's/%p/x86_64-pc-linux-gnu/; s/%v/4.4/'";
    assert_eq!(pen.ok(&format!("cd -P $({library}) && mkdir new && ls"), &[]), "new\nold");
    assert_eq!(pen.host("ls ~/R/*/4.4"), "old");
}

#[test]
fn deno_has_the_hosts_packages_and_databases_of_its_own() {
    let pen = with_programs(&["deno"]);
    pen.put("~/.cache/deno/npm/registry/old/file", "");
    pen.put("~/.cache/deno/check_cache_v2", "host");
    let line = "cd ${DENO_DIR:-~/.cache/deno}; echo ours >> $(realpath check_cache_v2); cat check_cache_v2; ls npm/*";
    assert_eq!(pen.ok(line, &[]), "ours\nold");
}

#[test]
fn gradle_locks_its_cache_by_the_real_path_and_finds_the_hosts_dependencies() {
    let pen = with_programs(&["java"]);
    pen.put("~/.gradle/caches/journal/lock", "");
    pen.put("~/.gradle/caches/modules-2/jar", "jar");
    let line = "set -e; own=${GRADLE_USER_HOME:-~/.gradle}/caches; mkdir -p $own/journal
                echo held > $(realpath $own/journal/lock); cat ${GRADLE_RO_DEP_CACHE:-$own}/modules-2/jar";
    assert_eq!([pen.ok(line, &[]), pen.ok(line, &[])], ["jar", "jar"]);
    assert_eq!(pen.read("~/.gradle/caches/journal/lock"), "");
}

#[test]
fn dotnet_has_a_home_of_its_own_with_the_hosts_packages() {
    let pen = with_programs(&["dotnet"]);
    pen.put("~/.nuget/packages/old/file", "");
    let line =
        "cd ${DOTNET_CLI_HOME:-~}; mkdir -p .dotnet .nuget/packages/new && touch .dotnet/x && ls .nuget/packages";
    assert_eq!(pen.ok(line, &[]), "new\nold");
    assert!(!pen.exists("~/.dotnet") && !pen.exists("~/.nuget/packages/new"));
    pen.denied("cat ${DOTNET_CLI_HOME:-~}/Documents/diary.txt", &[]);
}

#[test]
fn a_gem_is_installed_for_the_user_and_stays_private() {
    let pen = with_programs(&["gem"]);
    pen.put("~/.local/share/gem/ruby/3.4.0/old", "");
    pen.put("~/.local/share/notes/file", "");
    let data = "${XDG_DATA_HOME:-~/.local/share}";
    assert_eq!(pen.ok(&format!("cd {data} && touch gem/ruby/3.4.0/new && ls gem/ruby/*"), &[]), "new\nold");
    assert_eq!(pen.host("ls ~/.local/share/gem/ruby/*"), "old");
    pen.denied(&format!("cat {data}/notes/file"), &[]);
}

#[test]
fn a_cache_that_is_granted_for_writing_changes_on_the_host() {
    let pen = Pen::new();
    pen.put("~/.cache/shared/old", "");
    pen.ok("echo ours > ${XDG_CACHE_HOME:-~/.cache}/shared/new", &["--write", "~/.cache/shared"]);
    assert_eq!(pen.read("~/.cache/shared/new"), "ours\n");
}

#[test]
fn tools_look_for_their_own_updates_only_on_an_open_network() {
    let pen = with_programs(&["npm", "pip"]);
    let line = "echo $npm_config_update_notifier $PIP_DISABLE_PIP_VERSION_CHECK";
    assert_eq!([pen.ok(line, &[]), pen.ok(line, &["--open-network"])], ["false 1", ""]);
}
