//! HTTPS, against a server with an authority of its own.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{HandshakeKind, ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use super::{assert_ended, attempt, once};
use crate::support::{Call, Reply, Site, Web, outcomes};

struct Secure {
    web: Web,
    /// In PEM form.
    authority: String,
    calls: mpsc::Receiver<(Call, HandshakeKind)>,
}

impl Secure {
    /// Its certificate is for `localhost`. It closes the connection after a call to `/close`.
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        #[allow(deprecated, reason = "it is the provider that the crate is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        let config = Arc::new(config.unwrap());
        let web = Web::down();
        let (tell, calls) = mpsc::channel();
        web.start_raw(move |stream, connection| {
            let session = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = BufReader::new(StreamOwned::new(session, stream));
            while let Some(call) = Call::read(&mut stream, connection) {
                let fate = if call.path == "/close" { "close" } else { "keep-alive" };
                tell.send((call, stream.get_ref().conn.handshake_kind().unwrap())).unwrap();
                drop(stream.get_mut().write_all(&Reply::new(200).header("Connection", fate).bytes()));
            }
        });
        Self { web, authority: authority.pem(), calls }
    }

    fn url(&self, path: &str) -> String {
        format!("https://localhost:{}{path}", self.web.address.port())
    }

    fn trusted_by(&self, more_config: &str) -> Site {
        let site = Site::new(&format!("[http]\nca_file = 'ca.pem'\n{more_config}"));
        site.write("ca.pem", &self.authority);
        site
    }
}

#[test]
fn a_server_is_trusted_through_ca_file() {
    let server = Secure::new();
    let site = server.trusted_by("");
    let _daemon = site.serve();
    let body = "x".repeat(1 << 20);
    assert_eq!(attempt(&site, json!({"http": {"url": server.url("/"), "body": body}}))["outcome"], "ok");
    assert!(server.calls.try_recv().unwrap().0.body == body.as_bytes());
}

#[test]
fn a_server_is_trusted_through_the_systems_roots() {
    let site = Site::new("");
    let server = Secure::new();
    let roots = site.write("roots.pem", &server.authority);
    let _daemon = site.serve_with(site.command(&["serve"]).env("SSL_CERT_FILE", roots));
    assert_eq!(attempt(&site, once(&server.url("/")))["outcome"], "ok");
}

#[test]
fn an_untrusted_server_hears_nothing_until_a_reload_trusts_it() {
    let site = Site::new("");
    let server = Secure::new();
    let _daemon = site.serve();
    let id = site.submit(&["--url", &server.url("/"), "--sleep", "0", "--max-attempts", "2"]);
    let job = site.wait(id);
    assert_eq!(outcomes(&job), ["tls", "tls"]);
    assert_ended(&job["attempts"][0], "tls", "ca_file");
    assert!(server.calls.try_recv().is_err());

    site.write("ca.pem", &server.authority);
    site.write("retryd.toml", "[http]\nca_file = 'ca.pem'");
    site.run(&["reload"]).ok();
    site.run(&["retry", &id.to_string()]).ok();
    assert_eq!(site.wait(id)["state"], "succeeded");
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let server = Secure::new();
    let site = server.trusted_by("");
    let _daemon = site.serve();
    assert_ended(&attempt(&site, once(&format!("https://{}/", server.web.address))), "tls", "not valid for name");
    assert!(server.calls.try_recv().is_err());
}

#[test]
fn a_server_that_fails_the_handshake_is_told_from_one_that_stalls_it() {
    let site = Site::new("");
    let plain = Web::down();
    let silent = Web::down();
    plain.start_raw(|mut stream, _| {
        drop(stream.write_all(&Reply::new(400).bytes()));
        drop(stream.read_to_end(&mut Vec::new()));
    });
    silent.start_raw(|mut stream, _| drop(stream.read_to_end(&mut Vec::new())));
    let _daemon = site.serve();
    assert_ended(&attempt(&site, once(&format!("https://{}/", plain.address))), "tls", "http://");
    let mut job = once(&format!("https://{}/", silent.address));
    job["timeout"] = "200ms".into();
    assert_eq!(attempt(&site, job)["outcome"], "timeout");
}

#[test]
fn connections_are_kept_and_sessions_resumed() {
    let server = Secure::new();
    let site = server.trusted_by("[workers]\nhttp = 1");
    let _daemon = site.serve();
    for id in site.link().submit_all(["/", "/", "/", "/", "/close", "/"].map(|path| once(&server.url(path)))) {
        assert_eq!(outcomes(&site.wait(id)), ["ok"]);
    }
    let (call, handshake) = server.calls.try_iter().last().unwrap();
    assert!(call.connection < 4);
    assert_eq!(handshake, HandshakeKind::Resumed);
}

#[test]
fn https_goes_through_a_proxy_in_a_tunnel() {
    let server = Secure::new();
    let proxy = Web::down();
    let (tell, asked) = mpsc::channel();
    let behind = server.web.address;
    proxy.start_raw(move |near, connection| {
        tell.send(Call::read(&mut BufReader::new(&near), connection).unwrap()).unwrap();
        let far = TcpStream::connect(behind).unwrap();
        (&near).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &far, &mut &near));
            drop(io::copy(&mut &near, &mut &far));
            drop(far.shutdown(std::net::Shutdown::Both));
        });
    });
    let site = server.trusted_by(&format!("proxy = '{}'", proxy.url("")));
    let _daemon = site.serve();
    assert_eq!(attempt(&site, once(&server.url("/inside")))["outcome"], "ok");
    let tunnel = asked.try_recv().unwrap();
    assert_eq!((&*tunnel.method, tunnel.path), ("CONNECT", format!("localhost:{}", behind.port())));
    assert_eq!(server.calls.try_recv().unwrap().0.path, "/inside");
}
