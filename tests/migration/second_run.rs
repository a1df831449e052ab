//! What another run of `import-redis` copies, removes and refuses.

use crate::compare::assert_imported;
use crate::source::{Source, each_source, outcome};
use streamlog::{Counters, PendingEntry, Start, Store, StreamId, Timestamp};

fn bytes_sent(source: &mut Source) -> u64 {
    source.info("total_net_output_bytes:").unwrap().parse().unwrap()
}

fn len(source: &Source) -> u64 {
    Store::open(source.store_dir()).unwrap().stream("s").len().unwrap()
}

#[test]
fn it_reads_only_the_new_entries_and_applies_deletions_and_trims() {
    each_source(&[], |mut source| {
        source.fill("s", 30_000);
        assert_eq!(source.import(&[]).0, 0);
        source.run(
            "XADD s 40000 f v\nXADD s 40001 f v\nXDEL s 29990-0 29999-0 40000-0\nXTRIM s MINID 101",
        );
        let before = bytes_sent(&mut source);
        let expected = "imported 1 stream with 1 entry; 102 entries removed, as at the source\n";
        assert_eq!(source.import(&[]), (0, expected.into()));
        // All entries are a megabyte.
        assert!(bytes_sent(&mut source) - before < 50_000);
        assert_imported(&mut source, &[b"s"]);

        for change in
            ["XDEL s 102-0 15000-0 40001-0", "XTRIM s MAXLEN 0\nXADD s 50000 f v", "XDEL s 50000-0"]
        {
            source.run(change);
            assert_eq!(source.import(&[]).0, 0);
            assert_imported(&mut source, &[b"s"]);
        }
    });
}

#[test]
fn it_sees_every_change_to_groups_and_pending_entries() {
    each_source(&[], |mut source| {
        source.fill("s", 25_000);
        source.run("XGROUP CREATE s g 0\nXGROUP CREATE s h 0\nXREADGROUP GROUP g c COUNT 22000 STREAMS s >");
        let mut changes = vec![
            "PEXPIRE s 9000000",
            "XCLAIM s g c 0 21000-0 RETRYCOUNT 7 TIME 5",
            "XGROUP DESTROY s h\nPERSIST s",
        ];
        if source.knows("XNACK") {
            // The second changes no count and no consumer. The trim leaves the max-deleted ID alone.
            changes.extend([
                "XNACK s g FAIL IDS 1 5-0",
                "XNACK s g FATAL IDS 1 5-0",
                "XACK s g 9-0\nXTRIM s MINID 20 ACKED",
            ]);
        }
        for change in changes {
            source.run(change);
            let (code, said) = source.import(&[]);
            assert!(
                code == 0 && said.starts_with("imported 1 stream") && !said.contains("changed"),
                "{change}: {said}"
            );
            assert_imported(&mut source, &[b"s"]);
        }
    });
}

#[test]
fn another_server_at_the_same_address_replaces_nothing() {
    let others: [fn(&mut Source); 5] = [
        |source| source.fill("s", 1),
        |source| source.run("XADD s 5000 f v"),
        |source| source.run("XADD s 1 other value\nXADD s 5000 f v"),
        |source| {
            source.fill("s", 2000);
            source.run("XTRIM s MAXLEN 1");
        },
        // Only the middle differs.
        |source| {
            source.fill("s", 499);
            source.run("XADD s 500 other value");
            (501..=1000).for_each(|n| source.run(&format!("XADD s {n} n {n}")));
        },
    ];
    each_source(&[], |mut source| {
        source.fill("s", 1000);
        source.import(&[]);
        source.swap_server();
        for fill in others {
            source.run("DEL s");
            fill(&mut source);
            let (code, said) = source.import(&[]);
            assert!(code == 1 && said.contains("--replace would overwrite it"), "{said}");
            assert_eq!(len(&source), 1000);
        }
        assert_eq!(source.import(&["--replace"]).0, 0);
        assert_imported(&mut source, &[b"s"]);

        // As after a restart.
        source.swap_server();
        others[4](&mut source);
        source.run("XADD s 1001 f v");
        assert_eq!(source.import(&[]), (0, "imported 1 stream with 1 entry\n".into()));
    });
}

