//! What must hold for any input to sandpen's own parsers. `scripts/fuzz` searches; the test replays `seeds/`.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a target fails")]

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sandpen_egress::{Config, Event, Gateway, Listener};
use sandpen_gate::{Decision, Gate, Request};
use sandpen_policy::dotenv::{Notes, StandIns};
use sandpen_policy::git::{config, unsafe_change};
use sandpen_policy::hosts::requests::{Fit, HttpRequest, Permit, UrlPath};
use sandpen_policy::hosts::{Destination, HostPattern, HostRules};
use sandpen_policy::pattern::Pattern;
use sandpen_policy::secrecy::without_logins;
use sandpen_policy::{Machine, Plan, Policy};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 9] = [
    ("hosts", hosts),
    ("requests", requests),
    ("framing", framing),
    ("paths", paths),
    ("broker_paths", broker_paths),
    ("git_config", git_config),
    ("dotenv", dotenv),
    ("gate", gate),
    ("settings", settings),
];

/// What is printed of a host means the same when it is read again, and the fix for a denial lifts it.
fn hosts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse::<HostPattern>().unwrap(), pattern);
    }
    if let Ok(destination) = text.parse::<Destination>() {
        assert_eq!(destination.to_string().parse::<Destination>().unwrap(), destination);
        let mut rules = HostRules::default();
        let verdict = rules.decide(&destination);
        assert!(!verdict.allowed);
        if let Some([_, entry]) = verdict.fix.as_deref() {
            rules.add_allow(entry.parse().unwrap(), "fix");
            assert!(rules.decide(&destination).allowed);
        }
    }
}

/// What is shown of a `.env` file leads back to it, and no text around a stand-in brings its value into sight.
fn dotenv(input: &[u8]) {
    const VALUE: &str = "q7Lm 2Xv9#Rt4Kp8";
    let (notes, path) = (tempfile::tempdir().unwrap(), Path::new("/nowhere/.env"));
    let new = || StandIns::new([7; 32], Default::default(), Notes::new(Some(notes.path())));
    let mut stand_ins = new();
    // Damaged UTF-16 is mended.
    let is_plain = !sandpen_policy::dotenv::has_stand_in(input) && !input.starts_with(b"\xff\xfe");
    if let Some(shown) = stand_ins.shown(path, input).filter(|_| is_plain) {
        assert!(stand_ins.real(path, &shown, &shown).ok().is_none_or(|real| real == input));
    }
    let (stand_in, value) = (stand_ins.stand_in(VALUE.as_bytes()), &VALUE.as_bytes()[8..]);
    let written = input.split(|&byte| byte == b'%').collect::<Vec<_>>().join(stand_in.as_bytes());
    let has_value = |text: &[u8]| text.windows(value.len()).any(|part| part == value);
    if let Ok(real) = stand_ins.real(path, &[], &written) {
        assert!(has_value(input) || !has_value(&new().shown(path, &real).unwrap_or(real)));
    }
}

/// The input's lines are a rule and a request. A rule reads back as it is printed, and a denial's fix lifts it. And however
/// a server cleans a path up, what surely fits a folder stays in it, and what doesn't fit stays out.
fn requests(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (rule, request) = text.split_once('\n').unwrap_or(("", &text));
    let Ok(request) = request.parse::<HttpRequest>() else { return };
    let mut rules = HostRules::default();
    for flag in ["--allow-download", "--allow-request", "--allow-push"] {
        if let Some(Ok(permit)) = Permit::from_flag(flag, rule) {
            let printed = permit.to_string();
            assert_eq!(Permit::from_flag(flag, printed.split_once(' ').unwrap().1), Some(Ok(permit.clone())));
            rules.add_permit(permit, "fuzz");
        }
    }
    if let Some([flag, value]) = rules.decide_request(&request).fix.as_deref() {
        rules.add_permit(Permit::from_flag(flag, value).unwrap().unwrap(), "fix");
        assert!(rules.decide_request(&request).allowed);
    }
    let fit = UrlPath::new("/me/**").fit(&request.path);
    for (decodings, drops_parameters) in [0, 1, 2].into_iter().flat_map(|count| [(count, false), (count, true)]) {
        let decode = |path: String, _| percent_encoding::percent_decode_str(&path).decode_utf8_lossy().into();
        let path = (0..decodings).fold(request.path.as_str().to_owned(), decode);
        let mut served = Vec::new();
        for segment in path.split(['/', '\\']) {
            match segment.split(|c| drops_parameters && c == ';').next().unwrap() {
                "" | "." => {}
                ".." => _ = served.pop(),
                name => served.push(name),
            }
        }
        // Every server decodes the names themselves.
        let is_inside =
            served.first().is_some_and(|first| decode((*first).into(), 0) == "me" && decodings < 2 || *first == "me");
        assert!(
            fit == Fit::Perhaps || is_inside == (fit == Fit::Surely),
            "{request}: {fit:?}, but served as {served:?}"
        );
    }
}

