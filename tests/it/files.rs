//! Files as people and their editors save them give the same result as clean ones.

use base64::Engine;
use hmac::{KeyInit, Mac};
use serde_json::{Value, json};

use crate::support::{Ran, Reply, Site, Web};

const CONFIG: &str = r#"# café
[policy.api]
backoff = "linear"
sleep = "2s"
max_attempts = 3
"#;
const JOBS: &str = "{\"task\":\"café\"}\n{\"task\":\"a b\"}\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// A clean text, and then the same as it may be saved.
fn forms(text: &str) -> [(&'static str, Vec<u8>); 8] {
    let windows = text.replace('\n', "\r\n");
    [
        ("clean", text.into()),
        ("BOM", format!("\u{feff}{text}").into()),
        ("UTF-16LE with CRLF", utf16(&format!("\u{feff}{windows}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("CRLF", windows.clone().into()),
        ("blank lines", format!("\n{}\r\n \t\n", text.replace('\n', "\n\n")).into()),
        ("no last newline", text.trim_end().into()),
        ("BOM, CRLF and no last newline", format!("\u{feff}{}", windows.trim_end()).into()),
    ]
}

/// Settings may also have bare carriage returns, which in a list of jobs or names could be data.
fn settings_forms(text: &str) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    forms(text).into_iter().chain([("CR", text.replace('\n', "\r").into())])
}

/// The least wait before each attempt of the policy `api`, in milliseconds.
#[track_caller]
fn waits(site: &Site) -> Vec<u64> {
    let shown = site.run(&["policy", "show", "api", "--json"]).json();
    shown["attempts"].as_array().unwrap().iter().map(|attempt| attempt["wait_ms"][0].as_u64().unwrap()).collect()
}

#[track_caller]
fn tasks(site: &Site, submit: Ran) -> Vec<Value> {
    submit.ok().lines().map(|id| site.show(id.parse().unwrap())["task"].take()).collect()
}

#[test]
fn a_config_and_its_drop_ins() {
    for file in ["retryd.toml", "conf.d/api.toml"] {
        let site = Site::new("");
        for (form, bytes) in settings_forms(CONFIG) {
            site.write(file, bytes);
            assert_eq!(waits(&site), [0, 2000, 4000], "{file}: {form}");
        }
    }
}

#[test]
fn a_mistake_is_found_on_its_line_in_any_encoding() {
    let site = Site::new("");
    for (form, bytes) in settings_forms(&CONFIG.replace("sleep", "slep")) {
        site.write("retryd.toml", bytes);
        let refusal = site.run(&["check"]).fails(1);
        let line = if form == "blank lines" { 8 } else { 4 };
        assert!(refusal.contains(&format!("retryd.toml:{line}: unknown key 'slep'")), "{form}: {refusal}");
    }
}

#[test]
fn a_script() {
    let site = Site::new(&CONFIG.replace("linear", "mine.Wait"));
    for (form, bytes) in settings_forms("// é\nfn Wait(n) {\n    n * \"café\".len() + this.sleep // seconds\n}\n") {
        site.write("mine.rhai", bytes);
        assert_eq!(waits(&site), [0, 6000, 10_000], "{form}");
    }
}

#[test]
fn a_secret_file() {
    let site = Site::new("signing.shop.secret_file = 'keys'");
    let web = Web::new(|_| Reply::new(200));
    let base64 = |bytes: &[u8]| base64::engine::general_purpose::STANDARD.encode(bytes);
    site.write("keys", "whsec_AAAA");
    let _daemon = site.serve();
    for (form, bytes) in settings_forms(&format!("whsec_{}\nwhsec_{}\n", base64(b"new"), base64(b"old"))) {
        site.write("keys", bytes);
        site.run(&["reload"]).ok();
        site.wait(site.link().submit(json!({"http": {"url": web.url("/"), "body": "b", "sign": "shop"}})));
        let headers = web.calls().pop().unwrap().headers;
        let signed = format!("{}.{}.b", headers["webhook-id"], headers["webhook-timestamp"]);
        let signatures = [b"new", b"old"].map(|secret| {
            let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(secret).unwrap().chain_update(&signed);
            format!("v1,{}", base64(&mac.finalize().into_bytes()))
        });
        assert_eq!(headers["webhook-signature"], signatures.join(" "), "{form}");
    }
}

#[test]
fn a_ca_file() {
    let site = Site::new("http.ca_file = 'ca.pem'");
    let pem = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem();
    // `check` passes only if it finds a whole certificate.
    for (form, bytes) in settings_forms(&pem) {
        site.write("ca.pem", bytes);
        let ran = site.run(&["check"]);
        assert!(ran.status.success(), "{form}: {}", ran.stderr);
    }
    site.write("ca.pem", &pem[..pem.len() / 2]);
    assert!(site.run(&["check"]).fails(1).contains("ca_file"));
}

#[test]
fn the_lines_of_from_and_each() {
    let site = Site::new("");
    let _daemon = site.serve();
    for (form, bytes) in forms(JOBS) {
        site.write("jobs", bytes);
        assert_eq!(tasks(&site, site.run(&["submit", "--from", "jobs"])), ["café", "a b"], "--from: {form}");
    }
    for (form, bytes) in forms("café\na b\n") {
        let ran = Ran::of(&mut site.command(&["submit", "--each", "--task", "\"{}\""]), &bytes);
        assert_eq!(tasks(&site, ran), ["café", "a b"], "--each: {form}");
    }
}

#[test]
fn an_export() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.write("jobs", JOBS);
    site.run(&["submit", "--from", "jobs"]).ok();
    for (form, bytes) in forms(&site.run(&["export", "-"]).ok()) {
        site.write("export", bytes);
        let offset = site.run(&["import", "--renumber", "--json", "export"]).json()["offset"].as_u64().unwrap();
        assert_eq!([1, 2].map(|id| site.show(offset + id)["task"].take()), ["café", "a b"], "{form}");
    }
}

#[test]
fn built_in_names_are_read_in_any_letter_case() {
    let site = Site::new(
        r#"
        policy.api = { backoff = "LINEAR", sleep = "2S", max_attempts = 3, stop_on = ["EXIT:3", "Signal:kill", "HTTP:5XX"] }
        queue.mail = { rate = "600/Min" }
        schedule.a = { cron = "0 3 * JAN Mon", timezone = "europe/berlin", overlap = "Queue", missed = "ALL", task = 0 }
        schedule.b = { cron = "@Yearly", timezone = "utc", task = 0 }
        "#,
    );
    assert_eq!(waits(&site), [0, 2000, 4000]);
    let runs = site.run(&["schedule", "show", "a", "--from", "2030-01-01t00:00:00z", "--count", "1", "--json"]).json();
    assert_eq!(runs["runs"][0].as_str().unwrap().parse(), "2030-01-07T02:00:00Z".parse::<retryd::Timestamp>());

    let _daemon = site.serve();
    let id = site.submit(&["--policy", "api", "--unique", "u", "--unique-until", "Started", "--shell", "exit 3"]);
    assert_eq!(site.wait(id)["cause"], "stop_on");
    let listed = site.run(&["list", "--json", "--state", "FAILED", "--outcome", "Exit", "--cause", "Stop_On"]);
    assert_eq!(listed.json()["id"], id);
    site.link().ok(json!({"request": "LOGS", "id": id, "stream": "StdErr"}));
    let http = json!({"url": "HTTPS://Example.test/", "method": "put"});
    let call = site.show(site.link().submit(json!({"http": http, "delay": "90Y"})));
    assert_eq!((&call["http"]["method"], &call["target"]), (&json!("PUT"), &json!("example.test:443")));
}

#[test]
fn an_ambiguous_config_names_the_cause() {
    let site = Site::new("");
    for (bytes, cause) in [
        (utf16(CONFIG, u16::to_le_bytes), "save the file as UTF-8"),
        (b"\n# caf\xe9\n".to_vec(), "line 2 is not UTF-8"),
        (CONFIG.replacen('\n', "\r", 2).into(), "carriage return"),
        (CONFIG.replace("\"linear\"", "“linear”").into(), "curly quotes"),
        (CONFIG.replace("sleep ", "sleep\u{a0}").into(), "U+00A0"),
        (CONFIG.replace("\"2s\"", "2s").into(), "in quotes"),
        (CONFIG.replace("2s", "2M").into(), "minutes or months"),
        (format!("{CONFIG}stop_on = '75'").into(), "exit:75 or http:75"),
    ] {
        site.write("retryd.toml", bytes);
        let refusal = site.run(&["check"]).fails(1);
        assert!(refusal.contains(cause) && refusal.contains("retryd.toml"), "{cause}: {refusal}");
    }
}

#[test]
fn ambiguous_lines_name_the_cause_and_queue_nothing() {
    let site = Site::new("");
    let _daemon = site.serve();
    let from = "submit --from -";
    let each = "submit --each -- echo";
    let import = "import -";
    let export = site.run(&["export", "-"]).ok();
    for (command, bytes, cause) in [
        (from, utf16(JOBS, u16::to_le_bytes), "UTF-8"),
        (from, b"{\"task\":1}\n{\"task\":\"caf\xe9\"}".to_vec(), "line 2 is not UTF-8"),
        (from, JOBS.replace('\n', "\r").into(), "carriage return"),
        (from, b"{\n  \"task\": 1\n}\n".to_vec(), "one whole job a line"),
        (
            from,
            b"{\"task\":1}\n\n{\"task\":1,\"at\":\"01/02/2030\"}".to_vec(),
            "line 3: at: '01/02/2030' is not a time",
        ),
        (each, b"a\0b\0".to_vec(), "give -0"),
        (each, b"a\rb\r".to_vec(), "carriage return"),
        (import, utf16(&export, u16::to_le_bytes), "UTF-8"),
        (import, utf16(&export, u16::to_be_bytes), "UTF-8"),
        (import, export.replace('\n', "\r").into(), "carriage return"),
    ] {
        let refusal = Ran::of(&mut site.command(&command.split(' ').collect::<Vec<_>>()), &bytes).fails(1);
        assert!(refusal.contains(cause), "{command}: {cause}: {refusal}");
    }
    assert_eq!(site.run(&["list", "--json"]).ok(), "");
}
