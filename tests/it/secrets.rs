//! Named secrets, from files and from the store.

use std::fs;

use retryd::{Client, FieldValue, HttpSpec, JobSpec, SecretSource};
use serde_json::{Value, json};

use crate::support::{Ran, Reply, Site, Web, outcomes, until};

pub fn set(site: &Site, name: &str, value: &str) {
    Ran::of(&mut site.command(&["secret", "set", name]), value.as_bytes()).ok();
}

pub fn call_with(web: &Web, secret: &str) -> Value {
    json!({"http": {"url": web.url("/"), "headers": {"Authorization": {"secret": secret}}}})
}

/// The job, once it waits for a secret.
#[track_caller]
pub fn lacking(site: &Site, id: u64, told: &str) -> Value {
    site.when(id, |job| job["waits_for"] == "secret" && job["why"].as_str().is_some_and(|why| why.contains(told)))
}

fn last_token(web: &Web) -> String {
    web.calls().pop().unwrap().headers["authorization"].clone()
}

#[test]
fn a_rotated_token_mends_every_waiting_job() {
    let site = Site::new("");
    let web = Web::new(|call| Reply::new(if call.headers["authorization"] == "Bearer new" { 200 } else { 401 }));
    let _daemon = site.serve();
    set(&site, "api", "Bearer old\n");
    site.run(&["pause", "default"]).ok();
    let ids = site.link().submit_all(vec![call_with(&web, "api"); 200]);
    set(&site, "api", "Bearer new\n");
    site.run(&["resume", "default"]).ok();
    for id in ids {
        assert_eq!(outcomes(&site.wait(id)), ["ok"]);
    }
}

#[test]
fn a_job_waits_for_its_secret_and_holds_up_no_other() {
    let site = Site::new("[queue.default]\nconcurrency = 1");
    let web = Web::new(|_| Reply::new(200));
    let daemon = site.serve();
    let mut job = call_with(&web, "late");
    job["priority"] = 9.into();
    job["retry"] = json!({"max_attempts": 1});
    let ids = site.link().submit_all(vec![job; 150]);
    site.run(&["submit", "--wait", &web.url("/")]).ok();
    assert_eq!(lacking(&site, ids[0], "'late'")["spent"], 0);
    site.run(&["cancel", &ids[1].to_string()]).ok();
    daemon.kill();
    let _daemon = site.serve();
    assert!(outcomes(&lacking(&site, ids[0], "secret set")).is_empty());
    set(&site, "late", "here");
    for id in &ids[2..] {
        assert_eq!(outcomes(&site.wait(*id)), ["ok"]);
    }
    assert_eq!((web.calls().len(), last_token(&web)), (150, "here".to_owned()));
}

#[test]
fn a_job_that_waits_for_a_secret_still_expires() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.submit(&["--env-secret", "A=never", "--max-total-wait", "50ms", "true"]);
    assert_eq!(site.wait(id)["cause"], "max_total_wait");
}

