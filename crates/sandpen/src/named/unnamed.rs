//! Lists a run that has no name, so that it can be stopped, or given a host, from another terminal.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::address::{Address, Folder};
use super::attend::Reachable;
use super::messages::Ask;
use crate::{Child, Error, Outcome, Sandbox};

/// Most commands have ended by then, and pay nothing.
pub const LISTED_AFTER: Duration = Duration::from_millis(40);

impl Sandbox {
    /// Waits for the command. If that lasts, [`named::list`](super::list) has this sandbox meanwhile, under this
    /// process's id.
    pub fn wait_listed(&self, child: &mut Child) -> Result<Outcome, Error> {
        let started = SystemTime::now();
        if let Some(outcome) = child.wait_until(Some(Instant::now() + LISTED_AFTER))? {
            return Ok(outcome);
        }
        let listing = self.list_since(started);
        let outcome = child.wait();
        // The news that its command was killed can come before that of the sandbox's end.
        if listing.is_some_and(|it| it.was_stopped.load(Ordering::SeqCst)) { Err(Error::ended()) } else { outcome }
    }

    /// [`named::list`](super::list) has this sandbox, under this process's id, until the result is dropped.
    pub fn list(&self) -> Option<Listing> {
        self.list_since(SystemTime::now())
    }

    /// A sandbox that can't be listed, as in a read-only home, goes on all the same.
    fn list_since(&self, started: SystemTime) -> Option<Listing> {
        let reachable = Reachable { warden: self.warden.clone(), name: std::process::id().to_string(), started };
        let address = Folder::make(&self.warden.terms.machine).ok()?.address(self.workspace(), &reachable.name);
        let listing =
            Listing { listener: address.listen().ok()?, address: address.clone(), was_stopped: Arc::default() };
        let (listener, was_stopped) = (listing.listener.try_clone().ok()?, listing.was_stopped.clone());
        let answering = move || answer(&reachable, &listener, &address, &was_stopped);
        std::thread::Builder::new().spawn(answering).ok().map(|_| listing)
    }
}

/// A sandbox's place in the list.
#[derive(Debug)]
pub struct Listing {
    listener: UnixListener,
    address: Address,
    was_stopped: Arc<AtomicBool>,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.address.stop_listening();
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn answer(reachable: &Reachable, listener: &UnixListener, address: &Address, was_stopped: &AtomicBool) {
    sandpen_confine::sys::signals::block_all();
    address.others().iter().for_each(|other| _ = other.sweep());
    for stream in listener.incoming().map_while(Result::ok) {
        let _ = stream.set_read_timeout(Some(Duration::from_secs(5)));
        let Some(channel) = reachable.greet(stream, 1, 1) else { continue };
        match channel.receive().map(|(ask, _)| ask) {
            Ok(Ask::Stop) => {
                was_stopped.store(true, Ordering::SeqCst);
                address.stop_listening();
                return reachable.warden.close();
            }
            Ok(Ask::Allow { access, always }) => _ = channel.send(&reachable.allow(access, always), &[]),
            _ => {}
        }
    }
}
