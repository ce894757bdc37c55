//! The user's own login under a profile: stand-ins inside, and renewals that keep the login outside working.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::common::{Pen, SECRET};
use crate::support::python;

const ACME: [&str; 2] = ["--profile", "acme"];
const LOGIN: &str = "~/.acme/auth.json";

/// It repeats each token that it is sent, and notes each request.
struct Service {
    pen: Pen,
    port: u16,
    heard: Arc<Mutex<Vec<String>>>,
}

fn answer(mut stream: &TcpStream, notes: &Mutex<Vec<String>>) {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(first) = head.first() else { return };
    let pairs = || head.iter().filter_map(|line| line.split_once(": "));
    let value = |name| pairs().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let mut said = value("authorization").unwrap_or_default().to_owned();
    reader.take(value("content-length").map_or(0, |length| length.parse().unwrap())).read_to_string(&mut said).unwrap();
    let renewed = json!({"access_token": "second-access", "refresh_token": "second-refresh", "expires_in": 9000});
    let status = if said.contains("stranger") { "400 Bad Request" } else { "200 OK" };
    let answer = if first.contains("/token") && status == "200 OK" { renewed.to_string() } else { said.clone() };
    notes.lock().unwrap().push(said);
    let _ =
        write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{answer}", answer.len());
}