#[test]
fn a_stored_secret_outlives_a_crash_until_it_is_removed() {
    let site = Site::new("");
    let daemon = site.serve();
    set(&site, "key", "two\nlines\n");
    set(&site, "gone", "x");
    site.run(&["secret", "remove", "gone"]).ok();
    daemon.kill();
    let _daemon = site.serve();
    assert_eq!(site.run(&["secret", "list", "--json"]).json(), json!({"name": "key", "source": "store"}));
    site.run(&["submit", "--wait", "--env-secret", "KEY=key", "--shell", r#"printf %s "$KEY" > seen"#]).ok();
    assert_eq!(site.read("seen"), "two\nlines\n");
    lacking(&site, site.submit(&["--env-secret", "KEY=gone", "true"]), "'gone'");
    assert!(site.run(&["secret", "remove", "gone"]).fails(1).contains("no secret"));
}

#[test]
fn one_of_200_files_is_gone_and_only_its_jobs_wait() {
    let section = |n: u32| match n % 2 {
        0 => format!("signing.c{n}.secret_file = 'keys/{n}'\n"),
        _ => format!("secret.c{n}.file = 'keys/{n}'\n"),
    };
    let site = Site::new(&(0..200).map(section).collect::<String>());
    for n in 2..200 {
        site.write(&format!("keys/{n}"), "whsec_AAAA\n");
    }
    let web = Web::new(|_| Reply::new(200));
    assert!(site.run(&["check"]).ok().contains("keys/1"));
    let _daemon = site.serve();
    let ids = site.link().submit_all((0..200).map(|n| json!({"http": {"url": web.url("/"), "sign": format!("c{n}")}})));
    for id in &ids[2..] {
        assert_eq!(outcomes(&site.wait(*id)), ["ok"]);
    }
    assert!(site.run(&["secret", "list"]).ok().contains("keys/0"));
    for (n, id) in ids[..2].iter().enumerate() {
        lacking(&site, *id, &format!("keys/{n}"));
        site.write(&format!("keys/{n}"), "whsec_AAAA\n");
        assert_eq!(outcomes(&site.wait(*id)), ["ok"]);
    }
}

#[test]
fn a_signed_job_that_was_stored_without_its_secrets_listed_waits_too() {
    let site = Site::on_its_own("");
    let web = Web::new(|_| Reply::new(200));
    let daemon = site.serve();
    let id = site.submit(&["--sign", "shop", &web.url("/")]);
    daemon.stop();
    let store = rusqlite::Connection::open(site.path("state/retryd.db")).unwrap();
    assert_eq!(store.execute("UPDATE timers SET profile = json_remove(profile, '$.secrets')", []), Ok(1));
    drop(store);
    let _daemon = site.serve();
    lacking(&site, id, "'shop'");
    set(&site, "shop", "whsec_AAAA");
    assert_eq!(outcomes(&site.wait(id)), ["ok"]);
}

#[test]
fn a_file_is_read_at_each_attempt() {
    let site = Site::new("secret.api.file = 'token'");
    site.write("token", "first\r\n");
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    site.wait(site.link().submit(call_with(&web, "api")));
    assert_eq!(last_token(&web), "first");
    fs::rename(site.write("next", "second"), site.path("token")).unwrap();
    site.wait(site.link().submit(call_with(&web, "api")));
    assert_eq!(last_token(&web), "second");

    fs::remove_file(site.path("token")).unwrap();
    let id = site.link().submit(call_with(&web, "api"));
    assert!(outcomes(&lacking(&site, id, "token")).is_empty());
    fs::rename(site.write("next", "third"), site.path("token")).unwrap();
    assert_eq!((outcomes(&site.wait(id)), last_token(&web)), (vec!["ok"], "third".to_owned()));
}

#[test]
fn a_value_that_does_not_fit_its_use_makes_the_job_wait() {
    let site = Site::new("signing.shop.secret_file = 'key'\nsecret.folder.file = '.'");
    site.write("key", "whsec_AAAA");
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    set(&site, "odd", "a\r\nX-Injected: b");
    let header = site.link().submit(call_with(&web, "odd"));
    lacking(&site, header, "line break");
    lacking(&site, site.submit(&["--sign", "odd", &web.url("/")]), "whsec_");
    lacking(&site, site.link().submit(call_with(&web, "shop")), "only for sign");
    lacking(&site, site.link().submit(call_with(&web, "folder")), "regular file");
    assert!(web.calls().is_empty());
    set(&site, "odd", "mended");
    assert_eq!(outcomes(&site.wait(header)), ["ok"]);
}

#[test]
fn one_template_signs_for_each_customer_with_no_reload() {
    let web = Web::new(|_| Reply::new(200));
    let http =
        format!("{{ url = '{}', sign = 'key-{{c}}', headers.Authorization.secret = 'token-{{c}}' }}", web.url("/"));
    let site = Site::new(&format!("[template.hook]\nhttp = {http}\nparams.c = '[0-9]+'"));
    let _daemon = site.serve();
    set(&site, "key-17", "whsec_YQ");
    set(&site, "token-17", "seventeen");
    site.run(&["submit", "--wait", "--template", "hook", "c=17"]).ok();
    assert_eq!(last_token(&web), "seventeen");
    assert!(web.calls()[0].headers["webhook-signature"].starts_with("v1,"));
}

#[test]
fn values_are_only_where_the_manual_says() {
    let site = Site::new("secret.filed.file = 'token'");
    site.write("token", "hush-filed");
    let web = Web::new(|_| Reply::new(200));
    let daemon = site.serve_with(site.command(&["serve"]).env("RETRYD_LOG", "trace"));
    let mut events = site.link();
    events.ok(json!({"request": "events"}));
    let mut shown = site.link().ok(json!({"request": "put_secret", "name": "kept", "value": "hush-kept"})).to_string();
    for (fields, code) in [
        (json!({"name": "a", "value": ["hush"]}), "bad_request"),
        (json!({"name": "a", "value": "hush\0"}), "bad_request"),
        (json!({"name": "a", "value": "hush".repeat(20_000)}), "bad_request"),
        (json!({"name": "Bearer hush", "value": "hush"}), "invalid"),
        (json!({"name": "whsec_hush", "value": "hush"}), "invalid"),
        (json!({"name": "filed", "value": "hush"}), "invalid"),
    ] {
        let request = json!({"request": "put_secret", "name": fields["name"], "value": fields["value"]});
        shown += &site.link().refused(request, code);
    }
    shown += &site.run(&["submit", "--header-secret", "A=Bearer hush", &web.url("/")]).fails(1);
    site.run(&["submit", "--wait", "--header-secret", "A=kept", "--header-secret", "B=filed", &web.url("/")]).ok();
    site.run(&["submit", "--wait", "--env-secret", "A=kept", "--env-secret", "B=filed", "true"]).ok();
    let headers = &web.calls()[0].headers;
    assert_eq!((&*headers["a"], &*headers["b"]), ("hush-kept", "hush-filed"));
    assert_eq!(site.show(1)["http"]["headers"]["A"], json!({"secret": "kept"}));
    assert_eq!(site.show(2)["env"]["B"], json!({"secret": "filed"}));

    while shown.matches("\"finished\"").count() < 2 {
        shown += &events.read().to_string();
    }
    for line in [
        "show 1 --reveal",
        "show 2 --reveal --json",
        "logs 1",
        "list --json",
        "status --json",
        "metrics",
        "secret list",
        "export -",
    ] {
        shown += &site.run(&line.split(' ').collect::<Vec<_>>()).ok();
    }
    if !site.is_cluster() {
        let backup = site.run(&["backup", "-"]).ok();
        assert!(backup.contains("hush-kept") && !backup.contains("hush-filed"));
    }
    daemon.stop();
    shown += &site.read("log");
    assert!(!shown.contains("hush"), "{shown}");
    let stored = site.stored();
    assert!(stored.contains("hush-kept") && !stored.contains("hush-filed"));
}

#[test]
fn a_reload_that_defines_a_secret_lets_its_jobs_go() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.submit(&["--env-secret", "A=new", "true"]);
    lacking(&site, id, "'new'");
    site.write("token", "x");
    site.write("retryd.toml", "secret.new.file = 'token'");
    site.run(&["reload"]).ok();
    until("the job has run", || site.show(id)["state"] == "succeeded");
}

#[test]
fn run_reads_a_file_at_each_attempt_and_refuses_a_secret_that_it_lacks() {
    let site = Site::new("secret.api.file = 'token'");
    site.write("token", "old");
    let script = r#"echo new > token; [ "$T" = new ]"#;
    site.run(&["run", "-n", "2", "--sleep", "0", "--env-secret", "T=api", "--shell", script]).ok();
    assert!(site.run(&["run", "--env-secret", "T=other", "true"]).fails(1).contains("'other'"));
}

#[test]
fn the_library_names_and_sets_secrets() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let mut client = Client::connect(site.socket()).unwrap();
    client.put_secret("api", "token").unwrap();
    assert_eq!(client.secrets().unwrap()[0].source, SecretSource::Store);
    // This is how a program for 0.1.0 builds a call, and it must go on compiling.
    let mut http = HttpSpec { url: web.url("/"), method: None, headers: [].into(), body: None, sign: None };
    http.headers.insert("X-Plain".to_owned(), "text".to_owned());
    http.headers.insert("Authorization".to_owned(), FieldValue::Secret("api").into());
    let id = client.submit(JobSpec { http: Some(http), ..JobSpec::default() }).unwrap().id;
    let shown = client.wait(id, None).unwrap().http.unwrap();
    assert_eq!(FieldValue::of(&shown.headers["Authorization"]), FieldValue::Secret("api"));
    assert_eq!(last_token(&web), "token");
    client.delete_secret("api").unwrap();
}
