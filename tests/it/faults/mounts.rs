//! A state folder on a network mount. The shim shows the daemon a table of mounts that says so.

use super::assert_serves;
use super::machine::shimmed;
use crate::support::{Daemon, Site};

#[test]
fn a_state_folder_on_a_network_mount_is_refused_unless_a_setting_vouches_for_it() {
    let site = Site::on_its_own("");
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    site.write("mountinfo", regex::Regex::new(r" - \S+").unwrap().replace_all(&mounts, " - nfs4").as_bytes());
    let log = std::fs::File::create(site.path("log")).unwrap();
    let refused = Daemon(shimmed(&site).stderr(log).spawn().unwrap());
    assert_eq!(refused.ended().code(), Some(1));
    let said = site.read("log");
    assert!(said.contains("nfs4") && said.contains("store.allow_network_mount"), "{said}");
    assert!(!site.path("state").exists());

    site.write("retryd.toml", "[store]\nallow_network_mount = true");
    let _daemon = site.serve_with(&mut shimmed(&site));
    assert_serves(&site);
}
