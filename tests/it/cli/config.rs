//! `retryd check` and `retryd policy`.

use serde_json::{Value, json};

use crate::support::Site;

#[test]
fn a_bad_config_is_refused_with_its_place_its_cause_and_the_fix() {
    let site = Site::new("");
    site.write("broken.rhai", "fn wait(n) { n + }");
    for (config, place, fix) in [
        ("[policy.api]\nsleep = 1\nmax_atempts = 3", "retryd.toml:3:", "max_attempts"),
        ("[policy.api]\nsleep = 30s", "retryd.toml:2:", "in quotes"),
        ("[policy.api]\n\njrc = 0.5", "retryd.toml:3:", "no effect"),
        (
            "[policy.api]\n[[policy.api.on]]\noutput = 'a'\n[[policy.api.on]]\noutput = '('",
            "retryd.toml:5:",
            "regular expression",
        ),
        ("[policy.api]\nstop_on = [75]", "retryd.toml:2:", "exit:75"),
        ("[policy.api]\nbackoff = 'broken.wait'", "retryd.toml:2:", "broken.rhai"),
        ("max_attempts = 3", "retryd.toml:1:", "[policy.default]"),
        ("[polcy.api]", "retryd.toml:1:", "'policy'"),
    ] {
        site.write("retryd.toml", config);
        for command in ["check", "serve"] {
            let said = site.run(&[command]).fails(1);
            assert!(said.contains(place) && said.contains(fix), "{command}: {said}");
        }
    }
    assert!(site.run(&["check", "--config", "missing.toml"]).fails(1).contains("missing.toml"));
}

#[test]
fn check_reads_the_drop_ins_and_names_a_policy_that_never_gives_up() {
    let site = Site::new("[policy.api]\nmax_attempts = 3");
    site.write("conf.d/more.toml", "[policy.endless]\nsleep = 1");
    let said = site.run(&["check"]).ok();
    assert!(said.contains("'endless' never gives up") && !said.contains("'api'"), "{said}");
    assert_eq!(site.run(&["policy", "list", "--json"]).ok().lines().count(), 3);
    site.write("conf.d/again.toml", "\n[policy.api]");
    assert!(site.run(&["check"]).fails(1).contains("again.toml:2: policy.api is also in"));
}

#[test]
fn policy_show_gives_the_schedule() {
    let site = Site::new(
        "[policy.short]\ninitial_interval = 1\nmax_total_wait = 5\n\
         [policy.api]\nbackoff = 'linearjitter'\njrc = 0.5\nsleep = 2\ninitial_wait = 1\nmax_attempts = 3\n\
         [policy.capped]\ninitial_interval = '1ms'\nmax_interval = '10ms'",
    );
    let show = |name, more: &[&str]| site.run(&[&["policy", "show", "--json", name], more].concat()).json();
    let column = |shown: &Value, key| {
        shown["attempts"].as_array().unwrap().iter().map(|step| step[key][1].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        show("api", &[]),
        json!({"gives_up": "max_attempts", "attempts": [
            {"n": 1, "wait_ms": [1000, 1000], "at_ms": [1000, 1000]},
            {"n": 2, "wait_ms": [1000, 2000], "at_ms": [2000, 3000]},
            {"n": 3, "wait_ms": [2000, 4000], "at_ms": [4000, 7000]},
        ]})
    );
    assert_eq!(column(&show("short", &[]), "at_ms"), [0, 1000, 3000]);
    assert_eq!([&show("short", &[])["gives_up"], &show("capped", &[])["gives_up"]], ["max_total_wait", "never"]);
    assert_eq!([show("capped", &[]), show("default", &[])].map(|shown| column(&shown, "at_ms").len()), [20, 25]);
    assert_eq!(
        column(&show("capped", &["--attempts", "2000"]), "wait_ms"),
        [&[0, 1, 2, 4, 8][..], &[10; 1995]].concat()
    );

    assert!(site.run(&["policy", "show", "api"]).ok().lines().last().unwrap().contains("2s–4s  4s–7s  █"));
    assert!(site.run(&["policy", "show", "apl"]).fails(1).contains("did you mean 'api'?"));
}
