//! What clients see of a cluster.

use crate::assert_has;
use crate::cluster::{Cluster, free_address, run, try_run, until};
use crate::resp::Value;
use std::io::{self, Write};
use std::net::TcpStream;

#[test]
fn a_follower_refuses_writes_and_reads_only_for_a_client_that_asks() {
    let cluster = Cluster::form("");
    let (leader, follower) = (cluster.leader(), cluster.others(cluster.leader())[0]);
    let (mut client, mut waiting) = (cluster.client(follower), cluster.stale_client(follower));
    for command in ["XADD s * a b", "XLEN s", "KEYS *", "WATCH s", "FLUSHALL", "STREAMLOG TRANSFER"]
    {
        let reply = run(&mut client, command);
        assert!(
            reply.starts_with("-READONLY")
                && reply.contains(&cluster.nodes[&leader].clients.to_string()),
            "{reply}"
        );
    }
    waiting.send(&["XREAD", "BLOCK", "0", "STREAMS", "s", "0"]);
    run(&mut cluster.client(leader), "XADD s 1-1 a b");
    assert_has(&format!("{:?}", waiting.receive()), "1-1");
    assert_has(&run(&mut waiting, "XDEL s 1-1"), "-READONLY");
    run(&mut waiting, "READWRITE");
    assert_has(&run(&mut waiting, "XLEN s"), "-READONLY");
}

