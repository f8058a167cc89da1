//! A full disk, and then space again.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ptr::null;

use rustix::process::Resource;
use serde_json::{Value, json};

use super::machine::{assert_rests, limited, relimit};
use super::{assert_serves, logged, submit, until_go, with};
use crate::support::{Link, Site, outcomes, until, until_some};

/// Runs `test` with the state folder on 8 MiB of tmpfs. The mount is in a namespace of one thread
/// and its children, and ends with them.
fn on_a_small_disk(test: impl FnOnce(&Site) + Send) {
    let site = Site::on_its_own("");
    fs::create_dir(site.path("state")).unwrap();
    let state = CString::new(site.path("state").to_str().unwrap()).unwrap();
    let (tmpfs, options) = (c"tmpfs", c"size=8m,mode=700");
    let mount = || {
        // SAFETY: each pointer is null where that is allowed, or to a string that outlives the call.
        let mounted = unsafe {
            libc::unshare(libc::CLONE_NEWNS) == 0
                && libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) == 0
                && libc::mount(tmpfs.as_ptr(), state.as_ptr(), tmpfs.as_ptr(), 0, options.as_ptr().cast()) == 0
        };
        assert!(mounted, "cannot mount: {}", io::Error::last_os_error());
        test(&site);
    };
    std::thread::scope(|scope| scope.spawn(mount).join().unwrap());
}

/// Takes every block that is free, as another program would.
fn fill(site: &Site) {
    let mut file = File::options().create(true).append(true).open(site.path("state/filler")).unwrap();
    assert_eq!(io::copy(&mut io::repeat(1), &mut file).unwrap_err().kind(), ErrorKind::StorageFull);
}

fn empty(site: &Site) {
    fs::remove_file(site.path("state/filler")).unwrap();
}

fn bulky() -> Value {
    json!({"task": "x".repeat(20_000)})
}

/// Submits until one is refused, and gives the ids of those before it.
fn submit_until_full(link: &mut Link) -> Vec<u64> {
    let mut ids = Vec::new();
    loop {
        let reply = link.try_call(&submit(bulky())).unwrap();
        let Some(id) = reply["id"].as_u64() else {
            assert_eq!(reply["error"]["code"], "disk_full", "{reply}");
            assert!(reply["error"]["message"].as_str().unwrap().contains("free some space"), "{reply}");
            return ids;
        };
        ids.push(id);
        assert!(ids.len() < 1000, "the disk never fills");
    }
}

/// The reply to a request, once it is not refused for want of room.
#[track_caller]
fn insist(site: &Site, request: Value) -> Value {
    let mut link = site.link();
    until_some("there is room", || link.try_call(&request).filter(|reply| reply["error"]["code"] != "disk_full"))
}

/// The tasks are `ids`: none that was acknowledged is lost, and none that was refused is there.
#[track_caller]
fn assert_tasks(site: &Site, ids: &[u64]) {
    for id in ids {
        assert!(insist(site, json!({"request": "show", "id": id}))["job"]["task"] == bulky()["task"], "job {id}");
    }
    assert_eq!(insist(site, json!({"request": "status"}))["counts"]["waiting"], ids.len());
}

#[track_caller]
fn assert_recovers(site: &Site) {
    assert_eq!(insist(site, submit(json!({"command": ["true"]})))["ok"], true);
    assert_serves(site);
}

/// Starts a job that has one attempt, and another that is due once that has ended.
fn start_two(site: &Site, link: &mut Link) -> [u64; 2] {
    let first = link.submit(with(until_go(site), json!({"retry": {"max_attempts": 1}})));
    until("it has started", || !site.read("started").is_empty());
    [first, link.submit(json!({"command": ["true"], "after": [first], "retry": {"max_attempts": 1}}))]
}

