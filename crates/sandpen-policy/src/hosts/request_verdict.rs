//! The verdict on an HTTP request.

use super::requests::{Content, Fit, HttpRequest, Permit, RequestRule, UrlPath};
use super::rules::DeniedRequests;
use super::{Destination, Host, HostRules, HostVerdict};
use crate::BUILT_IN;

const UNCLEAR: &str =
    "servers differ on where this path leads; send it without dot segments, backslashes or odd escapes";

impl HostRules {
    /// Whether some request must be read to be judged, so that the sandbox needs an authority for TLS.
    pub fn has_request_rules(&self) -> bool {
        !(self.permits.is_empty() && self.denied_requests.is_empty())
    }

    /// Whether nothing may go to an allowed destination but requests that pass [`Self::decide_request`].
    pub fn judges_requests_to(&self, destination: &Destination) -> bool {
        // A request to a bare address can name any site that is served there.
        let is_address = matches!(destination.host, Host::Address(_)) && !destination.host.is_localhost();
        let may_be_for = |rule: &RequestRule| {
            let named = Destination { host: rule.site.hosts.example(), port: destination.port };
            rule.site.may_be_at(if is_address { &named } else { destination })
        };
        self.has_request_rules()
            && (!self.allows_whole(destination)
                || self.denies_that_bind(destination).any(|deny| may_be_for(&deny.rule))
                || self.limits_pushes_to(destination))
    }

    pub fn decide_request(&self, request: &HttpRequest) -> HostVerdict {
        let destination = &request.destination;
        let of_host = self.decide(destination);
        if !of_host.allowed && of_host.fix.is_none() {
            return of_host;
        }
        let verdict = |allowed, rule, layer: &str| HostVerdict { allowed, rule, layer: layer.into(), fix: None };
        if let Some(deny) = self.denies_that_bind(destination).find(|deny| deny.rule.denies(request)) {
            let why = if request.path.is_clear() { String::new() } else { format!(", and {UNCLEAR}") };
            return verdict(false, format!("denied request {}{why}", deny.rule), &deny.layer);
        }
        let needs_push_rule = self.limits_pushes_to(destination) && may_push(request);
        let mut permits =
            self.permits.iter().filter(|(permit, _)| !needs_push_rule || matches!(permit, Permit::Push(_)));
        if self.allows_whole(destination) && !needs_push_rule {
            return of_host;
        } else if let Some((permit, layer)) = permits.find(|(permit, _)| permit.allows(request)) {
            return verdict(true, format!("allowed {permit}"), layer);
        }
        let fix = Permit::fix_for(request).filter(|fix| !needs_push_rule || fix[0] == "--allow-push");
        HostVerdict { fix, ..verdict(false, why_not(request), BUILT_IN) }
    }

    /// A project can't take a base host from the agent, not in part either.
    fn denies_that_bind(&self, destination: &Destination) -> impl Iterator<Item = &DeniedRequests> {
        let is_base = self.is_base(destination);
        self.denied_requests.iter().filter(move |deny| !(is_base && deny.is_projects))
    }

    /// Else a push rule beside an allowed host, or beside the secret that it needs, would limit nothing.
    fn limits_pushes_to(&self, destination: &Destination) -> bool {
        self.permits.iter().any(|(permit, _)| matches!(permit, Permit::Push(rule) if rule.site.may_be_at(destination)))
    }
}

fn may_push(request: &HttpRequest) -> bool {
    !request.only_reads()
        && request.content != Content::Push(Vec::new())
        && UrlPath::new("/**/git-receive-pack").fit(&request.path) != Fit::No
}

fn why_not(request: &HttpRequest) -> String {
    match &request.content {
        _ if !request.path.is_clear() => UNCLEAR.into(),
        Content::Push(updates) if !updates.is_empty() => match updates.iter().find(|update| update.deletes) {
            Some(deleted) => format!("no push rule allows deleting {}; do that outside", deleted.name),
            None => {
                let names: Vec<_> = updates.iter().map(|update| &*update.name).collect();
                format!("no rule allows this push, of {}", names.join(", "))
            }
        },
        _ if may_push(request) => "a push rule allows only a plain push, without --signed or --push-option".into(),
        Content::Socket => "no rule allows a WebSocket here".into(),
        Content::Other if matches!(&*request.method, "GET" | "HEAD") => "no rule allows it with a body".into(),
        _ => "no rule allows this request".into(),
    }
}
