//! A cluster with no faults.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Database, Node, cluster, ran_on};
use crate::support::{Reply, Site, Web, outcomes, until};

#[test]
#[ignore = "needs PostgreSQL"]
fn any_node_takes_any_request_and_a_command_runs_where_it_was_taken() {
    let database = Database::start();
    let [a, b, c] = cluster(&database, "[limits]\nattempt_output = '1KiB'");
    let script = r"printf 'so far \377'; until [ -e go ]; do sleep 0.02; done; seq 2000 >&2; [ $RETRYD_ATTEMPT = 2 ]";
    let id = b.site.submit(&["--name", "one", "--sleep", "0", "--shell", script]);
    until("another node shows the output of the running attempt", || {
        c.site.run(&["logs", &id.to_string()]).raw == b"so far \xff"
    });
    assert_eq!(a.site.link().status()["nodes"][1]["commands"]["busy"], 1);
    b.site.write("go", "");
    let job = c.site.wait(id);
    assert_eq!((outcomes(&job), ran_on(&job)), (vec!["exit:1", "ok"], vec!["b", "b"]));
    let logs = a.site.run(&["logs", &id.to_string()]);
    assert!(
        logs.raw == b"so far \xff"
            && logs.stderr.starts_with("1\n2\n")
            && logs.stderr.contains("bytes cut")
            && logs.stderr.contains("\n2000\nretryd: the output of attempt 2 is truncated"),
        "{logs:?}"
    );

    let mut worker = c.site.link();
    worker.send(&json!({"request": "lease", "queue": "default", "wait": 60}));
    let task = b.site.link().submit(json!({"task": [1], "name": "nul \0 \u{1}0"}));
    a.site
        .link()
        .ok(json!({"request": "finish", "lease": worker.read()["leases"][0]["lease"], "outcome": "ok", "result": 7}));
    let listed = b.site.link().ok(json!({"request": "list", "filter": {"name": "nul \0 \u{1}0"}}));
    assert_eq!((&listed["jobs"][0]["id"], &listed["jobs"][0]["result"]), (&json!(task), &json!(7)));
    assert!(c.site.run(&["status"]).ok().contains("leader"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_queue_says_where_its_commands_run_and_calls_run_anywhere() {
    let database = Database::start();
    let [a, _b, mut c] = cluster(
        &database,
        "[workers]\ncommands = 1\nhttp = 1\n[target.default]\nconcurrency = 9\n[queue.any]\nnodes = 'any'\n[queue.some]\nnodes = ['b', 'c']",
    );
    let web = Web::new(|_| Reply::new(200));
    let mut link = a.site.link();
    let mut nodes_of = |job: serde_json::Value| {
        let ids = link.submit_all(vec![job; 9]);
        ids.iter().map(|id| ran_on(&link.wait(*id)).concat()).collect::<BTreeSet<_>>().into_iter().collect::<String>()
    };
    assert_eq!(
        ["default", "any", "some"].map(|queue| nodes_of(json!({"command": ["true"], "queue": queue}))),
        ["a", "abc", "bc"]
    );
    assert_eq!(nodes_of(json!({"http": {"url": web.url("/")}})), "abc");

    c.daemon.take().unwrap().stop();
    a.status_when("node c is away", |status| status["nodes"][2]["alive"] == false);
    let metrics = a.site.run(&["metrics"]).ok();
    assert!(metrics.contains("retryd_node_alive{node=\"b\"} 1\nretryd_node_alive{node=\"c\"} 0\n"), "{metrics}");
    let id = link.submit(json!({"command": ["true"], "node": "c"}));
    assert_eq!(link.show(id)["why"], "it runs on node 'c', which is away");
    assert!(
        link.refused(json!({"request": "submit", "job": {"command": ["true"], "node": "d"}}), "invalid")
            .ends_with("no node 'd'; known: a, b, c")
    );
    c.start();
    assert_eq!(ran_on(&link.wait(id)), ["c"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_is_forgotten_or_long_gone_is_not_listed_and_can_come_back() {
    let database = Database::start();
    let [mut a, mut b, mut c] = cluster(&database, "");
    assert!(a.site.run(&["forget", "b"]).fails(1).contains("still has its lease"));
    b.daemon.take().unwrap().stop();
    a.status_when("b is away", |status| status["nodes"][1]["alive"] == false);
    let waiting = a.site.submit(&["--node", "b", "true"]);
    a.site.run(&["forget", "b"]).ok();
    a.status_when("b is not listed", |status| status["nodes"][1]["name"] == "c");
    assert!(a.site.run(&["forget", "d"]).fails(1).contains("no node 'd'"));

    // The whole cluster is down for over a week, and c dies with an attempt.
    let lost = c.site.submit(&["-n", "1", "--shell", "until [ -e go ] || [ ! -e log ]; do sleep 0.05; done"]);
    a.site.when(lost, |job| job["state"] == "running");
    a.daemon = None;
    c.daemon = None;
    c.site.write("go", "");
    database.sql("UPDATE retryd.nodes SET until = least(until, now() - interval '8 days')");
    b.start();
    assert_eq!([outcomes(&b.site.wait(waiting)), outcomes(&b.site.wait(lost))], [["ok"], ["lost"]]);
    assert_eq!(b.site.link().status()["nodes"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_whose_configs_differ_say_so_and_one_reload_reaches_all() {
    let database = Database::start();
    let [a, b] = cluster(&database, "");
    b.site.write("retryd.toml", "[queue.new]");
    b.site.run(&["reload"]).ok();
    a.status_when("the difference shows", |status| status["nodes"][1]["config_differs"] == true);
    until("the node has logged it", || b.site.read("log").contains("config differs"));
    a.site.write("retryd.toml", "[queue.new]\n[workers]\ncommands = 7");
    b.site.run(&["reload"]).ok();
    b.site.submit(&["--queue", "new", "--task", "1"]);
    b.status_when("both have the new config", |status| {
        status["nodes"][1]["config_differs"] == false && status["nodes"][0]["commands"]["limit"] == 7
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_single_machines_jobs_move_into_the_cluster_whole() {
    let single = Site::on_its_own("[queue.old]");
    let _daemon = single.serve();
    let failed = single.submit(&["-n", "1", "--shell", "echo out; echo err >&2; [ -e fixed ]"]);
    let ids = [
        failed,
        single.submit(&["--after", "1", "true"]),
        single.submit(&["--queue", "old", "--delay", "1d", "--unique", "k", "--task", "1"]),
    ];
    single.wait(ids[1]);
    let export = single.path("export");
    single.run(&["export", export.to_str().unwrap()]).ok();

    let database = Database::start();
    let [a, b]: [Node; 2] = cluster(&database, "");
    b.site.run(&["import", export.to_str().unwrap()]).ok();
    for id in ids {
        let [mut before, mut after] = [single.show(id), a.site.show(id)];
        for job in [&mut before, &mut after] {
            for key in ["why", "node"] {
                job.as_object_mut().unwrap().remove(key);
            }
        }
        assert_eq!(before, after);
    }
    let logs = a.site.run(&["logs", "1"]);
    assert_eq!((logs.stdout.as_str(), logs.stderr.as_str()), ("out\n", "err\n"));
    assert_eq!(a.site.run(&["export", "-"]).ok().lines().count(), single.read("export").lines().count());
    single.write("fixed", "");
    a.site.run(&["retry", "1"]).ok();
    assert_eq!(ran_on(&a.site.wait(ids[1])), ["b"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_is_too_long_for_an_index_does_not_stop_the_leader() {
    let database = Database::start();
    let [a] = cluster(&database, "[target.default]\nrate = '1/h'");
    // Random, since an index compresses its keys. No name server is asked about a name this long.
    let host: String = (0..200).map(|_| format!("{:032x}", rand::random::<u128>())).collect();
    let id = a.site.link().submit(json!({"http": {"url": format!("http://{host}/")}, "retry": {"max_attempts": 1}}));
    assert_eq!(a.site.wait(id)["state"], "failed");
    assert_eq!(a.site.link().ok(json!({"request": "failures"}))["groups"][0]["count"], 1);
    assert!(!a.site.read("log").contains("giving up the lead"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn whatever_is_accepted_passes_between_nodes() {
    let database = Database::start();
    let [leader, follower] = cluster(&database, "");
    crate::replies::accepted::add_script(&leader.site);
    let accepted = crate::replies::accepted::submit_odd_jobs(&follower.site);
    let counts = leader.site.link().status()["counts"].take();
    assert_eq!(counts.as_object().unwrap().values().filter_map(|count| count.as_u64()).sum::<u64>(), accepted as u64);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_joins_during_an_import_gets_attempts() {
    let single = Site::on_its_own("");
    let _daemon = single.serve();
    single.submit(&["--task", "1"]);
    let export = single.run(&["export", "-"]).stdout;
    let database = Database::start();
    let [a] = cluster(&database, "");
    let mut b = Node::new(&database, "b", "");
    let mut link = a.site.link();
    let import = || link.send(&json!({"request": "import", "offset": 0, "data": export, "done": true}));
    database.hold_commit("jobs", "", import, || {
        let log = std::fs::File::create(b.site.path("log")).unwrap();
        b.daemon = Some(crate::support::Daemon(b.site.command(&["serve"]).stderr(log).spawn().unwrap()));
        until("b has greeted the leader", || b.site.read("log").contains("node 'a' leads"));
        until("the leader has its message", || database.sql("SELECT count(*) FROM retryd.mail") == "0");
    });
    assert_eq!(link.read()["count"], 1);
    assert_eq!(outcomes(&b.site.wait(b.site.submit(&["true"]))), ["ok"]);
}
