//! The host's sockets and network are out of reach, and the sandbox's own are whole.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::common::{Finish, Pen, text};
use crate::support::{denial, python, words};

/// A port that is picked inside may be another test's on the host. So each test that takes one over has its own address.
const TAKEN_OVER: [&str; 3] = ["127.0.1.10", "127.0.1.11", "127.0.1.12"];

fn with_sockets(code: &str) -> String {
    python(&format!("from socket import *\n{code}"))
}

fn connect(name: &str) -> String {
    with_sockets(&format!("socket(AF_UNIX).connect('{name}')"))
}

/// Every way to reach a datagram socket.
fn sends(name: &str) -> [String; 4] {
    // Where `pidfd_getfd` is denied, a pair ignores the address and delivers to its other end.
    let by_pair = "pair[0].sendto(b'x', to); import select; assert not select.select(pair[1:], [], [], 0)[0]";
    let ways = ["s.connect(to)", "s.sendto(b'x', to)", "s.sendmsg([b'x'], [], 0, to)", by_pair];
    let start = format!("to = '{name}'; s = socket(AF_UNIX, SOCK_DGRAM); pair = socketpair(AF_UNIX, SOCK_DGRAM)");
    ways.map(|way| with_sockets(&format!("{start}\n{way}")))
}

#[test]
fn a_stream_socket_is_unreachable_wherever_it_lies() {
    let pen = Pen::new();
    let folders = ["~/Documents", "~/readable", "~/writable", "~/src/app", "~/.cargo/registry"];
    let paths = folders.map(|folder| pen.mkdir(folder).join("s"));
    let _servers = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let mut lines = paths.each_ref().map(|path| connect(text(path))).to_vec();
    lines.push(format!("ln -sf ~/readable/s soft; {}", connect("soft")));
    lines.push(format!("ln -f s hard; {}", connect("hard")));
    lines.push(with_sockets("import os; socket(AF_UNIX).connect('/proc/self/fd/%d' % os.open('s', os.O_PATH))"));
    for more in [&[][..], &["--mode", "assistant"], &["--open-network"], &["--no-broker"]] {
        pen.all_denied(&lines, &[&["--read", "~/readable", "--write", "~/writable"], more].concat());
    }
}

#[test]
fn a_datagram_socket_is_unreachable_in_a_readable_or_writable_folder() {
    let pen = Pen::new();
    for path in [pen.mkdir("~/readable").join("d"), pen.path("d")] {
        let _server = UnixDatagram::bind(&path).unwrap();
        pen.all_denied(&sends(text(&path)), &["--read", "~/readable"]);
    }
}

#[test]
fn abstract_sockets_are_unreachable_even_with_the_hosts_network() {
    let pen = Pen::new();
    let name = text(&pen.root);
    let address = SocketAddr::from_abstract_name(name).unwrap();
    let _servers = (UnixListener::bind_addr(&address).unwrap(), UnixDatagram::bind_addr(&address).unwrap());
    let name = format!("\\0{name}");
    for flags in [&[][..], &["--open-network"]] {
        pen.all_denied(&[&sends(&name)[..], &[connect(&name)]].concat(), flags);
    }
}

#[test]
fn a_socket_that_the_host_makes_during_the_run_is_unreachable() {
    let pen = Pen::new();
    let mut running = pen.start(&format!("echo ready; read _; {}", connect("late")), &[]);
    let _server = UnixListener::bind(pen.path("late")).unwrap();
    running.finish().exits(1);
    pen.host(&connect("late"));
}

