//! Host names, which `hosts.c` looks up in place of DNS.

use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde_json::json;

use super::{assert_ended, attempt, once};
use crate::support::{Daemon, Ran, Reply, Site, Web, outcomes, until};

/// A daemon that knows these names, each with its addresses, and no others.
pub fn serve_with_hosts(site: &Site, hosts: &[(&str, &str)]) -> Daemon {
    for (name, addresses) in hosts {
        site.write(&format!("hosts/{name}"), addresses);
    }
    site.write("hosts.c", include_str!("hosts.c"));
    Ran::of(site.program("cc").args(["-shared", "-fPIC", "-o", "hosts.so", "hosts.c"]), b"").ok();
    site.serve_with(site.command(&["serve"]).env("LD_PRELOAD", site.path("hosts.so")))
}

pub fn url(host: &str, web: &Web) -> String {
    format!("http://{host}:{}/", web.address.port())
}

#[test]
fn eight_dead_ipv6_addresses_give_way_to_one_good_ipv4() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    // This holds the port on ::1 without listening. On a machine with no IPv6, the address is dead anyway.
    let holder = rustix::net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    if let Ok(holder) = &holder {
        let _ = rustix::net::bind(holder, &SocketAddr::from((Ipv6Addr::LOCALHOST, web.address.port())));
    }
    let _daemon = serve_with_hosts(&site, &[("cdn.test", &format!("{} 127.0.0.1", "::1 ".repeat(8)))]);
    assert_eq!(attempt(&site, once(&url("cdn.test", &web)))["outcome"], "ok");
    assert_ended(&attempt(&site, once(&url("unknown.test", &web))), "connect", "lookup");
}

#[test]
fn an_address_that_does_not_answer_gives_way_to_the_next() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    // A listener whose backlog is full drops packets.
    let silent = TcpListener::bind(("127.0.0.2", web.address.port())).unwrap();
    rustix::net::listen(&silent, 0).unwrap();
    let _filler = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    let _daemon = serve_with_hosts(&site, &[("two.test", "127.0.0.2 127.0.0.1")]);
    assert_eq!(attempt(&site, once(&url("two.test", &web)))["outcome"], "ok");
}

#[test]
fn names_that_hang_hold_a_thread_each_and_no_other_name() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200).header("Connection", "close"));
    let daemon = serve_with_hosts(&site, &[("quick.test", "127.0.0.1")]);
    let mut link = site.link();
    let mut hung = Vec::new();
    for n in 0..20 {
        mkfifoat(CWD, site.path(&format!("hosts/{n}.test")), Mode::RWXU).unwrap();
        let job = json!({"http": {"url": url(&format!("{n}.test"), &web)}, "timeout": "1h"});
        hung.extend(link.submit_all(vec![job; 30]));
    }
    until("all are being looked up", || site.read("look-ups").lines().count() == 20);
    for id in link.submit_all(vec![once(&url("quick.test", &web)); 100]) {
        assert_eq!(outcomes(&link.wait(id)), ["ok"]);
    }
    // A machine that stalls for seconds lets an answer age out.
    assert!(site.read("look-ups").matches("quick").count() < 4);
    assert!(daemon.figure("Threads") < 40);
    link.ok(json!({"request": "cancel", "ids": hung}));
    assert_eq!(outcomes(&link.wait(hung[0])), ["cancelled"]);
    daemon.stop();
}

#[test]
fn no_proxy_is_read_as_curl_reads_it() {
    let proxy = Web::new(|_| Reply::new(200));
    let web = Web::new(|_| Reply::new(200));
    let direct = "'127.0.0.0/8, localhost,.in.test', '*.star.test'";
    let site = Site::new(&format!("[http]\nproxy = '{}'\nno_proxy = [{direct}]", proxy.url("")));
    let near = ["127.0.0.1", "a.localhost", "in.test", "a.in.test", "a.star.test"];
    let _daemon = serve_with_hosts(&site, &near.map(|name| (name, "127.0.0.1")));
    for host in near.into_iter().chain(["notlocalhost", "within.test"]) {
        assert_eq!(attempt(&site, once(&url(host, &web)))["outcome"], "ok", "{host}");
    }
    assert_eq!((web.calls().len(), proxy.calls().len()), (5, 2));
}
