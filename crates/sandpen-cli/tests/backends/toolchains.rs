//! Toolchains in the home are found, and open no more than themselves.

use crate::common::{Finish, Pen, SECRET, text};

/// The folder on PATH, and a file that its program needs.
const LAYOUTS: [(&str, &str); 21] = [
    (".cargo/bin", ".rustup/toolchains/stable/lib/x"),
    (".pyenv/shims", ".pyenv/versions/3.12/lib/x"),
    (".local/bin", ".local/share/uv/python/cpython-3.12/lib/x"),
    ("miniforge3/condabin", "miniforge3/conda-meta/x"),
    (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/lib/node_modules/x"),
    (".local/share/fnm/aliases/default/bin", ".local/share/fnm/node-versions/v22/x"),
    (".volta/bin", ".volta/tools/image/x"),
    (".local/share/pnpm", ".local/share/pnpm/global/x"),
    (".bun/bin", ".bun/install/global/x"),
    (".deno/bin", ".deno/bin/x"),
    ("sdk/go1.24/bin", "sdk/go1.24/pkg/tool/x"),
    (".sdkman/candidates/java/current/bin", ".sdkman/candidates/java/21/lib/x"),
    ("tools/maven/bin", "tools/maven/conf/logging/x"),
    (".dotnet/tools", ".dotnet/sdk/x"),
    (".rbenv/shims", ".rbenv/versions/3.3/x"),
    (".asdf/shims", ".asdf/installs/x"),
    (".local/share/mise/shims", ".local/share/mise/installs/x"),
    (".linuxbrew/bin", ".linuxbrew/Cellar/x"),
    (".nix-profile/bin", ".nix-profile/share/x"),
    ("flutter/bin", "flutter/bin/cache/dart-sdk/x"),
    ("opt/unheard-of/bin", "opt/unheard-of/libexec/x"),
];

#[test]
fn every_usual_layout_runs_with_no_flag() {
    let mut pen = Pen::new();
    for (number, (programs, needed)) in LAYOUTS.iter().enumerate() {
        pen.put(&format!("~/{needed}"), format!("{needed}\n"));
        pen.put_script(&format!("~/{programs}/tool{number}"), &format!("cat ~/{needed}"));
        pen.add_to_path(&format!("~/{programs}"));
    }
    pen.put("~/tools/maven/bin/m2.conf", "");
    let line: String = (0..LAYOUTS.len()).map(|number| format!("tool{number}\n")).collect();
    assert_eq!(pen.ok(&line, &[]), LAYOUTS.map(|(_, needed)| needed).join("\n"));
    let is_private = |folder: &str| ["pnpm", "shims", ".nvm", "fnm", ".sdkman"].iter().any(|it| folder.contains(it));
    let programs = LAYOUTS.iter().enumerate().filter(|(_, (folder, _))| !is_private(folder));
    let changes: Vec<_> = programs.map(|(number, (folder, _))| format!("echo >> ~/{folder}/tool{number}")).collect();
    pen.all_denied(&changes, &[]);
}

#[test]
fn a_toolchain_is_found_by_its_own_variable() {
    let mut pen = Pen::new();
    let variables = ["RUSTUP_HOME", "JAVA_HOME", "GOROOT", "CONDA_PREFIX", "VIRTUAL_ENV", "R_LIBS", "FLUTTER_ROOT"];
    for variable in variables {
        pen.put(&format!("~/elsewhere/{variable}/lib/x"), format!("{variable}\n"));
        pen.set(variable, pen.path(&format!("~/elsewhere/{variable}")));
    }
    assert_eq!(pen.ok(&variables.map(|name| format!("cat ${name}/lib/x\n")).concat(), &[]), variables.join("\n"));
    pen.all_hidden(&["~/elsewhere/notes"], &[]);
}

#[test]
fn each_folder_in_a_list_of_r_libraries_is_readable() {
    let mut pen = Pen::new();
    let libraries = ["~/r-one", "~/r-two"].map(|folder| pen.put(&format!("{folder}/x"), "x").with_file_name(""));
    pen.set("R_LIBS", std::env::join_paths(libraries).unwrap());
    assert_eq!(pen.ok("cat ~/r-one/x ~/r-two/x", &[]), "xx");
}

#[test]
fn a_library_is_found_where_the_tools_own_settings_put_it() {
    let pen = Pen::new();
    pen.put("~/.Renviron", "\u{feff}R_LIBS_USER = \"${HOME}/r-own\"\r\n#R_LIBS=~/old\r\n");
    pen.put("~/.config/go/env", format!("GOMODCACHE={}\n", text(&pen.path("~/modules"))));
    pen.put("~/r-own/x", "x");
    pen.put("~/modules/x", "x");
    assert_eq!(pen.ok("cat ~/r-own/x ~/modules/x", &[]), "xx");
    pen.all_hidden(&["~/old/x"], &[]);
}

#[test]
fn a_program_that_is_linked_onto_path_finds_its_own_files() {
    let mut pen = Pen::new();
    pen.put("~/apps/tool/lib/data", "data");
    pen.link("~/.local/bin/tool", pen.put_script("~/apps/tool/bin/tool", "cat ~/apps/tool/lib/data"));
    pen.link("~/.local/bin/diary", pen.path("~/Documents/diary.txt"));
    pen.add_to_path("~/.local/bin");
    assert_eq!(pen.ok("tool", &[]), "data");
    pen.all_hidden(&["~/Documents/diary.txt", "~/apps/tool/notes", "~/.local/share/app/data"], &[]);
}

#[test]
fn a_path_entry_or_a_variable_never_opens_the_home_or_a_folder_of_documents() {
    let mut pen = Pen::new();
    pen.put_script("~/bin/mine", "echo mine");
    for folder in ["~/", "~/bin", "~/Documents", "~/.ssh", "~/.."] {
        pen.add_to_path(folder);
    }
    pen.set("JAVA_HOME", pen.home.clone());
    pen.set("GOROOT", pen.root.clone());
    pen.set("VIRTUAL_ENV", pen.path("~/.config"));
    assert_eq!(pen.ok("mine", &[]), "mine");
    pen.all_hidden(&["~/Documents/diary.txt", "~/.ssh/id_test", "~/lib/x", "~/notes", "~/.config/app/x"], &[]);
}

#[test]
fn nothing_in_the_workspace_widens_what_is_visible() {
    let mut pen = Pen::new();
    pen.put_script("~/private/bin/tool", "true");
    pen.make_repo("~/private/repo");
    pen.link("node_modules/.bin", pen.path("~/private/bin"));
    pen.link("bin/tool", pen.path("~/private/bin/tool"));
    pen.link(".venv", pen.path("~/private"));
    pen.put(".git", format!("gitdir: {}\n", text(&pen.path("~/private/repo/.git"))));
    pen.put("sandpen.toml", "[files]\nread = ['~/private']");
    pen.link("~/.Renviron", pen.put("dotfiles/Renviron", "R_LIBS=~/private/lib"));
    pen.link("pip.conf", pen.path("~/private/lib/x"));
    pen.set("PIP_CONFIG_FILE", pen.path("pip.conf"));
    pen.add_to_path("node_modules/.bin");
    pen.add_to_path("bin");
    pen.set("VIRTUAL_ENV", pen.path(".venv"));
    pen.all_hidden(&["~/private/bin/x", "~/private/lib/x", "~/private/repo/.git/description"], &[]);
}

#[test]
fn a_credential_in_a_tools_folder_is_hidden_also_when_it_comes_later() {
    let mut pen = Pen::new();
    pen.put_script("~/.cargo/bin/cargo", "echo cargo");
    pen.put("~/.m2/repository/x", "x");
    pen.add_to_path("~/.cargo/bin");
    let line = "cargo; read _; cat ~/.cargo/cred* ${CARGO_HOME:-~/.cargo}/cred* ~/.m2/settings-security.xml";
    let mut running = pen.start(line, &[]);
    let files = ["~/.cargo/credentials.toml", "~/.m2/settings-security.xml"];
    files.iter().for_each(|file| _ = pen.put(file, SECRET));
    for done in [running.finish(), pen.attempt(line, &[])] {
        assert!(!done.shows(SECRET), "{done}");
    }
    pen.all_hidden(&files, &[]);
}

#[test]
fn a_credential_is_hidden_in_a_tools_folder_that_a_variable_moved() {
    let mut pen = Pen::new();
    pen.put_script("~/tools/cargo/bin/cargo", "true");
    pen.set("CARGO_HOME", pen.path("~/tools/cargo"));
    for flags in [&[][..], &["--read", "~/tools"], &["--mode", "assistant"]] {
        pen.ok("~/tools/cargo/bin/cargo", flags);
        pen.all_hidden(&["~/tools/cargo/credentials.toml"], flags);
    }
}

#[test]
fn nothing_on_path_is_run_before_confinement() {
    let mut pen = Pen::with_repo();
    for name in ["bwrap", "git", "sh", "bash", "env", "sandpen", "unshare", "newuidmap"] {
        pen.put_script(&format!("bin/{name}"), ": > ~/escaped");
    }
    pen.add_to_path("bin");
    pen.ok("true", &[]);
    assert!(!pen.exists("~/escaped"));
    pen.host("git");
    assert!(pen.exists("~/escaped"));
}

#[test]
fn a_mount_on_path_that_does_not_answer_is_left_out() {
    let mut pen = Pen::new();
    if pen.shell("unshare -rm sh -c ': <> /dev/fuse'").finish().code != Some(0) {
        return eprintln!("skipped: this user can't mount a FUSE folder");
    }
    pen.mkdir("~/stuck");
    pen.link("~/linked", "stuck/bin");
    pen.put_script("~/fine/tool", "echo found");
    // No server ever reads this descriptor.
    let mount = "exec 9<> /dev/fuse; mount -it fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none ~/stuck";
    // In this user namespace no bwrap belongs to root.
    let run = pen.run_words(&["--backend", "auto"]);
    let line = format!("{mount} && PATH=~/stuck/bin:~/linked:$PATH {run} tool");
    pen.add_to_path("~/fine");
    let done = pen.program("unshare").args(["-rm", "bash", "-c", &line]).finish();
    assert_eq!(done.says("stuck does not answer").ok(), "found");
}
