//! A sandbox that a back end has started: its processes, its gateway, and the record of both.

use std::io;
use std::sync::Arc;

use super::Session;
use crate::denials::Journal;
use crate::egress::{Egress, Served};
use crate::stdio::SocketHandle;

pub struct Running {
    pub session: Box<dyn Session>,
    pub journal: Arc<Journal>,
    pub egress: Arc<Egress>,
}

impl Running {
    /// Ends the processes, then the gateway that they used, then the record of both.
    pub fn close(&self) {
        self.session.close();
        self.egress.close();
        self.journal.recorder().close();
    }
}

impl Served for Running {
    fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    fn socket(&self, ipv6: bool, datagram: bool) -> io::Result<SocketHandle> {
        self.session.socket(ipv6, datagram)
    }
}
