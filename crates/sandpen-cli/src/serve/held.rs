//! A command's output, held back until the client reads it, and never more than a limit.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use sandpen::Stream;

/// More than can still come from a command that has been killed.
const LAST_WORDS: usize = 2 << 20;
/// Past this many changes of stream, the order between the two is not kept.
const MOST_TURNS: usize = 4096;
const LONGEST_PIECE: usize = 256 << 10;

/// Takes a piece of output. One that stands for a cut comes with the count of what is missing.
type Pass = Box<dyn Fn(Stream, &[u8], Option<u64>) + Send + Sync>;

pub struct Held {
    state: Mutex<State>,
    changed: Condvar,
    pass: Pass,
}

#[derive(Default)]
struct State {
    streams: [Ends; 2],
    /// Whose turn it was, and how long that stream was at the end of it.
    turns: Vec<(Stream, u64)>,
    head_limit: usize,
    tail_limit: usize,
    cuts: bool,
    /// The client has asked when there was nothing.
    is_wanted: bool,
    was_read: bool,
    writes: usize,
}

/// The beginning and the end of what one stream has had since the last read.
#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    cut: u64,
    tail: VecDeque<u8>,
}

fn place(stream: Stream) -> usize {
    usize::from(stream == Stream::Stderr)
}

impl Held {
    /// `limit` is for each stream. Past it the middle is cut, or without `cuts` the command waits.
    pub fn new(limit: usize, cuts: bool, pass: impl Fn(Stream, &[u8], Option<u64>) + Send + Sync + 'static) -> Self {
        let state = State { head_limit: limit / 2, tail_limit: limit - limit / 2, cuts, ..State::default() };
        Self { state: state.into(), changed: Condvar::new(), pass: Box::new(pass) }
    }

    pub fn add(&self, stream: Stream, bytes: &[u8]) {
        let waited = self.changed.wait_while(self.state(), |state| state.must_wait(stream, bytes.len()));
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        if std::mem::take(&mut state.is_wanted) { (self.pass)(stream, bytes, None) } else { state.keep(stream, bytes) }
    }

    /// Passes on all that is held. If that is nothing, the next piece will be passed on as it comes.
    pub fn read(&self) {
        self.change(|state| {
            (state.is_wanted, state.was_read) = (state.turns.is_empty(), true);
            let mut streams = std::mem::take(&mut state.streams);
            streams.iter_mut().for_each(Ends::cut_between_characters);
            let rest = [Stream::Stdout, Stream::Stderr].map(|stream| (stream, streams[place(stream)].len()));
            let mut sent = [0; 2];
            for (stream, end) in state.turns.drain(..).chain(rest) {
                let start = std::mem::replace(&mut sent[place(stream)], end);
                streams[place(stream)].pass_between(start, end, |bytes, cut| (self.pass)(stream, bytes, cut));
            }
        });
    }

    pub fn cut_from_now_on(&self) {
        self.change(|state| state.cuts = true);
    }

    /// The exit of a killed command must not wait for a reader, and a reader that does come misses nothing.
    pub fn make_room_for_the_end(&self) {
        self.change(|state| {
            if !std::mem::replace(&mut state.cuts, true) {
                state.tail_limit = state.tail_limit.saturating_add(LAST_WORDS);
            }
        });
    }

    /// A client that writes and has never read would wait for the command, and the command for it.
    pub fn while_writing<T>(&self, write: impl FnOnce() -> T) -> T {
        self.change(|state| state.writes += 1);
        let written = write();
        self.change(|state| state.writes -= 1);
        written
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn must_wait(&self, stream: Stream, count: usize) -> bool {
        let Ends { head, tail, .. } = &self.streams[place(stream)];
        let fits = head.len() + tail.len() + count <= self.head_limit.saturating_add(self.tail_limit);
        !(fits || self.cuts || self.is_wanted || self.writes > 0 && !self.was_read)
    }

    fn keep(&mut self, stream: Stream, bytes: &[u8]) {
        let ends = &mut self.streams[place(stream)];
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_limit - ends.head.len()));
        ends.head.extend(head);
        ends.tail.extend(rest);
        ends.cut += ends.tail.drain(..ends.tail.len().saturating_sub(self.tail_limit)).len() as u64;
        self.turns.pop_if(|(last, _)| *last == stream);
        if self.turns.len() < MOST_TURNS {
            self.turns.push((stream, ends.len()));
        }
    }
}

impl Ends {
    fn len(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.cut
    }

    fn cut_between_characters(&mut self) {
        if self.cut > 0 {
            let last = &self.head[self.head.len().saturating_sub(3)..];
            let before = last.utf8_chunks().last().map(|chunk| chunk.invalid());
            let before = before.filter(|bytes| bytes.first().is_some_and(|&byte| byte >= 0xc0)).map_or(0, <[u8]>::len);
            let after = self.tail.iter().take(3).take_while(|&byte| byte >> 6 == 0b10).count();
            self.head.truncate(self.head.len() - before);
            self.tail.drain(..after);
            self.cut += (before + after) as u64;
        }
    }

    /// `start` and `end` count the bytes that were cut too.
    fn pass_between(&mut self, start: u64, end: u64, pass: impl Fn(&[u8], Option<u64>)) {
        let pass_part = |part: &[u8], begins_at: u64| {
            let [start, end] = [start, end].map(|at| at.saturating_sub(begins_at).min(part.len() as u64) as usize);
            part[start..end].chunks(LONGEST_PIECE).for_each(|piece| pass(piece, None));
        };
        let cut_at = self.head.len() as u64;
        pass_part(&self.head, 0);
        if self.cut > 0 && (start..end).contains(&cut_at) {
            pass(format!("\n[sandpen: {} bytes cut here]\n", self.cut).as_bytes(), Some(self.cut));
        }
        pass_part(self.tail.make_contiguous(), cut_at + self.cut);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use sandpen::Stream::{Stderr, Stdout};

    use super::*;

    fn passed(limit: usize, pieces: &[(Stream, &str)]) -> String {
        let (sender, passed) = mpsc::channel();
        let held = Held::new(limit, true, move |_, bytes, _| sender.send(bytes.to_vec()).unwrap());
        pieces.iter().for_each(|(stream, text)| held.add(*stream, text.as_bytes()));
        held.read();
        String::from_utf8(passed.try_iter().flatten().collect()).unwrap()
    }

    #[test]
    fn the_streams_keep_their_order_and_each_has_its_own_limit() {
        let pieces = [(Stdout, "ab"), (Stderr, "X"), (Stdout, "cdef"), (Stderr, "Y"), (Stdout, "gh")];
        assert_eq!(passed(8, &pieces), "abXcdefYgh");
        assert_eq!(passed(4, &pieces), "abX\n[sandpen: 4 bytes cut here]\nYgh");
    }

    #[test]
    fn a_cut_splits_no_character() {
        assert_eq!(passed(10, &[(Stdout, "€€€€€")]), "€\n[sandpen: 9 bytes cut here]\n€");
        assert_eq!(passed(0, &[(Stdout, "€")]), "\n[sandpen: 3 bytes cut here]\n");
    }

    #[test]
    fn streams_that_take_turns_without_end_lose_nothing() {
        let text = passed(1 << 20, &[(Stdout, "a"), (Stderr, "b")].repeat(MOST_TURNS));
        assert_eq!(["a", "b"].map(|letter| text.matches(letter).count()), [MOST_TURNS; 2]);
    }
}
