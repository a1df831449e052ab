//! Clusters and Sentinels.

use crate::compare::assert_imported;
use crate::resp::Value;
use crate::source::{Source, each_source, free_port, outcome, wait_for};
use std::net::TcpListener;
use streamlog::Store;

/// A node also listens 10,000 ports higher. Both lie below those that the system gives out.
fn node(like: &Source, slots: std::ops::Range<u16>) -> Source {
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..20_000));
    let port = ports.find(|port| is_free(*port) && is_free(port + 10_000)).unwrap();
    let mut node = like.another(port, &["--cluster-enabled", "yes"]);
    node.run(&format!(
        "CLUSTER ADDSLOTS{}",
        slots.map(|slot| format!(" {slot}")).collect::<String>()
    ));
    node.run("ACL SETUSER reader on >p ~* +@read\nACL SETUSER team on >p ~s* +@read");
    node
}

#[test]
fn all_primaries_of_a_cluster_are_imported_and_exported_to_whatever_the_user_may_ask() {
    // A node takes seconds to come up, so the clusters start together.
    let mut clusters = Vec::new();
    each_source(&[], |source| {
        let mut nodes = [node(&source, 0..8192), node(&source, 8192..16_384)];
        nodes[0].run(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[1].port));
        clusters.push(nodes);
    });
    for mut nodes in clusters {
        for node in &mut nodes {
            wait_for(|| {
                node.client
                    .call(&["CLUSTER", "INFO"])
                    .text()
                    .contains("cluster_state:ok")
                    .then_some(())
            });
        }
        let keys = ["s1", "s2", "s3", "s4", "s{tag}", "s{}", "s{"];
        for key in keys {
            let added =
                nodes.iter_mut().map(|node| node.client.call(&["XADD", key, "1", "f", key]));
            assert_eq!(added.filter(|reply| matches!(reply, Value::Bulk(_))).count(), 1);
        }
        let sizes = |nodes: &mut [Source; 2]| {
            nodes.each_mut().map(|node| node.client.call(&["DBSIZE"]).integer())
        };
        let before = sizes(&mut nodes);
        assert!(!before.contains(&0));

        let import = |login: &str, args: &[&str]| {
            outcome(nodes[0].command(&nodes[0].url().replace("//", login), args))
        };
        assert_eq!(import("//reader:p@", &[]), (0, "imported 7 streams with 7 entries\n".into()));
        for (login, args) in [("//", &[][..]), ("//team:p@", &["--match", "s*"])] {
            assert!(import(login, args).1.ends_with("; 7 streams already up to date\n"));
        }
        let (code, said) = import("//team:p@", &[]);
        assert!(code == 1 && said.contains("cannot find the cluster's primaries"), "{said}");
        assert_eq!(Store::open(nodes[0].store_dir()).unwrap().stream_count().unwrap(), 7);

        nodes.iter_mut().for_each(|node| node.run("FLUSHALL"));
        assert_eq!(
            nodes[0].export(&nodes[1].url(), &[]),
            (0, "exported 7 streams with 7 entries\n".into())
        );
        assert_eq!(sizes(&mut nodes), before);

        let [first, second] = nodes;
        drop(second);
        let (code, said) = first.import(&[]);
        assert!(code == 1 && said.contains("cannot connect"), "{said}");
    }
}

#[test]
fn a_sentinel_leads_to_its_primary() {
    each_source(&[], |mut source| {
        source.fill("s", 3);
        source.run("CONFIG SET requirepass secret");
        let mut sentinel = source.another(free_port(), &["--sentinel"]);
        let url = sentinel.url().replace("//", "//:secret@");
        sentinel.run(&format!("SENTINEL MONITOR main 127.0.0.1 {} 1", source.port));
        assert_eq!(
            outcome(source.command(&url, &[])),
            (0, "imported 1 stream with 3 entries\n".into())
        );
        assert_imported(&mut source, &[b"s"]);

        sentinel.run(&format!("SENTINEL MONITOR other 127.0.0.1 {} 1", source.port));
        for (args, expected) in
            [(&[][..], "choose a primary"), (&["--sentinel-master", "x"], "no primary called")]
        {
            let (code, said) = outcome(source.command(&url, args));
            assert!(code == 1 && said.contains(expected), "{said}");
        }
        sentinel.run("ACL SETUSER default >own");
        let mut command = source.command(&url, &["--sentinel-master", "main"]);
        command.env("STREAMLOG_SENTINEL_PASSWORD", "own");
        assert!(outcome(command).1.contains("1 stream already up to date"));
    });
}
