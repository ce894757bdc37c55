//! A request's body on its way out: read ahead where a verdict needs its start, and watched to its end.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Frame, SizeHint};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use percent_encoding::percent_decode;

use crate::context::Refusal;
use crate::limits;

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Set when the rest of a body is refused, and then cut off.
pub(crate) type LateRefusal = Arc<OnceLock<String>>;

pub(crate) trait Watcher: Send + Unpin + 'static {
    fn form_field(&self, name: &str, value: &str) -> Result<(), Refusal>;
    fn trailers(&mut self, trailers: &mut HeaderMap) -> Result<(), Refusal>;
}

pub(crate) struct Upload<W> {
    watcher: W,
    source: Body,
    /// In a form, the start of the field that is passing.
    field: Option<Vec<u8>>,
    ahead: Vec<u8>,
    trailers: Option<HeaderMap>,
    has_ended: bool,
    late_refusal: LateRefusal,
}

pub(crate) fn is_form(headers: &HeaderMap) -> bool {
    let mut types = headers.get_all(CONTENT_TYPE).iter().map(|kind| String::from_utf8_lossy(kind.as_bytes()));
    types.any(|kind| kind.to_ascii_lowercase().contains("x-www-form-urlencoded"))
}

pub(crate) fn field(part: &[u8]) -> (String, String) {
    let mut halves = part.splitn(2, |byte| *byte == b'=').map(|half| percent_decode(half).decode_utf8_lossy().into());
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

/// Some servers part fields at `;` too.
pub(crate) fn fields(query: &[u8]) -> impl Iterator<Item = (String, String)> {
    query.split(|byte| b"&;".contains(byte)).map(field)
}

impl<W: Watcher> Upload<W> {
    pub fn new(watcher: W, source: Body, may_be_form: bool, late_refusal: LateRefusal) -> Self {
        let (field, has_ended) = (may_be_form.then(Vec::new), hyper::body::Body::is_end_stream(&source));
        Self { watcher, source, field, ahead: Vec::new(), trailers: None, has_ended, late_refusal }
    }

    /// Judges a short body or a form's start before the server hears of it. A body of unknown length may be one side of
    /// a conversation, which can't be waited for.
    pub async fn read_start(&mut self, headers: &HeaderMap) -> Result<(), Refusal> {
        let size = hyper::body::Body::size_hint(&self.source).exact();
        let waits = is_form(headers) || size.is_some_and(|size| size <= limits::HEAD_BYTES as u64);
        self.read_until(|bytes| !waits || bytes.len() > limits::HEAD_BYTES).await.map(drop)
    }

    /// Returns all that has been read.
    pub async fn read_until(&mut self, mut is_enough: impl FnMut(&[u8]) -> bool) -> Result<&[u8], Refusal> {
        while !self.has_ended && !is_enough(&self.ahead) {
            let frame = self.source.frame().await.transpose().map_err(|cause| match self.late_refusal.get() {
                Some(refusal) => Refusal::Denied(refusal.clone()),
                None => Refusal::Unreachable(format!("the request broke off: {cause}")),
            })?;
            match self.judge(frame)?.map(Frame::into_data) {
                Some(Ok(data)) => self.ahead.extend_from_slice(&data),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => {}
            }
        }
        Ok(&self.ahead)
    }

    /// The body, if all of it has been read ahead.
    pub fn whole(&self) -> Option<&[u8]> {
        self.has_ended.then_some(&self.ahead)
    }

    /// The last frame is judged before it goes out, so a refused request never arrives whole.
    fn judge(&mut self, mut frame: Option<Frame<Bytes>>) -> Result<Option<Frame<Bytes>>, Refusal> {
        self.has_ended =
            frame.as_ref().is_none_or(Frame::is_trailers) || hyper::body::Body::is_end_stream(&self.source);
        if let Some(open) = &mut self.field {
            let data = frame.as_ref().and_then(Frame::data_ref).map_or(&[][..], |data| data);
            let last = self.has_ended.then_some(&b"&"[..]);
            for piece in data.split_inclusive(|byte| b"&;".contains(byte)).chain(last) {
                let closed = piece.strip_suffix(b"&").or(piece.strip_suffix(b";"));
                let piece = closed.unwrap_or(piece);
                open.extend_from_slice(&piece[..piece.len().min(limits::HEAD_BYTES - open.len())]);
                if closed.is_some() {
                    let (name, value) = field(open);
                    self.watcher.form_field(&name, value.trim())?;
                    open.clear();
                }
            }
        }
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            self.watcher.trailers(trailers)?;
        }
        Ok(frame)
    }
}

impl<W: Watcher> hyper::body::Body for Upload<W> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.ahead.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ahead).into()))));
        } else if self.has_ended {
            return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
        }
        let frame = ready!(Pin::new(&mut self.source).poll_frame(context)).transpose()?;
        let judged = self.judge(frame).inspect_err(|refusal| _ = self.late_refusal.set(refusal.to_string()));
        Poll::Ready(judged.map_err(io::Error::from).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.trailers.is_none() && self.has_ended && self.late_refusal.get().is_none()
    }

    /// Only a length that the client stated: with any other, trailers would be lost.
    fn size_hint(&self) -> SizeHint {
        let rest = self.source.size_hint().exact().filter(|_| self.trailers.is_none());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + self.ahead.len() as u64))
    }
}
