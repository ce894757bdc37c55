//! Gives each command pipes or a terminal that lead to its streams on the host.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sandpen_confine::protocol::{Order, Progress, Spec};

use super::Guest;
use crate::backend::linux::microvm::link::{Outflow, apart};
use crate::backend::linux::microvm::messages::{Size, TERMINAL, Terminal, ToHost, flow};
use crate::backend::linux::relay::new_terminal;
use crate::lock;

/// How long a killed command's last output may take. Nobody may be reading it.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Commands {
    running: Mutex<HashMap<u64, Command>>,
    is_finishing: AtomicBool,
}

#[derive(Default)]
struct Command {
    outputs: Vec<Weak<Outflow>>,
    leader: Option<Arc<OwnedFd>>,
    /// Held back until the host has its output.
    end: Option<Progress>,
}

impl Commands {
    pub fn resize(&self, id: u64, size: Size) {
        lock(&self.running).get(&id).iter().flat_map(|command| &command.leader).for_each(|leader| size.apply(leader));
    }

    pub fn begin_finishing(&self) {
        self.is_finishing.store(true, Relaxed);
    }

    pub fn is_finishing(&self) -> bool {
        self.is_finishing.load(Relaxed)
    }
}

impl Guest {
    pub fn spawn(&self, id: u64, spec: Spec, streams: [usize; 3], terminal: Option<Terminal>) {
        let mut command = Command::default();
        let ends = self.open_streams(id, streams, terminal, &mut command);
        lock(&self.commands.running).insert(id, command);
        let ordered = ends.and_then(|ends| {
            let fds: Vec<_> = streams.iter().filter_map(|stream| ends.get(stream)).map(AsFd::as_fd).collect();
            self.spawner.send(&Order::Spawn { id, spec }, &fds)
        });
        if let Err(cause) = ordered {
            lock(&self.commands.running).remove(&id);
            (0..=TERMINAL).for_each(|stream| self.link.end(flow(id, stream)));
            self.link
                .send(&ToHost::Progress(id, Progress::NotStarted { errno: cause.raw_os_error().unwrap_or(libc::EIO) }));
        }
    }

    /// The command's end of each flow.
    fn open_streams(
        &self,
        id: u64,
        streams: [usize; 3],
        terminal: Option<Terminal>,
        command: &mut Command,
    ) -> io::Result<HashMap<usize, OwnedFd>> {
        let mut ends = HashMap::new();
        for stream in (0..=TERMINAL).filter(|stream| streams.contains(stream)) {
            let (ours, theirs): (OwnedFd, OwnedFd) = match stream {
                TERMINAL => new_terminal(File::open("/dev/pts")?)?,
                0 => io::pipe().map(|(reader, writer)| (writer.into(), reader.into()))?,
                _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
            };
            // Only its owner can open it again, as /dev/stdout.
            rustix::fs::fchown(&theirs, Some(self.owner.0), Some(self.owner.1))?;
            let ours = Arc::new(ours);
            if let Some(terminal) = terminal.as_ref().filter(|_| stream == TERMINAL) {
                terminal.apply(&theirs)?;
                command.leader = Some(ours.clone());
            }
            if stream != 0 {
                command.outputs.push(self.link.pour(flow(id, stream), ours.clone()));
            }
            if stream == streams[0] {
                let inflow = self.link.expect(flow(id, stream));
                apart(move || inflow.write_to(ours));
            }
            ends.insert(stream, theirs);
        }
        Ok(ends)
    }

    pub fn pass_order(self: &Arc<Self>, order: &Order) {
        let _ = self.spawner.send(order, &[]);
        if let &Order::Kill { id } = order {
            let guest = self.clone();
            apart(move || {
                while lock(&guest.commands.running).contains_key(&id) {
                    std::thread::sleep(LAST_OUTPUT);
                    guest.report_end(id);
                }
            });
        }
    }

    pub fn pass_progress(self: &Arc<Self>, id: u64, progress: Progress) {
        if matches!(progress, Progress::Started { .. } | Progress::Stopped { .. }) {
            return self.link.send(&ToHost::Progress(id, progress));
        }
        let mut running = lock(&self.commands.running);
        let Some(command) = running.get_mut(&id) else { return };
        command.end = Some(progress);
        let (guest, outputs) = (self.clone(), std::mem::take(&mut command.outputs));
        apart(move || {
            outputs.iter().filter_map(Weak::upgrade).for_each(|output| output.flush());
            guest.report_end(id);
        });
    }

    fn report_end(&self, id: u64) {
        let mut running = lock(&self.commands.running);
        if let Some(end) = running.get_mut(&id).and_then(|command| command.end.take()) {
            running.remove(&id);
            [0, TERMINAL].into_iter().for_each(|input| self.link.refuse(flow(id, input)));
            self.link.send(&ToHost::Progress(id, end));
        }
    }
}
