//! Changing a cluster's members, and recovering from the loss of most.

use crate::assert_has;
use crate::cluster::{Cluster, run, try_run, until};
use crate::resp::Value;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

pub fn fill(cluster: &Cluster, leader: u64, streams: usize, kib: usize) {
    let (mut client, value) = (cluster.client(leader), "v".repeat(1000));
    for first in (0..kib).step_by(100) {
        let append = |n| {
            format!("XADD s{} * v {value}", n % streams)
                .split(' ')
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let replies = client.pipeline(&Vec::from_iter((first..first + 100).map(append)));
        assert!(replies.iter().all(|reply| matches!(reply, Value::Bulk(_))), "{replies:?}");
    }
}

#[test]
fn one_node_grows_to_three_while_writes_go_on_and_shrinks_again() {
    let mut cluster = Cluster::plan(1, "--segment-size 1MiB --tail-budget 256KiB").started();
    fill(&cluster, 1, 200, 8000);
    let (mut writer, is_done) = (cluster.client(1), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!(matches!(try_run(&mut writer, "XADD busy * a b"), Ok(Value::Bulk(_))));
            }
        });
        [2, 3].into_iter().for_each(|id| cluster.add(id));
        is_done.store(true, Relaxed);
    });
    cluster.assert_equal();
    assert_has(&cluster.admin(3, "status --json").unwrap(), r#""role":"follower""#);

    assert_has(&cluster.admin(2, "remove 9").unwrap_err(), "is not a member");
    assert_has(&cluster.admin(2, "transfer 9").unwrap_err(), "cannot lead");
    assert_has(&cluster.admin(2, "add 9=127.0.0.1:9").unwrap_err(), "cannot reach node 9");
    cluster.remove(1);
    cluster.remove(cluster.leader());
    let last = cluster.leader();
    assert_has(&cluster.admin(last, &format!("remove {last}")).unwrap_err(), "no majority");
    assert_eq!(run(&mut cluster.client(last), "XLEN s7"), "40");
}

#[test]
fn a_node_with_a_store_of_its_own_is_not_added() {
    let mut cluster = Cluster::plan(1, "").started();
    cluster.plan_node(2);
    cluster.cli("exec --dir d2 XADD mine 1-1 a b").unwrap();
    cluster.start(2);
    let refusal = cluster.admin(1, &format!("add 2={}", cluster.nodes[&2].address)).unwrap_err();
    assert_has(&refusal, "has a store of its own");
    assert_eq!(run(&mut cluster.stale_client(2), "XLEN mine"), "1");
}

#[test]
fn the_survivor_of_a_lost_majority_founds_a_new_cluster_with_all_that_it_had_synced() {
    let mut cluster = Cluster::form("");
    let (leader, others) = (cluster.leader(), cluster.others(cluster.leader()));
    let (survivor, recover) = (others[0], format!("cluster recover --dir d{}", others[0]));
    assert_has(&cluster.cli(&recover).unwrap_err(), "is open already");
    cluster.kill(&[others[1]]);
    fill(&cluster, leader, 1, 200);
    cluster.kill(&[leader, survivor]);
    assert_has(&cluster.cli(&recover).unwrap(), "as of commit 200");
    fs::remove_dir_all(cluster.dir(leader)).unwrap();
    (1..=3).for_each(|id| cluster.start(id));
    // A node of the old cluster must not draw the new one into it.
    until("the reason", || {
        cluster.admin(survivor, "status").err().filter(|why| why.contains("the cluster exists"))
    });
    cluster.kill(&[others[1]]);
    fs::remove_dir_all(cluster.dir(others[1])).unwrap();
    cluster.start(others[1]);
    cluster.assert_equal();
    assert_eq!(run(&mut cluster.client(cluster.leader()), "XLEN s0"), "200");
}

#[test]
fn a_majority_with_a_node_that_needs_a_snapshot_takes_writes_once_that_has_it() {
    // The cap keeps the Raft log to 2 MiB.
    let mut cluster = Cluster::form("--max-disk 64MiB");
    let (leader, others) = (cluster.leader(), cluster.others(cluster.leader()));
    cluster.kill(&others[..1]);
    for _ in 0..8 {
        fill(&cluster, leader, 1, 1000);
        thread::sleep(std::time::Duration::from_millis(100));
    }
    let mut writer = cluster.client(leader);
    cluster.kill(&others[1..]);
    writer.send(&["XADD", "unconfirmed", "*", "a", "b"]);
    cluster.start(others[0]);
    assert_has(&writer.receive().text(), "the outcome is unknown");
    fill(&cluster, cluster.leader(), 1, 100);
    cluster.start(others[1]);
    cluster.assert_equal();
}

#[test]
fn a_node_that_has_been_removed_says_so() {
    let cluster = Cluster::form("");
    let (leader, other) = (cluster.leader(), cluster.others(cluster.leader())[0]);
    cluster.admin(leader, &format!("remove {other}")).unwrap();
    until("the reason", || {
        cluster.admin(other, "status").err().filter(|why| why.contains("has been removed"))
    });
}

#[test]
fn the_tools_see_what_the_leader_has_acknowledged_and_tell_of_the_raft_log() {
    let mut cluster = Cluster::plan(3, "");
    cluster.env.clear();
    let mut cluster = cluster.started();
    let leader = cluster.leader();
    fill(&cluster, leader, 1, 100);
    // The round trip of this read follows the write to the journal.
    assert_eq!(run(&mut cluster.client(leader), "XLEN s0"), "100");
    cluster.kill(&[1, 2, 3]);
    assert_has(&cluster.cli(&format!("backup --dir d{leader} copy")).unwrap(), "cluster's node");
    assert_has(&cluster.cli("exec --dir copy XLEN s0").unwrap(), "100");
    let repaired = cluster.cli("repair --dir d2 --into repaired").unwrap();
    assert!(repaired.contains("Raft log") && !repaired.contains("nothing was lost"), "{repaired}");

    assert_has(&cluster.cli("verify --dir d2").unwrap(), "which may have newer commits, is intact");
    fs::write(cluster.dir(2).join("raft/log/checkpoint"), "damage").unwrap();
    assert_has(&cluster.cli("verify --dir d2").unwrap_err(), "its Raft log is damaged");
    assert_has(&cluster.cli("cluster recover --dir d2").unwrap_err(), "`streamlog repair` saves");
}
