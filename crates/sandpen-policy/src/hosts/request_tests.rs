//! The rules for requests, by table.

use super::HostRules;
use super::requests::{Content, HttpRequest, Permit, RefUpdate};

fn rules(entries: &[&str]) -> HostRules {
    let mut rules = HostRules::default();
    for (flag, value) in entries.iter().filter_map(|entry| entry.split_once(' ')) {
        match flag {
            "host" => rules.add_site(&value.parse().unwrap(), "test"),
            "base" => rules.add_base(value.parse().unwrap(), "test"),
            "deny" | "project-deny" => rules.deny_requests(value.parse().unwrap(), "test", flag != "deny"),
            _ => rules.add_permit(Permit::from_flag(&format!("--allow-{flag}"), value).unwrap().unwrap(), "test"),
        }
    }
    rules
}

/// Each request is `METHOD /path` at a.test, or has a whole URL.
fn request(text: &str) -> HttpRequest {
    text.replacen(" /", " https://a.test/", 1).parse().unwrap()
}

fn check(entries: &[&str], allowed: &[&str], denied: &[&str]) {
    let rules = rules(entries);
    for (requests, expected) in [(allowed, true), (denied, false)] {
        for text in requests {
            assert_eq!(rules.decide_request(&request(text)).allowed, expected, "{text} under {entries:?}");
        }
    }
}

#[test]
fn an_allowed_path_holds_however_a_server_reads_the_request() {
    let inside =
        ["GET /me", "PUT /me/", "GET /me/a//b", "GET /%6De/a", "GET /me/@scope%2fname", "GET /me/a;v=1?x=/../y"];
    let outside = [
        "GET /mean",
        "GET /ME/a",
        "GET /me/../you",
        "GET /me/%2e%2E/you",
        "GET /me/..%2fyou",
        "GET /me/%252e%252e/you",
        "GET /me/..;/you",
        "GET /me/..%20/you",
        "GET /me/..\\you",
        "GET /me/..%5cyou",
        "GET //me/a",
        "GET /me%2fa",
        "GET /me;x/a",
        "GET /me/%c0%ae%c0%ae/you",
        "GET /me/%u002e",
        "GET /me/%00",
        "GET http://a.test:443/me",
        "GET https://b.test/me",
    ];
    check(&["host https://a.test/me"], &inside, &outside);
    check(&["host https://a.test/"], &["GET /me/../you", "GET //x"], &["GET https://b.test/"]);
}

#[test]
fn a_denied_path_is_denied_in_every_spelling() {
    let spellings = [
        "POST /admin",
        "POST /admin/",
        "POST /ADMIN/x",
        "POST /%61dmin/x",
        "POST /%2561dmin",
        "POST /admin%2fx",
        "POST /admin;a/x",
        "POST /admin./x",
        "POST /admin%3f",
        "POST //admin",
        "POST /x/../admin",
        "POST /./admin",
        "POST /;/admin",
        "POST http://a.test/admin",
    ];
    check(
        &["host a.test", "deny POST https://a.test/admin/**"],
        &["GET /admin", "POST /a", "POST /admins"],
        &spellings,
    );
    check(&["host a.test", "deny * https://a.test/*/keys"], &["GET /a/b/keys"], &["GET /a%2Fb/KEYS", "GET /a//keys"]);
}

#[test]
fn wildcards_and_methods_mean_what_the_manual_says() {
    check(
        &["request get, Post https://a.test/v1/*/items/**", "request PUT https://a.test/files/*.txt"],
        &["GET /v1/a/items", "HEAD /v1/a/items/1/2", "POST /v1/a/items/1", "PUT /files/a.txt"],
        &[
            "PUT /v1/a/items",
            "GET /v1/items",
            "GET /v1//items",
            "GET /v1/a/b/items",
            "GET /v1/a%2Fb/items",
            "PUT /files/a",
        ],
    );
    check(&["request * https://a.test/**/end"], &["GET /end", "DELETE /a/end/b/end"], &["GET /end/a"]);
    check(&["request GET https://a.test/p/me%2Fapp/**"], &["GET /p/me%2fapp/x"], &["GET /p/me/app/x"]);
    check(&["request POST https://a.test/"], &["POST /"], &["POST /a"]);
    check(&["request POST https://a.test"], &["POST /", "POST /a"], &["GET /"]);
}