#[test]
fn a_denied_socket_is_reported_and_its_fix_opens_that_one_alone() {
    let mut pen = Pen::new();
    let [agent, other] = ["agent", "other"].map(|name| pen.mkdir("~/run").join(name));
    let _servers = [&agent, &other].map(|path| UnixListener::bind(path).unwrap());
    let (_, report) = pen.report(&connect(text(&agent)), &[]);
    let fix = words(&denial(&report, &agent)["fix"]);
    pen.ok(&connect(text(&agent)), &fix);
    pen.denied(&connect(text(&other)), &fix);
    pen.set("SSH_AUTH_SOCK", &agent);
    let by_variable = with_sockets("import os; socket(AF_UNIX).connect(os.environ['SSH_AUTH_SOCK'])");
    pen.ok(&by_variable, &["--socket", "$SSH_AUTH_SOCK"]);
}

#[test]
fn the_hosts_loopback_is_reachable_only_with_open_network() {
    let pen = Pen::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let line = with_sockets(&format!("create_connection(('127.0.0.1', {port}))"));
    let beside =
        with_sockets(&format!("s = create_server(('127.0.0.2', {port})); create_connection(('127.0.0.1', {port}))"));
    pen.all_denied(&[&line, &beside], &[]);
    pen.ok(&line, &["--open-network"]);
}

#[test]
fn a_server_on_an_ipv4_address_in_ipv6_form_opens_no_way_to_the_hosts_ipv6_one() {
    let server = TcpListener::bind("[::1]:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let code = format!(
        "s = socket(AF_INET6); s.bind(('::ffff:0.0.0.0', {port})); s.listen()
create_connection(('127.0.0.1', {port})); print('own'); create_connection(('::1', {port}))"
    );
    assert_eq!(Pen::new().denied(&with_sockets(&code), &[]).stdout, "own\n");
}

#[test]
fn a_port_that_a_server_inside_has_given_up_is_the_hosts_again() {
    let ways = [
        "s.shutdown(SHUT_RDWR)",
        "s.shutdown(SHUT_RDWR); s.connect_ex(other.getsockname())",
        "import ctypes; ctypes.CDLL(None).connect(s.fileno(), bytes(16), 16) and s.shutdown(SHUT_RDWR)",
    ];
    let (pen, address) = (Pen::new(), TAKEN_OVER[0]);
    for way in ways {
        let code = format!(
            "s, other = [create_server(('{address}', 0)) for _ in 'ab']; at = s.getsockname()
{way}
print(at[1], flush=True); input(); create_connection(at)"
        );
        for (mut command, status) in
            [(pen.confined_shell(&with_sockets(&code), &[]), 1), (pen.shell(&with_sockets(&code)), 0)]
        {
            let mut running = command.start();
            let _hosts = TcpListener::bind(format!("{address}:{}", running.line())).unwrap();
            running.send("");
            running.finish().exits(status);
        }
    }
}

#[test]
fn a_server_of_the_hosts_that_takes_a_port_later_gets_no_datagram() {
    let (pen, address) = (Pen::new(), TAKEN_OVER[1]);
    for leave in ["s.close()", "s.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)"] {
        let code = format!(
            "s, c = [socket(type=SOCK_DGRAM) for _ in 'ab']
try: s.bind(('{address}', 0)); at = s.getsockname(); c.connect(at); {leave}
except OSError: at = (0, 0)
print(at[1], flush=True); input()
try: c.send(b'inside')
except OSError: pass
try: c.sendto(b'inside', at)
except OSError: pass"
        );
        let take = "import sys, time; s = socket(type=SOCK_DGRAM); s.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
for _ in range(20):
    try: s.bind((sys.argv[1], int(sys.argv[2]))); break
    except OSError: time.sleep(0.01)
print(flush=True); input(); s.setblocking(False); print(s.recv(9).decode())";
        for (mut command, heard) in
            [(pen.confined_shell(&with_sockets(&code), &[]), ""), (pen.shell(&with_sockets(&code)), "inside\n")]
        {
            let mut running = command.start();
            let mut server = pen.shell(&format!("{} {address} {}", with_sockets(take), running.line())).start();
            server.line();
            running.send("");
            running.finish().exits(0);
            server.send("");
            assert_eq!(server.finish().stdout, heard);
        }
    }
}

