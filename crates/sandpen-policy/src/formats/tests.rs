use super::*;
use crate::catalog::{
    DOTFILE_VARIABLES, DOTFILES, INSTALLED_SETTINGS, MACOS_TOOLCHAINS, TOOLCHAINS, WINDOWS_TOOLCHAINS,
};

fn clean(name: &str, bytes: &[u8]) -> Parsed<Option<Vec<u8>>> {
    Format::of(name.as_ref()).unwrap().clean(bytes).map(|cleaned| cleaned.content)
}

#[test]
fn every_listed_file_has_a_format_that_is_known() {
    let of_tools = TOOLCHAINS.iter().chain(MACOS_TOOLCHAINS).chain(WINDOWS_TOOLCHAINS).flat_map(|tool| tool.dotfiles);
    for name in DOTFILES.iter().chain(DOTFILE_VARIABLES).chain(INSTALLED_SETTINGS).chain(of_tools) {
        assert_eq!(Format::of(name.as_ref()).map(|format| format.clean(b"").is_ok()), Some(true), "{name}");
    }
}

const CASES: &[(&str, &str, &str)] = &[
    (
        ".npmrc",
        "fund=false\n//auth.test/:_authToken=S\n@auth0:registry=https://r.test/\n",
        "fund=false\n@auth0:registry=https://r.test/\n",
    ),
    (".npmrc", "\"_auth\" = 'S'\n;_password=S\nregistry=https://me:1/S@r.test/ # mine\n", "registry=https://r.test/\n"),
    (
        ".npmrc",
        "registry=https://me:S#S@r.test/\nca[]=\"a;b\"\nca[]=c\n_authToken: S\n",
        "registry=https://r.test/\nca[]=\"a;b\"\nca[]=c\n",
    ),
    (".npmrc", "a=1 ; was hunter22\nalways-auth=true\nauth-type=web\n", "a=1\nalways-auth=true\nauth-type=web\n"),
    (".npmrc", "deploy=q7Lm2Xv9Rt4Kp8Zw3Nb6Yc\na=1\n", "a=1\n"),
    ("pip.conf", "[global]\nproxy = me:S@proxy:8080\ntimeout: 7\n", "[global]\nproxy = proxy:8080\ntimeout = 7\n"),
    (
        "pip.conf",
        "[a]\nlinks =\n  https://me:S@a.test\n# c\n  /b\npassword =\n  S\n",
        "[a]\nlinks = \n    https://a.test\n    /b\n",
    ),
    ("gradle.properties", "repoPassword:S\nnexusPwd=S\nmy\\ token S\\\n  S\nrepo\\u0050ass=it's\nx : 1\n", "x=1\n"),
    ("gradle.properties", "args=-Xmx1g -Dhttp.proxyPassword=S -Da=\\u00e9\n! key=S\n", "args=-Xmx1g -Da=\\u00e9\n"),
    ("config", "[registries]\nauth = { index = 'i', token = 'S' }\n", "[registries]\nauth = { index = \"i\" }\n"),
    ("config.toml", "[env]\nZ = '1'\nKEY = { value = 'S', force = true }\nA = 0x2\n", "[env]\nZ = \"1\"\nA = 0x2\n"),
    (
        "config.toml",
        "[patch.a]\njsonwebtoken.path = 'p' # token = 'S'\n",
        "[patch]\na = { jsonwebtoken = { path = \"p\" } }\n",
    ),
    ("uv.toml", "[[index]]\nurl = 'https://S@a.test'\n", "index = [{ url = \"https://a.test\" }]\n"),
    (
        ".yarnrc.yml",
        "npmScopes:\n  auth0: { npmAuthToken: \"S\", a: no }\nb: '3.10'\n",
        "npmScopes:\n  auth0:\n    a: no\nb: \"3.10\"\n",
    ),
    (
        ".yarnrc.yml",
        "x: &t hunter\nnpmAuthToken: *t\na: &a [1]\nb: *a\nb:\nnpmAuthIdent: >-\n  S\n",
        "a:\n  - 1\nb:\n  - 1\nb: \n",
    ),
    (".gemrc", ":sources:\n- https://S@a.test\nhttps://b.test: me:S\n", ":sources:\n  - https://a.test\n"),
    (".condarc", "channels: [https://a.test/t/S/main]", "channels:\n  - https://a.test/main\n"),
    (
        ".yarnrc",
        "\"//a.test/:_authToken\" \"S\"\nproxy \"http://me:S@p:1\"\n--install.a true\n",
        "proxy \"http://p:1\"\n--install.a true\n",
    ),
    (".Renviron", "GITHUB_PAT='S\nS=S'\nMINE=S\nA_KEY=${MINE}\nR_LIBS_USER=~/R\n", "R_LIBS_USER=~/R\n"),
    ("Makevars", "ifdef A\nTOKEN := S\\\n S\nCC += -O2 # c\nendif\n", "ifdef A\nCC += -O2\nendif\n"),
    (
        ".Rprofile",
        "Sys.setenv(A = '#', 'API_KEY' =\n r\"(S)\", B = 'b') # c\ntoken <-\n 'S'\nf('x')\n",
        "Sys.setenv(A = '#', 'API_KEY' =\n r\"()\", B = 'b') \ntoken <-\n ''\nf('x')\n",
    ),
    (
        "PYTHONSTARTUP",
        "e['A_KEY'] = '''S'S'''\nset('B_KEY', 'S', 'x')\n",
        "e['A_KEY'] = ''''''\nset('B_KEY', '', 'x')\n",
    ),
    ("git/ignore", "*.key\n# password: S\nsecrets/\n", "*.key\nsecrets/\n"),
    (
        "settings.xml",
        "<s><id>a&amp;b</id><password><![CDATA[</password>S]]></password></s>",
        "<s>\n  <id>a&amp;b</id>\n</s>\n",
    ),
    (
        "settings.xml",
        "<s><mine>S</mine><password>${mine}</password><p><name>Private-Token</name><value>S</value></p></s>",
        "<s></s>\n",
    ),
    (
        "NuGet.Config",
        "<c><add key='ClearTextPassword' value='S'/><packageSources><add key='auth' value='v'/></packageSources></c>",
        "<c>\n  <packageSources>\n    <add key=\"auth\" value=\"v\"></add>\n  </packageSources>\n</c>\n",
    ),
];

