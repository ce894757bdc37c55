//! The beginning and the end of an output of any length.

use std::collections::VecDeque;
use std::fmt;

/// In bytes, at each end.
const KEPT: usize = 10 << 10;

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: u64,
}

impl Excerpt {
    pub fn add(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        self.cut += self.tail.drain(..self.tail.len().saturating_sub(KEPT)).len() as u64;
    }

    /// Empties it. Unless the output has ended, the start of a character stays for its rest.
    pub fn take(&mut self, has_ended: bool) -> String {
        let end: Vec<_> = self.head.iter().chain(&self.tail).rev().take(3).copied().collect();
        let is_begun = |&length: &usize| {
            let last: Vec<_> = end[..length].iter().rev().copied().collect();
            str::from_utf8(&last).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        let begun = (1..=end.len()).find(is_begun).filter(|_| !has_ended).unwrap_or(0);
        let mut kept: Vec<_> = (0..begun).filter_map(|_| self.tail.pop_back().or_else(|| self.head.pop())).collect();
        kept.reverse();
        std::mem::replace(self, Self { head: kept, ..Self::default() }).to_string()
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let tail = Vec::from(self.tail.clone());
        if self.cut == 0 {
            return to.write_str(&String::from_utf8_lossy(&[&self.head[..], &tail].concat()));
        }
        // No character is cut in two.
        let end = self.head.len() - self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let start = tail.iter().take(3).take_while(|&byte| byte >> 6 == 0b10).count();
        let cut = self.cut + (self.head.len() - end + start) as u64;
        let [head, tail] = [&self.head[..end], &tail[start..]].map(String::from_utf8_lossy);
        write!(to, "{head}\n[sandpen: {cut} bytes cut here]\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(text: &str) -> String {
        let mut excerpt = Excerpt::default();
        text.as_bytes().chunks(1000).for_each(|piece| excerpt.add(piece));
        excerpt.to_string()
    }

    #[test]
    fn what_fits_stays_whole_and_a_cut_splits_no_character() {
        let fits = "€".repeat(2 * KEPT / 3);
        assert_eq!(excerpt(&fits), fits);
        let end = "€".repeat(KEPT / 3);
        assert_eq!(excerpt(&format!("{end}€€€€{end}")), format!("{end}\n[sandpen: 12 bytes cut here]\n{end}"));
    }

    #[test]
    fn a_character_that_has_only_begun_waits_for_the_next_reading() {
        let (mut excerpt, text) = (Excerpt::default(), "a€b".as_bytes());
        excerpt.add(&text[..3]);
        assert_eq!(excerpt.take(false), "a");
        excerpt.add(&text[3..]);
        assert_eq!(excerpt.take(false), "€b");
    }
}