impl Service {
    fn new() -> Self {
        let (pen, listener) = (Pen::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (port, heard) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let notes = heard.clone();
        std::thread::spawn(move || {
            for (stream, notes) in listener.incoming().flatten().zip(std::iter::repeat(notes)) {
                std::thread::spawn(move || answer(&stream, &notes));
            }
        });
        let profile = format!(
            "[state.acme]\nfolder = '~/.acme'\nvariable = 'ACME_HOME'\nlogins = ['auth.json']\n\
             [state.acme.tokens.'auth.json'.'main.access']\nhosts = ['localhost:{port}']\n\
             requests = ['* http://localhost:{port}/api/**']\n\
             renewal = {{ host = 'localhost:{port}', path = '/token', token = 'refresh', expiry = 'expires' }}"
        );
        pen.put("~/.config/sandpen/profiles/acme.toml", profile);
        Self { pen, port, heard }
    }

    fn log_in(&self) {
        let main = json!({"access": SECRET, "refresh": "first-refresh", "expires": 1, "plan": "max"});
        self.pen.put(LOGIN, json!({"main": main, "other": {"key": "other-key"}}).to_string());
    }

    fn agent(&self, steps: &str) -> String {
        python(&format!(
            "import json, os, urllib.request as r
login = json.load(open(os.environ['ACME_HOME'] + '/auth.json'))['main']; print(login)
def send(path, data, headers): print(r.urlopen(r.Request('http://localhost:{}' + path, data, headers)).read())
def call(token=login['access'], path='/api/a'): send(path, None, {{'Authorization': 'Bearer ' + token}})
def renew(token=login['refresh'], client='me'):
    send('/token', f'scope=less&client_id={{client}}&refresh_token={{token}}'.encode(), {{}})
{steps}",
            self.port
        ))
    }

    fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

#[test]
fn a_login_is_used_and_renewed_but_never_seen() {
    let service = Service::new();
    service.log_in();
    let pen = &service.pen;
    let done = pen.run(&service.agent("call(); renew(); renew(); call()"), &ACME);
    assert!(done.says("without the login other").ok().contains("max"), "{done}");
    assert!(![SECRET, "first-refresh", "second-", "other-key"].iter().any(|real| done.shows(real)), "{done}");
    let renewal = "grant_type=refresh%5Ftoken&refresh_token=first%2Drefresh&client_id=me";
    assert_eq!(service.heard(), [&format!("Bearer {SECRET}"), renewal, "Bearer second-access"]);
    let after: Value = serde_json::from_str(&pen.read(LOGIN)).unwrap();
    assert_eq!([&after["main"]["refresh"], &after["other"]["key"]], ["second-refresh", "other-key"]);
    assert!(after["main"]["expires"].as_u64() > Some(1 << 40));
    assert_eq!(pen.host("ls -A ~/.acme"), "auth.json");
    pen.denied("cat ~/.acme/auth.json", &["--profile", "acme", "--mode", "assistant"]);
}

#[test]
fn a_command_that_watches_the_logins_folder_sees_no_token_of_a_renewal() {
    let service = Service::new();
    service.log_in();
    let pen = &service.pen;
    pen.put("~/.acme/notes", "readable");
    let inode = || pen.path(LOGIN).metadata().unwrap().ino();
    let before = inode();
    let watch = "import contextlib, pathlib, threading
renewing, seen = threading.Thread(target=renew), set(); renewing.start()
while renewing.is_alive() or not seen:
    for file in (pathlib.Path.home() / '.acme').iterdir():
        with contextlib.suppress(OSError): seen.add(file.read_text())
print(seen)";
    let done = pen.run(&service.agent(watch), &["--profile", "acme", "--mode", "assistant"]);
    assert!(done.ok().contains("readable") && !done.shows("second-"), "{done}");
    assert!(pen.read(LOGIN).contains("second-refresh") && inode() == before);
}

#[test]
fn a_refusal_that_quotes_the_renewal_shows_no_token() {
    let service = Service::new();
    service.log_in();
    let refused = "try: renew(client='stranger')\nexcept OSError as refusal: print(refusal.read())";
    let shown = service.pen.ok(&service.agent(refused), &ACME);
    assert!(shown.contains("client_id=stranger") && !shown.contains("first"), "{shown}");
}

#[test]
fn no_token_is_spent_while_the_login_cannot_be_written() {
    let service = Service::new();
    service.log_in();
    service.pen.host("chmod 400 ~/.acme/auth.json");
    let is_root = service.pen.host("id -u") == "0";
    service.pen.run(&service.agent("renew()"), &ACME).exits(if is_root { 0 } else { 1 });
    assert_eq!(service.heard().len(), usize::from(is_root));
}

#[test]
fn a_lent_login_has_no_other_beside_it_and_goes_only_to_its_paths() {
    let service = Service::new();
    service.log_in();
    service.pen.run(&service.agent("call('somebody-elses-1234')"), &ACME).exits(1).says("not this sandbox's");
    service.pen.run(&service.agent("renew('somebody-elses-1234')"), &ACME).exits(1).says("log in outside");
    service.pen.run(&service.agent("call(path='/chats')"), &ACME).exits(1).says("not for this request");
    assert!(service.heard().is_empty());
}

#[test]
fn a_login_from_inside_comes_back_when_none_is_lent() {
    let service = Service::new();
    let (pen, show) = (&service.pen, r#"cat "$ACME_HOME/auth.json""#);
    let own = json!({"main": {"access": "made-inside"}, "tool": {"key": "also-inside"}}).to_string();
    pen.ok(&format!(r#"echo '{own}' > "$ACME_HOME/auth.json""#), &ACME);
    service.log_in();
    let lent = pen.ok(show, &ACME);
    assert!(lent.contains("also-inside") && !lent.contains("made-inside"), "{lent}");
    pen.put(LOGIN, "{");
    let again = pen.run(show, &ACME).says("not JSON").ok();
    assert_eq!(serde_json::from_str::<Value>(&again).unwrap(), serde_json::from_str::<Value>(&own).unwrap());
}

#[test]
fn a_link_in_place_of_the_agents_login_is_not_followed() {
    let service = Service::new();
    service.log_in();
    let pen = &service.pen;
    pen.put("~/Documents/keys.json", json!({"mine": {"key": "private-words"}}).to_string());
    pen.ok(r#"ln -sf ~/Documents/keys.json "$ACME_HOME/auth.json""#, &ACME);
    let shown = pen.ok(r#"cat "$ACME_HOME/auth.json""#, &ACME);
    assert!(shown.contains("max") && !shown.contains("private-words"), "{shown}");
    assert!(!pen.read("~/Documents/keys.json").contains("max"));
}

#[test]
fn a_lock_holds_against_a_login() {
    let service = Service::new();
    service.log_in();
    service.pen.put("~/.config/sandpen/policy.toml", "locked = ['network.allow']");
    service.pen.run(&service.agent("call()"), &ACME).exits(1).says("`network.allow` is locked");
    assert!(service.heard().is_empty());
}