#[test]
fn sentinel_role_info_and_wait_tell_the_truth_through_a_handover() {
    let mut cluster = Cluster::plan(3, "--cluster-name orders");
    let first = cluster.nodes[&1].clients.port();
    cluster.set(1, "advertise", format!("localhost:{first}"));
    let mut cluster = cluster.started();
    cluster.admin(2, "transfer 1").unwrap();
    cluster.settle();
    let (mut listener, mut idle, mut client) =
        (cluster.client(1), cluster.client(1), cluster.client(3));
    run(&mut listener, "SUBSCRIBE +switch-master");
    assert_eq!(
        run(&mut client, "SENTINEL GET-MASTER-ADDR-BY-NAME orders"),
        format!(r#"["localhost", "{first}"]"#)
    );
    assert_eq!(run(&mut client, "SENTINEL GET-MASTER-ADDR-BY-NAME streamlog"), "*-1");
    assert_has(&run(&mut client, "SENTINEL MASTERS"), r#""name", "orders", "ip", "localhost""#);
    for command in ["SENTINEL REPLICAS orders", "SENTINEL SENTINELS orders"] {
        assert_eq!(try_run(&mut client, command).unwrap().items().len(), 2);
    }
    assert_has(
        &run(&mut client, "ROLE"),
        &format!(r#"["slave", "localhost", {first}, "connected""#),
    );
    assert_has(&run(&mut client, "INFO replication"), "role:slave");
    assert_has(&run(&mut idle, "INFO replication"), r"role:master\r\nconnected_slaves:2");

    cluster.signal(&[3], "STOP");
    run(&mut idle, "XADD s 1-1 a b");
    assert_eq!([run(&mut idle, "WAIT 1 0"), run(&mut idle, "WAIT 2 200")], ["1", "1"]);
    cluster.signal(&[3], "CONT");
    assert_eq!(run(&mut idle, "WAIT 2 0"), "2");

    cluster.terminate(1);
    assert_has(&cluster.log(1), "handing the lead over");
    let port = cluster.nodes[&cluster.leader()].clients.port();
    assert_eq!(
        listener.receive().items()[2].text(),
        format!("orders localhost {first} 127.0.0.1 {port}")
    );
    assert!(!idle.has_reply());
}

#[test]
fn a_deposed_leader_hangs_up_and_without_a_majority_clients_get_an_error() {
    let mut cluster = Cluster::form("");
    let leader = cluster.leader();
    let [mut idle, mut writer, mut reader, mut waiting] = [(); 4].map(|()| cluster.client(leader));
    run(&mut waiting, "XGROUP CREATE q g 0 MKSTREAM");
    run(&mut waiting, "XGROUP CREATECONSUMER q g c");
    waiting.send(&Vec::from_iter("XREADGROUP GROUP g c BLOCK 0 STREAMS q >".split(' ')));
    until("the read to block", || {
        run(&mut idle, "INFO clients").contains("blocked_clients:1").then_some(())
    });
    cluster.kill(&cluster.others(leader));
    writer.send(&["XADD", "s", "*", "a", "b"]);
    assert_has(&run(&mut reader, "XLEN q"), "-READONLY");
    assert_has(&writer.receive().text(), "the outcome is unknown");
    assert_has(&waiting.receive().text(), "READONLY");
    assert!(!idle.has_reply() && !writer.has_reply());
    let refusal =
        || cluster.ask(leader, "XADD s * a b").filter(|reply| reply.text().contains("no majority"));
    assert!(until("a refusal", refusal).text().starts_with("READONLY"));
    // It hangs up once more, when it has opened its store again.
    until("a status that has the others as unreachable", || {
        cluster.admin(leader, "status").err().filter(|why| why.contains("unreachable"))
    });
}

#[test]
fn rules_and_keys_go_on_under_the_next_leader() {
    let mut cluster = Cluster::form("--backup-dir backups");
    let (first, mut client) = (cluster.leader(), cluster.client(cluster.leader()));
    let id = run(&mut client, "XADD keyed IDMP p k * a b");
    for command in [
        "XADD brief * a b",
        "PEXPIRE brief 900",
        "STREAMLOG SCHEDULE later IN 900 a b",
        "XADD aging * a b",
        "STREAMLOG RETENTION aging MAXAGE 900",
        "XGROUP CREATE jobs g 0 MKSTREAM",
        "STREAMLOG DELIVERY jobs g ACKWAIT 900",
        "STREAMLOG DEADLETTER jobs g 1 dead",
        "XADD jobs * a b",
        "XREADGROUP GROUP g c STREAMS jobs >",
    ] {
        assert!(!run(&mut client, command).starts_with('-'), "{command}");
    }
    cluster.kill(&[first]);
    let mut client = cluster.client(cluster.leader());
    assert_eq!(run(&mut client, "XADD keyed IDMP p k * a b"), id);
    assert_has(&run(&mut client, "XREAD BLOCK 0 STREAMS later 0"), "later");
    for (command, expected) in
        [("EXISTS brief", "0"), ("XLEN aging", "0"), ("XLEN dead", "1"), ("XLEN later", "1")]
    {
        until(command, || {
            run(&mut client, "XREADGROUP GROUP g c STREAMS jobs >");
            (run(&mut client, command) == expected).then_some(())
        });
    }
    assert_has(&run(&mut client, "STREAMLOG SKIP jobs - +"), "replace the damaged one");
    assert_eq!(run(&mut client, "STREAMLOG BACKUP monday"), "+OK");
    assert_has(&cluster.cli("exec --dir backups/monday XLEN dead").unwrap(), "1");
    cluster.start(first);
    cluster.assert_equal();
}

#[test]
fn a_commit_of_many_log_entries_is_replicated_whole() {
    let cluster = Cluster::form("");
    let (mut client, value) = (cluster.client(cluster.leader()), "v".repeat(3 << 20));
    let append = vec!["XADD", "s", "*", "a", &value];
    let replies =
        client.pipeline(&[vec![vec!["MULTI"]], vec![append; 7], vec![vec!["EXEC"]]].concat());
    assert!(matches!(&replies[8], Value::Array(ids) if ids.len() == 7), "{:?}", replies[8]);
    cluster.assert_equal();
}

#[test]
fn the_metrics_and_the_readiness_check_tell_of_a_lost_majority() {
    let (mut cluster, address) = (Cluster::plan(3, ""), free_address());
    cluster.set(1, "metrics", address);
    let mut cluster = cluster.started();
    let page_has = |path: &str, parts: &[&str]| {
        until(path, || {
            let mut socket = TcpStream::connect(address).ok()?;
            write!(socket, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
            io::read_to_string(socket)
                .ok()
                .filter(|page| parts.iter().all(|part| page.contains(part)))
        })
    };
    page_has("/readyz", &["200 OK"]);
    page_has(
        "/metrics",
        &["streamlog_cluster_has_leader 1", "streamlog_cluster_nodes_short_of_space 0"],
    );
    cluster.kill(&[2, 3]);
    page_has("/readyz", &["503", "no leader"]);
    page_has("/healthz", &["200 OK"]);
    page_has(
        "/metrics",
        &["streamlog_cluster_has_leader 0", "streamlog_cluster_nodes_unreachable 2"],
    );
}

#[test]
fn a_transaction_that_meets_a_handover_is_refused_as_a_whole() {
    let cluster = Cluster::form("");
    let requests = [&["MULTI"][..], &["XADD", "s", "*", "a", "b"], &["EXEC"]].repeat(500);
    let requests = Vec::from_iter(requests.into_iter().flat_map(crate::resp::encode));
    for _ in 0..5 {
        let leader = cluster.settle();
        let mut client = cluster.client(leader);
        std::thread::scope(|scope| {
            let transfer = scope.spawn(|| cluster.admin(leader, "transfer").unwrap());
            while !transfer.is_finished() && client.send_raw(&requests).is_ok() {
                for reply in (0..1500).map_while(|_| client.try_receive().ok()) {
                    assert!(
                        !matches!(&reply, Value::Array(all) if matches!(all[0], Value::Error(_))),
                        "{reply:?}"
                    );
                }
            }
        });
    }
}
