//! Starting and stopping.

use crate::fixture::{Embedded, Site, refusal};
use crate::process::serve;
use crate::resp::Client;
use std::process::Stdio;
use tempfile::tempdir;

#[cfg(unix)]
#[test]
fn a_signal_closes_the_store_cleanly_whatever_clients_are_doing() {
    for signal in ["TERM", "INT"] {
        let mut site = Site::new(&["--durability", "interval", "--sync-interval", "1h"]);
        let [mut main, mut reader, mut queuer] = site.clients();
        main.expect("XADD s 1 f v", "'1-0'");
        main.block(&mut reader, "XREAD BLOCK 0 STREAMS s $");
        queuer.expect("MULTI\nDEL s", "+OK; +QUEUED");
        let (status, log) = site.process.signal(signal);
        assert!(status.success() && log.ends_with("closed the store\n"), "{status}: {log}");
        assert!(!reader.has_reply());
        site.crash().expect("XLEN s", "1");
    }
}

#[cfg(unix)]
#[test]
fn a_unix_socket_serves_outlives_a_kill_and_is_removed_at_the_end() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("socket");
    let args = ["--unixsocket", path.to_str().unwrap()];
    let mut site = Site::new(&args);
    Client::connect_unix(&path).unwrap().expect("XADD s 1 f v", "'1-0'");
    site.crash().expect("XLEN s", "1");
    assert!(refusal(serve(&dir.path().join("rival"), &args)).contains("cannot listen on"));
    Client::connect_unix(&path).unwrap().expect("XLEN s", "1");
    site.process.terminate();
    assert!(!path.exists());

    std::fs::write(&path, "precious").unwrap();
    assert!(refusal(serve(site.process.dir(), &args)).contains("cannot listen on"));
    assert_eq!(std::fs::read(&path).unwrap(), b"precious");
}

#[test]
fn a_store_or_port_that_is_in_use_is_named() {
    let (site, dir) = (Site::new(&[]), tempdir().unwrap());
    assert!(refusal(serve(site.process.dir(), &[""; 0])).contains("is open already"));
    let (address, mut rival) = (site.process.address(), crate::process::streamlog());
    rival.args(["serve", "--port", &address.port().to_string(), "--dir"]).arg(dir.path());
    assert!(refusal(rival).contains(&format!("cannot listen on {address}")));
}

#[test]
fn a_program_shares_its_open_store_with_clients() {
    let server = Embedded::new();
    let [mut main, mut reader] = server.clients();
    main.block(&mut reader, "XREAD BLOCK 0 STREAMS s $");
    let id = server.store.stream("s").append([("f", "v")]).unwrap();
    assert_eq!(reader.hear(), format!("[['s', [['{id}', ['f', 'v']]]]]"));

    main.block(&mut reader, "XREAD BLOCK 0 STREAMS s $");
    server.store.close().unwrap();
    assert_eq!(reader.hear(), "-ERR the store is closed");
    main.expect("XLEN s", "-ERR the store is closed");
}

#[test]
fn sizes_are_written_with_units_and_reach_the_store() {
    let site =
        Site::new(&["--segment-size", "1KiB", "--tail-budget", "0", "--journal-size", "1 MB"]);
    let [mut client] = site.clients();
    (1..=3).for_each(|n| {
        client.expect(&format!("XADD s {n} f {}", "v".repeat(2000)), &format!("'{n}-0'"))
    });
    let files = std::fs::read_dir(site.process.dir().join("segments/00")).unwrap();
    assert!(files.count() >= 2);

    let dir = tempdir().unwrap();
    let unreadable =
        serve(dir.path(), &["--journal-size", "lots"]).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(unreadable.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&unreadable.stderr).contains("such as 64MiB"));
    assert!(
        refusal(serve(dir.path(), &["--journal-size", "2GiB"])).contains("from 1 KiB to 1 GiB")
    );
}
