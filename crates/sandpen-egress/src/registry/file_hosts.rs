//! Learns from a registry's own answers where else it keeps its files.
//!
//! Anyone can publish a package, and a command chooses which pages are fetched. So only what the registry itself writes
//! counts: the download links of its index pages, and its redirects. Pages are kept as they came, and are parsed only
//! when a host is about to be denied.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use sandpen_policy::hosts::requests::{HttpRequest, Permit, Site};
use sandpen_policy::hosts::{AddressClass, Host, HostRules};
use sandpen_policy::settings::Registry;

use super::index::Index;
use crate::http::sender::Body;
use crate::lock;

const LAYER: &str = "the registry's answer";
const KEPT_BYTES: usize = 16 << 20;
const UNPACKED_BYTES: u64 = 128 << 20;
const KEPT_REDIRECTS: usize = 512;
const MOST_HOSTS: usize = 64;

#[derive(Default)]
pub(crate) struct FileHosts(Mutex<State>);

#[derive(Default)]
struct State {
    indexes: Vec<Index>,
    /// How many of those the gateway has asked by itself.
    asked: usize,
    /// By a number that only grows.
    pages: BTreeMap<u64, Page>,
    next_page: u64,
    kept_bytes: usize,
    hosts: Vec<Permit>,
    /// Each with the tool for which it is an index page: a private registry sends on for the packages that it lacks.
    redirects: VecDeque<(Permit, Option<Registry>)>,
}

pub(crate) struct Page {
    tool: Registry,
    from: Host,
    is_gzip: bool,
    bytes: Vec<u8>,
    /// Shared with the reply while that is still arriving.
    arriving: Arc<()>,
}

impl Page {
    pub fn whole(index: &Index, bytes: Vec<u8>) -> Self {
        let from = index.root.destination.host.clone();
        Self { tool: index.tool, from, is_gzip: false, bytes, arriving: Arc::default() }
    }

    /// The origins that its files are at.
    pub fn origins(&self) -> Vec<Site> {
        let mut unpacked = Vec::new();
        if self.is_gzip {
            let _ = flate2::read::MultiGzDecoder::new(&self.bytes[..]).take(UNPACKED_BYTES).read_to_end(&mut unpacked);
        }
        let links = super::links::in_page(self.tool, if self.is_gzip { &unpacked } else { &self.bytes });
        let mut origins: Vec<_> =
            links.iter().map(|link| link.splitn(4, '/').take(3).collect::<Vec<_>>().join("/")).collect();
        origins.sort();
        origins.dedup();
        origins.iter().filter_map(|origin| site_of(origin, &self.from)).collect()
    }
}

/// One HTTP host, and none that leads into the user's machine or network unless the registry is there itself.
fn site_of(url: &str, registry: &Host) -> Option<Site> {
    let site = Site::parse_exact(url).ok().filter(|_| url.contains("://") && !url.contains('*'))?;
    let host = site.hosts.host()?;
    let is_inner =
        matches!(host, Host::Address(ip) if AddressClass::of(*ip) != AddressClass::Public) || host.is_localhost();
    (!is_inner || host.is_same(registry)).then_some(site)
}

