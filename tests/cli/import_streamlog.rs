//! `import-redis` from a streamlog server, whose streams have more than Redis's.

use crate::Site;
use crate::process::Process;
use crate::resp::Client;
use streamlog::Store;

const QUEUE: &str = "XADD jobs 1 kind a\nXADD jobs 2 kind b\nXGROUP CREATE jobs g 0\n\
    STREAMLOG RETENTION jobs MAXLEN 9 MAXBYTES 900 ACKED\nSTREAMLOG DEADLETTER jobs g 5 dead\n\
    STREAMLOG DELIVERY jobs g ACKWAIT 9000000 BACKOFF 8000000 9000000 ORDERBY kind FILTER kind 2 a b\n\
    XREADGROUP GROUP g c STREAMS jobs >\nSTREAMLOG PAUSE jobs g\n\
    STREAMLOG SCHEDULE jobs AT 99999999999999 kind later\nXADD dead 1 f v";

fn rules(store: &Store) -> String {
    let (jobs, group) = (store.stream("jobs"), store.stream("jobs").group("g"));
    let scheduled = Vec::from_iter(
        jobs.scheduled(9).unwrap().into_iter().map(|entry| (entry.due, entry.fields)),
    );
    format!(
        "{:?}",
        (jobs.retention(), group.dead_letter(), group.delivery(), group.info(), scheduled)
    )
}

#[test]
fn rules_pauses_and_scheduled_entries_arrive_and_follow_the_source() {
    let site = Site::new();
    site.feed("exec --dir source", QUEUE).output();
    let server = Process::start(&site.path("source"), &[]);
    let mut client = Client::connect(server.address()).unwrap();
    for changes in [
        "PING",
        "PING",
        "STREAMLOG RESUME jobs g,STREAMLOG RETENTION jobs OFF,STREAMLOG SCHEDULE jobs IN 9000000 f v",
    ] {
        changes.split(',').for_each(|line| drop(client.call(&Vec::from_iter(line.split(' ')))));
        let ran = site.run(&format!("import-redis --dir data redis://{}", server.address()));
        assert_eq!(ran.code, 0, "{}{}", ran.out, ran.err);
        let source = streamlog::Options::new().read_only().open(site.path("source")).unwrap();
        assert_eq!(rules(&site.store()), rules(&source));
    }
}

#[test]
fn waiting_entries_arrive_in_order_and_a_feed_is_named_and_fails_the_run() {
    let site = Site::new();
    site.feed(
        "exec --dir source",
        format!(
            "{QUEUE}\nSTREAMLOG RESUME jobs g\nXNACK jobs g FAIL IDS 1 1-0\nXADD jobs 3 kind a\n\
             XREADGROUP GROUP g c STREAMS jobs >\nSTREAMLOG FEED all"
        ),
    )
    .output();
    let server = Process::start(&site.path("source"), &[]);
    let ran = site.run(&format!("import-redis --dir data redis://{}", server.address()));
    for line in ["any backoff of 2 entries", "incomplete \"all\": it is a feed of \"*\""] {
        assert!(ran.out.contains(line), "{}", ran.out);
    }
    ran.fails_with("1 stream incomplete");
    let group = site.store().stream("jobs").group("g");
    for expected in [1, 3] {
        let read = group.consumer("c").read(streamlog::Read::new()).unwrap();
        assert_eq!(Vec::from_iter(read.iter().map(|entry| entry.id().ms())), [expected]);
        group.ack(&read).unwrap();
    }
}
