//! The real value goes to its host alone, and never comes back.

use std::io::{Read, Write};
use std::sync::{Arc, mpsc};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandpen_egress::{Authority, Inside, Secret, Secrets, Trust};

use crate::rig::*;

const VALUE: &str = "sk-made-up-value-0123456789";

/// The rig, the stand-in, and the sandbox's authority.
pub fn with_secret(host: &str, trust: Trust) -> (Rig, String, String) {
    let secret = Secret::new("KEY", VALUE, vec![format!("{host}:*").parse().unwrap()]).unwrap();
    let stand_in = secret.stand_in().to_owned();
    let secrets = Secrets::new(vec![secret]);
    let own = Authority::new().unwrap();
    let authority = own.certificate();
    let rig = Rig::with(&["*.test:*", "localhost:*"], |config| {
        (config.secrets, config.trust, config.authority) = (secrets, trust.into(), Some(own))
    });
    (rig, stand_in, authority)
}

fn trusting(pem: &str) -> Trust {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pem).unwrap();
    Trust::new(&[("SSL_CERT_FILE".to_owned(), file.path().display().to_string())].into())
}

/// Returns the port, the certificate, and the heads of the requests.
fn tls_server(name: &str, last_year: i32) -> (u16, String, mpsc::Receiver<String>) {
    // As `openssl req -x509` makes them: its own authority.
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let signing_key = rcgen::KeyPair::generate().unwrap();
    let made = rcgen::CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key };
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let builder = rustls::ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into());
    let config = Arc::new(config.unwrap());
    let (seen, heads) = mpsc::channel();
    let port = serve(move |stream| {
        let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream);
        if let Some(head) = Some(read_head(&mut stream)).filter(|head| !head.is_empty()) {
            seen.send(head).unwrap();
            stream.write_all(OK.as_bytes()).unwrap();
        }
    });
    (port, made.cert.pem(), heads)
}

#[test]
fn only_a_verified_server_gets_the_value() {
    for (name, last_year, is_trusted, gets_it) in [
        ("a.test", 4000, true, true),
        ("a.test", 4000, false, false),
        ("b.test", 4000, true, false),
        ("a.test", 2000, true, false),
    ] {
        let (port, certificate, heads) = tls_server(name, last_year);
        let trusted = if is_trusted { certificate } else { tls_server(name, last_year).1 };
        let (rig, stand_in, authority) = with_secret("a.test", trusting(&trusted));
        let mut client = rustls::StreamOwned::new(tls_client("a.test", Some(&authority)), rig.tunnel("a.test", port));
        write!(client, "GET / HTTP/1.1\r\nHost: a.test\r\nX-Key: {stand_in}\r\n\r\n").unwrap();
        assert!(read_head(&mut client).starts_with(if gets_it { "HTTP/1.1 200" } else { "HTTP/1.1 502" }));
        assert_eq!(heads.try_recv().is_ok_and(|head| head.contains(VALUE)), gets_it);
    }
}

#[test]
fn plain_http_carries_the_value_to_localhost_alone() {
    let (port, heads) = http_server(OK);
    for (host, gets_it) in [("localhost", true), ("a.test", false)] {
        let (rig, stand_in, _) = with_secret(host, Trust::default());
        let login = BASE64_STANDARD.encode(format!("me:{stand_in}"));
        rig.ask(get(host, port, &format!("Authorization: basic {login}\r\nX-Key: {stand_in}\r\n")));
        let head = heads.recv().unwrap();
        assert_eq!(head.contains(&format!("X-Key: {VALUE}")), gets_it);
        assert_eq!(head.contains(&BASE64_STANDARD.encode(format!("me:{VALUE}"))), gets_it);
        assert_eq!(rig.denials().is_empty(), gets_it);
    }
}

