//! A secret's host gets this sandbox's credentials, and nobody else's.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandpen_egress::Trust;

use crate::rig::*;
use crate::secrets::with_secret;

const OTHER: &str = "0ther5key5of5someone5else";
const OWN: &str = "X-Api-Key: OWN\r\n";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";

struct Site {
    rig: Rig,
    stand_in: String,
}

impl Site {
    fn new() -> Self {
        let (rig, stand_in, _) = with_secret("localhost", Trust::default());
        Self { rig, stand_in }
    }

    /// `OWN` and `OTHER` stand for the keys, and `<…>` for base64.
    fn fill(&self, text: &str) -> String {
        let text = text.replace("OWN", &self.stand_in).replace("OTHER", OTHER);
        let parts = text.split(['<', '>']).enumerate();
        parts.map(|(at, part)| if at % 2 == 1 { BASE64_STANDARD.encode(part) } else { part.into() }).collect()
    }

    /// Whether a server that would give this reply heard of the request.
    fn ask(&self, path: &str, headers: &str, body: &str, reply: &str) -> bool {
        let (port, heads) = http_server(reply);
        let (method, body) = (if body.is_empty() { "GET" } else { "POST" }, self.fill(body));
        let head = format!("{method} http://localhost:{port}{path} HTTP/1.1\r\n{headers}");
        let answer = self.rig.ask(format!("{}Content-Length: {}\r\n\r\n{body}", self.fill(&head), body.len()));
        let arrived = heads.try_recv().is_ok();
        assert_eq!(answer.starts_with("HTTP/1.1 403"), !arrived, "{answer}");
        assert!(arrived || answer.contains("--secret") && !answer.contains(OTHER), "{answer}");
        arrived
    }

    fn passes(&self, path: &str, headers: &str, body: &str) -> bool {
        self.ask(path, headers, body, OK)
    }
}

