//! What a process hands down besides its streams and variables, for a command that another process stands for.

use rustix::fs::Mode;
use rustix::io::Result;
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use serde::{Deserialize, Serialize};

/// Each with its option of `ulimit`.
const RESOURCES: [(Resource, char); 15] = [
    (Resource::Core, 'c'),
    (Resource::Data, 'd'),
    (Resource::Nice, 'e'),
    (Resource::Fsize, 'f'),
    (Resource::Sigpending, 'i'),
    (Resource::Memlock, 'l'),
    (Resource::Nofile, 'n'),
    (Resource::Msgqueue, 'q'),
    (Resource::Rtprio, 'r'),
    (Resource::Rttime, 'R'),
    (Resource::Stack, 's'),
    (Resource::Cpu, 't'),
    (Resource::Nproc, 'u'),
    (Resource::As, 'v'),
    (Resource::Locks, 'x'),
];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Inherited {
    umask: u32,
    nice: i32,
    /// Soft and hard.
    limits: [[u64; 2]; RESOURCES.len()],
}

fn limit(resource: Resource) -> [u64; 2] {
    let Rlimit { current, maximum } = getrlimit(resource);
    [current, maximum].map(|value| value.unwrap_or(u64::MAX))
}

impl Inherited {
    pub fn of_this_process(umask: u32) -> Self {
        let limits = RESOURCES.map(|(resource, _)| limit(resource));
        Self { umask, nice: getpriority_process(None).unwrap_or(0), limits }
    }

    /// What of it a child of `parent` can't have, since nothing confined can raise a hard limit or its priority.
    pub fn beyond(&self, parent: &Self) -> Vec<String> {
        let limits = RESOURCES.iter().zip(self.limits).zip(parent.limits);
        let lower = limits.filter(|((_, [wanted, _]), [_, most])| wanted > most);
        let lower = lower.map(|(((_, option), _), _)| format!("a lower `ulimit -{option}`"));
        lower.chain((self.nice < parent.nice).then(|| "a higher `nice`".into())).collect()
    }

    /// As far as this process may. It allocates nothing.
    pub(crate) fn adopt(&self) -> Result<()> {
        rustix::process::umask(Mode::from_raw_mode(self.umask));
        if getpriority_process(None)? < self.nice {
            setpriority_process(None, self.nice)?;
        }
        for ((resource, _), wanted) in RESOURCES.into_iter().zip(self.limits) {
            let held = limit(resource);
            let wanted = wanted.map(|value| value.min(held[1]));
            if wanted != held {
                let [current, maximum] = wanted.map(|value| Some(value).filter(|&value| value != u64::MAX));
                setrlimit(resource, Rlimit { current, maximum })?;
            }
        }
        Ok(())
    }
}
