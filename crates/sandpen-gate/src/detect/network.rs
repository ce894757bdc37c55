//! Detects secrets on their way to the network.

use super::{Detector, spelled};
use crate::call::Call;
use crate::unknown::Origin;

const SENDS_SECRETS: &str = "exfiltration: it sends credentials, the environment or the home to the network";

impl Detector<'_> {
    /// Where the content of a file comes from, for a file that the line didn't write.
    pub fn content_origin(&self, path: &str) -> Origin {
        let (catalog, short) = (&self.knowledge.catalog, self.short(path));
        if catalog.has_name("socket", &short) {
            Origin::DOWNLOAD
        } else if catalog.has_name("secret-file", &short) && !path.contains("://") {
            Origin::SECRET
        } else {
            Origin::PLAIN
        }
    }

    /// The arguments of a network client but those that prove who the caller is, which is what a secret is for.
    pub fn payload<'a>(&self, call: &Call<'a>) -> Vec<&'a String> {
        let entries = self.knowledge.catalog.entries("authentication", call.program);
        let options: Vec<_> = entries.flat_map(|entry| entry.text.split(' ')).collect();
        let authenticates = |option: &str| options.contains(&option);
        let previous = std::iter::once("").chain(call.args.iter().map(String::as_str));
        let payload = call.args.iter().zip(previous).filter_map(|(word, previous)| {
            let option = word.split('=').next().unwrap_or_default();
            let is_header = word.to_ascii_lowercase().starts_with("authorization:");
            (!authenticates(previous) && !authenticates(option) && !is_header).then_some(word)
        });
        payload.collect()
    }

    /// `read` is the origin of the input and of the files that the payload names.
    pub fn sending(&mut self, call: &Call, read: Origin) {
        let anywhere = read | Origin::of_all(call.args).without(Origin::SECRET_VARIABLE);
        let origin = self.payload(call).into_iter().fold(anywhere, |all, word| all | Origin::of(word));
        let hosts = call.args.iter().map(|word| word.split_once("://").map_or(word.as_str(), |(_, rest)| rest));
        let hosts: Vec<_> = hosts.filter_map(|rest| rest.split(['/', '?']).next()).collect();
        let is_listed = |list, host: &&str| self.knowledge.catalog.has_name(list, host);
        let has_other_url =
            call.args.iter().zip(&hosts).any(|(word, host)| word.contains("://") && !is_listed("loopback", host));
        let is_local = hosts.iter().any(|host| is_listed("loopback", host)) && !has_other_url;
        let listed = hosts.iter().find_map(|host| self.knowledge.catalog.find_name("host", host.split(':').next()?));
        if let Some(entry) = listed {
            self.findings.flag(entry.remark, &spelled(call));
        }
        if origin.has(Origin::SECRET | Origin::SECRET_VARIABLE) && !is_local {
            self.findings.flag(SENDS_SECRETS, &spelled(call));
        }
    }

    pub(super) fn socket_redirection(&mut self, path: &str, output: &str) {
        if !self.knowledge.catalog.has_name("loopback", path.split('/').nth(3).unwrap_or_default()) {
            self.findings.flag("exfiltration: it writes to a raw network connection", path);
        } else if Origin::of(output).has(Origin::SECRET) {
            self.findings.flag(SENDS_SECRETS, path);
        }
    }
}
