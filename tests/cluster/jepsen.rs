//! The faults that Jepsen has found in Redis-Raft, NATS and Redpanda, one by one.

use crate::assert_has;
use crate::cluster::{Cluster, run, until};
use crate::members::fill;
use crate::resp::Value;
use std::{fs, thread};

fn len(cluster: &Cluster, id: u64) -> String {
    run(&mut cluster.client(id), "XLEN s0")
}

#[test]
fn nothing_is_acknowledged_before_its_sync_or_enters_the_log_again_after_a_restart() {
    let mut cluster = Cluster::form("");
    for round in 1..=2 {
        fill(&cluster, cluster.leader(), 1, 100);
        cluster.kill(&[1, 2, 3]);
        (1..=3).for_each(|id| cluster.start(id));
        assert_eq!(len(&cluster, cluster.leader()), (round * 100).to_string());
    }
    cluster.assert_equal();
}

#[test]
fn a_failover_loses_nothing_and_no_node_reads_before_it_has_caught_up() {
    let mut cluster = Cluster::form("");
    let (leader, others) = (cluster.leader(), cluster.others(cluster.leader()));
    cluster.kill(&[others[0]]);
    fill(&cluster, leader, 1, 5000);
    cluster.kill(&[leader, others[1]]);
    others.iter().for_each(|&id| cluster.start(id));
    let first_answer =
        |&id: &u64| cluster.ask(id, "XLEN s0").filter(|reply| !matches!(reply, Value::Error(_)));
    assert_eq!(until("an answer", || others.iter().find_map(first_answer)), Value::Integer(5000));
}

#[test]
fn an_isolated_leader_neither_reads_nor_changes_the_members_and_takes_its_own_commits_back() {
    let cluster = Cluster::form("");
    let (old, others) = (cluster.leader(), cluster.others(cluster.leader()));
    let [mut reader, mut waiting, mut writer, mut admin] = [(); 4].map(|()| cluster.client(old));
    fill(&cluster, old, 1, 100);
    cluster.isolate(old);
    waiting.send(&["XREAD", "BLOCK", "1", "STREAMS", "other", "0"]);
    writer.send(&["XADD", "ghost", "*", "a", "b"]);
    admin.send(&["STREAMLOG", "REMOVENODE", &others[0].to_string()]);
    assert_has(&run(&mut reader, "XLEN s0"), "-READONLY");
    assert_has(&waiting.receive().text(), "READONLY");
    assert_has(&admin.receive().text(), "READONLY");
    assert_has(&writer.receive().text(), "the outcome is unknown");
    fill(&cluster, cluster.leader_among(&others), 1, 100);
    cluster.proxy.heal();
    cluster.assert_equal();
    assert_eq!(run(&mut cluster.stale_client(old), "KEYS *"), r#"["s0"]"#);
}

#[test]
fn a_write_that_has_happened_is_never_called_a_failure() {
    let cluster = Cluster::form("");
    let (old, others) = (cluster.leader(), cluster.others(cluster.leader()));
    let mut writer = cluster.client(old);
    others.iter().for_each(|&other| cluster.proxy.cut(other, old));
    assert_has(&run(&mut writer, "XADD s0 IDMP p k * a b"), "-ERR the outcome is unknown");
    let new = cluster.leader_among(&others);
    run(&mut cluster.client(new), "XADD s0 IDMP p k * a b");
    assert_eq!(len(&cluster, new), "1");
}

#[test]
fn a_snapshot_and_the_log_behind_it_leave_no_gap() {
    // The cap keeps the Raft log to 2 MiB.
    let mut cluster = Cluster::form("--max-disk 64MiB");
    let (leader, behind) = (cluster.leader(), cluster.others(cluster.leader())[0]);
    let snapshots = cluster.log(behind).matches("caught up from a snapshot").count();
    cluster.kill(&[behind]);
    for _ in 0..8 {
        fill(&cluster, leader, 1, 1000);
        thread::sleep(std::time::Duration::from_millis(100));
    }
    cluster.start(behind);
    fill(&cluster, leader, 1, 2000);
    cluster.settle();
    assert!(cluster.log(behind).matches("caught up from a snapshot").count() > snapshots);
    cluster.kill(&[behind]);
    cluster.start(behind);
    cluster.assert_equal();
}

#[test]
fn each_client_gets_its_own_replies_through_handovers() {
    let cluster = Cluster::form("");
    thread::scope(|scope| {
        let handing_over =
            scope.spawn(|| (0..4).for_each(|_| drop(cluster.admin(1, "transfer").unwrap())));
        while !handing_over.is_finished() {
            let mut clients =
                Vec::from_iter((1..=20).map(|number| (number, cluster.client(cluster.leader()))));
            for (number, client) in &mut clients {
                drop(client.send_raw(format!("XADD s{number} {number}-* a b\r\n").as_bytes()));
            }
            for (number, client) in &mut clients {
                if let Ok(reply) = client.try_receive().map(|reply| reply.text()) {
                    assert!(
                        reply.starts_with(&format!("{number}-")) || reply.starts_with("READONLY"),
                        "{reply}"
                    );
                }
            }
        }
    });
    cluster.assert_equal();
}

#[test]
fn a_damaged_node_stops_for_good_and_spreads_nothing() {
    let mut cluster = Cluster::form("--segment-size 256KiB");
    let damaged = cluster.leader();
    fill(&cluster, damaged, 1, 1000);
    let before = cluster.dump(cluster.settle());
    cluster.terminate(damaged);
    let segments = fs::read_dir(cluster.dir(damaged).join("segments/00")).unwrap();
    let segment = segments.map(|file| file.unwrap().path()).min().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[2000] ^= 1;
    fs::write(segment, bytes).unwrap();
    for why in ["the node has stopped", "must be replaced"] {
        cluster.start(damaged);
        until("the node to stop", || (!cluster.is_running(damaged)).then_some(()));
        assert_has(&cluster.log(damaged), why);
    }
    cluster.remove(damaged);
    cluster.add(4);
    cluster.settle();
    assert!(cluster.dump(4) == before);
}

#[test]
fn a_power_cut_and_a_pause_leave_one_leader() {
    let mut cluster = Cluster::form("");
    let (paused, others) = (cluster.leader(), cluster.others(cluster.leader()));
    fill(&cluster, paused, 1, 100);
    cluster.signal(&[paused], "STOP");
    cluster.kill(&others);
    others.iter().for_each(|&id| cluster.start(id));
    fill(&cluster, cluster.leader_among(&others), 1, 100);
    cluster.signal(&[paused], "CONT");
    cluster.assert_equal();
    assert_eq!(
        Vec::from_iter(
            (1..=3).map(|id| len(&cluster, id)).filter(|len| !len.starts_with("-READONLY"))
        ),
        ["200"]
    );
}