/// The gateway ends every connection, and dials only the one server that is allowed. An odd first byte starts the
/// input inside a tunnel, where TLS and HTTP are looked for.
fn framing(input: &[u8]) {
    static PROXY: LazyLock<(Gateway, SocketAddr, SocketAddr)> = LazyLock::new(|| {
        let [sink, socket] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let (server, proxy) = (sink.local_addr().unwrap(), socket.local_addr().unwrap());
        std::thread::spawn(move || sink.incoming().flatten().for_each(|mut peer| _ = peer.read(&mut [0; 4096])));
        let mut rules = HostRules::default();
        rules.add_allow(format!("localhost:{}", server.port()).parse().unwrap(), "fuzz");
        let observer = Arc::new(move |event| {
            assert!(
                !matches!(event, Event::Connection { address, .. } if !address.is_empty() && address != server.to_string())
            );
            Ok(())
        });
        let gateway = Gateway::start(Config::new(rules, observer)).unwrap();
        gateway.serve(Listener::Proxy { socket, token: None }).unwrap();
        (gateway, proxy, server)
    });
    let Some((first, rest)) = input.split_first() else { return };
    let mut client = TcpStream::connect(PROXY.1).unwrap();
    let tunnel = format!("CONNECT localhost:{} HTTP/1.1\r\n\r\n", PROXY.2.port());
    let _ = client.write_all(&[if first % 2 == 1 { tunnel.as_bytes() } else { b"" }, rest].concat());
    let _ = client.shutdown(Shutdown::Write);
    client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let ended = client.read_to_end(&mut Vec::new());
    assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "the connection was left open");
}

static TREE: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let tree = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(tree.path().join("a/b")).unwrap();
    std::fs::write(tree.path().join("a/f"), "").unwrap();
    for (link, target) in [("l", "a/b"), ("a/u", ".."), ("a/b/g", "../f"), ("o", "o"), ("d", "gone"), ("m", "l/../u/")]
    {
        std::os::unix::fs::symlink(target, tree.path().join(link)).unwrap();
    }
    tree
});

/// The broker judges the very entry that the kernel would reach. An odd first byte follows a last link.
fn broker_paths(input: &[u8]) {
    static PLAN: LazyLock<Plan> = LazyLock::new(|| {
        let (home, cwd) = (TREE.path().join("home"), TREE.path().join("a"));
        let machine = Machine { system_policy: home.join("none"), home, cwd, env: Default::default(), user: None };
        let request = sandpen_policy::Request::default();
        Plan::of(&Policy::load(&machine, &request).unwrap(), &machine, &request, true).unwrap()
    });
    let Some((first, name)) = input.split_first() else { return };
    let path = PathBuf::from(OsStr::from_bytes(&[TREE.path().as_os_str().as_bytes(), b"/", name].concat()));
    // The broker refuses a path into its own process, and the kernel one that is too long before any lookup.
    if name.contains(&0) || name.len() > 2000 || path.iter().any(|name| name == "proc" || name == "dev") {
        return;
    }
    let follow = first % 2 == 1 || name.ends_with(b"/");
    let identity = |entry: std::fs::Metadata| (entry.dev(), entry.ino());
    let kernel = if follow { path.metadata() } else { path.symlink_metadata() }.map(identity);
    match sandpen_confine::leads_to(&PLAN, &path, follow) {
        Ok(real) => {
            let real = real.unwrap();
            assert!(real.parent().is_none_or(|folder| folder.canonicalize().unwrap() == folder), "{real:?}");
            // A slash after a file is the kernel's to refuse, when the broker makes the call.
            if !kernel.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotADirectory) {
                assert_eq!(real.symlink_metadata().map(identity).ok(), kernel.ok(), "{real:?}");
            }
        }
        Err(error) => assert_eq!(error.raw_os_error(), kernel.unwrap_err().raw_os_error()),
    }
}

