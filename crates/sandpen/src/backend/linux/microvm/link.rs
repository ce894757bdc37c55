//! Messages and streams of bytes over the one virtio port. Both sides use this, and neither trusts what it reads.
//!
//! A flow has one chunk under way at a time, so a reader that stalls holds up nothing else and fills no memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, Weak};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use sandpen_confine::sys::signals;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::linux::relay::write_all;
use crate::lock;

const CHUNK: usize = 64 << 10;
const MOST_QUEUED: usize = 8192;
/// More chunks than a pipe or a terminal holds.
const LAST_CHUNKS: usize = 32;

#[derive(Serialize, Deserialize)]
enum Head {
    Message,
    Data(u64),
    Taken(u64),
    End(u64),
    /// Nothing reads the flow any more.
    Refused(u64),
}

/// Room for the longest head, and then the body's length.
const HEAD: usize = 12;

pub struct Link {
    queue: Mutex<Option<SyncSender<Vec<u8>>>>,
    inflows: Mutex<HashMap<u64, SyncSender<Vec<u8>>>>,
    outflows: Mutex<HashMap<u64, Wanted>>,
}

/// Dropping it ends the outflow.
struct Wanted {
    taken: SyncSender<()>,
    unwanted: Arc<OwnedFd>,
}

impl Drop for Wanted {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.unwanted, &1u64.to_ne_bytes());
    }
}

/// Runs work on a small thread that takes no signal. If none can be made the work is dropped, and its flows with it.
pub fn apart(work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().stack_size(256 << 10).spawn(|| {
        signals::block_all();
        work()
    });
}

fn frame(head: &Head, body: &[u8]) -> Vec<u8> {
    let mut start = [0; HEAD];
    let _ = postcard::to_slice(head, &mut start);
    [&start[..], &(body.len() as u32).to_le_bytes(), body].concat()
}

fn read_frame(port: &mut impl Read, longest: usize) -> io::Result<(Head, Vec<u8>)> {
    let (mut head, mut length) = ([0; HEAD], [0; 4]);
    port.read_exact(&mut head).and_then(|()| port.read_exact(&mut length))?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|&length| length <= longest);
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    port.read_exact(&mut body)?;
    Ok((decode(&head)?, body))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).or(Err(io::ErrorKind::InvalidData.into()))
}

/// One exchange before there is a link, while the guest must have a single thread.
pub fn ask<T: DeserializeOwned>(port: &mut File, question: &impl Serialize) -> io::Result<T> {
    port.write_all(&frame(&Head::Message, &postcard::to_stdvec(question).map_err(io::Error::other)?))?;
    decode(&read_frame(port, usize::MAX)?.1)
}

impl Link {
    pub fn new(mut port: File) -> Arc<Self> {
        let (queue, queued) = sync_channel::<Vec<u8>>(MOST_QUEUED);
        apart(move || _ = queued.iter().try_for_each(|frame| port.write_all(&frame)));
        Arc::new(Self { queue: Some(queue).into(), inflows: Mutex::default(), outflows: Mutex::default() })
    }

    /// Never waits. If the other side has stopped reading, the link closes.
    pub fn send(&self, message: &impl Serialize) {
        self.put(&Head::Message, &postcard::to_stdvec(message).unwrap_or_default());
    }

