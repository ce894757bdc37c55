//! Reads the rest of an HTTP/2 request that has been answered early. Otherwise its stream would be reset, upon which curl
//! drops the answer, with the fix in it.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::limits;

pub(super) struct Drained(Option<Incoming>);

impl From<Incoming> for Drained {
    fn from(body: Incoming) -> Self {
        Self(Some(body))
    }
}

impl Body for Drained {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        let rest = self.0.take().filter(|body| !body.is_end_stream());
        if let Some((mut body, runtime)) = rest.zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move {
                tokio::time::timeout(limits::HEAD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await
            });
        }
    }
}
