//! `retryd run` with a URL, whose stdout is the last reply's body.

use std::io::{BufReader, Read, Write};
use std::process::Stdio;

use crate::support::{Call, Reply, Site, Web};

#[test]
fn stdout_has_the_last_body_and_nothing_else() {
    let site = Site::new("");
    let web = Web::down();
    let replies = [
        Reply::new(503).body("busy").bytes(),
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf".to_vec(),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n\xff\0\n\r\n0\r\n\r\n".to_vec(),
    ];
    web.start_raw(move |stream, connection| {
        Call::read(&mut BufReader::new(&stream), connection).unwrap();
        (&stream).write_all(&replies[connection]).unwrap();
    });
    let ran = site.run(&["run", "--url", &web.url("/"), "--sleep", "0"]);
    assert_eq!((ran.status.code(), &ran.raw[..]), (Some(0), &b"\xff\0\n"[..]), "{ran:?}");
    assert!(ran.stderr.contains("busy") && !ran.stderr.contains("half"), "{ran:?}");
}

#[test]
fn a_large_body_comes_whole_in_little_memory() {
    const MIB: usize = 1 << 20;
    let site = Site::new("");
    let web = Web::down();
    web.start_raw(|mut stream, connection| {
        Call::read(&mut BufReader::new(&stream), connection).unwrap();
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 100 * MIB).unwrap();
        for n in 0..100 {
            stream.write_all(&vec![n; MIB]).unwrap();
        }
    });
    let mut run = site.command(&["run", "--url", &web.url("/")]).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = run.stdout.take().unwrap();
    let mut piece = vec![0; MIB];
    for n in 0..100 {
        // The process is still there, since its pipe cannot hold the last piece.
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
        assert!(peak.parse::<u64>().unwrap() < 64 << 10, "{peak} KiB");
        stdout.read_exact(&mut piece).unwrap();
        assert!(piece == vec![n; MIB]);
    }
    assert_eq!(stdout.read(&mut piece).unwrap(), 0);
    assert!(run.wait().unwrap().success());
}
