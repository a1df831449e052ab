//! Serving a store for looking only.

use crate::fixture::{Embedded, connect, eventually};
use crate::process::Process;
use streamlog::Options;
use streamlog::server::ServerOptions;

const REFUSED: &str = "-READONLY You can't write against a read only replica.";

#[test]
fn clients_cannot_write_while_the_program_can() {
    let server = Embedded::with(&Options::new(), ServerOptions::new().read_only());
    server.store.stream("s").append([("n", "1")]).unwrap();
    let [mut client] = server.clients();
    let writes = [
        "XADD s * n 2",
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g c STREAMS s >",
        "FLUSHALL",
        "STREAMLOG RETENTION s OFF",
    ];
    for write in writes {
        client.expect(write, REFUSED);
    }
    assert!(!client.ask("STREAMLOG RETENTION s").starts_with('-'));
    assert!(client.ask("MULTI\nDEL s\nEXEC").contains("EXECABORT"));
    assert_eq!((client.ask("XLEN s"), server.store.activity().commits), ("1".into(), 1));
}

#[test]
fn a_second_server_follows_the_first_through_a_crash() {
    let dir = tempfile::tempdir().unwrap();
    let mut first = Process::start(dir.path(), &[]);
    let second = Process::start(dir.path(), &["--read-only"]);
    let [mut reader, mut onlooker] = connect(second.address());
    reader.expect("XADD s 1 n 1", REFUSED);
    for n in 1..=2 {
        onlooker.block(&mut reader, "XREAD BLOCK 0 STREAMS s $");
        let [mut writer] = connect(first.address());
        writer.ask(&format!("XADD s {n} n {n}"));
        assert!(reader.hear().contains(&format!("{n}-0")));
        first.restart();
    }
    eventually(|| onlooker.ask("XLEN s") == "2");
}
