//! Standard Webhooks signatures.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use crate::secrets::{lacking, set};
use crate::support::{Call, Ran, Reply, Site, Web, outcomes};

const OLD: &str = "the secret that is going out";
const NEW: &str = "the secret that is coming in";

fn line(secret: &str) -> String {
    format!("whsec_{}\n", STANDARD.encode(secret))
}

fn site_with(secrets: &[&str]) -> Site {
    let site = Site::new("[signing.shop]\nsecret_file = 'shop.whsec'");
    site.write("shop.whsec", secrets.iter().map(|secret| line(secret)).collect::<String>());
    site
}

#[track_caller]
fn assert_signed(call: &Call, secrets: &[&str]) {
    let signed = format!("{}.{}.", call.headers["webhook-id"], call.headers["webhook-timestamp"]);
    let expected = secrets.iter().map(|secret| {
        let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&signed);
        format!("v1,{}", STANDARD.encode(mac.chain_update(&call.body).finalize().into_bytes()))
    });
    assert_eq!(call.headers["webhook-signature"], expected.collect::<Vec<_>>().join(" "));
}

#[test]
fn each_attempt_is_signed_anew_under_one_id() {
    let site = site_with(&[OLD]);
    let web = Web::new(|_| Reply::new(500));
    let _daemon = site.serve();
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let http = json!({"url": web.url("/"), "body": {"paid": 1}, "sign": "shop"});
    site.wait(site.link().submit(json!({"http": http, "retry": {"sleep": 1, "max_attempts": 2}})));
    let calls = web.calls();
    let [first, second] = [0, 1].map(|n| calls[n].headers["webhook-timestamp"].parse::<u64>().unwrap());
    assert!(began <= first && first < second && second <= SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    for call in &calls {
        assert_signed(call, &[OLD]);
        assert_eq!(call.headers["webhook-id"], calls[0].headers["idempotency-key"]);
    }
}

#[test]
fn a_rotation_needs_only_the_file() {
    let site = site_with(&[OLD]);
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let steps = [
        (line(OLD), &[OLD][..]),
        (format!("# since today\n{}\n{}", line(NEW), line(OLD)), &[NEW, OLD]),
        (line(NEW), &[NEW]),
        // A broken file must not bring the retired secret back.
        (String::new(), &[NEW]),
    ];
    for (file, secrets) in steps {
        site.write("shop.whsec", file);
        site.run(&["submit", "--wait", "--url", &web.url("/"), "--sign", "shop", "-H", "webhook-id: own", "-d", "{}"])
            .ok();
        let call = web.calls().pop().unwrap();
        assert_eq!(call.headers["webhook-id"], "own");
        assert_signed(&call, secrets);
    }
}

#[test]
fn a_call_never_goes_unsigned() {
    let site = site_with(&[OLD]);
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let id = site.submit(&["--url", &web.url("/"), "--sign", "shop", "--delay", "1h"]);
    site.write("retryd.toml", "");
    site.run(&["reload"]).ok();
    site.run(&["retry", &id.to_string()]).ok();
    lacking(&site, id, "'shop'");
    assert!(web.calls().is_empty());
    set(&site, "shop", &line(NEW));
    site.wait(id);
    assert_signed(&web.calls()[0], &[NEW]);
}

#[test]
fn a_secret_needs_no_padding() {
    assert!(line(OLD).contains('='));
    let site = site_with(&[]);
    site.write("shop.whsec", line(OLD).replace('=', ""));
    let web = Web::new(|_| Reply::new(200));
    site.run(&["run", "--url", &web.url("/"), "--sign", "shop"]).ok();
    assert_signed(&web.calls()[0], &[OLD]);
}

#[test]
#[ignore = "needs Python with the standardwebhooks package, named by RETRYD_TEST_PYTHON"]
fn the_standardwebhooks_package_verifies_our_signatures() {
    let site = site_with(&[NEW, OLD]);
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let id = site.link().submit(json!({"http": {"url": web.url("/"), "body": {"name": "Zoë"}, "sign": "shop"}}));
    assert_eq!(outcomes(&site.wait(id)), ["ok"]);
    let call = web.calls().remove(0);
    let verify = |secret: &str| {
        let script = "import json, sys, standardwebhooks\n\
            standardwebhooks.Webhook(sys.argv[1]).verify(sys.stdin.buffer.read(), json.loads(sys.argv[2]))";
        let mut python = std::process::Command::new(std::env::var_os("RETRYD_TEST_PYTHON").unwrap_or("python3".into()));
        Ran::of(python.args(["-c", script, line(secret).trim(), &json!(call.headers).to_string()]), &call.body)
    };
    verify(NEW).ok();
    verify(OLD).ok();
    assert!(verify("a secret that was never used").fails(1).contains("WebhookVerificationError"));
}
