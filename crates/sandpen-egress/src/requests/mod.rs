//! Holds a request to the rules, in each meaning that its server could give it.

mod git;

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{self, HeaderMap};
use hyper::{Method, Request};
use sandpen_policy::hosts::Destination;
use sandpen_policy::hosts::requests::{Content, GitCall, HttpRequest, Permit, UrlPath};
use sandpen_policy::secrecy::joined;

use crate::context::{Context, Refusal};
use crate::http::sender::Body;
use crate::lock;
use crate::upload::{LateRefusal, Upload, Watcher, fields, is_form};

/// Headers and parameters that frameworks obey in place of the method, by their letters alone.
const OTHER_METHOD: [&str; 5] =
    ["xhttpmethodoverride", "xhttpmethod", "xmethodoverride", "httpmethodoverride", "httpmethod"];
/// The same for the path or the site.
const OTHER_URL: [&str; 11] = [
    "xoriginalurl",
    "xoriginaluri",
    "xrewriteurl",
    "xforwardeduri",
    "xforwardedprefix",
    "xforwardedhost",
    "xoriginalhost",
    "xhost",
    "xhttphostoverride",
    "forwarded",
    "destination",
];

/// The request, if each rule and each secret's `requests` let it pass. Its body may yet be refused.
pub(crate) async fn judge(
    context: &Arc<Context>,
    described: &HttpRequest,
    request: Request<Body>,
    late_refusal: &LateRefusal,
) -> Result<Request<Body>, Refusal> {
    let (head, body) = request.into_parts();
    let mut judge = Judge {
        context: context.clone(),
        secrets: context.secrets.limited_in(&described.destination, &head.headers),
        request: described.clone(),
    };
    // Rack takes a POST with no type for a form.
    let may_be_form =
        is_form(&head.headers) || head.method == Method::POST && !head.headers.contains_key(header::CONTENT_TYPE);
    let mut upload = Upload::new(judge.clone(), body, may_be_form, late_refusal.clone());
    if let Some((_, call @ (GitCall::Fetch | GitCall::Push | GitCall::LargeFileBatch))) = judge.request.git_call()
        && judge.request.content != Content::Socket
    {
        let _turn = context.git_reads.acquire().await;
        judge.request.content = git::content(call, &head.headers, &mut upload).await?;
    }
    judge.check(&judge.request)?;
    judge.headers(&head.headers)?;
    fields(judge.request.query.as_bytes()).try_for_each(|(name, value)| judge.form_field(&name, value.trim()))?;
    if may_be_form {
        upload.read_start(&head.headers).await?;
    }
    Ok(Request::from_parts(head, upload.boxed_unsync()))
}

/// What is known before the body is read.
pub(crate) fn describe(destination: &Destination, is_tls: bool, request: &Request<Body>) -> HttpRequest {
    let upgrade = request.headers().get(header::UPGRADE);
    let content = match upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        true => Content::Socket,
        false if request.body().is_end_stream() => Content::Nothing,
        false => Content::Other,
    };
    HttpRequest {
        destination: destination.clone(),
        is_tls,
        method: request.method().to_string(),
        path: UrlPath::new(request.uri().path()),
        query: request.uri().query().unwrap_or_default().into(),
        content,
    }
}

#[derive(Clone)]
struct Judge {
    context: Arc<Context>,
    /// The numbers of the secrets that it carries, and that are only for some requests.
    secrets: Vec<usize>,
    request: HttpRequest,
}

impl Judge {
    fn check(&self, request: &HttpRequest) -> Result<(), Refusal> {
        let (verdict, is_for_git) = {
            let rules = lock(&self.context.rules);
            let is_for_git = rules.permits().any(|permit| matches!(permit, Permit::Push(_)) && permit.allows(request));
            (rules.decide_request(request), is_for_git)
        };
        if !verdict.allowed {
            return Err(self.context.deny_request(request, verdict.rule, verdict.fix));
        }
        match self.secrets.iter().find_map(|&secret| self.context.secrets.name_if_not_for(secret, request)) {
            Some(name) if !is_for_git => {
                let rule = format!("the secret {name} is not for this request; add it to that secret's `requests`");
                Err(self.context.deny_request(request, rule, None))
            }
            _ => Ok(()),
        }
    }

    fn check_as(&self, method: &str) -> Result<(), Refusal> {
        self.check(&HttpRequest { method: method.trim().to_ascii_uppercase(), ..self.request.clone() })
    }

    fn headers(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        for (name, value) in headers {
            let (letters, value) = (joined(name.as_str()), String::from_utf8_lossy(value.as_bytes()));
            if OTHER_METHOD.contains(&&*letters) {
                value.split(',').try_for_each(|method| self.check_as(method))?;
            } else if OTHER_URL.contains(&&*letters) && (letters != "forwarded" || joined(&value).contains("host")) {
                let rule = format!("the header {name} could make the server act on another URL; leave it out");
                return Err(self.context.deny_request(&self.request, rule, None));
            }
        }
        Ok(())
    }
}

impl Watcher for Judge {
    fn form_field(&self, name: &str, value: &str) -> Result<(), Refusal> {
        // A plain `method` is many an API's own. PHP reads a first dot or space as `_`.
        let letters = joined(name);
        let names_method = OTHER_METHOD.contains(&&*letters) || letters == "method" && name.len() > letters.len();
        if names_method && !value.is_empty() { self.check_as(value) } else { Ok(()) }
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) -> Result<(), Refusal> {
        self.headers(trailers)
    }
}