    fn put(&self, head: &Head, body: &[u8]) {
        lock(&self.queue).take_if(|queue| queue.try_send(frame(head, body)).is_err());
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.queue).is_none()
    }

    pub fn close(&self) {
        lock(&self.queue).take();
        lock(&self.inflows).clear();
        lock(&self.outflows).clear();
    }

    pub fn flows(&self) -> usize {
        lock(&self.inflows).len().max(self.outflows())
    }

    pub fn outflows(&self) -> usize {
        lock(&self.outflows).len()
    }

    /// Serves the flows until a message of at most `longest` bytes comes.
    pub fn receive<T: DeserializeOwned>(&self, port: &mut impl Read, longest: usize) -> io::Result<T> {
        loop {
            match read_frame(port, longest.max(CHUNK))? {
                (Head::Message, body) => return decode(&body),
                (Head::Data(id), body) => {
                    if lock(&self.inflows).get(&id).is_none_or(|inflow| inflow.try_send(body).is_err()) {
                        self.put(&Head::Refused(id), &[]);
                    }
                }
                (Head::Taken(id), _) => _ = lock(&self.outflows).get(&id).map(|flow| flow.taken.try_send(())),
                (Head::End(id), _) => drop(lock(&self.inflows).remove(&id)),
                (Head::Refused(id), _) => drop(lock(&self.outflows).remove(&id)),
            }
        }
    }

    /// Must come before the other side can know of the flow.
    pub fn expect(self: &Arc<Self>, id: u64) -> Inflow {
        let (sender, chunks) = sync_channel(1);
        lock(&self.inflows).insert(id, sender);
        Inflow { link: self.clone(), id, chunks }
    }

    pub fn refuse(&self, id: u64) {
        if lock(&self.inflows).remove(&id).is_some() {
            self.put(&Head::Refused(id), &[]);
        }
    }

    /// Tells the other side that the flow it expects is empty.
    pub fn end(&self, id: u64) {
        self.put(&Head::End(id), &[]);
    }

    /// Sends what can be read from `from`, until it ends or is refused.
    pub fn pour(self: &Arc<Self>, id: u64, from: Arc<OwnedFd>) -> Weak<Outflow> {
        let Ok(unwanted) = rustix::event::eventfd(0, EventfdFlags::CLOEXEC).map(Arc::new) else {
            self.end(id);
            return Weak::new();
        };
        let (sender, taken) = sync_channel(1);
        lock(&self.outflows).insert(id, Wanted { taken: sender, unwanted: unwanted.clone() });
        let flow = Arc::new(Outflow { link: self.clone(), id, from, taken: taken.into() });
        let handle = Arc::downgrade(&flow);
        apart(move || {
            loop {
                let mut ready = [&flow.from, &unwanted].map(|fd| PollFd::new(fd, PollFlags::IN));
                let _ = rustix::event::poll(&mut ready, None);
                if !ready[1].revents().is_empty() || flow.pass_chunk().is_none() {
                    break;
                }
            }
        });
        handle
    }

    /// Joins a socket to the other side's.
    pub fn join(self: &Arc<Self>, inflow: Inflow, socket: impl Into<OwnedFd>) {
        let socket = Arc::new(socket.into());
        self.pour(inflow.id, socket.clone());
        apart(move || {
            inflow.write_to(&socket);
            let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Write);
        });
    }
}

pub struct Inflow {
    link: Arc<Link>,
    id: u64,
    chunks: Receiver<Vec<u8>>,
}

impl Inflow {
    pub fn write_to(self, to: impl AsFd) {
        while self.chunks.recv().is_ok_and(|chunk| write_all(&to, &chunk).is_ok()) {
            self.link.put(&Head::Taken(self.id), &[]);
        }
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        self.link.refuse(self.id);
    }
}

pub struct Outflow {
    link: Arc<Link>,
    id: u64,
    from: Arc<OwnedFd>,
    /// Locked while a chunk is under way.
    taken: Mutex<Receiver<()>>,
}

impl Outflow {
    /// Returns when the other side has written all that could be read by now.
    pub fn flush(&self) {
        (0..LAST_CHUNKS).find(|_| self.pass_chunk() != Some(true));
    }

    /// Whether there was one; `None` at the end.
    fn pass_chunk(&self) -> Option<bool> {
        let taken = lock(&self.taken);
        if rustix::event::poll(&mut [PollFd::new(&self.from, PollFlags::IN)], Some(&Timespec::default())) != Ok(1) {
            return Some(false);
        }
        let mut chunk = Vec::with_capacity(CHUNK);
        match rustix::io::read(&self.from, rustix::buffer::spare_capacity(&mut chunk)) {
            Err(Errno::AGAIN | Errno::INTR) => Some(false),
            Ok(0) | Err(_) => None,
            Ok(_) => {
                self.link.put(&Head::Data(self.id), &chunk);
                taken.recv().ok().map(|()| true)
            }
        }
    }
}

impl Drop for Outflow {
    fn drop(&mut self) {
        lock(&self.link.outflows).remove(&self.id);
        self.link.end(self.id);
    }
}
