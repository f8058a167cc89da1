//! Kept-alive connections, proxies, and calls that hang.

use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::sync::mpsc;

use serde_json::json;

use super::{assert_ended, attempt, once};
use crate::support::{Call, PATIENCE, Reply, Site, Web, outcomes};

/// Never answers. It tells `true` when a request has come, and `false` when its caller has hung up.
fn silent() -> (Web, mpsc::Receiver<bool>) {
    let web = Web::down();
    let (tell, events) = mpsc::channel();
    web.start_raw(move |stream, connection| {
        let mut stream = BufReader::new(stream);
        while Call::read(&mut stream, connection).is_some() {
            let _ = tell.send(true);
        }
        let _ = tell.send(false);
    });
    (web, events)
}

#[test]
fn calls_to_one_host_share_a_connection() {
    let site = Site::new("[workers]\nhttp = 1");
    let _daemon = site.serve();
    for host in ["127.0.0.1", "localhost"] {
        let web = Web::new(|_| Reply::new(200).body("thanks"));
        let url = format!("http://{host}:{}/", web.address.port());
        for id in site.link().submit_all((0..20).map(|_| once(&url))) {
            assert_eq!(outcomes(&site.wait(id)), ["ok"]);
        }
        // A machine that stalls for seconds lets an idle connection age out.
        assert!(web.calls().iter().all(|call| call.connection < 5), "{host}");
    }
}

#[test]
fn a_connection_that_the_server_has_closed_costs_no_attempt() {
    let site = Site::new("");
    let web = Web::down();
    let (tell, idle) = mpsc::channel();
    web.start_raw(move |stream, connection| {
        let mut stream = BufReader::new(stream);
        Call::read(&mut stream, connection).unwrap();
        stream.get_mut().write_all(&Reply::new(200).bytes()).unwrap();
        tell.send(stream.into_inner()).unwrap();
    });
    let _daemon = site.serve();
    for farewell in [Vec::new(), Reply::new(408).bytes(), Vec::new()] {
        assert_eq!(attempt(&site, once(&web.url("/")))["outcome"], "ok");
        let mut stream = idle.recv_timeout(PATIENCE).unwrap();
        stream.write_all(&farewell).unwrap();
        stream.shutdown(Shutdown::Both).unwrap();
    }
}

#[test]
fn a_call_that_was_heard_is_not_repeated_within_its_attempt() {
    let site = Site::new("");
    let web = Web::down();
    let (tell, heard) = mpsc::channel();
    web.start_raw(move |stream, connection| {
        let mut stream = BufReader::new(stream);
        while let Some(call) = Call::read(&mut stream, connection) {
            tell.send(call.path.clone()).unwrap();
            if call.path == "/crash" {
                return;
            }
            stream.get_mut().write_all(&Reply::new(200).bytes()).unwrap();
        }
    });
    let _daemon = site.serve();
    assert_eq!(attempt(&site, once(&web.url("/warm")))["outcome"], "ok");
    assert_eq!(attempt(&site, once(&web.url("/crash")))["outcome"], "connect");
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["/warm", "/crash"]);
}

#[test]
fn the_configs_proxy_is_used_but_for_no_proxy() {
    let proxy = Web::new(|_| Reply::new(200));
    let web = Web::new(|_| Reply::new(200));
    let site = Site::new(&format!("[http]\nproxy = 'http://ann:pw@{}'\nno_proxy = ['localhost']", proxy.address));
    let _daemon = site.serve();
    for url in [web.url("/far"), format!("http://localhost:{}/near", web.address.port())] {
        assert_eq!(attempt(&site, once(&url))["outcome"], "ok");
    }
    let ([far], [near]) = (&proxy.calls()[..], &web.calls()[..]) else { panic!("one call each") };
    assert_eq!((&*far.path, &*far.headers["proxy-authorization"]), (&*web.url("/far"), "Basic YW5uOnB3"));
    assert_eq!((&*near.path, near.headers.get("proxy-authorization")), ("/near", None));
}

#[test]
fn a_proxy_that_refuses_a_tunnel_is_named() {
    let proxy = Web::new(|_| Reply::new(407));
    let web = Web::down();
    let site = Site::new(&format!("[http]\nproxy = '{}'", proxy.url("")));
    let _daemon = site.serve();
    assert_ended(&attempt(&site, once(&format!("https://{}/", web.address))), "connect", "proxy");
}

#[test]
fn a_proxy_in_the_environment_is_ignored() {
    let site = Site::new("");
    let proxy = Web::down();
    let web = Web::new(|_| Reply::new(200));
    let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.url("")));
    let _daemon = site.serve_with(site.command(&["serve"]).envs(variables));
    assert_eq!(attempt(&site, once(&web.url("/")))["outcome"], "ok");
}

#[test]
fn a_cancel_hangs_up() {
    let site = Site::new("");
    let (web, events) = silent();
    let _daemon = site.serve();
    let id = site.submit(&["--url", &web.url("/"), "--timeout", "1h"]);
    assert_eq!(events.recv_timeout(PATIENCE), Ok(true));
    site.run(&["cancel", &id.to_string()]).ok();
    assert_eq!(events.recv_timeout(PATIENCE), Ok(false));
    assert_eq!(outcomes(&site.wait(id)), ["cancelled"]);
}

#[test]
fn a_call_that_a_stop_or_a_crash_cuts_off_is_made_again() {
    let site = Site::new("[workers]\ngrace = 0");
    let (web, events) = silent();
    let heard = || while !events.recv_timeout(PATIENCE).unwrap() {};
    let daemon = site.serve();
    let id = site.submit(&["--url", &web.url("/"), "--timeout", "1h", "--sleep", "0"]);
    heard();
    daemon.stop();
    let daemon = site.serve();
    heard();
    daemon.kill();
    let _daemon = site.serve();
    heard();
    assert_eq!(outcomes(&site.show(id)), ["interrupted", "lost", "running"]);
}

#[test]
fn commands_and_calls_never_hold_each_other_up() {
    let site = Site::new("[workers]\ncommands = 1\nhttp = 1");
    let (slow, events) = silent();
    let _daemon = site.serve();
    let quick = Web::new(|_| Reply::new(200));
    let mut link = site.link();
    let call = link.submit(json!({"http": {"url": slow.url("/")}, "timeout": "1h"}));
    assert_eq!(events.recv_timeout(PATIENCE), Ok(true));
    assert_eq!(attempt(&site, json!({"command": ["true"]}))["outcome"], "ok");
    link.ok(json!({"request": "cancel", "ids": [call]}));

    // It ends with the daemon, should the test fail.
    let command = link.submit(json!({"command": ["sh", "-c", "tail --pid=$PPID -f /dev/null"]}));
    site.when(command, |job| job["state"] == "running");
    assert_eq!(attempt(&site, once(&quick.url("/")))["outcome"], "ok");
    link.ok(json!({"request": "cancel", "ids": [command]}));
    assert_eq!(outcomes(&link.wait(command)), ["cancelled"]);
}
