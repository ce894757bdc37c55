//! The cookies, tokens and signed links that a secret's host has handed to this sandbox.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use sandpen_policy::hosts::Destination;

use crate::{Secrets, limits, lock};

#[derive(Clone, Copy, Hash)]
pub(super) enum Gift<'a> {
    Token(&'a str),
    Cookie {
        name: &'a str,
        value: &'a str,
    },
    /// Most likely a load balancer's, but it can't be told whose session it is. Requests go on without it.
    DoubtfulCookie {
        name: &'a str,
        value: &'a str,
    },
    Redirect {
        path: &'a str,
        value: &'a str,
    },
    /// Anyone may have written the link, so it serves only for fetching just that.
    Download {
        file: &'a str,
        query: &'a str,
    },
}

impl<'a> Gift<'a> {
    pub fn download(path: &'a str, query: &'a str) -> Self {
        Self::Download { file: path.rsplit('/').next().unwrap_or(path), query }
    }
}

/// Each gift holds at all hosts of the secret: one of them often issues what another takes.
#[derive(Default)]
pub(crate) struct Issued {
    hasher: RandomState,
    /// The newer and the older.
    marks: Mutex<[HashSet<u64>; 2]>,
}

impl Issued {
    pub(super) fn has(&self, secrets: &Secrets, destination: &Destination, gift: Gift) -> bool {
        let marks = lock(&self.marks);
        let mut wanted = secrets.stand_ins_for(destination).map(|secret| self.hasher.hash_one((secret, gift)));
        wanted.any(|mark| marks.iter().any(|set| set.contains(&mark)))
    }

    pub(super) fn add(&self, secrets: &Secrets, destination: &Destination, gift: Gift) {
        let [newer, older] = &mut *lock(&self.marks);
        if newer.len() >= limits::ISSUED {
            *older = std::mem::take(newer);
        }
        newer.extend(secrets.stand_ins_for(destination).map(|secret| self.hasher.hash_one((secret, gift))));
    }
}
