//! What `store.postgres` asks for is what the daemon sends to the database's server.

use std::io::Read;
use std::net::TcpListener;

use super::start;
use crate::support::{PATIENCE, Site, until_some};

/// The body of PostgreSQL's SSLRequest message.
const ASKS_FOR_TLS: [u8; 4] = 80_877_103_u32.to_be_bytes();

/// The body of the first message that the daemon sends to a server at `PORT`.
fn first_message(url: &str) -> Vec<u8> {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = url.replace("PORT", &server.local_addr().unwrap().port().to_string());
    let site = Site::on_its_own(&format!("[store]\npostgres = {url:?}"));
    site.run(&["check"]).ok();
    let _daemon = start(&site, &["serve"]);
    let (mut stream, _) = until_some("the daemon connects", || server.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut len = [0; 4];
    stream.read_exact(&mut len).unwrap();
    let mut body = vec![0; u32::from_be_bytes(len) as usize - len.len()];
    stream.read_exact(&mut body).unwrap();
    body
}

#[test]
fn tls_is_asked_for_in_any_order_and_spelling() {
    for url in [
        "sslmode=require host=localhost port=PORT user=u",
        "host=localhost sslmode = require port=PORT user=u",
        "host=localhost port=PORT\tsslmode=require user=u",
        "host=localhost port=PORT\nsslmode='verify-full' user=u",
        "password='a sslmode=disable b' host=localhost port=PORT user=u sslmode=require",
        "host=localhost port=PORT user=u sslrootcert=system",
        "host=localhost port=PORT user=u channel_binding=require",
        "postgres://u@localhost:PORT/db?ssl%6Dode=require",
        "postgres://u:a&sslmode=disable&b@localhost:PORT/db?sslmode=require",
        "postgresql://localhost:PORT/db?sslmode=verify-ca&user=me@example",
    ] {
        assert_eq!(first_message(url), ASKS_FOR_TLS, "{url}");
    }
}

#[test]
fn the_other_parameters_reach_the_server() {
    for url in [
        r"host=localhost port=PORT user='o\'neil' application_name = 'my shop' dbname=db",
        "postgres://o%27neil@localhost:PORT/db?application_name=my%20shop",
    ] {
        let sent = String::from_utf8_lossy(&first_message(url)).into_owned();
        assert!(sent.contains("user\0o'neil\0") && sent.contains("application_name\0my shop\0"), "{sent:?}");
    }
}

#[test]
fn a_parameter_that_would_be_dropped_is_refused() {
    let site = Site::on_its_own("");
    site.write("ca.pem", rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem());
    for (url, more, told) in [
        ("host=localhost sslmode=disable sslmode=require", "", "twice"),
        ("host=localhost password=sesame =x channel_binding=require", "", "must be a URL"),
        ("host=localhost sslrootcert=system", "ca_file = 'ca.pem'", "ca_file"),
        ("host=localhost sslmode=disable sslrootcert=system", "", "no effect"),
        ("host=localhost password=sesame sslcert=me.pem", "", "sslcert"),
        ("host=localhost sslkey=me.key", "", "sslkey"),
        ("host=localhost sslpassword=sesame", "", "sslpassword"),
        ("host=localhost passfile=missing", "", "passfile"),
        ("host=localhost service=shop", "", "service"),
        ("host=localhost gssencmode=require", "", "gssencmode"),
        ("host=localhost target_session_attrs=standby", "", "target_session_attrs"),
        ("host=localhost keepalives_count=many", "", "keepalives_count"),
        ("host=localhost client_encoding=LATIN1", "", "client_encoding"),
        ("host=a,b,c port=1,2", "", "one for each host"),
        ("postgres://u:sesame@localhost/db?schema=public", "", "schema"),
    ] {
        site.write("retryd.toml", format!("[store]\npostgres = '{url}'\n{more}"));
        let said = site.run(&["check"]).fails(1);
        assert!(said.contains(told) && !said.contains("sesame"), "{url}: {said}");
    }
}
