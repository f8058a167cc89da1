//! PostgreSQL as people have it: several hosts, certificates, poolers and timeouts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Database;
use crate::support::{Daemon, Ran, Site, Web, until};

fn site_with(url: &str) -> Site {
    Site::on_its_own(&format!("[store]\npostgres = {url:?}"))
}

#[track_caller]
fn assert_runs_a_job(site: &Site) {
    let id = site.submit(&["--", "true"]);
    assert_eq!(site.wait(id)["state"], "succeeded");
}

#[track_caller]
fn assert_works(url: &str) {
    let site = site_with(url);
    let daemon = site.serve();
    assert_runs_a_job(&site);
    daemon.stop();
}

/// What a daemon says as it refuses to start.
#[track_caller]
fn refusal(url: &str) -> String {
    let site = site_with(url);
    let log = fs::File::create(site.path("log")).unwrap();
    let daemon = Daemon(site.command(&["serve"]).stderr(log).spawn().unwrap());
    assert_eq!(daemon.ended().code(), Some(1));
    site.read("log")
}

/// A server that reads and never answers, with the number of connections that it has had.
fn silent_server() -> (Web, Arc<AtomicUsize>) {
    let server = Web::down();
    let connections = Arc::<AtomicUsize>::default();
    let counter = Arc::clone(&connections);
    server.start_raw(move |mut stream, _| {
        counter.fetch_add(1, Ordering::SeqCst);
        drop(std::io::copy(&mut stream, &mut std::io::sink()));
    });
    (server, connections)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_silent_host_is_passed_over_and_the_last_good_one_is_tried_first() {
    let database = Database::start();
    let (dead, connections) = silent_server();
    let site = site_with(&format!("postgres://retryd@{},{}/postgres", dead.address, database.address));
    let _daemon = site.serve();
    assert_runs_a_job(&site);
    database.sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'retryd'");
    until("the node leads again", || site.read("log").matches("leading, with").count() > 1);
    assert_runs_a_job(&site);
    assert_eq!(connections.load(Ordering::SeqCst), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_is_passed_over() {
    let standby = Database::start_with(|data| write_for_server(&data, "standby.signal", ""));
    let primary = Database::start();
    for query in ["", "?target_session_attrs=primary", "?target_session_attrs=read-write", "?target_session_attrs=any"]
    {
        assert_works(&format!("postgres://retryd@{},{}/postgres{query}", standby.address, primary.address));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_psql_takes_works() {
    let database = Database::start_with(|data| {
        write_for_server(&data, "pg_hba.conf", "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n");
    });
    database.sql("ALTER ROLE retryd PASSWORD 'open:sesame'");
    let files = Site::on_its_own("");
    let port = database.address.port();
    let passfile = files.write("pgpass", format!("other:*:*:*:wrong\n*:{port}:postgres:retryd:open\\:sesame\n"));
    fs::set_permissions(&passfile, Permissions::from_mode(0o600)).unwrap();
    let pairs = format!("port={port} user=retryd dbname='postgres' passfile={}", passfile.display());
    for url in [
        format!("hostaddr=127.0.0.1 {pairs} sslmode='disable' keepalives_count=3 keepalives_interval=5 password=''"),
        format!("host=localhost {pairs} options='-c work_mem=8MB' client_encoding=utf8 gssencmode=disable"),
        format!("postgres://retryd:open%3Asesame@localhost/postgres?port={port}&fallback_application_name=a%20b"),
    ] {
        Ran::of(files.program("psql").args(["-Xwc", "SELECT 1", &url]), b"").ok();
        assert_works(&url);
    }
}

/// Writes a file that only the server's user can read.
fn write_for_server(data: &Path, name: &str, text: &str) {
    fs::write(data.join(name), text).unwrap();
    fs::set_permissions(data.join(name), Permissions::from_mode(0o600)).unwrap();
    chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn certificates_made_with_plain_openssl_work_on_both_sides() {
    let files = Site::on_its_own("");
    let script = "new='openssl req -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        $new -x509 -subj /CN=db -addext subjectAltName=DNS:localhost -keyout server.key -out server.crt
        $new -x509 -subj /CN=db -addext subjectAltName=DNS:localhost -keyout other.key -out other.crt
        $new -x509 -subj /CN=clients -keyout root.key -out root.crt
        $new -subj /CN=retryd -keyout me.key | openssl x509 -req -CA root.crt -CAkey root.key -out me.crt";
    Ran::of(files.program("sh").args(["-ec", script]), b"").ok();
    let database = Database::start_with(|data| {
        for name in ["server.crt", "server.key", "root.crt"] {
            write_for_server(&data, name, &files.read(name));
        }
        write_for_server(&data, "postgresql.auto.conf", "ssl = on\nssl_ca_file = 'root.crt'\n");
        write_for_server(&data, "pg_hba.conf", "local all all trust\nhostssl all all 127.0.0.1/32 cert\n");
    });
    let url = |more: &str| {
        let more = more.replace('~', files.root().to_str().unwrap());
        format!("port={} user=retryd dbname=postgres {more}", database.address.port())
    };
    let mine = "sslcert=~/me.crt sslkey=~/me.key";
    for more in [
        "host=localhost sslmode=require",
        "host=localhost sslmode=verify-full",
        "host=127.0.0.1 sslmode=verify-ca ssl_min_protocol_version=TLSv1.3",
    ] {
        assert_works(&url(&format!("{more} sslrootcert=~/server.crt {mine}")));
    }
    for (more, told) in [
        (format!("host=localhost sslmode=require {mine}"), "self-signed, as store.ca_file"),
        (format!("host=localhost sslmode=verify-ca sslrootcert=~/other.crt {mine}"), "self-signed, as store.ca_file"),
        (format!("host=127.0.0.1 sslmode=verify-full sslrootcert=~/server.crt {mine}"), "sslmode=verify-ca"),
        ("host=localhost sslrootcert=~/server.crt".to_owned(), "client certificate"),
        ("host=localhost sslcert=~/me.crt sslkey=~/me.crt".to_owned(), "must hold a private key"),
        ("host=localhost sslcert=~/root.crt sslkey=~/me.key".to_owned(), "not the key of sslcert"),
    ] {
        let said = refusal(&url(&more));
        assert!(said.contains(told), "{more}: {said}");
    }
}

/// PgBouncer, on a socket in its own folder.
struct Pooler {
    _process: Daemon,
    files: Site,
}

impl Pooler {
    fn start(database: &Database, settings: &str) -> Self {
        let files = Site::on_its_own("");
        let root = files.root().display();
        files.write("users", "\"retryd\" \"\"\n");
        files.write(
            "pooler.ini",
            format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nunix_socket_dir = {root}\n\
                 listen_port = 5432\nauth_type = trust\nauth_file = {root}/users\n{settings}\n",
                database.address.port()
            ),
        );
        let mut command = files.program("/usr/sbin/pgbouncer");
        if rustix::process::geteuid().is_root() {
            chown(files.root(), Some(65534), None).unwrap();
            command.args(["-u", "nobody"]);
        }
        let process = Daemon(command.arg("pooler.ini").stderr(Stdio::null()).spawn().unwrap());
        let pooler = Self { _process: process, files };
        until("the pooler answers", || pooler.psql("SELECT 1").status.success());
        pooler
    }

    fn url(&self) -> String {
        format!("host={} user=retryd dbname=postgres", self.files.root().display())
    }

    fn psql(&self, sql: &str) -> Ran {
        Ran::of(self.files.program("psql").args(["-XAtc", sql, &self.url()]), b"")
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_that_shares_sessions_is_refused_before_anything_is_set() {
    let database = Database::start();
    let changed = "SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name'";
    for (settings, sessions) in [
        ("pool_mode = transaction", 1),
        ("pool_mode = statement", 1),
        ("pool_mode = transaction\nserver_round_robin = 1", 3),
    ] {
        let pooler = Pooler::start(&database, settings);
        // Each of these keeps its session until the pool has grown to that size.
        let fill = format!(
            "DO $$ BEGIN FOR i IN 1..6000 LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.01);
             EXIT WHEN (SELECT count(*) FROM pg_stat_activity WHERE client_addr IS NOT NULL) >= {sessions};
             END LOOP; END $$"
        );
        std::thread::scope(|scope| {
            for _ in 0..sessions {
                scope.spawn(|| pooler.psql(&fill).ok());
            }
        });
        let said = refusal(&pooler.url());
        assert!(said.contains("pool_mode = session"), "{settings}: {said}");
        for _ in 0..sessions {
            assert_eq!(pooler.psql(changed).ok(), "0\n");
        }
    }
    assert_eq!(database.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'retryd'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_in_session_mode_works() {
    let database = Database::start();
    assert_works(&Pooler::start(&database, "pool_mode = session").url());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn idle_session_timeout_leaves_an_idle_leader_alone() {
    let database = Database::start();
    database.sql("ALTER ROLE retryd SET idle_session_timeout = '1s'");
    let site = site_with(&format!("postgres://retryd@{}/postgres", database.address));
    let _daemon = site.serve();
    assert_runs_a_job(&site);
    let longest = "SELECT max(now() - state_change) > '1.5s' FROM pg_stat_activity WHERE application_name = 'retryd'";
    until("a connection has been idle for longer than that", || database.sql(longest) == "t");
    assert_runs_a_job(&site);
    assert_eq!(site.read("log").matches("leading, with").count(), 1);
}
