//! Keeps the host's resolver set-up from getting between a program and the gateway's DNS stub.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use sandpen_policy::Plan;
use sandpen_policy::hosts::{Host, HostRules};

use super::Network;

/// Replaces the files that would be in the way, and returns the names that mean the sandbox itself.
pub fn adapt(plan: &mut Plan, network: Network, has_gateway: bool) -> Vec<String> {
    let own_name = host_name();
    let is_shared = network == Network::Shared;
    let read = |path| std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default();

    let hosts = hosts_file(&read("/etc/hosts"), own_name.as_deref(), &plan.egress.hosts, is_shared);
    let mut replaced = vec![("/etc/hosts", hosts)];
    // Without mounts a shown file slows every read, and there the broker leads each lookup to the stub anyway.
    if has_gateway && !is_shared {
        replaced.push(("/etc/resolv.conf", Some("nameserver 127.0.0.1\nsearch .\n".to_owned())));
        replaced.push(("/etc/nsswitch.conf", nsswitch_file(&read("/etc/nsswitch.conf"))));
    }
    for (path, content) in replaced {
        if let Some(content) = content {
            plan.show_instead(Path::new(path), content.into());
        }
    }
    own_name.into_iter().collect()
}

fn host_name() -> Option<String> {
    #[cfg(unix)]
    return rustix::system::uname().nodename().to_str().ok().map(str::to_owned);
    #[cfg(not(unix))]
    None
}

/// The file without the names that must go to the stub, if it has any: the allowed ones, and all that lead elsewhere than
/// the loopback, so that their denials have a name. With `only_allowed`, the latter alone are not worth a shown file.
fn hosts_file(text: &str, own_name: Option<&str>, rules: &HostRules, only_allowed: bool) -> Option<String> {
    let mut kept = String::from("127.0.0.1 localhost\n");
    let mut differs = false;
    for line in text.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else { continue };
        let is_own = address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
        for name in words.filter(|name| *name != "localhost" || address.is_ipv6()) {
            let is_allowed = name.parse().is_ok_and(|host: Host| !host.is_localhost() && rules.may_reach(&host));
            let is_boilerplate = name.starts_with("ip6-") || Some(name) == own_name;
            if Some(name) == own_name && !address.is_loopback() && !only_allowed {
                // Containers give their name the address of a network that the sandbox doesn't have.
                kept += &format!("127.0.0.1 {name}\n");
                differs = true;
            } else if is_boilerplate || !is_allowed && is_own {
                kept += &format!("{address} {name}\n");
            } else {
                differs |= is_allowed || !only_allowed;
            }
        }
    }
    differs.then_some(kept)
}

/// Services such as mdns and systemd's can end a lookup before it gets to DNS.
fn nsswitch_file(text: &str) -> Option<String> {
    let is_hosts = |line: &&str| line.trim_start().starts_with("hosts");
    if text.lines().filter(is_hosts).all(|line| line.split_whitespace().eq(["hosts:", "files", "dns"])) {
        return None;
    }
    Some(text.lines().filter(|line| !is_hosts(line)).chain(["hosts: files dns\n"]).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_file_loses_allowed_and_foreign_names_and_keeps_the_loopback() {
        let mut rules = HostRules::default();
        rules.add_allow("a.test".parse().unwrap(), "test");
        let usual = "127.0.0.1 localhost app.test # comment\n127.0.1.1 box\nff02::1 ip6-allnodes\n";
        assert_eq!(hosts_file(usual, Some("box"), &rules, false), None);
        let text = "127.0.0.1 localhost A.test app.test\r\n192.0.2.1 b.test\r\n";
        assert_eq!(hosts_file(text, None, &rules, false).unwrap(), "127.0.0.1 localhost\n127.0.0.1 app.test\n");
        assert_eq!(hosts_file(text, None, &rules, true), hosts_file(text, None, &rules, false));
        assert!(hosts_file("192.0.2.1 box\n", Some("box"), &rules, false).unwrap().ends_with("127.0.0.1 box\n"));
        assert_eq!(hosts_file("192.0.2.1 b.test\n", None, &rules, true), None);
    }

    #[test]
    fn only_the_hosts_line_of_nsswitch_changes() {
        assert_eq!(nsswitch_file("passwd: sss\nhosts:   files dns\n"), None);
        let changed = nsswitch_file("hosts: mdns4_minimal [NOTFOUND=return] resolve\npasswd: sss\n");
        assert_eq!(changed.unwrap(), "passwd: sss\nhosts: files dns\n");
    }
}