#[test]
fn tokens_go_and_other_settings_stay_however_the_file_was_saved() {
    for (name, text, expected) in CASES {
        for saved in [text.to_string(), format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace('\n', "\r")] {
            let shown = clean(name, saved.as_bytes()).unwrap().map(|bytes| String::from_utf8(bytes).unwrap());
            assert_eq!(shown.as_deref(), Some(*expected), "{name}: {text}");
        }
        for big_endian in [false, true] {
            let encode = |text| Encoding::Utf16 { big_endian }.encode(text);
            assert_eq!(clean(name, &encode(text)), Ok(Some(encode(expected))), "{name}");
        }
    }
    assert_eq!(clean("gradle.properties", b"a=\xe9\npw=S"), Ok(Some(b"a=\xe9\n".into())));
}

#[test]
fn no_part_of_a_file_makes_a_parser_panic() {
    for (name, text, _) in CASES {
        for at in 0..text.len() {
            _ = clean(name, format!("{}é{}", &text[..at], &text[at..]).as_bytes());
            _ = clean(name, &text.as_bytes()[..at]);
        }
    }
}

#[test]
fn a_file_without_secrets_is_left_alone() {
    for (name, text) in [
        (".npmrc", "; mine\nregistry=https://r.test/\n@auth0:registry=https://r.test/\n"),
        (
            "config.toml",
            "# mine\n[patch.crates-io]\njsonwebtoken = { git = 'g', rev = '9f86d081884c7d659a2feaa0c55ad015a3bf4f1b' }\n",
        ),
        ("git/ignore", "# Secrets\n.env\n"),
        (".yarnrc", "# THIS IS AN AUTOGENERATED FILE.\n# yarn lockfile v1\n\nlastUpdateCheck 1700000000000\n"),
        ("NuGet.Config", "<c><packageSources><add key=\"a\" value=\"https://a.test/v3\" /></packageSources></c>"),
    ] {
        assert_eq!(clean(name, text.as_bytes()), Ok(None), "{name}");
    }
}

#[test]
fn what_does_not_parse_is_refused_without_being_quoted() {
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (name, text) in [
        ("config.toml", "token = hunter"),
        ("pip.conf", "password = hunter"),
        (".yarnrc.yml", "a: [hunter"),
        (".yarnrc.yml", &format!("a0: &a0 x\n{laughs}")),
        (".yarnrc.yml", &"- ".repeat(100_000)),
        ("settings.xml", "<a><password>hunter</a>"),
        ("settings.xml", &"<a>".repeat(100_000)),
        (".Rprofile", "key <- 'hunter"),
        (".npmrc", "_\0a\0u\0t\0h\0"),
    ] {
        assert!(clean(name, text.as_bytes()).is_err_and(|problem| !problem.contains("hunter")), "{name}");
    }
}
