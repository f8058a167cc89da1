//! Where a queue's calls may go. Every address here is one of the test's own servers.

use serde_json::{Value, json};

use super::names::{serve_with_hosts, url};
use super::{assert_ended, attempt};
use crate::support::{Reply, Site, Web};

const QUEUES: &str = "[queue.public]\naddresses = 'public'\n[queue.near]\naddresses = ['public', '127.0.0.0/8']\n";

/// It has the default policy, so a single attempt shows that `blocked` is not retried.
fn call(queue: &str, url: &str) -> Value {
    json!({"http": {"url": url}, "queue": queue})
}

#[test]
fn an_address_is_blocked_in_every_spelling_and_on_no_pooled_connection() {
    let site = Site::new(QUEUES);
    let web = Web::new(|_| Reply::new(200));
    let _daemon = serve_with_hosts(&site, &[("own.test", "127.0.0.1")]);
    let hosts = ["127.0.0.1", "own.test", "2130706433", "0x7f.1", "0177.0.0.1", "0.0.0.0", "[::ffff:127.0.0.1]"];
    for host in hosts {
        assert_ended(&attempt(&site, call("public", &url(host, &web))), "blocked", "addresses");
    }
    assert!(web.calls().is_empty());
    for (queue, outcome) in [("default", "ok"), ("public", "blocked"), ("near", "ok"), ("public", "blocked")] {
        assert_eq!(attempt(&site, call(queue, &url("own.test", &web)))["outcome"], outcome);
    }
    assert_eq!(web.calls().len(), 2);
}

#[test]
fn of_a_names_addresses_only_the_allowed_are_dialled() {
    let site = Site::new("[queue.second]\naddresses = '127.0.0.2'");
    let web = Web::new(|_| Reply::new(200));
    let allowed = std::net::TcpListener::bind(("127.0.0.2", web.address.port())).unwrap();
    let _daemon = serve_with_hosts(&site, &[("both.test", "127.0.0.1 127.0.0.2")]);
    allowed.set_nonblocking(true).unwrap();
    site.link().submit(call("second", &url("both.test", &web)));
    crate::support::until("the allowed address is dialled", || allowed.accept().is_ok());
    assert!(web.calls().is_empty());
}

#[test]
fn a_proxy_is_asked_for_a_tunnel_to_the_address_that_was_judged() {
    // It opens every tunnel, and then answers in the server's place.
    let proxy = Web::new(|_| Reply::new(200));
    let web = Web::down();
    let site = Site::new(&format!("{QUEUES}[http]\nproxy = 'http://ann:pw@{}'", proxy.address));
    let _daemon = serve_with_hosts(&site, &[("own.test", "127.0.0.1")]);
    assert_eq!(attempt(&site, call("public", &url("own.test", &web)))["outcome"], "blocked");
    assert!(proxy.calls().is_empty());
    assert_eq!(attempt(&site, call("near", &url("own.test", &web)))["outcome"], "ok");
    let [tunnel, inside] = &proxy.calls()[..] else { panic!("a tunnel and a call") };
    assert_eq!((&*tunnel.method, &tunnel.path), ("CONNECT", &web.address.to_string()));
    assert_eq!(inside.headers["host"], format!("own.test:{}", web.address.port()));
    assert!(tunnel.headers.contains_key("proxy-authorization") && !inside.headers.contains_key("proxy-authorization"));
}
