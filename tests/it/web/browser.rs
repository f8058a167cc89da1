//! Headless Chromium, driven over WebDriver.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::{PATIENCE, Site, until, until_some};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    session: String,
}

impl Browser {
    pub fn start(site: &Site) -> Self {
        let mut command = site.program("chromedriver");
        command.arg("--port=0").env("TMPDIR", site.root()).process_group(0).stdin(Stdio::null()).stderr(Stdio::null());
        let driver = command.stdout(File::create(site.path("driver")).unwrap()).spawn().expect("chromedriver on PATH");
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(3 * PATIENCE)).build().into();
        let mut browser = Self { driver, agent, session: String::new() };
        browser.session = until_some("chromedriver listens", || {
            let said = site.read("driver");
            let (port, _) = said.split_once("successfully on port ")?.1.split_once('.')?;
            Some(format!("http://127.0.0.1:{port}/session"))
        });
        let mut args = vec![
            "--headless",
            "--window-size=1280,900",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium refuses to run its sandbox as root.
        if geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let mut response = self.agent.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let mut reply: Value = serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
        assert!(response.status().is_success(), "{path}: {reply}");
        reply["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url}));
    }

    pub fn resize(&self, width: u32) {
        let params = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}));
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({}));
    }

    /// The value of an expression in the page.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the page has loaded, and some element of `selector` shows all of `texts`.
    #[track_caller]
    pub fn sees(&self, selector: &str, texts: &[&str]) {
        let selector = json!(selector);
        let texts = json!(texts);
        let began = Instant::now();
        let is_shown = format!(
            "!document.querySelector('[aria-busy]') && [...document.querySelectorAll({selector})]
                .some((found) => {texts}.every((text) => found.innerText.includes(text)))"
        );
        until(&format!("{selector} shows {texts}"), || {
            // Just ahead of `until`, to say what the page has instead.
            let is_late = began.elapsed() > PATIENCE.mul_f32(0.95);
            assert!(!is_late, "no {selector} shows {texts}: {}", self.eval("document.body.innerText"));
            self.eval(&is_shown) == true
        });
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.call("/actions", json!({"actions": [keyboard]}));
    }

    /// Presses Tab until the focus is on a control with this text or name, in a row that has `near`.
    #[track_caller]
    pub fn tab_to(&self, label: &str, near: &str) {
        let label = json!(label);
        let near = json!(near);
        let is_there = format!(
            "((at) => at.matches('a, button, input, summary') && (at.name || at.innerText).startsWith({label})
                && (at.closest('tr, li') ?? at).innerText.includes({near}))(document.activeElement)"
        );
        for _ in 0..200 {
            self.press(TAB);
            if self.eval(&is_there) == true {
                return;
            }
        }
        panic!("Tab does not reach {label} near {near}: {}", self.eval("document.body.innerText"));
    }

    #[track_caller]
    pub fn choose(&self, label: &str, near: &str) {
        self.tab_to(label, near);
        self.press(ENTER);
    }

    /// What the console has had from scripts and from the content security policy.
    pub fn complaints(&self) -> Vec<Value> {
        let entries = self.call("/se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.agent.delete(&self.session).call());
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        drop(self.driver.wait());
    }
}