#[test]
fn a_push_rule_is_for_one_repository_and_holds_beside_a_whole_host() {
    let push = "push https://a.test/me/app.git#agent/*,refs/tags/try-*";
    let allowed = [
        "GET /me/app/info/refs?service=git-receive-pack",
        "POST /me/app.git/git-upload-pack",
        "POST /me/app.git/git-receive-pack#agent/a/b",
        "POST /me/app.git/git-receive-pack#refs/tags/try-1",
    ];
    let pushes = [
        "POST /me/app.git/git-receive-pack#main",
        "POST /me/app.git/git-receive-pack#refs/tags/agent/a",
        "POST /me/other.git/git-receive-pack#agent/a",
        "POST /me/app.git/git-receive-pack?a#agent/a",
        "POST /me/app.git/git-receive-pac%6b#main",
        "POST /me/app.git/../other.git/git-receive-pack#agent/a",
    ];
    check(&[push], &allowed, &[&pushes[..], &["GET /me/other.git/info/refs", "POST /me/app/issues"]].concat());
    check(&[push, "host a.test"], &[&allowed[..], &["POST /me/app/issues"]].concat(), &pushes);
    let deletion = Content::Push(vec![RefUpdate { name: "refs/heads/agent/a".into(), deletes: true }]);
    let verdict = rules(&[push]).decide_request(&HttpRequest { content: deletion, ..request(allowed[2]) });
    assert!(!verdict.allowed && verdict.fix.is_none() && verdict.rule.contains("deleting"));
}

#[test]
fn a_rule_for_a_repository_takes_in_its_other_name_and_its_large_files() {
    let fetches = ["GET /app/info/refs", "POST /app.git/git-upload-pack", "GET /app.git/gitlab-lfs/objects/1"];
    let uploads =
        ["PUT /app.git/gitlab-lfs/objects/1/2", "PUT /app.git/info/lfs/objects/1/2", "POST /app.git/info/lfs/verify"];
    let others =
        ["GET /apps.git/info/refs", "GET /app.git/info/lfs/objects/../../../../b", "PUT /b.git/gitlab-lfs/objects/1"];
    for name in ["app", "app.git"] {
        check(&[&format!("download https://a.test/{name}")], &fetches, &[uploads, others].concat());
        check(&[&format!("push https://a.test/{name}#a")], &[fetches, uploads].concat(), &others);
    }
    check(&["download https://a.test/app"], &[], &["GET /app.git/config"]);
}

#[test]
fn the_fix_is_the_narrowest_rule() {
    for (asked, fix) in [
        ("GET /a/*.tgz?x=1", "--allow-download https://a.test/a/%2A.tgz"),
        ("PUT https://a.test:8443/a", "--allow-request PUT https://a.test:8443/a"),
        ("GET /app.git/info/refs?service=git-upload-pack", "--allow-download https://a.test/app.git"),
        ("GET /app.git/info/refs?service=git-receive-pack", "--allow-push https://a.test/app.git#*"),
        ("POST /app.git/git-receive-pack#main", "--allow-push https://a.test/app.git#main"),
        ("POST /app.git/info/lfs/objects/batch", "--allow-push https://a.test/app.git#*"),
        ("GET /a/../b", ""),
    ] {
        assert_eq!(rules(&[]).decide_request(&request(asked)).fix.unwrap_or_default().join(" "), fix);
    }
}

#[test]
fn only_the_user_can_deny_requests_to_a_base_host() {
    check(&["base a.test", "deny POST a.test"], &["GET /"], &["POST /"]);
    check(&["base a.test", "project-deny POST a.test"], &["POST /"], &[]);
}

#[test]
fn requests_are_read_only_where_a_rule_is_about_them() {
    let rules = rules(&["host *", "host c.test:22", "download localhost:81", "deny DELETE https://c.test/**"]);
    for (destination, expected) in [
        ("b.test", false),
        ("c.test:22", false),
        ("c.test", true),
        ("c.test:80", true),
        ("localhost:81", true),
        ("1.1.1.1", true),
    ] {
        assert_eq!(rules.judges_requests_to(&destination.parse().unwrap()), expected, "{destination}");
    }
}

#[test]
fn a_rule_that_would_be_wider_than_it_reads_is_refused_with_the_cause() {
    for (flag, value, cause) in [
        ("--allow-request", "https://a.test/x", "methods and a URL"),
        ("--allow-request", "GET POST https://a.test/x", "methods and a URL"),
        ("--allow-request", "GET https://a.test/x?user=me", "follows ?"),
        ("--allow-request", "GET https://a.test/a/../b", "dot segment"),
        ("--allow-request", "GET https://a.test/v1**", "stands alone"),
        ("--allow-download", "ssh://a.test/x", "only http"),
        ("--allow-push", "https://a.test/app.git", "branches"),
        ("--allow-push", "git@a.test:me/app.git#main", "https URL"),
    ] {
        let error = Permit::from_flag(flag, value).unwrap().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
