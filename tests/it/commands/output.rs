//! What is kept of output and history, and for how long.

use std::path::Path;

use serde_json::json;

use super::shell;
use crate::support::{Ran, Site, until};

fn bytes_in(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    // A node removes its files once the database has them.
    let len = |entry: &std::fs::DirEntry| entry.metadata().map_or(0, |file| file.len());
    entries.map(|entry| if entry.path().is_dir() { bytes_in(&entry.path()) } else { len(&entry) }).sum()
}

#[test]
fn a_gigabyte_of_output_keeps_its_head_and_tail_in_flat_memory() {
    let site = Site::new("");
    let daemon = site.serve();
    site.wait(site.submit(&["echo", "warm"]));
    let before = daemon.figure("VmHWM");
    site.wait(site.submit(&["--shell", "printf head; head -c 1000000000 /dev/zero; printf tail"]));
    assert!(daemon.figure("VmHWM") < before + (16 << 10));
    let folders = ["state/logs", "state/running-logs"].map(|folder| site.path(folder));
    assert!(folders.iter().filter(|folder| folder.exists()).map(|folder| bytes_in(folder)).sum::<u64>() < 9 << 20);
    let kept = site.run(&["logs", "2"]).ok();
    let (head, tail) = kept.split_once(&format!("\n[retryd: {} bytes cut]\n", 1_000_000_008 - (8 << 20))).unwrap();
    assert!(head.starts_with("head\0") && tail.ends_with("\0tail"));
    assert_eq!((head.len(), tail.len()), (4 << 20, 4 << 20));
}

#[test]
fn every_byte_comes_back_on_its_own_stream() {
    let site = Site::new("");
    let _daemon = site.serve();
    let bytes: Vec<u8> = (0..=255).cycle().take(700_001).collect();
    site.write("bytes", &bytes);
    site.wait(site.submit(&["--shell", r"cat bytes; printf '\377\033[0m' >&2"]));
    Ran::of(site.program("sh").args(["-c", "retryd logs 1 > out 2> err"]), b"").ok();
    assert!(std::fs::read(site.path("out")).unwrap() == bytes);
    assert_eq!(std::fs::read(site.path("err")).unwrap(), b"\xff\x1b[0m");
    assert_eq!(site.run(&["logs", "--json", "1"]).json()["stderr"], json!({"base64": "/xtbMG0="}));
}

#[test]
fn past_the_total_limit_the_oldest_successful_output_goes_first() {
    let site = Site::new("[limits]\ntotal_output = '350 KiB'");
    let _daemon = site.serve();
    for status in [1, 0, 0, 0] {
        site.wait(site.submit(&["-n", "1", "--shell", &format!("head -c 100000 /dev/zero; exit {status}")]));
    }
    until("some output has gone", || site.run(&["logs", "2"]).stderr.contains("no longer kept"));
    assert_eq!(["1", "2", "3", "4"].map(|id| site.run(&["logs", id]).raw.len()), [100_000, 0, 100_000, 100_000]);
}

#[test]
fn history_keeps_the_first_10_and_the_last_90_attempts() {
    let site = Site::new("");
    let _daemon = site.serve();
    let job = site.wait(site.link().submit(shell("echo $RETRYD_ATTEMPT; false", json!({"sleep": 0, "max": 105}))));
    let kept = job["attempts"].as_array().unwrap().iter().map(|attempt| attempt["n"].as_u64().unwrap());
    assert!(kept.eq((1..=10).chain(16..=105)), "{job}");
    assert!(site.run(&["show", "1"]).ok().contains("5 attempts not kept"));
    assert_eq!(site.run(&["logs", "--attempt", "16", "1"]).ok(), "16\n");
    site.run(&["logs", "--attempt", "15", "1"]).fails(1);
}

#[test]
fn retention_removes_successes_keeps_failures_and_reuses_no_id() {
    let site = Site::new("[store]\nkeep_succeeded = '50ms'");
    let daemon = site.serve();
    site.wait(site.submit(&["-n", "1", "false"]));
    let last = site.submit(&["echo", "some output"]);
    until("the success has gone", || site.run(&["show", "2"]).stderr.contains("retention"));
    until("its output has gone", || site.streams_stored() == 0);
    daemon.kill();
    let _daemon = site.serve();
    assert_eq!(site.show(1)["state"], "failed");
    assert_eq!(site.submit(&["true"]), last + 1);
}
