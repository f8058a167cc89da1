//! Kept-alive connections, proxies, and calls that hang.

use std::collections::BTreeSet;
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::net::sockopt::set_socket_linger;
use serde_json::json;

use super::{assert_ended, attempt, once};
use crate::support::{Call, PATIENCE, Reply, Site, Web, outcomes, until};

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

/// Answers one request on each connection, and then closes it without having said that it would.
fn closing() -> (Web, mpsc::Receiver<Call>) {
    let web = Web::down();
    let (tell, heard) = mpsc::channel();
    web.start_raw(move |stream, connection| {
        if let Some(call) = Call::read(&mut BufReader::new(&stream), connection) {
            tell.send(call).unwrap();
            drop((&stream).write_all(&Reply::new(200).bytes()));
        }
    });
    (web, heard)
}

#[test]
fn calls_with_one_attempt_all_arrive_once_at_a_server_that_closes_unannounced() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let once = json!({"max_attempts": 1});
    for (method, retry) in [("POST", &once), ("GET", &once), ("POST", &json!({"retry_on": ["http:5xx"]}))] {
        let (web, heard) = closing();
        let job = |n| json!({"http": {"url": web.url(&format!("/{n}")), "method": method}, "retry": retry});
        for id in link.submit_all((0..1000).map(job)) {
            let job = link.wait(id);
            assert_eq!(outcomes(&job), ["ok"], "{job}");
        }
        let paths: Vec<_> = heard.try_iter().map(|call| call.path).collect();
        assert_eq!((paths.len(), BTreeSet::from_iter(&paths).len()), (1000, 1000));
    }
}

#[test]
fn a_post_that_was_heard_on_a_used_connection_is_not_sent_again_within_its_attempt() {
    let site = Site::new("");
    let web = Web::down();
    let (tell, heard) = mpsc::channel();
    web.start_raw(move |stream, connection| {
        let mut reader = BufReader::new(&stream);
        while let Some(call) = Call::read(&mut reader, connection) {
            tell.send(call.path.clone()).unwrap();
            match &*call.path {
                "/close" => return,
                "/reset" => return set_socket_linger(&stream, Some(Duration::ZERO)).unwrap(),
                _ => (&stream).write_all(&Reply::new(200).bytes()).unwrap(),
            }
        }
    });
    let _daemon = site.serve();
    for (path, outcome) in [("/warm", "ok"), ("/close", "connect"), ("/warm", "ok"), ("/reset", "connect")] {
        let job = json!({"http": {"url": web.url(path), "body": "x"}, "retry": {"stop_on": "connect"}});
        assert_eq!(attempt(&site, job)["outcome"], outcome);
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), [path]);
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

#[test]
fn once_its_connections_have_aged_out_the_thread_for_calls_sleeps() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    let daemon = site.serve();
    assert_eq!(attempt(&site, once(&web.url("/")))["outcome"], "ok");
    let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let mut statuses = tasks.map(|task| task.unwrap().path().join("status"));
    let read = |path: &std::path::Path| std::fs::read_to_string(path).unwrap_or_default();
    let status = statuses.find(|path| read(path).starts_with("Name:\thttp\n")).unwrap();
    let switches = || read(&status).lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned();
    let mut last_change = (switches(), Instant::now());
    // This is longer than the pool's timer, which is the only one that repeats.
    until("it has slept for 5 s", || {
        if switches() != last_change.0 {
            last_change = (switches(), Instant::now());
        }
        last_change.1.elapsed() > Duration::from_secs(5)
    });
}
