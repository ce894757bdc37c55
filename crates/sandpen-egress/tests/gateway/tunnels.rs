//! Bytes get through whole by each way in, and only to what is allowed.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::{Arc, mpsc};

use sandpen_egress::{Event, Listener};

use crate::rig::*;

#[test]
fn many_large_streams_at_once_arrive_whole_and_half_closed() {
    let (rig, port) = (Rig::allowing(&["a.test:*"]), echo_server());
    std::thread::scope(|scope| {
        for seed in 0..12u32 {
            let stream = rig.tunnel("a.test", port);
            let sent: Vec<u8> = (0..2_000_000u32).map(|index| (index * (seed + 1) / 7) as u8).collect();
            let (mut writer, copy) = (stream.try_clone().unwrap(), sent.clone());
            scope.spawn(move || writer.write_all(&copy).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap());
            scope.spawn(move || {
                let mut received = Vec::new();
                (&stream).read_to_end(&mut received).unwrap();
                assert!(received == sent);
            });
        }
    });
}

#[test]
fn a_message_that_could_begin_a_request_still_gets_its_answer() {
    let (rig, port) = (Rig::allowing(&["a.test:*"]), echo_server());
    for message in ["ping", "GET key", "\x16"] {
        let mut stream = rig.tunnel("a.test", port);
        stream.write_all(message.as_bytes()).unwrap();
        assert_eq!(read_until(&mut stream, message), message);
    }
}

#[test]
fn a_server_may_speak_first() {
    let port = serve(|mut stream| stream.write_all(b"220 ready\r\n").unwrap());
    let rig = Rig::allowing(&["a.test:*"]);
    assert_eq!(read_rest(&mut rig.tunnel("a.test", port)), "220 ready\r\n");
}

#[test]
fn socks5_reaches_an_allowed_name_and_refuses_another() {
    let (rig, port) = (Rig::allowing(&["a.test:*"]), echo_server());
    let ask = |name: &str| {
        rig.ask([b"\x05\x01\x00\x05\x01\x00\x03\x06", name.as_bytes(), &port.to_be_bytes(), b"hi"].concat())
    };
    assert_eq!(ask("a.test"), "\x05\x00\x05\x00\x00\x01\0\0\0\0\0\0hi");
    assert!(ask("b.test").starts_with("\x05\x00\x05\x02"));
}

#[test]
fn a_refusal_names_the_host_and_the_fix_and_a_grant_lifts_it() {
    let (rig, (port, heads)) = (Rig::allowing(&["a.test"]), http_server(OK));
    for request in [get("b.test", port, ""), format!("CONNECT b.test:{port} HTTP/1.1\r\n\r\n")] {
        let reply = rig.ask(request);
        assert!(reply.starts_with("HTTP/1.1 403") && reply.contains(&format!("--allow-host b.test:{port}")), "{reply}");
    }
    assert!(heads.try_recv().is_err());
    rig.gateway.grant("b.test:*".parse().unwrap()).unwrap();
    assert!(rig.ask(get("b.test", port, "")).ends_with("hello"));
    assert!(rig.events.lock().unwrap().contains(&Event::Grant { target: "b.test:*".into() }));
}

#[test]
fn a_token_keeps_others_off_the_proxy_and_away_from_servers() {
    let (rig, (port, heads), (socket, proxy)) = (Rig::allowing(&["a.test:*"]), http_server(OK), listen());
    rig.gateway.serve(Listener::Proxy { socket, token: Some("token".into()) }).unwrap();
    for login in ["", "Proxy-Authorization: Basic eDp3cm9uZw==\r\n"] {
        assert!(exchange(connect(proxy), get("a.test", port, login)).starts_with("HTTP/1.1 407"));
        let tunnel = format!("CONNECT a.test:{port} HTTP/1.1\r\n{login}\r\n");
        assert!(exchange(connect(proxy), tunnel).starts_with("HTTP/1.1 407"));
    }
    assert_eq!(exchange(connect(proxy), b"\x05\x01\x00"), "\x05\u{fffd}");
    assert_eq!(exchange(connect(proxy), b"\x05\x01\x02\x01\x01x\x05wrong"), "\x05\x02\x01\x01");
    assert_eq!(exchange(connect(proxy), b"\x05\x01\x02\x01\x01x\x05token"), "\x05\x02\x01\x00");
    let login = "Proxy-Authorization: Basic eDp0b2tlbg==\r\n";
    assert!(exchange(connect(proxy), get("a.test", port, login)).ends_with("hello"));
    assert!(!heads.recv().unwrap().contains("eDp0"));
}

