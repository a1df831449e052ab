//! A long reply is made as its client reads it.

use crate::fixture::{Embedded, Site};
use crate::resp::{Client, Value};

const ENTRIES: usize = 4000;
const VALUE: usize = 10_000;

fn fill(client: &mut Client) {
    let value = "v".repeat(VALUE);
    let ids: Vec<_> = (1..=ENTRIES).map(|n| format!("{n}-0")).collect();
    for ids in ids.chunks(200) {
        let adds: Vec<_> = ids.iter().map(|id| ["XADD", "s", id, "f", &value]).collect();
        assert_eq!(client.pipeline(&adds), ids.iter().map(Value::bulk).collect::<Vec<_>>());
    }
}

#[test]
fn clients_that_do_not_read_hold_up_nobody_and_take_little_memory() {
    let site = Site::new(&["--durability", "interval"]);
    let [mut main] = site.clients();
    fill(&mut main);
    let memory = |main: &mut Client| match cfg!(target_os = "linux") {
        true => main.info("used_memory").parse::<usize>().unwrap(),
        false => 0,
    };
    let before = memory(&mut main);
    let reads = [
        "XRANGE s - +",
        "XREVRANGE s + -",
        "XREAD STREAMS s 0",
        "XINFO STREAM s FULL COUNT 0",
        "MULTI\nXRANGE s - +\nXRANGE s - +\nEXEC",
    ];
    let mut idlers: [_; 15] = site.clients();
    for (idler, read) in idlers.iter_mut().zip(reads.iter().cycle()) {
        idler.tell(&format!("{read}\nXLEN s"));
        assert!(idler.has_reply());
    }
    // Their replies come to 18 times the stream.
    assert!(memory(&mut main) < before + 3 * ENTRIES * VALUE);
    main.expect("XADD s 9999 f v\nDEL s", "'9999-0'; 1");

    // Each still gets the stream as it was when it asked.
    let ids = |reply: Value| -> Vec<_> {
        reply.items().iter().map(|entry| entry.items()[0].text()).collect()
    };
    assert!(ids(idlers[0].receive()).into_iter().eq((1..=ENTRIES).map(|n| format!("{n}-0"))));
    assert!(ids(idlers[1].receive()).into_iter().eq((1..=ENTRIES).rev().map(|n| format!("{n}-0"))));
    assert!(matches!(idlers[0].receive(), Value::Integer(_)));
}

#[test]
fn damage_in_a_long_range_leaves_errors_in_a_whole_reply_until_it_is_skipped() {
    let server = Embedded::new();
    let stream = server.store.stream("s");
    for _ in 0..400 {
        stream.append([("f", "v".repeat(VALUE))]).unwrap();
    }
    server.store.checkpoint().unwrap();
    let segments = server.machine.files().into_iter().filter(|(at, _)| at.starts_with("segments"));
    let (segment, _) = segments.max_by_key(|(_, size)| *size).unwrap();
    server.machine.edit_file(segment, |bytes| bytes[50 * VALUE] ^= 1).unwrap();

    let [mut reader, mut other] = server.clients();
    reader.tell("XRANGE s - +\nPING");
    let Value::Array(items) = reader.receive() else { panic!() };
    let (entries, errors) =
        items.split_at(items.partition_point(|item| matches!(item, Value::Array(_))));
    assert!(!entries.is_empty() && errors.iter().all(|item| matches!(item, Value::Error(_))));
    assert!(
        format!("{:?}", errors[0]).contains(&format!("IDs 1720000000000-{} to", entries.len()))
    );
    assert_eq!((items.len(), reader.hear()), (400, "+PONG".into()));
    assert_eq!([other.info("errorstat_ERR"), other.info("damaged_streams")], ["count=1", "1"]);

    other.expect("STREAMLOG SKIP s - +\nXLEN s", "1; 399");
    assert_eq!(other.info("damaged_streams"), "0");
    assert!(!reader.ask("XRANGE s - +").contains("ERR"));
}

#[test]
fn requests_that_would_hold_up_the_server_keep_their_replies_and_their_order() {
    // Without the store's threads, appends fall behind again and again.
    let options = streamlog::Options::new().journal_size(1 << 20);
    let machine = streamlog::sim::Machine::new(1);
    let store = machine.open(&options).unwrap();
    let site = Embedded::serving(machine, store, streamlog::server::ServerOptions::new());
    let [mut client] = site.clients();
    client.expect("XGROUP CREATE s g 0 MKSTREAM", "+OK");
    fill(&mut client);
    let value = "v".repeat(VALUE);
    for n in ENTRIES + 1..ENTRIES + 200 {
        let id = format!("{n}-0");
        let replies = client.pipeline(&[
            &["WATCH", "s"][..],
            &["MULTI"],
            &["XLEN", "s"],
            &["XADD", "s", &id, "f", &value],
            &["EXEC"],
        ]);
        assert_eq!(replies[4].items(), [Value::Integer(n as i64 - 1), Value::bulk(&id)]);
    }
    let replies = client.pipeline(&[
        &["XREADGROUP", "GROUP", "g", "c", "STREAMS", "s", ">"][..],
        &["XPENDING", "s", "g"],
    ]);
    let entries = replies[0].items()[0].items()[1].items();
    let expected = (1..ENTRIES + 200).map(|n| Value::bulk(format!("{n}-0")));
    assert!(entries.iter().map(|entry| entry.items()[0].clone()).eq(expected));
    assert_eq!(replies[1].items()[0], Value::Integer(entries.len() as i64));
    assert!(client.info("cmdstat_xlen").starts_with("calls=199,"));
    for n in 0..200 {
        let name = format!("name{n}");
        let replies = client.pipeline(&[
            &["MULTI"][..],
            &["CLIENT", "GETNAME"],
            &["CLIENT", "SETNAME", &name],
            &["XADD", "t", "*", "f", &value],
            &["EXEC"],
        ]);
        assert_ne!(replies[4].items()[0], Value::bulk(name));
    }
    assert!(client.info("cmdstat_xadd").starts_with(&format!("calls={},", entries.len() + 200)));
}
