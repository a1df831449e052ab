//! Nodes that run short of disk space.

use crate::assert_has;
use crate::cluster::{Cluster, run, until};
use crate::resp::{Client, Value};

/// Appends 64 KiB, and returns the refusal if there is one.
fn append(client: &mut Client) -> Option<String> {
    let reply = client.call(&["XADD", "s", "*", "v", &"v".repeat(64 << 10)]);
    matches!(reply, Value::Error(_)).then(|| reply.text())
}

fn with_caps(caps: [&str; 3], flags: &str) -> Cluster {
    let mut cluster = Cluster::plan(3, flags);
    (1..).zip(caps).for_each(|(id, cap)| cluster.set(id, "max-disk", cap));
    let cluster = cluster.started();
    cluster.admin(1, "transfer 1").unwrap();
    cluster
}

#[test]
fn a_majority_that_is_short_refuses_appends_and_still_replicates_the_work_that_frees_space() {
    let cluster = with_caps(["1GiB", "24MiB", "24MiB"], "");
    let mut client = cluster.client(1);
    run(&mut client, "XGROUP CREATE s g 0 MKSTREAM");
    until("full followers", || {
        assert_has(&(0..1000).find_map(|_| append(&mut client)).unwrap(), "short of disk space");
        (client.call(&["XLEN", "s"]).integer() > 200).then_some(())
    });
    let id = client.call(&Vec::from_iter("XREADGROUP GROUP g c COUNT 1 STREAMS s >".split(' ')));
    let id = crate::history::delivered(&id).unwrap();
    assert_eq!(run(&mut client, &format!("XACK s g {id}")), "1");
    assert!(client.call(&["XTRIM", "s", "MAXLEN", "5"]).integer() > 0);
    cluster.assert_equal();
    for _ in 0..100 {
        until("room", || append(&mut client).is_none().then_some(()));
    }
}

#[test]
fn a_full_minority_falls_behind_and_catches_up_when_it_gets_space() {
    let mut cluster = with_caps(["1GiB", "1GiB", "16MiB"], "");
    let mut client = cluster.client(1);
    assert_eq!((0..400).find_map(|_| append(&mut client)), None);
    cluster.await_log(3, "until it is given more space");
    assert_has(&cluster.admin(1, "transfer 3").unwrap_err(), "cannot lead");
    cluster.kill(&[3]);
    cluster.set(3, "max-disk", "1GiB");
    cluster.start(3);
    cluster.assert_equal();
}

#[test]
fn with_eviction_appends_go_on_at_the_cap() {
    let cluster = with_caps(["32MiB"; 3], "--evict-oldest");
    let mut client = cluster.client(1);
    assert_eq!((0..1000).find_map(|_| append(&mut client)), None);
    assert!((100..500).contains(&client.call(&["XLEN", "s"]).integer()));
}