#[test]
fn no_part_of_a_reply_shows_the_value() {
    let (start, end) = VALUE.split_at(10);
    let (port, _heads) = http_server(format!(
        "HTTP/1.1 401 {VALUE}\r\nX-Seen: {VALUE}\r\n{VALUE}: x\r\nTrailer: X-Late\r\nTransfer-Encoding: chunked\r\n\r\n\
         a\r\n{start}\r\n{:x}\r\n{end}\n\r\n0\r\nX-Late: {VALUE}\r\n\r\n",
        end.len() + 1
    ));
    let (rig, stand_in, _) = with_secret("localhost", Trust::default());
    let reply = rig.ask(get("localhost", port, "TE: trailers\r\n"));
    assert!(!reply.contains(end) && reply.matches(&stand_in).count() == 3, "{reply}");
}

#[test]
fn a_reply_compressed_unasked_is_unpacked_or_refused() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    writeln!(gzip, "{VALUE}").unwrap();
    let body = gzip.finish().unwrap();
    let (rig, stand_in, _) = with_secret("localhost", Trust::default());
    for (coding, expected) in [("gzip", stand_in.as_str()), ("br", "HTTP/1.1 502")] {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n", body.len());
        let (port, heads) = http_server([head.as_bytes(), &body].concat());
        assert!(rig.ask(get("localhost", port, "Accept-Encoding: gzip, br\r\n")).contains(expected));
        assert!(heads.recv().unwrap().contains("Accept-Encoding: identity"));
    }
}

#[test]
fn a_websocket_is_masked_across_fragments_and_holds_no_message_back() {
    let (start, end) = VALUE.split_at(10);
    let head = "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let frames = [b"\x01\x0a", start.as_bytes(), &[0x80, end.len() as u8], end.as_bytes(), b"\x81\x03sk-"].concat();
    let (port, _heads) = http_server([head.as_bytes(), &frames].concat());
    let (rig, stand_in, _) = with_secret("localhost", Trust::default());
    let mut client = rig.tunnel("localhost", port);
    client.write_all(get("localhost", port, "Connection: Upgrade\r\nUpgrade: websocket\r\n").as_bytes()).unwrap();
    assert!(read_head(&mut client).starts_with("HTTP/1.1 101"));
    let expected = [b"\x01\x00\x80", &[VALUE.len() as u8][..], stand_in.as_bytes(), b"\x81\x03sk-"].concat();
    let mut received = vec![0; expected.len()];
    client.read_exact(&mut received).unwrap();
    assert_eq!(received, expected);
}

#[test]
fn a_secret_that_cannot_be_kept_is_refused_without_its_value() {
    for (value, host, cause) in
        [("tiny", "a.test", "6 bytes"), ("two\nlines", "a.test", "line break"), (VALUE, "*", "*")]
    {
        let error = Secret::new("KEY", value, vec![host.parse().unwrap()]).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(value), "{error}");
    }
}

#[test]
fn the_launchers_bundle_is_shown_without_its_private_key() {
    let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    let saved = format!("\u{feff}{}{}", made.cert.pem(), made.signing_key.serialize_pem()).replace('\n', "\r\n");
    let mut inside = Inside::default();
    let trust = trusting(&saved);
    trust.show(Some("OWN"), &mut inside);
    trust.lead_to_authority("OWN", "/".as_ref(), &mut inside);
    for variable in ["SSL_CERT_FILE", "GIT_SSL_CAINFO"] {
        let shown = String::from_utf8_lossy(&inside.files[&inside.path_variables[variable]]);
        assert_eq!(shown, made.cert.pem().replace('\r', "") + "OWN");
    }
}

#[test]
fn variables_that_name_one_bundle_share_one_copy_and_others_keep_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let [company, other] = ["company", "other"].map(|name| {
        let pem = rcgen::generate_simple_self_signed([format!("{name}.test")]).unwrap().cert.pem().replace('\r', "");
        std::fs::write(folder.path().join(name), &pem).unwrap();
        (folder.path().join(name).display().to_string(), pem)
    });
    let named = [("SSL_CERT_FILE", &company), ("PIP_CERT", &company), ("CURL_CA_BUNDLE", &other)];
    let mut inside = Inside::default();
    Trust::new(&named.map(|(variable, (path, _))| (variable.into(), path.clone())).into()).show(None, &mut inside);
    assert_eq!(inside.files.len(), 2);
    for (variable, (_, pem)) in named {
        assert_eq!(inside.files[&inside.path_variables[variable]], pem.as_bytes(), "{variable}");
    }
}