#[test]
fn without_info_the_entries_and_counters_still_tell_another_stream() {
    each_source(&[], |mut source| {
        source.fill("s", 1000);
        source.run("ACL SETUSER u on >p ~* +@read");
        let url = source.url().replace("//", "//u:p@");
        assert_eq!(outcome(source.command(&url, &[])).0, 0);
        source.run("DEL s\nXADD s 5000 f v");
        assert_eq!((outcome(source.command(&url, &[])).0, len(&source)), (1, 1000));
    });
}

#[test]
fn one_that_is_killed_between_new_entries_can_be_run_again() {
    each_source(&[], |mut source| {
        source.fill("s", 10);
        source.import(&[]);
        (11..1000).for_each(|n| source.run(&format!("XADD s {n} f v")));
        source.run("XDEL s 5-0");
        source.interrupt_import(|_, import| import.kill().unwrap());
        assert!((11..999).contains(&len(&source)));
        assert_eq!(source.import(&[]).0, 0);
        assert_imported(&mut source, &[b"s"]);
    });
}

#[test]
fn a_trim_or_a_new_stream_in_the_middle_of_one_is_not_taken_for_deletions() {
    for change in ["XTRIM s MAXLEN 0", "DEL s\nXADD s 1 f v"] {
        each_source(&[], |mut source| {
            source.fill("s", 10);
            source.import(&[]);
            (11..=1000).for_each(|n| source.run(&format!("XADD s {n} f v")));
            let said = source.interrupt_import(|source, _| source.run(change));
            assert!(said.contains("changed \"s\""), "{said}");
            let info = Store::open(source.store_dir()).unwrap().stream("s").info().unwrap();
            assert!((10..1000).contains(&info.len) && info.max_deleted_id == StreamId::MIN);
        });
    }
}

#[test]
fn it_goes_on_from_the_ledger_of_the_first_release() {
    let origin =
        |port: u16| twox_hash::XxHash3_128::oneshot(format!("\"127.0.0.1:{port}/0\"").as_bytes());
    // The digests here are from a ledger that it wrote for the stream below.
    assert_eq!(origin(7611), 0x7e4d759b7ebfe537aad75ee65a28d8c4);
    let digests = "d833e5017da849c4ed7d36a076c3d8e3 a9b379c501831bc6c6b2ad8514c4e96c\n@ 214edf246feb6261143ed9e6ebbb86f3 0";
    each_source(&[], |mut source| {
        let (store, id) = (Store::open(source.store_dir()).unwrap(), |ms| StreamId::new(ms, 0));
        let (stream, time) =
            (store.stream(b"s\xff\"\n"), Timestamp::from_millis(1_798_520_895_501));
        stream
            .append_many_with_ids([
                (id(1), vec![("f", "café\0"), ("f", "w")]),
                (id(2), vec![("f", "v")]),
            ])
            .unwrap();
        stream.set_counters(Counters::new(id(3)).max_deleted_id(id(3)).entries_added(3)).unwrap();
        stream.create_group("h", Start::After(id(1)).entries_read(1)).unwrap();
        let group = stream.create_group("g", id(1)).unwrap();
        group.restore_pending([PendingEntry::new(id(1), Some("c".into()), time, 1)]).unwrap();
        group.consumer("idle").restore(time, None).unwrap();
        stream.expire_at(Timestamp::from_millis(99_999_999_999_999)).unwrap();
        store.stream("empty").create_group("g", Start::Beginning).unwrap();
        store.close().unwrap();
        let ledger =
            format!("\n@ {digests}").replace('@', &format!("{:032x}", origin(source.port)));
        std::fs::write(source.store_dir().join("import-redis.log"), ledger).unwrap();

        source.run(
            &r#"XADD @ 1-0 f "café\x00" f w
            XADD @ 2-0 f v
            XADD @ 3-0 f v
            XDEL @ 3-0
            XADD @ 4-0 f v
            XADD empty 1-0 f v"#
                .replace('@', r#""s\xff\"\n""#),
        );
        assert_eq!(source.import(&[]), (0, "imported 2 streams with 2 entries\n".into()));
        assert_imported(&mut source, &[b"s\xff\"\n", b"empty"]);
    });
}
