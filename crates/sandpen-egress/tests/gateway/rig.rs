//! A gateway with its listeners, and small servers to put behind it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use sandpen_egress::{Config, Event, Gateway, Listener};
use sandpen_policy::hosts::HostRules;

pub const PATIENCE: Duration = Duration::from_secs(30);
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";

pub struct Rig {
    pub gateway: Gateway,
    pub proxy: SocketAddr,
    pub direct: SocketAddr,
    pub dns: SocketAddr,
    pub events: Arc<Mutex<Vec<Event>>>,
}

impl Rig {
    pub fn allowing(entries: &[&str]) -> Self {
        Self::with(entries, |_| {})
    }

    /// The test names are pinned, so that no test asks a resolver.
    pub fn with(entries: &[&str], adjust: impl FnOnce(&mut Config)) -> Self {
        let mut rules = HostRules::default();
        for name in ["a.test", "b.test"] {
            rules.pin(name, Ipv4Addr::LOCALHOST.into()).unwrap();
        }
        for entry in entries {
            rules.add_allow(entry.parse().unwrap(), "test");
        }
        let events = Arc::new(Mutex::new(Vec::new()));
        let seen = events.clone();
        let observer = move |event| {
            seen.lock().unwrap().push(event);
            Ok(())
        };
        let mut config = Config::new(rules, Arc::new(observer));
        adjust(&mut config);
        let gateway = Gateway::start(config).unwrap();
        let ((socket, proxy), (direct_socket, direct)) = (listen(), listen());
        let dns_socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let dns = dns_socket.local_addr().unwrap();
        gateway.serve(Listener::Proxy { socket, token: None }).unwrap();
        gateway.serve(Listener::Direct(direct_socket)).unwrap();
        gateway.serve(Listener::DnsUdp(dns_socket)).unwrap();
        Self { gateway, proxy, direct, dns, events }
    }

    pub fn ask(&self, request: impl AsRef<[u8]>) -> String {
        exchange(connect(self.proxy), request)
    }

    pub fn tunnel(&self, host: &str, port: u16) -> TcpStream {
        let mut stream = connect(self.proxy);
        write!(stream, "CONNECT {host}:{port} HTTP/1.1\r\n\r\n").unwrap();
        let head = read_head(&mut stream);
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        stream
    }

    /// Does what the broker does with a trapped `connect`.
    pub fn connect_directly(&self, destination: SocketAddr) -> Option<TcpStream> {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        self.gateway.expect(socket.local_addr().unwrap().as_socket().unwrap().port(), destination).then(|| {
            socket.connect(&self.direct.into()).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.into()
        })
    }

    /// Each as `target: rule`.
    pub fn denials(&self) -> Vec<String> {
        let events = self.events.lock().unwrap();
        let denial = |event: &Event| match event {
            Event::Denial { target, rule, .. } => Some(format!("{target}: {rule}")),
            _ => None,
        };
        events.iter().filter_map(denial).collect()
    }
}

pub fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Sends all, and reads until the other side closes or resets.
pub fn exchange(mut stream: TcpStream, request: impl AsRef<[u8]>) -> String {
    let _ = stream.write_all(request.as_ref());
    let _ = stream.shutdown(std::net::Shutdown::Write);
    read_rest(&mut stream)
}

pub fn read_rest(stream: &mut impl Read) -> String {
    let mut reply = Vec::new();
    if let Err(error) = stream.read_to_end(&mut reply) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&reply).into_owned()
}

/// Reads up to and with `end`, or to the end of the stream.
pub fn read_until(stream: &mut impl Read, end: &str) -> String {
    let mut seen = Vec::new();
    let mut byte = [0];
    while !seen.ends_with(end.as_bytes()) && stream.read_exact(&mut byte).is_ok() {
        seen.push(byte[0]);
    }
    String::from_utf8_lossy(&seen).into_owned()
}

pub fn read_head(stream: &mut impl Read) -> String {
    read_until(stream, "\r\n\r\n")
}

/// Runs `handle` on each connection, and returns the port.
pub fn serve(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> u16 {
    let (listener, address) = listen();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(stream));
        }
    });
    address.port()
}

pub fn echo_server() -> u16 {
    serve(|stream| drop(std::io::copy(&mut &stream, &mut &stream)))
}

/// Answers each request's head with `reply`. Returns the port and the heads.
pub fn http_server(reply: impl Into<Vec<u8>>) -> (u16, mpsc::Receiver<String>) {
    let reply = reply.into();
    let (seen, heads) = mpsc::channel();
    let port = serve(move |mut stream| {
        while let Some(head) = Some(read_head(&mut stream)).filter(|head| head.ends_with("\r\n\r\n")) {
            let _ = seen.send(head);
            let _ = stream.write_all(&reply);
        }
    });
    (port, heads)
}

pub fn get(host: &str, port: u16, headers: &str) -> String {
    format!("GET http://{host}:{port}/ HTTP/1.1\r\nHost: {host}:{port}\r\n{headers}\r\n")
}

#[allow(deprecated)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn tls_client(name: &str, authority: Option<&str>) -> rustls::ClientConnection {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(authority.map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()));
    let builder = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
    rustls::ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap()
}
