//! Reads what git sends over HTTP: which branches a push changes, and that a fetch holds nothing but a fetch.

use std::io::Read;

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use sandpen_policy::hosts::requests::{Content, GitCall, RefUpdate};

use crate::context::Refusal;
use crate::limits::GIT_BYTES;
use crate::upload::{Upload, Watcher, is_form};

/// What the lines of a fetch start with, in each version of the protocol.
const FETCH_WORDS: &str = "command agent object-format session-id promisor-remote want want-ref have done shallow \
    deepen deepen-relative deepen-since deepen-not filter thin-pack no-progress include-tag ofs-delta sideband-all \
    packfile-uris wait-for-done peel symrefs unborn ref-prefix size oid";
const LONGEST_LINE: usize = 1024;
const FETCH_TYPE: &str = "application/x-git-upload-pack-request";
const LARGE_FILES_TYPE: &str = "application/vnd.git-lfs+json";

/// What can't be read for sure is `Other`, which only a rule for any body allows.
pub(super) async fn content(
    call: GitCall,
    headers: &HeaderMap,
    upload: &mut Upload<impl Watcher>,
) -> Result<Content, Refusal> {
    let codings: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().collect();
    if call == GitCall::Push {
        let mut next = 0;
        let has_commands = |bytes: &[u8]| {
            while let Some((Some(_), rest)) = packet(&bytes[next..]) {
                next = bytes.len() - rest.len();
            }
            bytes[next..].starts_with(b"0000") && (next > 0 || bytes.len() > 4) || bytes.len() > GIT_BYTES
        };
        let updates = updates(upload.read_until(has_commands).await?).filter(|_| codings.is_empty());
        let updates = updates.filter(|updates| !updates.is_empty() || upload.whole() == Some(b"0000"));
        return Ok(updates.map_or(Content::Other, Content::Push));
    }
    // As a form, the same bytes could mean something to a server that is no forge.
    let own_type = if call == GitCall::Fetch { FETCH_TYPE } else { LARGE_FILES_TYPE };
    let types: Vec<_> = headers.get_all(CONTENT_TYPE).iter().collect();
    if !matches!(types[..], [kind] if kind.as_bytes().starts_with(own_type.as_bytes())) || is_form(headers) {
        return Ok(Content::Other);
    }
    upload.read_until(|bytes| bytes.len() > GIT_BYTES).await?;
    let Some(mut body) = upload.whole() else { return Ok(Content::Other) };
    let mut unpacked = Vec::new();
    match codings[..] {
        [] => {}
        [coding] if coding == "gzip" => {
            let read = flate2::read::MultiGzDecoder::new(body).take(GIT_BYTES as u64).read_to_end(&mut unpacked);
            if !read.is_ok_and(|size| size < GIT_BYTES) {
                return Ok(Content::Other);
            }
            body = &unpacked;
        }
        _ => return Ok(Content::Other),
    }
    let only_asks = if call == GitCall::Fetch { is_fetch(body) } else { is_large_file_download(body) };
    Ok(if only_asks { Content::Wishes } else { Content::Other })
}

/// One packet's text, or `None` for one that only parts others, and what follows it.
fn packet(bytes: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let mut length = [0; 2];
    hex::decode_to_slice(bytes.get(..4)?, &mut length).ok()?;
    match u16::from_be_bytes(length).into() {
        0..=2 => Some((None, &bytes[4..])),
        length => Some((Some(bytes.get(4..length)?), &bytes[length..])),
    }
}

fn is_fetch(mut bytes: &[u8]) -> bool {
    while let Some((line, rest)) = packet(bytes) {
        let is_known = |line: &[u8]| {
            let word = line.split(|byte| b" =\n".contains(byte)).next().unwrap_or_default();
            line.len() <= LONGEST_LINE && FETCH_WORDS.split(' ').any(|known| known.as_bytes() == word)
        };
        if !line.is_none_or(is_known) {
            return false;
        }
        bytes = rest;
    }
    bytes.is_empty()
}

/// `None` also for a signed push, and for one with options, by which some servers merge into other branches.
fn updates(mut bytes: &[u8]) -> Option<Vec<RefUpdate>> {
    let mut updates = Vec::new();
    while !bytes.starts_with(b"0000") {
        let (line, rest) = packet(bytes)?;
        let line = str::from_utf8(line?).ok()?;
        let (command, abilities) = line.strip_suffix('\n').unwrap_or(line).split_once('\0').unwrap_or((line, ""));
        let is_id = |word: &str| matches!(word.len(), 40 | 64) && word.bytes().all(|digit| digit.is_ascii_hexdigit());
        match command.strip_suffix('\n').unwrap_or(command).split(' ').collect::<Vec<_>>()[..] {
            _ if abilities.contains("push-options") => return None,
            ["shallow", id] if is_id(id) => {}
            [old, new, name] if is_id(old) && is_id(new) && is_ref(name) => {
                // A server for the shorter ids may read just that much.
                updates.push(RefUpdate { name: name.into(), deletes: new[..40].bytes().all(|digit| digit == b'0') });
            }
            _ => return None,
        }
        bytes = rest;
    }
    Some(updates)
}

fn is_ref(name: &str) -> bool {
    name.starts_with("refs/")
        && !name.contains(|c: char| c.is_control() || "\\:?*[~^".contains(c))
        && !["..", "//", "/."].iter().any(|odd| name.contains(odd))
}

/// The parser refuses a field that comes twice. Go's would take `Operation` too.
fn is_large_file_download(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Batch {
        operation: String,
        #[serde(rename = "objects")]
        _objects: Vec<serde::de::IgnoredAny>,
        #[serde(default, rename = "transfers")]
        _transfers: serde::de::IgnoredAny,
        #[serde(default, rename = "ref")]
        _ref: serde::de::IgnoredAny,
        #[serde(default, rename = "hash_algo")]
        _hash_algo: serde::de::IgnoredAny,
    }
    serde_json::from_slice::<Batch>(body).is_ok_and(|batch| batch.operation == "download")
}
