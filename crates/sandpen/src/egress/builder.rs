//! The builder's methods for hosts, secrets and the audit log.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;

use sandpen_policy::Settings;
use sandpen_policy::hosts::requests::Site;

use crate::Builder;

impl Builder {
    /// Allows a host: `example.com`, `*.example.com`, `db.example.com:5432`, `localhost:6379`. A URL with a path
    /// allows only that path and what is below it.
    pub fn allow_host(self, host: &str) -> Self {
        self.with(host.parse(), |flags, host| flags.network.allow.push(host))
    }

    /// Allows GET and HEAD with no body, and git's fetch, from a host or from below a URL.
    pub fn allow_download(self, site: &str) -> Self {
        self.with(Site::parse_exact(site), |flags, site| flags.network.download.push(site))
    }

    /// Allows requests by method and path: `GET,POST https://api.example.com/v1/me/**`.
    pub fn allow_request(self, rule: &str) -> Self {
        self.with(rule.parse(), |flags, rule| flags.network.requests.push(rule))
    }

    /// Denies requests, whatever allows them. It is written as for [`Self::allow_request`].
    pub fn deny_request(self, rule: &str) -> Self {
        self.with(rule.parse(), |flags, rule| flags.network.deny_requests.push(rule))
    }

    /// Lets git fetch from a repository and update some branches: `https://git.example.com/me/app.git#agent/*`.
    pub fn allow_push(self, rule: &str) -> Self {
        self.with(rule.parse(), |flags, rule| flags.network.push.push(rule))
    }

    /// Allows a host that this builder's own denies don't remove, such as the model's API.
    pub fn base_host(self, host: &str) -> Self {
        self.with(host.parse(), |flags, host| flags.network.base.push(host))
    }

    /// Denies a host, whatever allows it.
    pub fn deny_host(self, host: &str) -> Self {
        self.with(host.parse(), |flags, host| flags.network.deny.push(host))
    }

    /// Makes a name stand for an address, which may be a private one.
    pub fn resolve(mut self, name: impl Into<String>, address: IpAddr) -> Self {
        self.request.flags.network.resolve.insert(name.into(), address);
        self
    }

    /// Makes a port inside reachable on the host's loopback.
    pub fn publish(self, port: u16) -> Self {
        self.with(port.try_into().or(Err("port 0 can't be published")), |flags, port| flags.network.publish.push(port))
    }

    /// Puts a stand-in into the variable `name`. Only requests to `host`, which is thereby allowed, get the value that
    /// the variable has in this process.
    pub fn secret(self, name: impl Into<String>, host: &str) -> Self {
        self.with(host.parse(), |flags, host| flags.secrets.entry(name.into()).or_default().hosts.push(host))
    }

    /// Allows downloads from the registries that the user's `npm`, `pip`, `cargo` or `go` uses, with their tokens as secrets.
    pub fn registry(self, tool: &str) -> Self {
        self.with(tool.parse(), |flags, tool| flags.network.registries.push(tool))
    }

    /// Appends a JSON line to this file for each command, connection, denial and grant.
    pub fn audit(mut self, file: impl Into<PathBuf>) -> Self {
        self.request.flags.audit.file = Some(file.into());
        self
    }

    /// Puts this text into each line of the audit log.
    pub fn label(mut self, text: impl Into<String>) -> Self {
        self.request.label = Some(text.into());
        self
    }

    /// A value that can't be read makes `build` fail.
    fn with<T>(mut self, value: Result<T, impl Display>, add: impl FnOnce(&mut Settings, T)) -> Self {
        match value {
            Ok(value) => add(&mut self.request.flags, value),
            Err(error) => self.mistake = self.mistake.or(Some(error.to_string())),
        }
        self
    }
}