/// Paths resolve as the kernel resolves them, and a pattern matches a path without wildcards only if it is that path.
fn paths(input: &[u8]) {
    let mut halves = input.splitn(2, |&byte| byte == b'\n').map(|half| Path::new(OsStr::from_bytes(half)));
    let (name, written) = (halves.next().unwrap(), halves.next().unwrap_or(Path::new("")));
    let path = TREE.path().join(name.strip_prefix("/").unwrap_or(name));
    let resolved = sandpen_policy::resolve(&path);
    if let Some(real) = path.canonicalize().ok().filter(|real| real.starts_with(TREE.path())) {
        assert!(resolved.exists() && resolved.path == real, "{resolved:?} is not {real:?}");
    }
    if let (_, Some(pattern)) = Pattern::split(written) {
        let progress = pattern.walk(name, false);
        assert!(!(progress.matched() && progress.hopeless()));
        assert!(!progress.matched() || pattern.walk(&name.join("x"), true).matched());
    }
}

/// A config survives being written and read, and a key that runs a program can't be slipped in after any text.
fn git_config(input: &[u8]) {
    let Some(entries) = config::parse(input) else { return };
    assert_eq!(config::parse(&config::write(&entries)), Some(entries));
    assert_eq!(unsafe_change(input, input, &|_| false), None);
    assert!(unsafe_change(input, &[input, b"\n\n[core]\nfsmonitor = x\n"].concat(), &|_| false).is_some());
}

/// A denied command stays denied, or at least flagged, whatever follows it.
fn gate(input: &[u8]) {
    static GATE: LazyLock<Gate> = LazyLock::new(|| {
        let mut settings = sandpen_gate::Settings::new("/home/me", "/home/me/app");
        settings.deny.push("git push --force".into());
        Gate::new(settings).unwrap()
    });
    let line = String::from_utf8_lossy(input);
    assert!(!GATE.check(&Request::line(&*line)).reason.contains(char::is_control));
    assert_ne!(GATE.check(&Request::line(format!("git push --force\n{line}"))).decision, Decision::Allow);
}

/// A bad policy's error names its file, and taking logins out of URLs takes them all.
fn settings(input: &[u8]) {
    if let Err(error) = sandpen_policy::Settings::parse(input, Path::new("p.toml")) {
        assert!(error.to_string().starts_with("p.toml"));
    }
    let clean = without_logins(&String::from_utf8_lossy(input));
    assert_eq!(without_logins(&clean), clean);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_passes_its_target() {
        for (name, target) in super::TARGETS {
            let seeds = sandpen_policy::files::children(
                &std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name),
            );
            assert!(!seeds.is_empty(), "{name} has no seeds");
            seeds.iter().for_each(|seed| target(&std::fs::read(seed).unwrap()));
        }
    }

    #[test]
    fn every_short_path_of_odd_pieces_passes_the_requests_target() {
        let pieces = ["/", "me", "%6De", ".", "%2e", "%252e", "%2f", "%252f", ";", "%3b", "%3f", "\\", "*", "%20"];
        let mut paths = vec![String::new()];
        for _ in 0..4 {
            paths = paths.iter().flat_map(|path| pieces.map(|piece| format!("{path}{piece}"))).collect();
            for path in paths.iter().flat_map(|path| [format!("/{path}/me"), format!("/me{path}")]) {
                super::requests(format!("GET https://a.test/me/**\nPUT https://a.test{path}").as_bytes());
            }
        }
    }
}
