//! Takes secrets out of a reply: its status line, headers, body and trailers.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};

use super::mask::{Masker, Masks};

/// Gzip expands a thousandfold at most, so this bounds the memory of one step.
const GZIP_STEP: usize = 256;

pub(crate) fn mask_response(
    response: Response<Incoming>,
    masks: Arc<Masks>,
) -> Result<Response<crate::http::Body>, &'static str> {
    let (head, source) = response.into_parts();
    let mut headers = masked_headers(&head.headers, &masks);
    let codings: Vec<String> = [CONTENT_ENCODING, TRANSFER_ENCODING]
        .iter()
        .flat_map(|name| head.headers.get_all(name))
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|coding| String::from_utf8_lossy(coding).trim().to_ascii_lowercase())
        .filter(|coding| !matches!(coding.as_str(), "" | "identity" | "chunked"))
        .collect();
    let gzip = match &codings[..] {
        _ if codings.is_empty() || source.is_end_stream() => None,
        [coding] if coding == "gzip" || coding == "x-gzip" => Some(MultiGzDecoder::new(Vec::new())),
        _ => return Err("it compressed its reply unasked, in a way that could hide a secret"),
    };
    if gzip.is_some() {
        for name in [CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING] {
            headers.remove(name);
        }
    }
    let masker = Masker::new(masks.clone());
    let body = MaskedBody { source, gzip, input: Bytes::new(), masker, masks, trailers: None, ended: false };
    // Built afresh, since the old one carries the server's own reason phrase and spelling of header names.
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = head.status;
    *response.headers_mut() = headers;
    Ok(response)
}

fn masked_headers(headers: &HeaderMap, masks: &Masks) -> HeaderMap {
    let masked = |value: &HeaderValue| {
        let mut bytes = value.as_bytes().to_vec();
        masks.apply(&mut bytes);
        HeaderValue::from_bytes(&bytes).ok()
    };
    let harmless = headers.iter().filter(|(name, _)| !masks.occur_in_any_case(name.as_ref()));
    harmless.filter_map(|(name, value)| Some((name.clone(), masked(value)?))).collect()
}

struct MaskedBody {
    source: Incoming,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// Received, and not yet masked.
    input: Bytes,
    masker: Masker,
    masks: Arc<Masks>,
    trailers: Option<HeaderMap>,
    ended: bool,
}

impl MaskedBody {
    fn mask_input(&mut self) -> io::Result<Vec<u8>> {
        let Some(gzip) = &mut self.gzip else { return Ok(self.masker.push(&std::mem::take(&mut self.input))) };
        gzip.write_all(&self.input.split_to(self.input.len().min(GZIP_STEP)))?;
        gzip.flush()?;
        Ok(self.masker.push(&std::mem::take(gzip.get_mut())))
    }

    fn end(&mut self) -> io::Result<Vec<u8>> {
        self.ended = true;
        let rest = self.gzip.take().map(MultiGzDecoder::finish).transpose()?.unwrap_or_default();
        Ok([self.masker.push(&rest), self.masker.finish()].concat())
    }
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended {
            let output = if self.input.is_empty() {
                let frame = ready!(Pin::new(&mut self.source).poll_frame(context));
                match frame.transpose().map_err(io::Error::other)?.map(Frame::into_data) {
                    Some(Ok(data)) => {
                        self.input = data;
                        continue;
                    }
                    Some(Err(frame)) => self.trailers = frame.trailers_ref().map(|t| masked_headers(t, &self.masks)),
                    None => {}
                }
                self.end()?
            } else {
                self.mask_input()?
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    /// gRPC's errors are replies that end with their headers.
    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
            && self.input.is_empty()
            && self.masker.is_empty()
            && self.gzip.is_none()
            && self.trailers.is_none()
    }
}
