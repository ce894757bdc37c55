//! Chaining to the launcher's proxy.

use std::io::Write;

use sandpen_egress::Listener;
use sandpen_policy::hosts::requests::Permit;

use crate::rig::*;

/// `user:p@ssword`
const LOGIN: &str = "dXNlcjpwQHNzd29yZA==";

fn behind(variables: &[(&str, String)]) -> Rig {
    let launcher = variables.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    Rig::with(&["a.test:*", "localhost:*"], |config| config.launcher = launcher)
}

#[test]
fn a_tunnel_goes_through_the_proxy_with_its_password() {
    let (proxy, heads) = http_server("HTTP/1.0 200 OK\r\n\r\nbanner\n");
    let rig = behind(&[("HTTPS_PROXY", format!("http://user:p%40ssword@127.0.0.1:{proxy}/"))]);
    assert_eq!(read_until(&mut rig.tunnel("a.test", 22), "\n"), "banner\n");
    let head = heads.recv().unwrap();
    assert!(head.starts_with("CONNECT a.test:22 ") && head.contains(LOGIN), "{head}");
    assert!(rig.ask("CONNECT b.test:22 HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 403"));
    assert!(heads.try_recv().is_err());
}

#[test]
fn plain_http_is_forwarded_and_an_error_page_does_not_show_the_password() {
    let (proxy, heads) = http_server(format!("HTTP/1.1 503 No\r\nContent-Length: {}\r\n\r\n{LOGIN}", LOGIN.len()));
    let rig = behind(&[("http_proxy", format!("user:p%40ssword@127.0.0.1:{proxy}"))]);
    let in_tunnel = exchange(rig.tunnel("a.test", 80), "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
    for reply in [in_tunnel, rig.ask(get("a.test", 80, ""))] {
        assert!(reply.starts_with("HTTP/1.1 503") && !reply.contains(LOGIN), "{reply}");
        let head = heads.recv().unwrap();
        assert!(head.starts_with("GET http://a.test/ ") && head.contains(LOGIN), "{head}");
    }
}

#[test]
fn no_proxy_and_localhost_go_straight() {
    let ((proxy, heads), port) = (http_server("HTTP/1.0 403 No\r\n\r\n"), echo_server());
    let with = |list: String| behind(&[("ALL_PROXY", format!("http://127.0.0.1:{proxy}")), ("NO_PROXY", list)]);
    for list in ["*".to_owned(), "x.test, .A.test".to_owned(), "test".to_owned(), format!("a.test:{port}")] {
        let rig = with(list);
        assert_eq!(exchange(rig.tunnel("a.test", port), "hi"), "hi");
    }
    let rig = with("a.test:1,xa.test".to_owned());
    assert_eq!(exchange(rig.tunnel("localhost", port), "hi"), "hi");
    assert!(rig.ask(format!("CONNECT a.test:{port} HTTP/1.1\r\n\r\n")).contains("it answered 403"));
    assert_eq!(heads.try_iter().count(), 1);
}

#[test]
fn a_tunnel_whose_rule_for_requests_goes_while_it_is_dialled_carries_nothing() {
    for is_whole in [false, true] {
        let (listener, proxy) = listen();
        let launcher = [("HTTPS_PROXY".into(), format!("http://{proxy}"))].into();
        let rig = Rig::with(if is_whole { &["a.test"] } else { &[] }, |config| config.launcher = launcher);
        let permit = Permit::download(&"a.test".parse().unwrap());
        rig.gateway.grant_requests(permit.clone()).unwrap();
        let mut client = connect(rig.proxy);
        client.write_all(b"CONNECT a.test:443 HTTP/1.1\r\n\r\n").unwrap();
        let mut server = listener.accept().unwrap().0;
        read_head(&mut server);
        rig.gateway.revoke_requests(&permit);
        server.write_all(b"HTTP/1.0 200 OK\r\n\r\n").unwrap();
        read_head(&mut client);
        client.write_all(b"\0data\n").unwrap();
        assert_eq!(read_until(&mut server, "\n"), if is_whole { "\0data\n" } else { "" });
    }
}

#[test]
fn a_socks5_proxy_works_too() {
    let (outer, (socket, proxy), port) = (Rig::allowing(&["a.test:*"]), listen(), echo_server());
    outer.gateway.serve(Listener::Proxy { socket, token: Some("token".into()) }).unwrap();
    let rig = behind(&[("all_proxy", format!("socks5h://x:token@{proxy}"))]);
    let mut stream = rig.tunnel("a.test", port);
    stream.write_all(b"hi\n").unwrap();
    assert_eq!(read_until(&mut stream, "\n"), "hi\n");
    assert_eq!(outer.events.lock().unwrap().len(), 1);
}

#[test]
fn a_proxy_that_cannot_be_used_is_never_bypassed() {
    let (port, heads) = http_server(OK);
    let reply = behind(&[("HTTP_PROXY", "ftp://user:password@a.test".to_owned())]).ask(get("a.test", port, ""));
    assert!(reply.contains("HTTP_PROXY") && !reply.contains("password"), "{reply}");
    assert!(heads.try_recv().is_err());
}
