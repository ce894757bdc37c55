//! Headers about one connection end at the gateway.

use std::io::Write;

use crate::rig::*;

#[test]
fn what_connection_names_is_passed_on_in_neither_direction() {
    let hops = "Connection: x-one , X-Two\r\nConnection: x-late,content-length\r\nX-One: hop\r\nX-Two: hop\r\n\
                Keep-Alive: hop\r\nProxy-Authenticate: hop\r\nTE: hop, trailers\r\nX-Kept: kept\r\n";
    let (port, heads) = http_server(format!(
        "HTTP/1.1 200 OK\r\n{hops}Trailer: X-Late, X-Last\r\nTransfer-Encoding: chunked\r\n\r\n\
         0\r\nX-Late: hop\r\nX-Last: last\r\n\r\n"
    ));
    let reply = Rig::allowing(&["a.test:*"]).ask(get("a.test", port, &hops.replace("hop, trailers", "trailers, hop")));
    for message in [&heads.recv().unwrap(), &reply] {
        assert!(!message.contains("hop") && message.contains("X-Kept: kept"), "{message}");
    }
    assert!(reply.contains("last"), "{reply}");
}

#[test]
fn an_upgrade_goes_through_without_the_other_headers_that_connection_names() {
    let headers = "Connection: Upgrade, X-One\r\nUpgrade: websocket\r\nX-One: hop\r\n";
    let (port, heads) = http_server(format!("HTTP/1.1 101 OK\r\n{headers}\r\nafter\n"));
    let rig = Rig::allowing(&["a.test:*"]);
    let mut client = rig.tunnel("a.test", port);
    client.write_all(get("a.test", port, headers).as_bytes()).unwrap();
    for message in [read_until(&mut client, "after\n"), heads.recv().unwrap()] {
        assert!(message.contains("Upgrade: websocket") && !message.contains("X-One"), "{message}");
    }
}
