//! The settings files that tools need apply inside, without their tokens.

use crate::common::{Pen, SECRET};

/// Each has the setting `kept` and a token.
const FILES: [(&str, &str); 9] = [
    (".npmrc", "//registry.test/:_authToken=SECRET\ntag=kept\n"),
    (".Renviron", "\u{feff}GITHUB_PAT=SECRET\r\nR_CHOICE=kept\r\n"),
    (".yarnrc.yml", "npmAuthToken: SECRET\nnodeLinker: kept\n"),
    (".config/pip/pip.conf", "[global]\nindex-url = https://me:SECRET@kept.test/simple\n"),
    (".config/uv/uv.toml", "[[index]]\nurl = 'https://me:SECRET@kept.test/simple'\n"),
    (".condarc", "channels:\n  - https://kept.test/t/SECRET/main\n"),
    (".cargo/config.toml", "[alias]\nb = 'kept'\n[registry]\ntoken = 'SECRET'\n"),
    (".gradle/gradle.properties", "mode=kept\nrepoPassword=SECRET\n"),
    (".m2/settings.xml", "<settings><server><id>kept</id><password>SECRET</password></server></settings>"),
];

#[test]
fn settings_stay_and_tokens_go_however_much_of_the_home_is_granted() {
    let pen = Pen::new();
    FILES.iter().for_each(|(name, text)| _ = pen.put(&format!("~/{name}"), text.replace("SECRET", SECRET)));
    let line = FILES.map(|(name, _)| format!("cat ~/{name}; echo ===\n")).concat();
    for flags in [&[][..], &["--read", "~"], &["--mode", "assistant"]] {
        let shown = pen.ok(&line, flags);
        assert!(shown.split_terminator("===").all(|file| file.contains("kept")), "{flags:?}: {shown}");
        assert!(!shown.contains(SECRET), "{flags:?}: {shown}");
    }
    assert_eq!(pen.host(&line).matches(SECRET).count(), FILES.len());
}

#[test]
fn a_token_goes_however_it_is_spelt_and_what_follows_it_stays() {
    let pen = Pen::new();
    let nuget = "\u{feff}<c><add key='ClearTextPassword' value='SECRET'/><add key='a' value='kept'/></c>";
    let nuget: Vec<_> = nuget.replace("SECRET", SECRET).encode_utf16().flat_map(u16::to_le_bytes).collect();
    pen.put("~/.nuget/NuGet/NuGet.Config", nuget);
    let files = [
        (".config/pip/pip.conf", "[global]\nproxy = me:SECRET@kept.test:8080\nindex-url = https://me:1/SECRET@a.test"),
        (".gradle/gradle.properties", "repoPassword:SECRET\nnexusPwd=SECRET\nmyPassword=it's\nmode=kept"),
        (".cargo/config", "registries.a = { index = 'i', token = 'SECRET' }\n[patch.a]\njsonwebtoken.path = 'kept'"),
        (".yarnrc.yml", "npmRegistries:\r\n  //a.test: { npmAuthToken: \"SECRET\" }\r\na: kept\r\n"),
        (".npmrc", "# the old one: SECRET\n@auth0:registry=https://kept.test/"),
        (".gitconfig", "[http]\nproxy = me:SECRET@kept.test:8080 # or SECRET"),
    ];
    files.iter().for_each(|(name, text)| _ = pen.put(&format!("~/{name}"), text.replace("SECRET", SECRET)));
    for name in files.iter().map(|(name, _)| *name).chain([".nuget/NuGet/NuGet.Config"]) {
        let line = format!("tr -cd ' -~' < ~/{name}");
        let done = pen.run(&line, &[]);
        assert!(done.ok().contains("kept") && !done.shows(SECRET) && done.stderr.is_empty(), "{name}: {done}");
        assert!(pen.host(&line).contains(SECRET));
    }
}

#[test]
fn what_is_left_out_in_doubt_is_named_with_the_flag_that_shows_it() {
    let random = "q7Lm2Xv9Rt4Kp8Zw3Nb6Yc";
    for (name, text, says) in [
        ("~/.config/uv/uv.toml", format!("a = 1\nb = {random}"), "line 2 is not valid TOML"),
        ("~/.gitconfig", format!("[a\n{random}"), "not valid git config"),
        ("~/.Renviron", format!("TRACKER={random}"), "TRACKER"),
    ] {
        let pen = Pen::new();
        pen.put(name, text);
        let done = pen.attempt(&format!("cat {name}"), &[]);
        assert!(!done.says(says).says("--read").shows(random), "{done}");
        assert!(pen.ok(&format!("cat {name}"), &["--read", name]).contains(random));
    }
}

#[test]
fn a_file_that_a_variable_names_has_its_tools_format_whatever_its_name() {
    let mut pen = Pen::new();
    pen.set("UV_CONFIG_FILE", pen.put("~/work.xml", format!("a = {{ b = 'kept', token = '{SECRET}' }}")));
    assert_eq!(pen.ok("cat $UV_CONFIG_FILE", &[]), "[a]\nb = \"kept\"");
}

