//! The files that are shipped beside the binary.

use std::fs;

use super::shipped;
use crate::support::{BINARY, Ran, Site};

/// Copies the units of a folder into the site, with this binary in the place of the packaged one.
fn copy_units(site: &Site, folder: &str) -> Vec<std::path::PathBuf> {
    let units = fs::read_dir(shipped(folder)).unwrap().map(|entry| entry.unwrap().path());
    let units = units.filter(|path| path.extension().is_some_and(|kind| kind == "service" || kind == "socket"));
    let copy = |path: std::path::PathBuf| {
        let text = fs::read_to_string(&path).unwrap().replace("/usr/bin/retryd", BINARY);
        site.write(path.file_name().unwrap().to_str().unwrap(), text)
    };
    units.map(copy).collect()
}

fn harden(site: &Site) {
    site.write("retryd.service.d/hardening.conf", fs::read(shipped("systemd/hardening.conf")).unwrap());
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_every_unit() {
    for (folder, scope, is_hardened) in
        [("systemd", "--system", false), ("systemd", "--system", true), ("systemd/user", "--user", false)]
    {
        let site = Site::new("");
        let units = copy_units(&site, folder);
        assert_eq!(units.len(), 3);
        if is_hardened {
            harden(&site);
        }
        let mut verify = site.program("systemd-analyze");
        verify.env("XDG_RUNTIME_DIR", site.root()).args([scope, "verify", "--recursive-errors=no"]).args(units);
        let ran = Ran::of(&mut verify, b"");
        assert!(ran.status.success() && !ran.stderr.contains("retryd"), "{folder}: {ran:?}");
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_drop_in_brings_the_exposure_to_2_or_less() {
    let site = Site::new("");
    copy_units(&site, "systemd");
    let mut score = site.program("systemd-analyze");
    score.args(["security", "--offline=true", "--threshold=20"]).arg(site.path("retryd.service"));
    Ran::of(&mut score, b"").fails(1);
    harden(&site);
    Ran::of(&mut score, b"").ok();
}

#[test]
fn the_manual_page_is_current() {
    let page = Site::new("").run(&["completions", "man"]).ok();
    assert!(
        page == fs::read_to_string(shipped("docs/man/retryd.1")).unwrap(),
        "the manual page is stale; run `cargo run -- completions man > docs/man/retryd.1`"
    );
}

#[test]
#[ignore = "needs bash, zsh and fish"]
fn each_shells_stub_loads_the_completions() {
    let site = Site::new("");
    let stub = |shell: &str| shipped(&format!("systemd/deb/completions/retryd.{shell}"));
    site.write("functions/_retryd", fs::read(stub("zsh")).unwrap());
    for (shell, script) in [
        ("bash", "source \"$STUB\"; COMP_WORDS=(retryd sub) COMP_CWORD=1; _retryd retryd sub retryd; echo $COMPREPLY"),
        ("fish", "source $STUB; complete --do-complete 'retryd sub'"),
        // zsh completes only on a terminal, so this shows what it is handed.
        (
            "zsh",
            "fpath=($PWD/functions $fpath); autoload compinit; compinit -u -D
             _arguments() { print -r -- $@ }; $_comps[retryd]; functions _retryd_commands",
        ),
    ] {
        let ran = Ran::of(site.program(shell).env("STUB", stub(shell)).args(["-c", script]), b"");
        assert!(ran.stdout.contains("submit") && ran.stderr.is_empty(), "{shell}: {ran:?}");
    }
}