impl FileHosts {
    pub fn add_indexes(&self, indexes: Vec<Index>) {
        lock(&self.0).indexes.extend(indexes);
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.0).indexes.is_empty()
    }

    /// Makes sure that an index page comes in a form that can be read.
    pub fn ask_for_gzip(&self, request: &HttpRequest, headers: &mut HeaderMap) {
        if lock(&self.0).tool_of_page(request).is_some() {
            let takes_gzip = headers.get(header::ACCEPT_ENCODING).is_some_and(|list| text(list).contains("gzip"));
            headers.insert(
                header::ACCEPT_ENCODING,
                HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }),
            );
        }
    }

    pub fn watch(
        self: &Arc<Self>,
        request: &HttpRequest,
        response: Response<Body>,
        rules: &Mutex<HostRules>,
    ) -> Response<Body> {
        let mut state = lock(&self.0);
        if let Some(target) = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection()) {
            state.follow(request, &text(target), rules);
        }
        let tool = state.tool_of_page(request).filter(|_| response.status() == StatusCode::OK);
        let Some(tool) = tool else { return response };
        let is_gzip = response.headers().get(header::CONTENT_ENCODING).is_some_and(|coding| coding == "gzip");
        let from = request.destination.host.clone();
        let page = Page { tool, from, is_gzip, bytes: Vec::new(), arriving: Arc::default() };
        let (number, arriving, own) = (state.next_page, page.arriving.clone(), self.clone());
        state.next_page += 1;
        state.pages.insert(number, page);
        response.map(|body| {
            let kept = body.inspect_frame(move |frame| {
                let _ = &arriving;
                frame.data_ref().inspect(|data| lock(&own.0).keep(number, data));
            });
            kept.boxed_unsync()
        })
    }

    /// The newest page that has come whole, which is forgotten.
    pub fn take_page(&self) -> Option<Page> {
        let mut state = lock(&self.0);
        let number = *state.pages.iter().rfind(|(_, page)| Arc::strong_count(&page.arriving) == 1)?.0;
        state.pages.remove(&number).inspect(|page| state.kept_bytes -= page.bytes.len())
    }

    /// An index that the gateway has not asked by itself yet.
    pub fn take_unasked(&self) -> Option<Index> {
        let mut state = lock(&self.0);
        state.indexes.get(state.asked).cloned().inspect(|_| state.asked += 1)
    }

    pub fn allow(&self, origins: Vec<Site>, rules: &Mutex<HostRules>) {
        let hosts = &mut lock(&self.0).hosts;
        for permit in origins.iter().map(Permit::download) {
            if hosts.len() < MOST_HOSTS && !hosts.contains(&permit) {
                lock(rules).add_permit(permit.clone(), LAYER);
                hosts.push(permit);
            }
        }
    }
}

impl State {
    /// `None` unless the answer is an index page.
    fn tool_of_page(&self, request: &HttpRequest) -> Option<Registry> {
        let own = self.indexes.iter().find(|index| index.has_page(request)).map(|index| index.tool);
        let is_plain = request.only_reads() && request.query.is_empty();
        let mut sent_on = self.redirects.iter().filter(|_| is_plain);
        own.or_else(|| sent_on.find_map(|(permit, tool)| tool.filter(|_| permit.allows(request))))
    }

    fn keep(&mut self, page: u64, data: &[u8]) {
        if let Some(page) = self.pages.get_mut(&page) {
            page.bytes.extend_from_slice(data);
            self.kept_bytes += data.len();
        }
        // A page without bytes counts too.
        while self.kept_bytes + self.pages.len() * 1024 > KEPT_BYTES
            && let Some((_, oldest)) = self.pages.pop_first()
        {
            self.kept_bytes -= oldest.bytes.len();
        }
    }

    /// Allows just the file, since a storage host has strangers' folders too.
    fn follow(&mut self, request: &HttpRequest, target: &str, rules: &Mutex<HostRules>) {
        let is_registrys = self.indexes.iter().any(|index| index.root.destination == request.destination)
            || self.hosts.iter().chain(self.redirects.iter().map(|(permit, _)| permit)).any(|it| it.allows(request));
        let Some(site) = site_of(target.split(['?', '#']).next().unwrap_or(target), &request.destination.host) else {
            return;
        };
        // Else the command may have told the server where to lead.
        let name = site.hosts.host().map(Host::bare).unwrap_or_default();
        let path = percent_encoding::percent_decode_str(request.path.as_str()).decode_utf8_lossy().to_ascii_lowercase();
        let is_own_choice = request.query.is_empty() && request.path.is_clear() && !path.contains(&name);
        let is_file = site.has_path();
        let redirect = (Permit::Download(site), self.tool_of_page(request));
        if is_file && is_registrys && is_own_choice && request.only_reads() && !self.redirects.contains(&redirect) {
            let mut rules = lock(rules);
            if self.redirects.len() == KEPT_REDIRECTS {
                self.redirects.pop_front().inspect(|(oldest, _)| rules.remove_permit(oldest, LAYER));
            }
            rules.add_permit(redirect.0.clone(), LAYER);
            self.redirects.push_back(redirect);
        }
    }
}

fn text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}
