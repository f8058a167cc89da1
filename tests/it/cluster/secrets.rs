//! Named secrets on several nodes.

use super::{Database, cluster, ran_on};
use crate::secrets::{call_with, lacking, set};
use crate::support::{Reply, Web, outcomes};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_secret_that_is_set_on_one_node_serves_all_and_outlives_the_leader() {
    let database = Database::start();
    let [mut a, b, c] = cluster(&database, "");
    let id = c.site.submit(&["--env-secret", "T=customer", "--shell", r#"[ "$T" = hush ]"#]);
    lacking(&a.site, id, "'customer'");
    set(&b.site, "customer", "hush");
    assert_eq!(outcomes(&c.site.wait(id)), ["ok"]);
    a.daemon.take().unwrap().stop();
    b.site.run(&["submit", "--wait", "-n", "1", "--env-secret", "T=customer", "--shell", r#"[ "$T" = hush ]"#]).ok();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_lacks_a_file_gets_none_of_its_jobs() {
    let database = Database::start();
    let [a, b] = cluster(&database, "secret.api.file = 'token'\nworkers.http = 2");
    let web = Web::new(|_| Reply::new(200));
    let command = a.site.submit(&["--env-secret", "T=api", "true"]);
    let calls = a.site.link().submit_all(vec![call_with(&web, "api"); 100]);
    lacking(&a.site, calls[0], "token");
    b.site.write("token", "hush");
    for id in calls {
        assert_eq!(ran_on(&a.site.wait(id)), ["b"]);
    }
    a.site.run(&["submit", "--wait", "true"]).ok();
    lacking(&b.site, command, "node 'a'");
    a.site.write("token", "hush");
    assert_eq!(ran_on(&b.site.wait(command)), ["a"]);
}