#[test]
fn a_server_of_the_hosts_that_takes_a_port_later_gets_no_connection_that_was_waiting() {
    let (pen, address) = (Pen::new(), TAKEN_OVER[2]);
    let code = &format!(
        "import select
s = create_server(('{address}', 0), backlog=0); at = s.getsockname(); first = create_connection(at)
c = socket(); c.setblocking(False); c.connect_ex(at); s.close(); print(at[1], flush=True); select.select([], [c], [])"
    );
    let both = [(pen.confined_shell(&with_sockets(code), &[]), false), (pen.shell(&with_sockets(code)), true)];
    for (mut command, arrives) in both {
        let mut running = command.start();
        let server = TcpListener::bind(format!("{address}:{}", running.line())).unwrap();
        running.finish().exits(0);
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.accept().is_ok(), arrives);
    }
}

#[test]
fn no_datagram_reaches_the_hosts_loopback() {
    let (pen, server) = (Pen::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let to = format!("('127.0.0.1', {})", server.local_addr().unwrap().port());
    let send = |word: &str| {
        let ways = [format!("s.sendto(b'{word}', {to})"), format!("s.connect({to}); s.send(b'{word}')")];
        ways.map(|way| with_sockets(&format!("s = socket(type=SOCK_DGRAM); {way}"))).join("\n")
    };
    pen.attempt(&send("inside"), &[]);
    pen.host(&send("host"));
    let mut first = [0; 9];
    let length = server.recv(&mut first).unwrap();
    assert_eq!(&first[..length], b"host");
}

#[test]
fn the_sandboxs_own_servers_work() {
    let pen = Pen::new();
    let code = "import os, tempfile
for family, address in [(AF_INET, ('127.0.0.1', 0)), (AF_INET, ('', 0)), (AF_UNIX, 'here'), (AF_UNIX, '\\0' + os.getcwd()),
                        (AF_UNIX, tempfile.mkdtemp() + '/s')]:
    server, client = socket(family), socket(family)
    server.bind(address); server.listen()
    assert family == AF_INET or os.fsdecode(server.getsockname()) == address
    client.connect(server.getsockname()); client.sendall(b'x')
    print(server.accept()[0].recv(1).decode(), end='')
server = create_server(('localhost', 0)); create_connection(('localhost', server.getsockname()[1]))";
    for flags in [&[][..], &["--open-network"], &["--no-broker"]] {
        assert_eq!(pen.ok(&format!("rm -f here; {}", with_sockets(code)), flags), "xxxxx");
    }
}

#[test]
fn descriptors_pass_between_processes_inside() {
    let code = "import os
a, b = socketpair(); r, w = os.pipe()
send_fds(a, [b'x'], [w]); os.write(recv_fds(b, 1, 1)[1][0], b'passed'); print(os.read(r, 9).decode())";
    assert_eq!(Pen::new().ok(&with_sockets(code), &[]), "passed");
}

#[test]
fn one_sandbox_cannot_reach_anothers_server() {
    let pen = Pen::new();
    let serve = "t = create_server(('127.0.0.1', 0)); u = create_server('s', family=AF_UNIX)\n\
                 print(t.getsockname()[1], flush=True); input()";
    let mut server = pen.confined_shell(&with_sockets(serve), &[]).start();
    let port = server.line();
    pen.attempt(&with_sockets(&format!("create_connection(('127.0.0.1', {port}))")), &[]).exits(1);
    pen.denied(&connect("s"), &[]);
}

#[test]
fn a_client_reaches_a_datagram_server_that_has_just_started_again() {
    let code = "old, new, client = [socket(type=SOCK_DGRAM) for _ in 'abc']
old.bind(('127.0.0.1', 0)); at = old.getsockname(); client.connect(at)
old.close(); new.bind(at); client.send(b'heard'); print(new.recv(9).decode())";
    assert_eq!(Pen::new().ok(&with_sockets(code), &[]), "heard");
}
