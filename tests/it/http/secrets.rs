//! Where the secrets of a call must never turn up.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::logs;
use crate::support::{Reply, Site, Web};

const SIGNING: &str = "hush-signing-secret";

#[test]
fn secrets_stay_out_of_all_that_is_shown() {
    let site = Site::new("[signing.shop]\nsecret_file = 'shop.whsec'");
    site.write("shop.whsec", format!("whsec_{}", STANDARD.encode(SIGNING)));
    let daemon = site.serve_with(site.command(&["serve"]).env("RUST_LOG", "trace"));
    let moved = Web::new(|_| {
        Reply::new(307).header("Set-Cookie", "s=hush-cookie").header("Location", "/private-next?t=hush-next#hush")
    });
    let down = Web::down();
    let mut link = site.link();
    let mut events = site.link();
    events.ok(json!({"request": "events"}));

    // The first may show a path, and the second may not.
    let mut detailed = String::new();
    let mut brief = String::new();
    for web in [&moved, &down] {
        let http = json!({
            "url": format!("http://ann:hush-password@{}/private-path?key=hush-query&hush-token", web.address),
            "headers": {"X-Key": "hush-header"},
            "body": "hush-body",
            "sign": "shop",
        });
        let id = link.submit(json!({"http": http, "retry": {"sleep": 0, "max_attempts": 2}}));
        detailed += &link.wait(id).to_string();
        detailed += &site.run(&["show", &id.to_string()]).ok();
        detailed += &logs(&site, id);
    }
    while brief.matches("\"finished\"").count() < 2 {
        brief += &events.read().to_string();
    }
    for args in [&["list"][..], &["list", "--json"], &["status"], &["status", "--json"], &["metrics"]] {
        brief += &site.run(args).ok();
    }
    daemon.stop();
    brief += &site.read("log");

    assert_eq!(moved.calls()[0].headers["x-key"], "hush-header");
    assert!(detailed.contains("/private-path?key=***") && detailed.contains("set-cookie: ***"), "{detailed}");
    assert!(!detailed.contains("hush"), "{detailed}");
    assert!(brief.contains(&moved.address.to_string()) && brief.contains("job 1 failed"), "{brief}");
    assert!(!brief.contains("hush") && !brief.contains("private"), "{brief}");

    let stored = site.stored();
    assert!(stored.contains("private-path") && stored.contains("set-cookie"), "the store was not read");
    for secret in [SIGNING, &STANDARD.encode(SIGNING), "hush-cookie", "hush-next"] {
        assert!(!stored.contains(secret), "{secret}");
    }
}
