//! Host entries and verdicts, as pure functions: nothing here is resolved or connected to.

use sandpen_policy::hosts::{AddressClass, Destination, HostPattern, HostRules};

/// Entries are `LAYER LIST PATTERN`.
#[cfg(test)]
fn rules(entries: &[&str]) -> HostRules {
    let mut rules = HostRules::default();
    for entry in entries {
        match entry.split(' ').collect::<Vec<_>>()[..] {
            [layer, "base", pattern] => rules.add_base(pattern.parse().unwrap(), layer),
            [layer, "allow", pattern] => rules.add_allow(pattern.parse().unwrap(), layer),
            [layer, "deny", pattern] => rules.add_deny(pattern.parse().unwrap(), layer),
            _ => panic!("bad entry {entry}"),
        }
    }
    rules
}

#[cfg(test)]
fn to(text: &str) -> Destination {
    text.parse().unwrap()
}

#[test]
fn spellings_of_one_entry_have_one_canonical_form() {
    for (written, canonical) in [
        (" Example.COM. ", "example.com"),
        ("*.Bücher.example:8080", "*.xn--bcher-kva.example:8080"),
        ("HTTPS://user:pass@a.test/v1?x=b.test:1", "a.test:443"),
        ("git+ssh://git@a.test/repo", "a.test:22"),
        ("https://a.test\\@b.test/", "a.test:443"),
        ("a.test:*", "a.test:*"),
        ("*:22", "*:22"),
        ("2001:DB8::1", "[2001:db8::1]"),
        ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
    ] {
        let pattern: HostPattern = written.parse().unwrap();
        assert_eq!(pattern.to_string(), canonical);
        assert_eq!(canonical.parse(), Ok(pattern));
    }
}

#[test]
fn a_bad_entry_is_refused_with_its_cause() {
    for (written, cause) in [
        ("", "empty"),
        ("a.*.test", "wildcard"),
        ("*a.test", "wildcard"),
        (".a.test", "*.example.com"),
        ("a.test,b.test", "one host an entry"),
        ("a.test\0.b.test", "only letters"),
        ("a.test:0", "port"),
        ("a.test:65536", "port"),
        ("a.test/path", "a whole URL"),
        ("0x7f.1", "decimal"),
        ("2130706433", "decimal"),
        ("0177.0.0.1", "decimal"),
        ("[fe80::1%eth0]", "IPv6"),
        ("odd://a.test", "scheme"),
        (&"a.".repeat(200), "253"),
    ] {
        let error = written.parse::<HostPattern>().unwrap_err().to_string();
        assert!(error.contains(cause), "{written}: {error}");
    }
}

#[test]
fn an_allow_covers_its_hosts_and_ports_only() {
    for (entry, inside, outside) in [
        ("a.test", "a.test:80 A.test.:443", "a.test:22 x.a.test evila.test"),
        ("*.a.test", "x.a.test x.y.a.test", "a.test evila.test a.test.evil.test"),
        ("a.test:*", "a.test:1 a.test:443", "b.test:1"),
        ("*", "a.test 192.0.2.1", "a.test:22 localhost 127.0.0.2 10.0.0.1 [::ffff:169.254.0.1]"),
        ("localhost:5432", "localhost:5432 127.0.0.1:5432 [::1]:5432", "localhost:5433 127.0.0.2:5432"),
    ] {
        let rules = rules(&[&format!("flags allow {entry}")]);
        assert!(inside.split(' ').all(|target| rules.decide(&to(target)).allowed), "{entry}");
        assert!(outside.split(' ').all(|target| !rules.decide(&to(target)).allowed), "{entry}");
    }
}

#[test]
fn a_deny_beats_every_allow_and_offers_no_fix() {
    let rules = rules(&["user deny x.a.test", "flags allow *.a.test:*"]);
    let verdict = rules.decide(&to("x.a.test:22"));
    assert_eq!((verdict.allowed, verdict.layer.as_str(), verdict.fix), (false, "user", None));
    assert!(!rules.may_reach(&to("x.a.test").host) && rules.may_reach(&to("y.a.test").host));
}

#[test]
fn a_base_host_yields_only_to_an_earlier_layer() {
    let rules =
        rules(&["system deny b.test", "user deny a.test", "user base a.test", "user base b.test", "flags deny *"]);
    assert!(rules.decide_address(&to("a.test"), [192, 0, 2, 1].into()).allowed);
    assert!(!rules.decide(&to("b.test")).allowed);
}

#[test]
fn a_name_leads_to_a_private_address_only_when_pinned_or_allowed_too() {
    let mut rules = rules(&["flags allow *.test", "flags allow 10.0.0.2", "flags deny 192.0.2.9"]);
    let verdict = rules.decide_address(&to("a.test"), [10, 0, 0, 1].into());
    assert_eq!(verdict.fix.unwrap(), ["--resolve", "a.test=10.0.0.1"]);
    assert!(rules.decide_address(&to("a.test"), [10, 0, 0, 2].into()).allowed);
    assert!(!rules.decide_address(&to("a.test"), [192, 0, 2, 9].into()).allowed);
    rules.pin("A.test.", [10, 0, 0, 1].into()).unwrap();
    assert!(rules.decide_address(&to("a.test"), [10, 0, 0, 1].into()).allowed);
    assert!(!rules.decide_address(&to("b.test"), [10, 0, 0, 1].into()).allowed);
}

#[test]
fn addresses_fall_into_their_classes_however_they_are_wrapped() {
    for (class, addresses) in [
        (AddressClass::Public, "192.0.2.1 172.32.0.1 2001:db8::1 64:ff9b::192.0.2.1"),
        (AddressClass::Loopback, "127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 2002:7f00:1::"),
        (AddressClass::LinkLocal, "169.254.169.254 ::ffff:169.254.1.1 64:ff9b::169.254.1.1 fe80::1 fd00:ec2::254"),
        (AddressClass::Private, "10.1.1.1 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1"),
        (AddressClass::Reserved, "0.1.2.3 224.0.0.1 255.255.255.255 ff02::1 2001::1 64:ff9b:1::1"),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(AddressClass::of(address.parse().unwrap()), class, "{address}");
        }
    }
}

#[test]
fn with_sandbox_runtimes_meaning_a_name_may_lead_to_a_private_address_that_is_not_listed() {
    let mut rules = sandpen_policy::hosts::HostRules::default();
    let intranet = sandpen_policy::hosts::Intranet::but(&["10.9.0.0/16".into(), "192.0.2.7".into()]).unwrap();
    rules.add_allow("users.test".parse().unwrap(), "the user's file");
    rules.replace_flags(vec!["a.test".parse().unwrap()], Vec::new(), intranet);
    let allowed =
        |name: &str, address: &str| rules.decide_address(&name.parse().unwrap(), address.parse().unwrap()).allowed;
    assert!(allowed("a.test:443", "10.8.7.6") && allowed("a.test:443", "192.0.2.8"));
    for address in ["10.9.0.1", "::ffff:10.9.0.1", "192.0.2.7", "127.0.0.1", "169.254.0.1"] {
        assert!(!allowed("a.test:443", address), "{address}");
    }
    assert!(!allowed("users.test:443", "10.8.7.6"));
}