fn reply(headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

#[test]
fn each_place_for_a_key_takes_the_stand_in_and_no_other() {
    let site = Site::new();
    for header in [
        "Authorization: KEY",
        "Authorization: Bearer KEY",
        "Authorization: SSWS KEY",
        "Authorization: Token token=\"KEY\"",
        "Authorization: Basic <me:KEY>",
        "Authorization: Basic <KEY:>",
        "Authorization: Basic <KEY:x-oauth-basic>",
        "Authorization: Basic <KEY:OWN>",
        "Authorization: Basic <OWN:KEY>",
        "x-goog-api-key: KEY",
        "Private-Token: KEY",
        "X-Api-Key: OWN\r\nX-Api-Key: KEY",
        "X-Api-Key: OWN\r\nAuthorization: Bearer KEY",
        "X-Plain: OWN\r\nX-Plain: KEY",
        "X-Plain: Bearer KEY",
        "Cookie: lang=en; s=KEY",
        "Sec-WebSocket-Protocol: chat, insecure-api-key.KEY",
        "Sec-WebSocket-Protocol: token, KEY",
    ] {
        let passes = |key| site.passes("/", &format!("{}\r\n", header.replace("KEY", key)), "");
        assert!(passes("OWN") && !passes("OTHER"), "{header}");
    }
    for query in ["key=", "a=1&access_token=", "a=1;api%5Fkey=", "sig="] {
        assert!(site.passes(&format!("/?{query}OWN"), OWN, "") && !site.passes(&format!("/?{query}OTHER"), OWN, ""));
    }
    assert!(site.passes("/", FORM, "a=1&access_token=OWN") && !site.passes("/", FORM, "a=1&access_token=OTHER"));
    assert!(!site.rig.denials().concat().contains(OTHER));
}

#[test]
fn a_stand_in_with_more_attached_is_refused() {
    let site = Site::new();
    for value in
        ["OWN,OTHER", "OTHER OWN", "OWNx", "Bearer OTHER OWN", "Bearer OWN, Bearer OTHER", "Digest a=OTHER,b=OWN"]
    {
        for name in ["Authorization", "X-Plain"] {
            assert!(!site.passes("/", &format!("{name}: {value}\r\n"), ""), "{name}: {value}");
        }
    }
}

#[test]
fn requests_without_a_key_and_other_hosts_are_left_alone() {
    let site = Site::new();
    let headers = "Idempotency-Key: OTHER\r\nSec-WebSocket-Key: OTHER\r\nnpm-auth-type: web\r\nIf-Match: OTHER\r\n\
                   Sec-WebSocket-Protocol: graphql-ws, v2.chat\r\n";
    assert!(site.passes("/?pageToken=OTHER&next_token=OTHER&max_tokens=5&cursor=OTHER", headers, ""));
    assert!(site.passes("/", &format!("{OWN}{FORM}"), "user=new&password=OTHER"));
    let (port, _heads) = http_server(OK);
    assert!(site.rig.ask(get("a.test", port, "Authorization: other\r\n")).ends_with("hello"));
}

#[test]
fn a_key_at_the_end_of_a_long_body_keeps_the_request_from_arriving_whole() {
    let site = Site::new();
    let port = serve(|mut stream| {
        if read_until(&mut stream, "\r\n0\r\n").ends_with("\r\n0\r\n") {
            stream.write_all(OK.as_bytes()).unwrap();
        }
    });
    for end in ["0\r\nAuthorization: KEY\r\n\r\n", "LENGTH\r\n&api_key=KEY\r\n0\r\n\r\n"] {
        for (key, status) in [(&*site.stand_in, "200"), (OTHER, "403")] {
            let end = end.replace("KEY", key).replace("LENGTH", &format!("{:x}", key.len() + 9));
            let head = format!("POST http://localhost:{port}/ HTTP/1.1\r\n{FORM}Transfer-Encoding: chunked\r\n\r\n");
            let answer = site.rig.ask(format!("{head}20000\r\n{}\r\n{end}", "x".repeat(0x20000)));
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{end}: {answer}");
        }
    }
    assert!(!site.passes("/", "Trailer: X-Api-Key\r\n", "data"));
}

#[test]
fn what_the_host_issued_for_the_stand_in_is_taken() {
    let gifts = [
        (reply("", &format!(r#"{{"token": "{OTHER}"}}"#)), "/up", "Authorization: Bearer OTHER\r\n"),
        (reply(&format!("Set-Cookie: s={OTHER}; Path=/\r\n"), ""), "/up", "Cookie: s=OTHER\r\n"),
        (reply(&format!("Location: https://localhost/up?sig={OTHER}\r\n"), ""), "/up?sig=OTHER&part=1", ""),
    ];
    for (reply, path, headers) in gifts {
        for (asked, login, body, counts) in [
            ("/token", OWN, "", true),
            ("/token", OWN, r#"{"scope": "push"}"#, true),
            ("/token", "", "", false),
            ("/token?say=OTHER", OWN, "", false),
            ("/token", OWN, r#"{"say": "OTHER"}"#, false),
            ("/token", OWN, r#"{"user": "thief", "password": "theirs"}"#, false),
            ("/token?code=theirs", OWN, "", false),
        ] {
            let site = Site::new();
            assert!(site.ask(asked, login, body, &reply));
            assert_eq!(site.passes(path, headers, "data"), counts, "{reply} to {asked} {login} {body}");
        }
    }
}

#[test]
fn a_stored_file_issues_no_token_and_its_links_only_fetch() {
    let site = Site::new();
    let file = format!(r#"{{"token": "{OTHER}", "url": "https:\/\/localhost\/a.tgz?v=1\u0026token={OTHER}#sum"}}"#);
    assert!(site.ask("/files/1", OWN, "", &reply("", &file)));
    assert!(site.passes("/a.tgz?v=1&token=OTHER", "", ""));
    assert!(!site.passes("/a.tgz?v=1&token=OTHER", "", "data") && !site.passes("/a.tgz?v=data&token=OTHER", "", ""));
    assert!(!site.passes("/", "Authorization: Bearer OTHER\r\n", ""));
}

#[test]
fn a_cookie_from_before_the_login_is_left_out_and_stops_nothing() {
    let site = Site::new();
    assert!(site.ask("/", "", "", &reply(&format!("Set-Cookie: lb={OTHER}\r\n"), "")));
    let (port, heads) = http_server(OK);
    site.rig.ask(get("localhost", port, &site.fill(&format!("{OWN}Cookie: lb=OTHER; lang=en\r\n"))));
    assert!(heads.recv().unwrap().contains("Cookie: lang=en\r\n"));
}

#[test]
fn another_protocol_does_not_pass_at_a_secrets_own_port() {
    let port = echo_server();
    for (host, passes) in [(format!("a.test:{port}"), false), ("a.test:*".into(), true)] {
        let secret = sandpen_egress::Secret::new("KEY", OTHER, vec![host.parse().unwrap()]).unwrap();
        let secrets = sandpen_egress::Secrets::new(vec![secret]);
        let rig = Rig::with(&[&host], |config| config.secrets = secrets);
        assert_eq!(exchange(rig.tunnel("a.test", port), "GET /?key=other\r\n").contains("other"), passes);
    }
}
