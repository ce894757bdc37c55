//! The one way through the broker: decode the call, hand it to its handler, and reply.
//!
//! Each handler resolves the call's paths, asks for the verdict, has the old state saved, and performs the call itself.

use rustix::io::{Errno, Result};

use super::Broker;
use super::caller::Caller;
use super::reply::{Because, Reply, send};
use crate::calls::{Call, table};
use crate::sys::seccomp::Trapped;

impl Broker<'_> {
    pub fn answer(&mut self, trapped: &Trapped) {
        let caller = Caller { id: trapped.id, thread: trapped.thread, listener: Some(self.listener), resolve: None };
        if let Some(errno) = self.refusal(caller, trapped) {
            return send(self.listener, caller, Err(errno));
        }
        let reply = table::decode(trapped.number, trapped.args).ok_or(Errno::NOSYS).and_then(|call| {
            self.history.wait_for_undo(call)?;
            self.surroundings.intercept(self, caller, call).unwrap_or_else(|| self.handle(caller, call))
        });
        if self.files.is_waiting() {
            self.tend_git_commands();
        }
        if self.dotenvs.is_waiting() {
            self.tend_dotenvs(false);
        }
        self.history.let_undo_go_on();
        self.temp.update_links();
        if let Some(git) = self.files.new_git_folder.take() {
            self.checker.guard.note_git_folder(&git);
        }
        send(self.listener, caller, reply);
    }

    fn handle(&mut self, caller: Caller, call: Call) -> Result<Reply> {
        match call {
            Call::Open { at, flags, mode } => self.open(caller, at, flags, mode),
            Call::OpenHow { at, how } => self.open_how(caller, at, how),
            Call::MakeFolder { at, mode } => self.make_folder(caller, at, mode),
            Call::MakeNode { at, mode, device } => self.make_node(caller, at, mode, device),
            Call::Symlink { target, at } => self.symlink(caller, target, at),
            Call::Link { from, to, flags } => self.link(caller, from, to, flags),
            Call::Remove { at, flags } => self.remove(caller, at, flags),
            Call::Rename { from, to, flags } => self.rename(caller, from, to, flags),
            Call::Change { at, flags, change } => self.change(caller, at, flags, change),
            Call::Status { at, follows, into } => self.status(caller, at, follows, into),
            Call::Access { at, follows, rights } => self.access(caller, at, follows, rights),
            Call::Attribute { at, follows, name, into } => self.read_acl(caller, at, follows, name, into),
            Call::Groups { room, into } => self.list_groups(caller, room, into),
            Call::LimitCores { limit } => self.limit_cores(caller, limit),
            Call::Run { at } => self.look(caller, at, true),
            Call::Close { fd } => self.close(caller, fd),
            Call::CloseFrom { .. } => self.let_kernel_go_on(Because::ArgumentsAreFixed),
            Call::MakeSocket { family, kind, protocol } => self.make_socket(family, kind, protocol),
            Call::MakePair { family, kind, into } => self.make_pair(caller, family, kind, into),
            Call::Connect { fd, address } => self.connect(caller, fd, address),
            Call::Bind { fd, address } => self.bind(caller, fd, address),
            Call::Listen { fd, backlog } => self.listen(caller, fd, backlog),
            Call::ReuseAddress { fd, value } => self.reuse_address(caller, fd, value),
            Call::Send { fd, message, flags } => self.send_message(caller, fd, message, flags),
            Call::SignalGroup { target, signal } => self.signal_group(caller, target, signal),
            Call::SignalHeld { fd, signal } => self.signal_held(caller, fd, signal),
            Call::Signal { target, signal } => self.signal(target, signal),
            Call::ReachProcess { target } => self.reach_process(target),
            Call::AskForPrivileges => self.ask_for_privileges(caller),
        }
    }
}
