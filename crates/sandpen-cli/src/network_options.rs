//! The flags for hosts, secrets and the audit log.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use sandpen_policy::Request;
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::hosts::requests::{PushRule, RequestRule, Site};
use sandpen_policy::settings::Registry;

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Network")]
pub struct NetworkOptions {
    /// Allow a host: example.com, *.example.com, db.example.com:5432, localhost:6379, or all below a URL
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<Site>,
    /// Allow only downloads from a host or from below a URL: GET, HEAD and git fetch
    #[arg(long, value_name = "HOST", value_parser = Site::parse_exact)]
    allow_download: Vec<Site>,
    /// Allow requests by method and path: 'GET,POST https://api.example.com/v1/me/**'
    #[arg(long, value_name = "RULE")]
    allow_request: Vec<RequestRule>,
    /// Deny requests, whatever allows them: 'DELETE https://api.example.com/**'
    #[arg(long, value_name = "RULE")]
    deny_request: Vec<RequestRule>,
    /// Let git fetch from a repository and update some branches: 'https://git.example.com/me/app.git#agent/*'
    #[arg(long, value_name = "URL#BRANCH")]
    allow_push: Vec<PushRule>,
    /// Deny a host, whatever allows it
    #[arg(long, value_name = "HOST")]
    deny_host: Vec<HostPattern>,
    /// Make a name stand for an address, which may be a private one
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = pin)]
    resolve: Vec<(String, IpAddr)>,
    /// Make a port inside reachable on the host's loopback
    #[arg(long, value_name = "PORT", value_parser = port)]
    publish: Vec<NonZeroU16>,
    /// Put a stand-in into the variable NAME; only requests to HOST get its real value
    #[arg(long, value_name = "NAME=HOST", value_parser = secret)]
    secret: Vec<(String, Site)>,
    /// Allow downloads from the registries that your npm, pip, cargo or go uses, with their tokens as secrets
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    registry: Vec<Registry>,
    /// Use the host's network, unfiltered
    #[arg(long)]
    open_network: bool,
    /// Append a JSON line for each run, connection, denial and grant
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    /// Put this text into each line of the audit log
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Option<String>,
}

fn pin(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parsed =
        text.split_once('=').and_then(|(name, ip)| Some((name.into(), ip.trim_matches(['[', ']']).parse().ok()?)));
    parsed.ok_or("write NAME=ADDRESS, as in mirror.test=127.0.0.2")
}

fn port(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().or(Err("write one port from 1 to 65535; it is the same inside and on the host"))
}

fn secret(text: &str) -> Result<(String, Site), String> {
    let (name, host) = text.split_once('=').ok_or("write NAME=HOST; the value comes from the variable NAME")?;
    Ok((name.into(), host.parse::<Site>().map_err(|error| error.to_string())?))
}

impl NetworkOptions {
    pub fn add_to(self, request: &mut Request) {
        let flags = &mut request.flags;
        let network = &mut flags.network;
        (network.allow, network.deny) = (self.allow_host, self.deny_host);
        (network.download, network.push) = (self.allow_download, self.allow_push);
        (network.requests, network.deny_requests) = (self.allow_request, self.deny_request);
        (network.publish, network.registries) = (self.publish, self.registry);
        network.resolve = self.resolve.into_iter().collect();
        network.open = self.open_network.then_some(true);
        for (name, host) in self.secret {
            flags.secrets.entry(name).or_default().hosts.push(host);
        }
        (flags.audit.file, request.label) = (self.audit, self.label);
    }
}
