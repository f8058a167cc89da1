//! The manual's recipes that need a server. The chain needs none, so it is tried with the other pages' scripts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::{Ran, Reply, Site, Web, outcomes, until};

/// The first block in `language` under a heading, with stand-ins for what a test cannot have.
#[track_caller]
fn block(heading: &str, language: &str, stand_ins: &[(&str, &str)]) -> String {
    let (_, section) = include_str!("../../../docs/relations.md").split_once(&format!("### {heading}\n")).unwrap();
    let (_, rest) = section.split_once(&format!("```{language}\n")).unwrap();
    stand_ins.iter().fold(rest.split("```").next().unwrap().to_owned(), |text, (written, stand_in)| {
        assert!(text.contains(written), "the recipe no longer has {written}");
        text.replace(written, stand_in)
    })
}

#[test]
fn the_nightly_backup_alerts_when_it_fails_and_runs_again() {
    let chat = Web::new(|_| Reply::new(200));
    let site = Site::new("");
    let [shop, backups] = ["shop", "backups/"].map(|name| site.path(name).display().to_string());
    std::fs::create_dir(&backups).unwrap();
    let stand_ins = [
        ("cron = \"30 2 * * *\"", "every = 0.2"),
        ("\"10m\"", "0"),
        ("/srv/shop", &shop),
        ("/var/backups/", &backups),
        ("https://chat.example.com", &chat.url("")),
    ];
    site.write("retryd.toml", block("A nightly backup with an alert", "toml", &stand_ins));
    let daemon = site.serve();
    until("the alert has come", || !chat.calls().is_empty());
    let alert: Value = serde_json::from_slice(&chat.calls()[0].body).unwrap();
    let text = alert["text"].as_str().unwrap();
    assert!(text.starts_with("backup gave up with exit:1: cp") && text.contains(&shop), "{text}");
    assert_eq!(outcomes(&site.show(alert["job"].as_u64().unwrap())), ["exit:1"; 3]);

    site.write("shop/orders", "many");
    until("the shop is backed up", || site.read("backups/shop/orders") == "many");
    daemon.stop();
}

#[test]
fn each_customer_gets_their_webhooks_in_order_and_delays_no_other() {
    const HEADING: &str = "Ordered webhooks for each customer";
    let is_mended = Arc::new(AtomicBool::new(false));
    let mend = Arc::clone(&is_mended);
    let web = Web::new(move |call| Reply::new(if call.path == "/acme" && !is_mended.load(SeqCst) { 500 } else { 200 }));
    let site = Site::new(&block(HEADING, "toml", &[("https://hooks.example.com", &web.url(""))]));
    let _daemon = site.serve();
    assert_eq!(Ran::of(site.program("sh").args(["-ec", &block(HEADING, "sh", &[])]), b"").ok(), "1\n2\n3\n");
    assert_eq!(outcomes(&site.wait(3)), ["ok"]);
    site.when(1, |job| outcomes(job).contains(&"http:500"));
    assert_eq!(site.show(2)["waits_for"], "order");

    mend.store(true, SeqCst);
    assert_eq!(outcomes(&site.wait(2)), ["ok"]);
    let calls = web.calls().into_iter().filter(|call| call.path == "/acme");
    let mut events: Vec<Value> = calls.map(|call| serde_json::from_slice(&call.body).unwrap()).collect();
    events.dedup();
    assert_eq!(events, [json!({"event": "order.created"}), json!({"event": "order.paid"})]);
}
