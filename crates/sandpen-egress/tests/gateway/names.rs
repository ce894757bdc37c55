//! The DNS stub, and the other places where a connection names a site.

use std::io::Write;
use std::net::{Ipv4Addr, UdpSocket};

use sandpen_egress::Listener;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};

use crate::rig::*;

fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let mut packet = Packet::new_query(7);
    packet.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

fn ask_dns(rig: &Rig, query: &[u8]) -> (RCODE, Option<Ipv4Addr>) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(query, rig.dns).unwrap();
    let mut reply = [0; 1500];
    let length = socket.recv(&mut reply).unwrap();
    let reply = Packet::parse(&reply[..length]).unwrap();
    let address = reply.answers.first().map(|record| match &record.rdata {
        RData::A(address) => address.address.into(),
        other => panic!("{other:?}"),
    });
    (reply.rcode(), address)
}

#[test]
fn an_allowed_name_gets_an_address_that_leads_to_its_allowed_ports() {
    let (port, other) = (echo_server(), echo_server());
    let rig = Rig::allowing(&[&format!("a.test:{port}")]);
    let stub = ask_dns(&rig, &query("A.test", TYPE::A)).1.unwrap();
    assert_eq!(exchange(rig.connect_directly((stub, port).into()).unwrap(), "hi"), "hi");
    assert_eq!(exchange(rig.tunnel(&stub.to_string(), port), "hi"), "hi");
    assert!(rig.connect_directly((stub, other).into()).is_none());
    assert_eq!(rig.denials(), [format!("a.test:{other}: host not allowed")]);
}

#[test]
fn other_lookups_get_no_answer_and_one_denial() {
    let rig = Rig::allowing(&["a.test"]);
    assert_eq!(ask_dns(&rig, &query("localhost", TYPE::A)), (RCODE::NoError, Some(Ipv4Addr::LOCALHOST)));
    assert_eq!(ask_dns(&rig, &query("a.test", TYPE::TXT)), (RCODE::NoError, None));
    assert_eq!(ask_dns(&rig, &query("b.test", TYPE::A)), (RCODE::NameError, None));
    assert_eq!(ask_dns(&rig, &query("b.test", TYPE::AAAA)), (RCODE::NameError, None));
    assert_eq!(ask_dns(&rig, &query("\x1b[2J.test", TYPE::A)), (RCODE::NameError, None));
    assert_eq!(rig.denials(), ["b.test: host not allowed"]);
}

#[test]
fn a_malformed_query_is_refused_and_the_stub_goes_on() {
    let rig = Rig::allowing(&["a.test"]);
    let good = query("a.test", TYPE::A);
    let pointer_loop = [&good[..12], b"\xc0\x0c\x00\x01\x00\x01"].concat();
    for bad in (2..good.len()).map(|end| &good[..end]).chain([&pointer_loop[..]]) {
        assert_eq!(ask_dns(&rig, bad).0, RCODE::FormatError);
    }
    let (socket, over_tcp) = listen();
    rig.gateway.serve(Listener::DnsTcp(socket)).unwrap();
    assert!(exchange(connect(over_tcp), [&[0, good.len() as u8], &good[..]].concat()).ends_with("\x7fM\0\x01"));
}

#[test]
fn each_request_must_name_the_site_that_was_dialled() {
    let (rig, (port, heads)) = (Rig::allowing(&["a.test:*", "b.test:*"]), http_server(OK));
    let honest = "GET / HTTP/1.1\r\nHost: A.test.\r\n\r\n";
    for fronted in [
        "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
        "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "CONNECT b.test:443 HTTP/1.1\r\n\r\n",
    ] {
        let replies = exchange(rig.tunnel("a.test", port), [honest, fronted].concat());
        assert!(replies.starts_with("HTTP/1.1 200") && replies.contains("HTTP/1.1 403"), "{replies}");
    }
    assert!(rig.ask(format!("GET http://a.test:{port}/ HTTP/1.1\r\nHost: b.test\r\n\r\n")).starts_with("HTTP/1.1 403"));
    assert_eq!(heads.try_iter().collect::<Vec<_>>(), [honest; 4]);
}

#[test]
fn a_request_that_arrives_byte_by_byte_is_checked_all_the_same() {
    let (rig, (port, heads)) = (Rig::allowing(&["a.test:*"]), http_server(OK));
    for (host, status) in [("a.test", "HTTP/1.1 200"), ("b.test", "HTTP/1.1 403")] {
        let mut stream = rig.tunnel("a.test", port);
        for byte in format!("\r\nGET / HTTP/1.1\r\nHost: {host}\r\n\r\n").bytes() {
            stream.write_all(&[byte]).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert!(read_head(&mut stream).starts_with(status));
    }
    assert_eq!(heads.try_iter().count(), 1);
}

#[test]
fn a_tls_server_name_must_be_the_site_that_was_dialled_however_the_hello_is_cut() {
    let (rig, port) = (Rig::allowing(&["a.test:*", "b.test:*"]), echo_server());
    for (name, gets_through) in [("a.test", true), ("b.test", false)] {
        let mut hello = Vec::new();
        tls_client(name, None).write_tls(&mut hello).unwrap();
        let records = hello[5..].chunks(20).flat_map(|part| [&[0x16, 3, 1, 0, part.len() as u8], part].concat());
        for bytes in [records.collect(), hello] {
            let echoed = exchange(rig.tunnel("a.test", port), bytes);
            assert_eq!(echoed.len() > 100, gets_through, "{name}");
        }
    }
    assert!(rig.denials()[0].contains("TLS server name names another site"));
}

#[test]
fn a_port_of_localhost_may_go_by_other_local_names_and_by_allowed_ones() {
    let (port, _heads) = http_server(OK);
    let rig = Rig::allowing(&[&format!("localhost:{port}"), "a.test:*", "web.localhost:*"]);
    let reply = |host| exchange(rig.tunnel("localhost", port), format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"));
    for host in ["app.localhost", "0.0.0.0", "a.test"] {
        assert!(reply(host).ends_with("hello"), "{host}");
    }
    assert!(reply("b.test").ends_with(&format!("--allow-host b.test:{port}\n")));
    assert!(rig.ask(get("web.localhost", port, "")).ends_with("hello"));
    let fronted = "GET / HTTP/1.1\r\nHost: app.localhost\r\n\r\n";
    assert!(exchange(rig.tunnel("a.test", port), fronted).starts_with("HTTP/1.1 403"));
}
