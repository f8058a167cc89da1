//! Joining a cluster.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use super::{Database, Node};
use crate::support::{Site, until};

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_that_start_together_make_the_schema_once_and_get_names_of_their_own() {
    let database = Database::start();
    let sites = [(); 3]
        .map(|()| Site::on_its_own(&format!("[store]\npostgres = 'postgres://retryd@{}/postgres'", database.address)));
    let _daemons = std::thread::scope(|scope| {
        sites.each_ref().map(|site| scope.spawn(|| site.serve())).map(|started| started.join().unwrap())
    });
    until("all three are there", || sites[0].link().status()["nodes"].as_array().unwrap().len() == 3);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert_eq!(
        database.sql("SELECT string_agg(name, ' ' ORDER BY name) FROM retryd.nodes"),
        format!("{host} {host}-2 {host}-3")
    );

    let twin = Node::new(&database, &host, "");
    assert!(twin.site.run(&["serve"]).fails(1).contains("is running from another state folder"));
    database.sql("UPDATE retryd.formats SET format = 99");
    assert!(twin.site.run(&["serve"]).fails(1).contains("a newer retryd wrote it"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_and_the_password_is_never_shown() {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let database = Database::start_with(|data| {
        let owner = data.metadata().unwrap().uid();
        let settings = std::fs::read_to_string(data.join("postgresql.conf")).unwrap() + "ssl = on\n";
        let rules = "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n".to_owned();
        for (name, text) in [
            ("server.crt", issued.cert.pem()),
            ("server.key", issued.signing_key.serialize_pem()),
            ("postgresql.conf", settings),
            ("pg_hba.conf", rules),
        ] {
            std::fs::write(data.join(name), text).unwrap();
            std::fs::set_permissions(data.join(name), std::fs::Permissions::from_mode(0o600)).unwrap();
            chown(data.join(name), Some(owner), None).unwrap();
        }
    });
    database.sql("ALTER ROLE retryd PASSWORD 'open sesame'");
    let site = Site::on_its_own("");
    site.write("ca.pem", issued.cert.pem());
    site.write("right", "open sesame\r\n");
    site.write("wrong", "shut sesame\n");
    let configure = |host: &str, keys: &str| {
        site.write(
            "retryd.toml",
            format!(
                "[store]\npostgres = 'postgres://retryd@{host}:{}/postgres?sslmode=require'\n{keys}",
                database.address.port()
            ),
        );
        let mut serve = site.command(&["serve"]);
        serve.env("RUST_LOG", "trace");
        serve
    };
    let refused = [
        ("localhost", "password_file = 'right'", "certificate"),
        ("127.0.0.1", "password_file = 'right'\nca_file = 'ca.pem'", "certificate"),
        ("localhost", "password_file = 'wrong'\nca_file = 'ca.pem'", "password authentication failed"),
    ];
    for (host, keys, cause) in refused {
        let said = crate::support::Ran::of(&mut configure(host, keys), b"").fails(1);
        assert!(said.contains(cause) && !said.contains("sesame"), "{said}");
    }
    for (keys, variable) in [("password_file = 'right'", "unused"), ("", "open sesame")] {
        let daemon =
            site.serve_with(configure("localhost", &format!("ca_file = 'ca.pem'\n{keys}")).env("PGPASSWORD", variable));
        let id = site.submit(&["--wait", "--env", "TOKEN=sesame seed", "--shell", "[ -z \"$PGPASSWORD\" ]"]);
        assert_eq!(site.show(id)["state"], "succeeded");
        daemon.stop();
    }
    assert!(!site.read("log").contains("sesame"));
}
