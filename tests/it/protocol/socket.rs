//! The socket's file and the state folder.

use std::os::unix::fs::PermissionsExt;

use crate::support::Site;

#[test]
fn the_socket_and_the_state_are_private_whatever_the_umask() {
    let site = Site::new("");
    let _daemon = site.serve_with(site.program("sh").args(["-c", "umask 0; exec retryd serve"]));
    let mode = |name| site.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("socket"), mode("state")), (0o600, 0o700));
}

#[test]
fn a_stale_socket_is_taken_over_but_never_a_live_one_or_another_file() {
    let site = Site::new("");
    let daemon = site.serve();
    let id = site.submit(&["--delay", "1h", "true"]);
    assert!(site.run(&["serve", "--state-dir", "other"]).fails(1).contains("already listening"));
    assert_eq!(site.show(id)["state"], "waiting");

    daemon.kill();
    assert!(site.socket().exists());
    assert!(site.run(&["list"]).fails(69).contains("start one with `retryd serve`"));
    site.serve().stop();
    assert!(!site.socket().exists());

    site.write("socket", "my notes");
    assert!(site.run(&["serve"]).fails(1).contains("not a socket"));
    assert_eq!(site.read("socket"), "my notes");
    assert!(site.run(&["serve", "--socket", &"x".repeat(108)]).fails(1).contains("107 bytes"));
}
