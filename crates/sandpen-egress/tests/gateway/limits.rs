//! Slow, oversized and malformed input is refused, and other connections go on.

use std::io::Write;

use crate::rig::*;

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let (rig, (port, heads)) = (Rig::allowing(&["a.test:*"]), http_server(OK));
    let huge = format!("X: {}\r\n", "x".repeat(200_000));
    for (request, status) in [
        ("nonsense\0\r\n\r\n".to_owned(), "400"),
        ("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n".to_owned(), "400"),
        (get("0x7f.1", port, ""), "400"),
        (format!("CONNECT a.test:{port}/x HTTP/1.1\r\n\r\n"), "400"),
        (format!("CONNECT b.test@a.test:{port} HTTP/1.1\r\n\r\n"), "400"),
        (format!("CONNECT {}a.test:{port} HTTP/1.1\r\n\r\n", "a.".repeat(200)), "400"),
        (format!("CONNECT a.test:{port} HTTP/1.1\r\n{huge}\r\n"), "431"),
        (get("a.test", port, &huge), "431"),
        (get("a.test", port, &"X: x\r\n".repeat(300)), "431"),
    ] {
        let reply = rig.ask(&request);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{request:.60}: {reply}");
    }
    assert!(heads.try_recv().is_err());
    assert!(rig.ask(get("a.test", port, "")).ends_with("hello"));
}

#[test]
fn a_malformed_handshake_reaches_no_server() {
    let (rig, port) = (Rig::allowing(&["a.test:*"]), echo_server());
    for hello in [&b"\x16\x03\x01\x00\x08\x01\x00\x00\x04junk"[..], b"\x16\x03\x01\x00\x08\x01\xff\xff\xffjunk"] {
        assert_eq!(exchange(rig.tunnel("a.test", port), hello), "\x15\x03\x03\x00\x02\x021");
    }
}

#[test]
fn stalled_clients_are_closed_while_others_are_served() {
    let (rig, port) = (Rig::allowing(&["a.test:*"]), echo_server());
    let mut idle = rig.tunnel("a.test", port);
    let starts =
        ["", "CONNECT a.te", "GET http://a.te", "PRI * HT", "\x05\x01"].map(|start| (connect(rig.proxy), start));
    let in_tunnels = ["GET / HTTP/1.1\r\nHo", "\x16\x03\x01\x02"].map(|start| (rig.tunnel("a.test", port), start));
    let mut stalled: Vec<_> = starts.into_iter().chain(in_tunnels).collect();
    for (stream, start) in &mut stalled {
        stream.write_all(start.as_bytes()).unwrap();
    }
    assert_eq!(exchange(rig.tunnel("a.test", port), "hi"), "hi");
    for (stream, _) in &mut stalled {
        assert!(!read_rest(stream).contains("200"));
    }
    idle.write_all(b"still here\n").unwrap();
    assert_eq!(read_until(&mut idle, "\n"), "still here\n");
}

#[test]
fn a_connection_past_the_limit_is_closed_and_reported() {
    let (rig, port) = (Rig::with(&["a.test:*"], |config| config.max_connections = 2), echo_server());
    let [first, _second] = [(); 2].map(|()| rig.tunnel("a.test", port));
    assert_eq!(read_rest(&mut connect(rig.proxy)), "");
    assert_eq!(rig.denials(), ["the gateway: too many connections at once"]);
    assert_eq!(exchange(first, "hi"), "hi");
}
