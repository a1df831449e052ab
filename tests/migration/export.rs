//! `export-redis`.

use crate::compare::assert_alike;
use crate::process::Process;
use crate::resp::Client;
use crate::source::{ALL_KINDS, each_source};
use std::time::Duration;
use streamlog::{DeadLetter, DeliveryRule, Nack, Pattern, Read, Retention, Start, Store};

#[test]
fn streams_go_back_with_their_counters_expiry_groups_and_pending_entries() {
    each_source(&[], |mut source| {
        source.fill_with_all_kinds();
        source.fill("trimmed", 5);
        source.run("XGROUP CREATE trimmed g 0\nXREADGROUP GROUP g c STREAMS trimmed >\nXTRIM trimmed MAXLEN 0\nXSETID trimmed 2-0");
        source.import(&[]);
        source.run("FLUSHALL");
        assert_eq!(
            source.export(&source.url(), &[]),
            (0, "exported 5 streams with 2496 entries\n".into())
        );
        assert_eq!(source.client.call(&["DBSIZE"]).integer(), 5);
        let server = Process::start(&source.store_dir(), &[]);
        let mut ours = Client::connect(server.address()).unwrap();
        for key in ALL_KINDS.into_iter().chain([&b"trimmed"[..]]) {
            assert_alike(&mut ours, &mut source.client, key, &["seen-time", "active-time"]);
        }
    });
}

#[test]
fn no_key_is_overwritten_unless_that_is_asked_for_nor_by_a_copy_that_fails() {
    each_source(&[], |mut source| {
        ["text", "stream", "free"].iter().for_each(|key| source.fill(key, 3));
        source.import(&[]);
        source.run(
            "FLUSHALL\nSET text v\nXADD stream 9 f v\nACL SETUSER u on >p ~* +@all -exists -xadd",
        );
        let (code, said) = source.export(&source.url(), &[]);
        assert!(
            code == 1
                && said.contains("not exported \"text\"")
                && said.contains("exported 1 stream with 3"),
            "{said}"
        );
        let limited = source.url().replace("//", "//u:p@");
        let (code, said) = source.export(&limited, &["--replace"]);
        assert!(code == 1 && said.contains("NOPERM"), "{said}");
        source.run("ACL SETUSER u +xadd");
        assert!(source.export(&limited, &[]).1.contains("3 streams not exported"));
        assert_eq!(source.client.call(&["GET", "text"]).text(), "v");
        assert_eq!(source.client.call(&["XLEN", "stream"]).integer(), 1);
        assert_eq!(source.client.call(&["DBSIZE"]).integer(), 3);
        assert_eq!(source.export(&source.url(), &["--replace", "--match", "t*"]).0, 0);
        assert_eq!(source.client.call(&["XLEN", "text"]).integer(), 3);
    });
}

#[test]
fn what_redis_cannot_hold_is_named_and_waiting_entries_can_be_claimed() {
    each_source(&[], |mut source| {
        let (store, hour) = (Store::open(source.store_dir()).unwrap(), Duration::from_secs(3600));
        store.stream("all").set_feed(Pattern::new("*")).unwrap();
        let jobs = store.stream("jobs");
        let group = jobs.create_group("g", Start::Beginning).unwrap();
        let id = jobs.append([("f", "v")]).unwrap();
        jobs.set_retention(Retention::new().max_len(9)).unwrap();
        jobs.schedule_in(hour, [("f", "v")]).unwrap();
        group.set_dead_letter(DeadLetter::new(5, "dead")).unwrap();
        group.set_delivery(DeliveryRule::new().backoff(hour, hour)).unwrap();
        group.consumer("c").read(Read::new()).unwrap();
        group.nack([id], Nack::fail()).unwrap();
        group.pause().unwrap();
        let brief = store.stream("brief");
        brief.create().and_then(|_| brief.expire_in(Duration::from_millis(300))).unwrap();
        store.close().unwrap();
        std::thread::sleep(Duration::from_millis(300));

        let (code, said) = source.export(&source.url(), &[]);
        for what in [
            "feed rule",
            "retention rule",
            "1 scheduled entry",
            "dead-letter rule",
            "delivery rule",
            "pause",
            "1 waiting entry",
        ] {
            assert!(code == 0 && said.contains(what), "{what}: {said}");
        }
        assert_eq!(source.client.call(&["EXISTS", "brief"]).integer(), 0);
        let claimed =
            source.client.call(&["XCLAIM", "jobs", "g", "d", "3600000", &id.to_string(), "JUSTID"]);
        assert_eq!(claimed.items().len(), 1);
    });
}
