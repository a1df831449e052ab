//! What a reply promises about the disk, and what a client is told when the disk fails.

use crate::fixture::{Embedded, eventually};
use crate::resp::{Client, Value};
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use streamlog::Options;
use streamlog::server::ServerOptions;

#[test]
fn what_a_reply_reports_survives_a_power_cut() {
    let server = Embedded::new();
    let [mut writer, mut worker, mut onlooker] = server.clients();
    writer.expect("XGROUP CREATE s g $ MKSTREAM", "+OK");
    let survivors = || {
        let stream = server.after_power_cut().stream("s");
        (stream.len().unwrap() as i64, stream.group("g").pending_summary().unwrap().count as i64)
    };
    for n in 1..=30 {
        writer.block(&mut worker, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
        writer.tell("XADD s * f v");
        // Whoever hears of the entry first, it must be durable by then.
        let mut others = match n % 3 {
            0 => {
                writer.receive();
                vec![&mut worker]
            }
            1 => {
                worker.receive();
                assert_eq!(survivors().1, n);
                vec![&mut writer]
            }
            _ => {
                while onlooker.call(&["XLEN", "s"]).integer() < n {}
                vec![&mut writer, &mut worker]
            }
        };
        assert_eq!(survivors().0, n);
        others.iter_mut().for_each(|client| drop(client.receive()));
    }
}

#[test]
fn a_pipeline_shares_syncs() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    let before = server.machine.syncs();
    client.ask(&"XADD s * f v\n".repeat(1000));
    let syncs = server.machine.syncs() - before;
    assert!(syncs < 50, "{syncs}");
    assert_eq!(server.after_power_cut().stream("s").len().unwrap(), 1000);
}

#[test]
fn appends_that_meet_a_slow_disk_stay_unseen_and_then_share_a_sync() {
    let server = Embedded::new();
    let [mut main] = server.clients();
    main.expect("XADD s 1 f v", "'1-0'");
    let mut writers: [_; 40] = server.clients();
    let mut onlooker = TcpStream::connect(server.address).unwrap();
    let before = server.machine.syncs();
    // The disk takes no call while a file is being edited.
    let stall = server.machine.edit_file("checkpoint", |_| {
        writers.iter_mut().for_each(|writer| writer.tell("XADD s * f v"));
        eventually(|| main.ask("INFO commandstats").contains("cmdstat_xadd:calls=41,"));
        onlooker.write_all(b"XLEN s\r\n").unwrap();
        eventually(|| main.ask("INFO commandstats").contains("cmdstat_xlen:calls=1,"));
        onlooker.set_nonblocking(true).unwrap();
        assert_eq!(onlooker.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    });
    assert!(stall.is_some());
    assert!(writers.iter_mut().all(|writer| matches!(writer.receive(), Value::Bulk(_))));
    let syncs = server.machine.syncs() - before;
    assert!(syncs < 10, "{syncs}");
    assert_eq!(server.after_power_cut().stream("s").len().unwrap(), 41);
}

#[test]
fn clients_that_are_ready_together_share_a_sync_on_a_dedicated_runtime() {
    let server = Embedded::with(&Options::new(), ServerOptions::new().dedicated_runtime());
    let mut writers: [_; 40] = server.clients();
    writers.iter_mut().for_each(|writer| writer.expect("PING", "+PONG"));
    let before = server.machine.syncs();
    server.while_stalled(|| writers.iter_mut().for_each(|writer| writer.tell("XADD s * f v")));
    assert!(writers.iter_mut().all(|writer| matches!(writer.receive(), Value::Bulk(_))));
    let syncs = server.machine.syncs() - before;
    assert!(syncs < 10, "{syncs}");
    assert_eq!(server.after_power_cut().stream("s").len().unwrap(), 40);
}

#[test]
fn readers_share_the_sync_of_the_append_that_wakes_them() {
    let server = Embedded::new();
    let [mut main] = server.clients();
    let mut workers: [_; 40] = server.clients();
    for (n, worker) in workers.iter_mut().enumerate() {
        main.expect(&format!("XGROUP CREATE s g{n} $ MKSTREAM"), "+OK");
        main.block(worker, &format!("XREADGROUP GROUP g{n} c BLOCK 0 STREAMS s >"));
    }
    let before = server.machine.syncs();
    main.expect("XADD s 1 f v", "'1-0'");
    for worker in &mut workers {
        assert_eq!(worker.hear(), "[['s', [['1-0', ['f', 'v']]]]]");
    }
    let syncs = server.machine.syncs() - before;
    assert!(syncs < 10, "{syncs}");
}

/// A server whose disk has refused an append, and how many it took before that.
fn with_full_disk() -> (Embedded, Client, usize) {
    let options = Options::new().block_size(128).segment_size(512).journal_size(2048);
    let server = Embedded::with(&options.tail_budget(200), ServerOptions::new());
    let [mut client] = server.clients();
    let add = format!("XADD s * f {}\n", "v".repeat(100));
    client.ask(&add.repeat(300));
    server.store.checkpoint().unwrap();
    server.machine.set_capacity(server.machine.files().iter().map(|(_, size)| size).sum());
    let mut replies = (300..100_000).map(|len| (len, client.ask(&add)));
    let (len, refusal) = replies.find(|(_, reply)| reply.starts_with('-')).unwrap();
    assert!(refusal.starts_with("-ERR cannot "), "{refusal}");
    (server, client, len)
}

#[test]
fn a_full_disk_refuses_appends_and_a_trim_makes_room() {
    let (server, mut client, len) = with_full_disk();
    client.expect("XLEN s", &len.to_string());
    client.expect("XTRIM s MAXLEN 0", &len.to_string());
    client.expect("XADD t 1 f v", "'1-0'");
    assert_eq!(server.after_power_cut().stream("t").len().unwrap(), 1);
}

#[test]
fn a_full_disk_aborts_the_whole_transaction() {
    let (_server, mut client, len) = with_full_disk();
    client.ask(&format!("MULTI\nXTRIM s MAXLEN 1\nXADD s * f {}", "v".repeat(1 << 20)));
    let reply = client.ask("EXEC");
    assert!(reply.starts_with("-EXECABORT Transaction discarded because of: cannot "), "{reply}");
    client.expect("XLEN s", &len.to_string());
}

#[test]
fn after_a_failed_write_or_sync_nothing_is_confirmed_and_every_request_is_answered() {
    // The frame's write fails, or only its sync.
    for good_calls in [0, 1] {
        let server = Embedded::new();
        let [mut client, mut reader] = server.clients();
        client.expect("XADD s 1 f v", "'1-0'");
        client.block(&mut reader, "XREAD BLOCK 0 STREAMS s $");
        server.machine.fail_calls(server.machine.calls() + good_calls..u64::MAX);
        client.tell("XADD s 2 f v\nXLEN s\nXADD other 1 f v");
        for reply in [client.hear(), client.hear(), client.hear(), reader.hear()] {
            assert!(reply.starts_with("-ERR the outcome is unknown"), "{reply}");
        }
        assert!(matches!(client.call(&["XADD", "s", "3", "f", "v"]), Value::Error(_)));
        client.expect("PING", "+PONG");
    }
}
