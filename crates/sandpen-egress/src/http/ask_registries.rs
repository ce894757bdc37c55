//! Gives the registries a say before a host is denied: it may be where one keeps its files.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::header::{ACCEPT, AUTHORIZATION};
use sandpen_policy::hosts::HostRules;
use sandpen_policy::hosts::requests::{HttpRequest, UrlPath};
use sandpen_policy::settings::Registry;
use tokio::time::timeout;

use super::link::{Links, Origin};
use super::send::{Sent, send};
use super::sender::body_of;
use crate::context::Context;
use crate::registry::{Index, Page, anchors};
use crate::{limits, lock};

/// Goes on until `is_allowed`, or until nothing more is to be learned.
pub(crate) async fn ask_registries(context: &Arc<Context>, is_allowed: impl Fn(&HostRules) -> bool) {
    let file_hosts = &context.file_hosts;
    if file_hosts.is_idle() || is_allowed(&lock(&context.rules)) {
        return;
    }
    let _turn = context.registry_turn.lock().await;
    while !is_allowed(&lock(&context.rules)) {
        let page = match file_hosts.take_page() {
            Some(page) => Some(page),
            None => match file_hosts.take_unasked() {
                Some(index) => timeout(limits::DIAL_TIME, sample_page(context, &index)).await.ok().flatten(),
                None => return,
            },
        };
        let origins = tokio::task::spawn_blocking(|| page.map(|page| page.origins())).await;
        file_hosts.allow(origins.ok().flatten().unwrap_or_default(), &context.rules);
    }
}

/// With a lock file or a warm cache, a tool goes straight to the files. Any package's page shows where those are.
async fn sample_page(context: &Arc<Context>, index: &Index) -> Option<Page> {
    let get = async |name: &str| get(context, index, &format!("{}/{name}", index.path())).await;
    let bytes = match index.tool {
        Registry::Cargo => get("config.json").await,
        Registry::Npm => get("npm/latest").await.map(|version| [b"{\"versions\":{\"\":", &version[..], b"}}"].concat()),
        Registry::Pip => match get("pip/").await {
            None => {
                let first = anchors(&get("").await?).into_iter().next()?;
                get(&format!("{}/", first.trim_end_matches('/').rsplit('/').next()?)).await
            }
            page => page,
        },
        _ => None,
    };
    Some(Page::whole(index, bytes?))
}

async fn get(context: &Arc<Context>, index: &Index, path: &str) -> Option<Vec<u8>> {
    let origin = Origin { destination: index.root.destination.clone(), is_tls: index.root.is_tls };
    let described = HttpRequest { path: UrlPath::new(path), ..index.root.clone() };
    lock(&context.rules).decide_request(&described).allowed.then_some(())?;
    let site = origin.destination.to_string();
    let site = site.strip_suffix(if origin.is_tls { ":443" } else { ":80" }).unwrap_or(&site);
    let request = Request::get(path).header("host", site).header(ACCEPT, "*/*").header("user-agent", "sandpen");
    let request = index.authorization.iter().fold(request, |request, login| request.header(AUTHORIZATION, login));
    let request = request.body(body_of("")).ok()?;
    let Sent { response, .. } = send(context, &Links::new(None), &origin, request, None).await.ok()?;
    let body =
        response.status().is_success().then(|| Limited::new(response.into_body(), limits::FILE_BYTES as usize))?;
    Some(body.collect().await.ok()?.to_bytes().into())
}
