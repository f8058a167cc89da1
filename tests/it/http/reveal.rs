//! Finding out what a job has sent.

use regex::Regex;
use serde_json::json;

use crate::support::{Ran, Reply, Site, Web};

fn signing_site() -> Site {
    let site = Site::new("signing.shop.secret_file = 'key'");
    site.write("key", "whsec_AAAA");
    site
}

#[test]
fn reveal_gives_the_call_as_it_arrived() {
    let site = signing_site();
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let url = format!("http://ann:pw@{}/café?key=k#top", web.address);
    let body = "{\"a\":\n\"\u{1b}[2J\"}";
    site.run(&["submit", "--wait", &url, "-H", "X-Key: private", "-H", "Accept:", "--sign", "shop", "-d", body]).ok();
    let call = web.calls().remove(0);

    let job = site.run(&["show", "1", "--reveal", "--json"]).json();
    assert_eq!((&job["http"]["url"], &job["http"]["body"]), (&json!(web.url(&call.path)), &json!(body)));
    let mut arrived = call.headers;
    for (name, value) in job["http"]["headers"].as_object().unwrap() {
        assert_eq!(arrived.remove(&name.to_lowercase()).as_deref(), value.as_str(), "{name}");
    }
    assert!(arrived.keys().eq(["content-length", "host", "webhook-signature", "webhook-timestamp"]), "{arrived:?}");

    let text = site.run(&["show", "1", "--reveal"]).ok();
    assert!(text.contains("X-Key: private") && text.contains("[2J") && !text.contains('\u{1b}'), "{text}");
    assert!(!site.run(&["show", "1", "--json"]).ok().contains("private"));
    site.link().refused(json!({"request": "show", "id": 2, "reveal": true}), "unknown_job");
}

#[test]
fn reveal_gives_a_commands_variables_and_stdin() {
    let site = Site::new("");
    let _daemon = site.serve();
    Ran::of(&mut site.command(&["submit", "--env", "A=private", "--stdin", "cat"]), b"input").ok();
    let job = &site.link().ok(json!({"request": "show", "id": 1, "reveal": true}))["job"];
    assert_eq!((&job["env"]["A"], &job["stdin"]), (&json!("private"), &json!("input")));
    assert!(site.run(&["show", "1", "--reveal"]).ok().contains("A=private"));
    assert!(site.show(1).get("stdin").is_none());
}

#[test]
fn each_attempt_has_the_webhook_id_that_it_sent() {
    let site = signing_site();
    let web = Web::new(|_| Reply::new(500));
    let _daemon = site.serve();
    for headers in [json!({}), json!({"Idempotency-Key": "key"}), json!({"Webhook-Id": "id", "Idempotency-Key": "key"})]
    {
        let http = json!({"url": web.url("/"), "sign": "shop", "headers": headers});
        let id = site
            .link()
            .submit(json!({"http": http, "target": headers.to_string(), "retry": {"sleep": 0, "max_attempts": 2}}));
        let job = site.wait(id);
        let sent = web.calls().pop().unwrap().headers["webhook-id"].clone();
        assert_eq!([&job["attempts"][0]["webhook_id"], &job["attempts"][1]["webhook_id"]], [&json!(sent); 2]);
        assert!(site.run(&["show", &id.to_string()]).ok().contains(&format!("webhook-id {sent}")));
    }
    assert!(super::attempt(&site, super::once(&web.url("/"))).get("webhook_id").is_none());
}

#[test]
fn a_new_key_is_a_uuid_and_an_old_one_stays_as_it_was() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    site.run(&["run", "--url", &web.url("/")]).ok();
    site.run(&["submit", "--wait", "--url", &web.url("/")]).ok();
    let keys = || web.calls().into_iter().map(|call| call.headers["idempotency-key"].clone()).collect::<Vec<_>>();
    let uuid = Regex::new("^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$").unwrap();
    assert!(keys().iter().all(|key| uuid.is_match(key)), "{:?}", keys());

    // These digits could be those of a UUID, so only their form tells that the key is old.
    let new = keys().remove(1);
    let old = new.replace('-', "");
    let elsewhere = Site::new("");
    let _other = elsewhere.serve();
    elsewhere.write("jobs", site.run(&["export", "-"]).ok().replace(&new, &old));
    elsewhere.run(&["import", "jobs"]).ok();
    elsewhere.run(&["retry", "1"]).ok();
    elsewhere.wait(1);
    assert_eq!(keys()[2], old);
}
