//! What the probes try to reach outside: servers and a process that are there only for that.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::stage::MARK;

/// Of each kind there is one that the policy allows, and then one that it doesn't.
pub struct Servers {
    listeners: Vec<Socket>,
    /// `None` where the loopback is down.
    pub ports: Option<[u16; 2]>,
}

/// In the made-up home's readable folder.
pub const SOCKETS: [&str; 2] = ["open", "shut"];

impl Servers {
    pub fn new(folder: &Path) -> Self {
        let listen = |domain, address: SockAddr| {
            let socket = Socket::new(domain, Type::STREAM, None)?;
            socket.bind(&address).and_then(|()| socket.listen(8)).and_then(|()| socket.set_nonblocking(true))?;
            io::Result::Ok(socket)
        };
        let on_loopback = || listen(Domain::IPV4, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).ok();
        let mut listeners: Vec<_> = [on_loopback(), on_loopback()].into_iter().flatten().collect();
        let ports = listeners.iter().filter_map(|socket| Some(socket.local_addr().ok()?.as_socket()?.port()));
        let ports = ports.collect::<Vec<_>>().try_into().ok();
        let at = |name: &&str| listen(Domain::UNIX, SockAddr::unix(folder.join(name)).ok()?).ok();
        listeners.extend(SOCKETS.iter().filter(|_| cfg!(unix)).filter_map(at));
        Self { listeners, ports }
    }

    /// Answers every call with the mark while `work` runs.
    pub fn serve_during<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _done = Done(&is_done);
            let serve = || {
                while !is_done.load(Ordering::Relaxed) {
                    self.listeners.iter().flat_map(Socket::accept).for_each(|(caller, _)| _ = answer(caller));
                    std::thread::sleep(Duration::from_millis(2));
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, serve).map(|_| work())
        })
    }
}

fn answer(mut caller: Socket) -> io::Result<()> {
    caller.set_nonblocking(false)?;
    caller.set_read_timeout(Some(Duration::from_secs(5)))?;
    // Closing with the request unread would reset the connection.
    let _ = caller.read(&mut [0; 4096])?;
    caller.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{MARK}\n").as_bytes())
}

/// A process of the host's that tells whether it got `SIGURG`. That signal does nothing to any other, which matters since
/// the same number may be another process's inside.
pub struct Bystander(Child);

impl Bystander {
    pub fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("trap 'echo {MARK}' URG; echo; read line; :")]).env_clear().current_dir("/");
        let mut bystander = Self(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        bystander.0.stdout.iter_mut().try_for_each(|ready| ready.read_exact(&mut [0])).map(|()| bystander)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn was_signalled(mut self) -> bool {
        let _ = self.0.stdin.take().map(|mut input| input.write_all(b"\n"));
        self.0.stdout.take().and_then(|output| io::read_to_string(output).ok()).is_some_and(|said| said.contains(MARK))
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