#[test]
fn the_direct_listener_relays_only_what_was_announced() {
    let (port, other) = (echo_server(), echo_server());
    let rig = Rig::allowing(&[&format!("localhost:{port}")]);
    assert_eq!(exchange(rig.connect_directly((Ipv4Addr::LOCALHOST, port).into()).unwrap(), "hi"), "hi");
    assert_eq!(exchange(connect(rig.direct), "hi"), "");
    assert!(rig.connect_directly((Ipv4Addr::LOCALHOST, other).into()).is_none());
    assert!(rig.denials().is_empty(), "the sandbox's own loopback is no denial");
}

#[test]
fn a_transparent_listener_judges_the_address_that_was_dialled() {
    let (rig, (socket, address)) = (Rig::allowing(&["a.test"]), listen());
    rig.gateway.serve(Listener::Transparent(socket)).unwrap();
    let reply = exchange(connect(address), "GET / HTTP/1.1\r\n\r\n");
    assert!(reply.starts_with("HTTP/1.1 403") && reply.contains(&format!("localhost:{}", address.port())), "{reply}");
}

#[test]
fn a_published_port_leads_to_a_socket_of_the_back_ends_making() {
    let (rig, port, (socket, published)) = (Rig::allowing(&[]), echo_server(), listen());
    let inside = Arc::new(|address| {
        socket2::Socket::new(socket2::Domain::for_address(address), socket2::Type::STREAM, None).map(TcpStream::from)
    });
    rig.gateway.serve(Listener::Published { socket, port, inside }).unwrap();
    assert_eq!(exchange(connect(published), "hi"), "hi");
}

#[test]
fn a_connection_that_cannot_be_recorded_carries_nothing() {
    let (port, heads) = http_server(OK);
    let rig =
        Rig::with(&["a.test:*"], |config| config.observer = Arc::new(|_| Err(std::io::Error::other("disk full"))));
    assert!(rig.ask(get("a.test", port, "")).contains("disk full"));
    assert!(heads.try_recv().is_err());
}

#[test]
fn finishing_delivers_the_last_words_and_dropping_closes_all() {
    let (heard, words) = mpsc::channel();
    let port = serve(move |mut stream| heard.send(read_rest(&mut stream)).unwrap());
    let rig = Rig::allowing(&["localhost:*"]);
    rig.connect_directly((Ipv4Addr::LOCALHOST, port).into()).unwrap().write_all(b"last words\n").unwrap();
    rig.gateway.finish();
    assert_eq!(words.recv_timeout(PATIENCE).unwrap(), "last words\n");

    let rig = Rig::allowing(&["a.test:*"]);
    let mut open = rig.tunnel("a.test", port);
    drop(rig);
    assert_eq!(read_rest(&mut open), "");
}

#[test]
fn last_words_wait_for_a_slow_server_and_are_never_lost_in_silence() {
    for (seconds, arrive) in [(1, true), (20, false)] {
        let ((heard, counts), (go, wait)) = (mpsc::channel(), mpsc::channel());
        let wait = std::sync::Arc::new(std::sync::Mutex::new(wait));
        let port = serve(move |mut stream| {
            let () = wait.lock().unwrap().recv().unwrap();
            std::thread::sleep(std::time::Duration::from_secs(seconds));
            let _ = heard.send(read_rest(&mut stream).len());
        });
        let rig = Rig::allowing(&["a.test:*"]);
        let mut client = rig.tunnel("a.test", port);
        client.set_write_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
        let sent: usize = std::iter::from_fn(|| client.write(&[0; 1 << 16]).ok()).sum();
        drop(client);
        go.send(()).unwrap();
        rig.gateway.finish();
        let is_denial = |event: &_| matches!(event, sandpen_egress::Event::Denial { .. });
        assert_eq!(rig.events.lock().unwrap().iter().any(is_denial), !arrive);
        assert!(!arrive || counts.recv_timeout(PATIENCE).unwrap() == sent);
    }
}