#[test]
fn gits_identity_includes_and_ignores_apply_without_its_tokens() {
    let pen = Pen::with_repo();
    let config = format!(
        "[include]\npath = dotfiles/work\n[core]\nexcludesFile = ~/dotfiles/ignore\n[github]\ntoken = {SECRET}\n\
         [url \"https://me:{SECRET}@git.test/\"]\ninsteadOf = https://git.test/\n"
    );
    pen.put("~/.gitconfig", config);
    pen.put("~/dotfiles/work", format!("[user]\nname = Work\n[http]\nextraHeader = Authorization: {SECRET}\n"));
    pen.put("~/dotfiles/ignore", "*.log\n");
    assert_eq!(pen.ok("touch x.log; git status -s; git config user.name", &[]), "Work");
    let line = "git config -l; cat ~/.gitconfig ~/dotfiles/work";
    assert!(!pen.ok(line, &[]).contains(SECRET) && pen.host(line).contains(SECRET));
    pen.all_hidden(&["~/dotfiles/notes"], &[]);
}

#[test]
fn a_dotfile_that_is_a_link_works_and_does_not_open_its_folder() {
    let pen = Pen::new();
    pen.link("~/.npmrc", "dotfiles/npm/rc");
    pen.put("~/dotfiles/npm/rc", format!("tag=kept\n_auth={SECRET}\n"));
    assert_eq!(pen.ok("cat ~/.npmrc", &[]), "tag=kept");
    pen.all_hidden(&["~/dotfiles/npm/other"], &[]);
}

#[test]
fn a_token_that_the_host_adds_during_the_run_is_not_seen() {
    let pen = Pen::new();
    pen.put("~/.npmrc", "tag=kept\n");
    // Without mounts, copies are shown only where the broker opens every file, as it does once any dotfile has a token.
    pen.put("~/.Renviron", format!("API_KEY={SECRET}"));
    let mut running = pen.start("echo ready; read _; cat ~/.npmrc", &[]);
    pen.put("~/.npmrc", format!("tag=kept\n//registry.test/:_authToken={SECRET}\n"));
    assert_eq!(running.finish().ok(), "tag=kept");
}

#[test]
fn a_dotfile_that_is_granted_by_name_is_seen_whole() {
    let pen = Pen::new();
    pen.put("~/.npmrc", format!("_auth={SECRET}"));
    assert!(pen.ok("cat ~/.npmrc", &["--read", "~/.npmrc"]).contains(SECRET));
}

#[test]
fn a_dotfile_that_is_a_fifo_a_loop_or_huge_does_not_stop_the_run() {
    let pen = Pen::new();
    pen.host("mkfifo ~/.npmrc && ln -s .yarnrc ~/.yarnrc && mkdir ~/.gemrc");
    pen.put("~/.Renviron", format!("{}\nTOKEN={SECRET}\n", "#".repeat(2 << 20)));
    pen.denied("grep TOKEN ~/.Renviron", &[]);
}

#[test]
fn a_dotfile_is_found_where_its_variable_has_moved_it() {
    let mut pen = Pen::new();
    pen.set("NPM_CONFIG_USERCONFIG", pen.put("~/.config/npm/npmrc", format!("tag=kept\n_auth={SECRET}\n")));
    pen.set("CONDARC", pen.put("~/.config/conda/condarc", format!("- https://kept.test/t/{SECRET}/main\n")));
    pen.set("PIP_CONFIG_FILE", "/dev/null");
    let line = "cat $NPM_CONFIG_USERCONFIG $CONDARC $PIP_CONFIG_FILE";
    assert_eq!(pen.ok(line, &[]), "tag=kept\n- https://kept.test/main");
    pen.all_hidden(&["~/.config/npm/other"], &[]);
}

#[test]
fn the_settings_in_a_tools_own_folder_lose_their_tokens_too() {
    let mut pen = Pen::new();
    let files = [
        ("~/miniforge3", ".condarc", "channels: [https://kept.test/t/SECRET/main]"),
        ("~/.nvm/versions/node/v22", "etc/npmrc", "tag=kept\n_auth=SECRET"),
        (
            "~/maven",
            "conf/settings.xml",
            "<s>kept<!-- <password>repopwd</password> <password>SECRET</password> --></s>",
        ),
    ];
    pen.mkdir("~/miniforge3/conda-meta");
    pen.put("~/maven/bin/m2.conf", "");
    for (root, name, text) in files {
        pen.put(&format!("{root}/{name}"), text.replace("SECRET", SECRET));
        pen.mkdir(&format!("{root}/bin"));
        pen.add_to_path(&format!("{root}/bin"));
    }
    let line = files.map(|(root, name, _)| format!("cat {root}/{name}\n")).concat();
    let counts = |shown: String| ["kept", SECRET].map(|word| shown.matches(word).count());
    assert_eq!([counts(pen.ok(&line, &[])), counts(pen.host(&line))], [[3, 0], [3, 3]]);
}

#[test]
fn mavens_sample_logins_are_no_reason_to_rewrite_its_settings() {
    let pen = Pen::new();
    let settings =
        "<!-- See LICENSE-2.0 --><settings><!-- <server><password>repopwd</password></server> --></settings>";
    pen.put("~/.m2/settings.xml", settings);
    assert_eq!(pen.ok("cat ~/.m2/settings.xml", &[]), settings);
}
