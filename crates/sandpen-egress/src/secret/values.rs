//! The secrets' real values at one moment.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};

use super::mask::Masks;
use crate::login::decode_basic;

/// A value that has been replaced may work a while longer, so some stay masked.
const KEPT_OLD: usize = 16;

#[derive(Clone)]
pub(super) struct Pair {
    pub stand_in: String,
    pub value: String,
}

#[derive(Default)]
pub(crate) struct Values {
    /// By the secret's number.
    pairs: Vec<Pair>,
    old: Vec<Pair>,
    pub masks: Arc<Masks>,
}

impl Values {
    pub(super) fn new(pairs: Vec<Pair>, old: Vec<Pair>) -> Self {
        let mut masks = Masks::default();
        pairs.iter().chain(&old).for_each(|pair| masks.add(&pair.value, &pair.stand_in));
        Self { pairs, old, masks: masks.into() }
    }

    pub(super) fn of(&self, secret: usize) -> &str {
        &self.pairs[secret].value
    }

    pub(super) fn with(&self, secret: usize, value: String) -> Self {
        let mut pairs = self.pairs.clone();
        let old = [&pairs[secret]].into_iter().chain(&self.old).take(KEPT_OLD).cloned().collect();
        pairs[secret].value = value;
        Self::new(pairs, old)
    }

    pub(super) fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        let all = self.pairs.iter().chain(&self.old);
        all.fold(bytes.to_vec(), |bytes, pair| replace(&bytes, &pair.value, &pair.stand_in))
    }

    /// Puts this secret's value into the headers, and returns whether its stand-in was there.
    pub(super) fn swap(&self, secret: usize, headers: &mut HeaderMap) -> bool {
        let Pair { stand_in, value } = &self.pairs[secret];
        let reveal = |bytes: &[u8]| Some(replace(bytes, stand_in, value)).filter(|real| real != bytes);
        let mut swapped = false;
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            let login = if name == AUTHORIZATION { decode_basic(value.as_bytes()) } else { None };
            let real = match login.and_then(|login| reveal(&login)) {
                Some(login) => Some(format!("Basic {}", BASE64_STANDARD.encode(login)).into_bytes()),
                None => reveal(value.as_bytes()),
            };
            if let Some(real) = real.and_then(|real| HeaderValue::from_bytes(&real).ok()) {
                *value = real;
                // Keeps it out of HTTP/2's compression table.
                value.set_sensitive(true);
                swapped = true;
            }
        }
        swapped
    }
}

pub(super) fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for start in memchr::memmem::find_iter(bytes, old) {
        replaced.extend_from_slice(&bytes[copied..start]);
        replaced.extend_from_slice(new.as_bytes());
        copied = start + old.len();
    }
    replaced.extend_from_slice(&bytes[copied..]);
    replaced
}