#[track_caller]
fn assert_ran_once(site: &Site, ids: [u64; 2]) {
    for id in ids {
        assert_eq!(outcomes(&insist(site, json!({"request": "wait", "id": id}))["job"]), ["ok"]);
    }
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_submits_are_refused_and_jobs_wait_until_there_is_room() {
    on_a_small_disk(|site| {
        let daemon = site.serve();
        let mut link = site.link();
        let [running, next] = start_two(site, &mut link);
        let mut ids = link.submit_all([bulky(), bulky()]);
        fill(site);
        ids.extend(submit_until_full(&mut link));
        logged(site, "the disk that holds the store is full");

        // The reserve has room for the end of a running attempt, and for removing jobs.
        site.write("go", "");
        assert_eq!(outcomes(&link.wait(running)), ["ok"]);
        let waiting = link.show(next);
        assert!(waiting["waits_for"] == "daemon" && outcomes(&waiting).is_empty(), "{waiting}");
        assert!(link.status()["trouble"].as_str().unwrap().contains("full"));
        assert!(site.run(&["submit", "--", "true"]).fails(1).contains("is full"));
        let unwanted = ids.remove(0);
        for request in ["cancel", "remove"] {
            assert_eq!(link.ok(json!({"request": request, "ids": [unwanted]}))["count"], 1);
        }
        assert_rests(&daemon);

        empty(site);
        logged(site, "room again");
        assert_ran_once(site, [running, next]);
        assert_recovers(site);
        assert_tasks(site, &ids);
    });
}

#[test]
#[ignore = "needs root"]
fn an_outcome_is_kept_while_another_program_takes_even_the_reserve() {
    on_a_small_disk(|site| {
        let daemon = site.serve();
        let mut link = site.link();
        let jobs = start_two(site, &mut link);
        fs::remove_file(site.path("state/reserve")).unwrap();
        fill(site);
        let ids = submit_until_full(&mut link);
        site.write("go", "");
        logged(site, "some output of attempt 1 is lost");
        assert_rests(&daemon);
        assert!(insist(site, json!({"request": "status"}))["trouble"].is_string());

        empty(site);
        assert_ran_once(site, jobs);
        assert_recovers(site);
        assert_tasks(site, &ids);
    });
}

#[test]
#[ignore = "needs root"]
fn a_daemon_starts_on_a_full_disk() {
    on_a_small_disk(|site| {
        let daemon = site.serve();
        let ids = site.link().submit_all([bulky(), bulky()]);
        daemon.stop();
        fill(site);
        // After a stop, and then after a kill with the reserve gone too.
        for _ in 0..2 {
            let daemon = site.serve();
            site.link().refused(submit(bulky()), "disk_full");
            assert_tasks(site, &ids);
            daemon.kill();
            fill(site);
        }
        let _daemon = site.serve();
        empty(site);
        assert_recovers(site);
        assert_tasks(site, &ids);
    });
}

#[test]
#[ignore = "needs root"]
fn with_no_room_even_to_open_the_store_the_daemon_says_so() {
    on_a_small_disk(|site| {
        fill(site);
        let message = site.run(&["serve"]).fails(1);
        assert!(message.contains("full"), "{message}");
        empty(site);
        let daemon = site.serve();
        let ids = site.link().submit_all([bulky()]);
        daemon.stop();
        fs::remove_file(site.path("state/reserve")).unwrap();
        fill(site);
        let message = site.run(&["serve"]).fails(1);
        assert!(message.contains("full"), "{message}");
        empty(site);
        let _daemon = site.serve();
        assert_tasks(site, &ids);
    });
}

fn stored_bytes(site: &Site) -> u64 {
    fs::metadata(site.path("state/retryd.db")).unwrap().len()
}

#[test]
#[ignore = "needs root"]
fn a_store_that_has_filled_its_volume_goes_on_and_shrinks_once_its_jobs_are_removed() {
    on_a_small_disk(|site| {
        let _daemon = site.serve();
        let mut link = site.link();
        submit_until_full(&mut link);
        assert!(stored_bytes(site) > 2 << 20);
        for (request, state) in [("cancel", "waiting"), ("remove", "cancelled")] {
            assert_eq!(insist(site, json!({"request": request, "filter": {"state": state}}))["ok"], true);
        }
        assert_eq!(insist(site, json!({"request": "count"}))["count"], 0);
        assert_recovers(site);
        until("the file has shrunk", || stored_bytes(site) < 1 << 20);
    });
}

#[test]
#[ignore = "needs root"]
fn a_backup_needs_no_room_on_the_stores_volume() {
    on_a_small_disk(|site| {
        let _daemon = site.serve();
        let mut ids = Vec::new();
        while ids.len() < 230 {
            ids.extend(insist(site, submit(bulky()))["id"].as_u64());
            if ids.len() % 20 == 0 {
                insist(site, json!({"request": "compact"}));
            }
        }
        assert!(stored_bytes(site) > 4 << 20);
        // The store changes between the pieces of a first backup, and that must not show in them.
        let mut link = site.link();
        let piece = |link: &mut Link| link.ok(json!({"request": "backup", "offset": 1}))["data"].take();
        link.ok(json!({"request": "backup"}));
        let before = piece(&mut link);
        insist(site, json!({"request": "cancel", "ids": [ids.pop()]}));
        insist(site, json!({"request": "compact"}));
        assert!(piece(&mut link) == before);
        drop(link);

        let other = Site::on_its_own("");
        let copy = other.write("state/retryd.db", "");
        site.run(&["backup", copy.to_str().unwrap()]).ok();
        let _restored = other.serve();
        assert_tasks(&other, &ids);
    });
}

#[test]
#[ignore = "needs root"]
fn a_migration_that_finds_no_room_says_so_and_changes_nothing() {
    on_a_small_disk(|site| {
        crate::stored::fixture::install(site);
        site.write("state/spare", [0; 20_000]);
        fill(site);
        fs::remove_file(site.path("state/spare")).unwrap();
        let before = fs::read(site.path("state/retryd.db")).unwrap();
        let message = site.run(&["serve"]).fails(1);
        assert!(message.contains("too full to migrate") && message.contains("unchanged"), "{message}");
        assert!(fs::read(site.path("state/retryd.db")).unwrap() == before && !site.path("state/retryd.new").exists());
        empty(site);
        let _daemon = site.serve();
        assert_eq!(site.show(2)["name"], "loud");
    });
}

#[test]
fn a_limit_on_file_sizes_is_a_full_disk() {
    let site = Site::on_its_own("");
    let daemon = site.serve_with(limited(&mut site.command(&["serve"]), Resource::Fsize, 512 << 10));
    let mut link = site.link();
    let jobs = start_two(&site, &mut link);
    let ids = submit_until_full(&mut link);
    logged(&site, "the disk that holds the store is full");
    site.write("go", "");
    assert_rests(&daemon);

    relimit(&daemon, Resource::Fsize, None);
    assert_ran_once(&site, jobs);
    assert_recovers(&site);
    daemon.kill();
    let _daemon = site.serve();
    assert_tasks(&site, &ids);
}

#[test]
fn a_cancel_that_fills_the_disk_says_how_many_jobs_it_cancelled() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    site.link().submit_all((0..30_000).map(|_| json!({"task": 1})));
    daemon.stop();
    let daemon = site.serve();
    // The write-ahead log is empty now, and can take some of the pages but not all.
    relimit(&daemon, Resource::Fsize, Some(200 << 10));
    let reply = site.link().try_call(&json!({"request": "cancel", "filter": {"state": "waiting"}})).unwrap();
    relimit(&daemon, Resource::Fsize, None);

    let cancelled = insist(&site, json!({"request": "status"}))["counts"]["cancelled"].as_u64().unwrap();
    assert!((1..30_000).contains(&cancelled), "{cancelled}");
    assert_eq!((&reply["error"]["code"], &reply["error"]["count"]), (&json!("disk_full"), &json!(cancelled)));
    let message = reply["error"]["message"].as_str().unwrap();
    assert!(message.contains(&format!("{cancelled} jobs cancelled")) && !message.contains("nothing"), "{message}");
}
