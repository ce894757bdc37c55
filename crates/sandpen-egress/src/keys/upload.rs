//! Watches a request's body for keys: in a form's fields, and in trailers.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap};

use super::names::field;
use super::screen::{Screen, text};
use crate::context::Refusal;
use crate::limits;

/// The body to send on, and all its bytes if they are few. Those have been judged before the server hears of them.
pub(super) async fn watch(
    screen: Screen,
    headers: &HeaderMap,
    source: Incoming,
    late_refusal: Arc<OnceLock<String>>,
) -> Result<(crate::http::Body, Option<Vec<u8>>), Refusal> {
    let mut types = headers.get_all(CONTENT_TYPE).iter().map(text);
    let is_form = types.any(|kind| kind.to_ascii_lowercase().contains("x-www-form-urlencoded"));
    // A body of unknown length may be one side of a conversation, which can't be waited for.
    let is_short = source.size_hint().exact().is_some_and(|size| size <= limits::HEAD_BYTES as u64);
    let field = is_form.then(Vec::new);
    let mut upload = Upload { screen, source, field, ahead: VecDeque::new(), has_ended: false, late_refusal };
    let mut bytes = Vec::new();
    while (is_form || is_short) && !upload.has_ended && bytes.len() <= limits::HEAD_BYTES {
        let frame = upload.source.frame().await.transpose();
        let frame = frame.map_err(|error| Refusal::unreachable(&upload.screen.destination, error))?;
        if let Some(frame) = upload.judge(frame)? {
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            upload.ahead.push_back(frame);
        }
    }
    let whole = upload.has_ended.then_some(bytes);
    Ok((upload.boxed_unsync(), whole))
}

struct Upload {
    screen: Screen,
    source: Incoming,
    /// In a form, the start of the field that is passing.
    field: Option<Vec<u8>>,
    ahead: VecDeque<Frame<Bytes>>,
    has_ended: bool,
    late_refusal: Arc<OnceLock<String>>,
}

impl Upload {
    /// The last frame is judged before it goes out, so a refused request never arrives whole.
    fn judge(&mut self, mut frame: Option<Frame<Bytes>>) -> Result<Option<Frame<Bytes>>, Refusal> {
        self.has_ended = frame.as_ref().is_none_or(Frame::is_trailers) || self.source.is_end_stream();
        if let Some(open) = &mut self.field {
            let data = frame.as_ref().and_then(Frame::data_ref).map_or(&[][..], |data| data);
            let last = self.has_ended.then_some(&b"&"[..]);
            for piece in data.split_inclusive(|byte| b"&;".contains(byte)).chain(last) {
                let closed = piece.strip_suffix(b"&").or(piece.strip_suffix(b";"));
                let piece = closed.unwrap_or(piece);
                open.extend_from_slice(&piece[..piece.len().min(limits::HEAD_BYTES - open.len())]);
                if closed.is_some() {
                    let (name, value) = field(open);
                    self.screen.form_field(&name, value.trim())?;
                    open.clear();
                }
            }
        }
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            self.screen.trailers(trailers)?;
        }
        Ok(frame)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.has_ended || !self.ahead.is_empty() {
            return Poll::Ready(self.ahead.pop_front().map(Ok));
        }
        let frame = ready!(Pin::new(&mut self.source).poll_frame(context)).transpose().map_err(io::Error::other)?;
        let judged = self.judge(frame).inspect_err(|refusal| _ = self.late_refusal.set(refusal.to_string()));
        Poll::Ready(judged.map_err(io::Error::from).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.has_ended && self.late_refusal.get().is_none()
    }
}
