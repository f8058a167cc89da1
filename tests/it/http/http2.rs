//! HTTP/2, against a server that offers it.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Response;
use rustls::server::WebPkiClientVerifier;
use serde_json::json;

use super::tls::server_config;
use super::{attempt, logs, once};
use crate::support::{Site, Web, outcomes};

/// The path of each request that a server took, with the number of its connection.
type Taken = Arc<Mutex<Vec<(String, usize)>>>;

/// Starts a server that refuses the first stream of each connection, and ends a connection after 100 requests.
fn serve(site: &Site) -> (Web, Taken) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    site.write("ca.pem", own.cert.pem());
    let mut config = server_config(own.cert.der(), &own.signing_key, WebPkiClientVerifier::no_client_auth());
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let web = Web::down();
    let taken = Taken::default();
    let noted = Arc::clone(&taken);
    web.start_raw(move |stream, number| {
        stream.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(async {
            let stream = acceptor.accept(tokio::net::TcpStream::from_std(stream).unwrap()).await.ok()?;
            let mut connection = h2::server::handshake(stream).await.ok()?;
            connection.accept().await?.ok()?.1.send_reset(h2::Reason::REFUSED_STREAM);
            for count in 1.. {
                let (request, mut reply) = connection.accept().await?.ok()?;
                noted.lock().unwrap().push((request.uri().path().to_owned(), number));
                reply.send_response(Response::new(()), false).ok()?.send_data(Bytes::from("two"), true).ok()?;
                if count == 100 {
                    connection.graceful_shutdown();
                }
            }
            Some(())
        });
    });
    (web, taken)
}

#[test]
fn calls_share_a_connection_and_outlast_its_end() {
    let site = Site::new("[http]\nca_file = 'ca.pem'");
    let (web, taken) = serve(&site);
    let _daemon = site.serve();
    let mut link = site.link();
    let job = |n| json!({"http": {"url": format!("https://{}/{n}", web.address), "method": "POST"}, "retry": {"max_attempts": 1}});
    for id in link.submit_all((0..500).map(job)) {
        let job = link.wait(id);
        assert_eq!(outcomes(&job), ["ok"], "{job}");
    }
    assert_eq!(logs(&site, 1), "HTTP/2.0 200 OK\n\ntwo");
    let mut connections: Vec<_> = taken.lock().unwrap().iter().map(|(_, connection)| *connection).collect();
    assert_eq!(connections.len(), 500);
    connections.sort_unstable();
    connections.dedup();
    assert!(connections.len() < 100);
}

#[test]
fn a_target_can_keep_to_http_1() {
    let site = Site::new("[target.default]\nca_file = 'ca.pem'\nhttp2 = false");
    let (web, taken) = serve(&site);
    let _daemon = site.serve();
    assert_eq!(attempt(&site, once(&format!("https://{}/", web.address)))["outcome"], "connect");
    assert!(taken.lock().unwrap().is_empty());
}
