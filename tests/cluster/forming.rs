//! Forming a cluster, and whom it keeps out.

use crate::assert_has;
use crate::cluster::{Cluster, run, until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use std::fs;

#[test]
fn nodes_form_a_cluster_in_any_order_and_the_same_commands_restart_it() {
    let mut cluster = Cluster::plan(3, "");
    [3, 2].into_iter().for_each(|id| cluster.start(id));
    until("the reason", || {
        run(&mut cluster.client(3), "XADD s * a b").contains("[1] are not").then_some(())
    });
    assert_has(&cluster.admin(3, "status").unwrap_err(), "forms once all its nodes are up");
    cluster.start(1);
    assert_eq!(run(&mut cluster.client(cluster.settle()), "XADD s 1-1 a b"), r#""1-1""#);
    (1..=3).for_each(|id| cluster.terminate(id));
    assert_has(&cluster.cli("exec --dir d1 XADD s * a b").unwrap_err(), "belongs to a cluster");
    [2, 3].into_iter().for_each(|id| cluster.start(id));
    assert_eq!(run(&mut cluster.client(cluster.leader()), "XLEN s"), "1");
}

#[test]
fn an_existing_store_founds_the_cluster_unless_there_are_two() {
    let mut cluster = Cluster::plan(3, "");
    for dir in ["d2", "d3"] {
        cluster.cli(&format!("exec --dir {dir} XADD s 1-1 from {dir}")).unwrap();
    }
    (1..=3).for_each(|id| cluster.start(id));
    cluster.await_log(1, "nodes [2, 3] each have a store");
    cluster.terminate(2);
    fs::remove_dir_all(cluster.dir(2)).unwrap();
    cluster.start(2);
    cluster.assert_equal();
    assert_has(&run(&mut cluster.stale_client(1), "XRANGE s - +"), "d3");
}

#[test]
fn a_node_with_another_secret_or_of_another_cluster_or_without_its_disk_is_refused() {
    let (mut cluster, mut other) = (Cluster::form(""), Cluster::form(""));
    run(&mut cluster.client(cluster.leader()), "XADD s 1-1 a b");
    cluster.kill(&[3]);
    other.kill(&[3]);
    fs::write(cluster.scratch.path().join("wrong"), "another secret, just as long").unwrap();
    for (flag, value, why) in [
        ("cluster-secret-file", "wrong".into(), "different secrets"),
        ("cluster-name", "orders".into(), "has the cluster name"),
        ("dir", other.dir(3).display().to_string(), "different clusters"),
        ("dir", "empty".into(), "has lost its Raft log"),
    ] {
        cluster.set(3, flag, value);
        cluster.start(3);
        cluster.await_log(1, why);
        assert_eq!(
            run(&mut cluster.stale_client(3), "XADD s * a b").split(' ').next(),
            Some("-READONLY")
        );
        let mut client = cluster.client(cluster.leader());
        run(&mut client, "XADD s * a b");
        assert_eq!(run(&mut client, "WAIT 2 300"), "1");
        cluster.kill(&[3]);
        cluster.nodes.get_mut(&3).unwrap().flags.clear();
    }
    assert!(!cluster.log(3).contains("a secret that"));
    cluster.start(3);
    cluster.assert_equal();
}

#[test]
fn nodes_speak_tls_with_those_that_their_authority_vouches_for() {
    let mut cluster = Cluster::plan(3, "--cluster-tls-ca-cert-file ours.ca");
    for name in ["ours", "theirs"] {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (authority, key) = (
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let cert = CertificateParams::new(["127.0.0.1".into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        for (kind, pem) in
            [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())]
        {
            fs::write(cluster.scratch.path().join(format!("{name}.{kind}")), pem).unwrap();
        }
    }
    let start = |cluster: &mut Cluster, id, name: &str| {
        cluster.set(id, "cluster-tls-cert-file", format!("{name}.cert"));
        cluster.set(id, "cluster-tls-key-file", format!("{name}.key"));
        cluster.start(id);
    };
    [(1, "ours"), (2, "ours"), (3, "theirs")]
        .into_iter()
        .for_each(|(id, name)| start(&mut cluster, id, name));
    cluster.await_log(1, "invalid peer certificate");
    cluster.terminate(3);
    start(&mut cluster, 3, "ours");
    assert_eq!(run(&mut cluster.client(cluster.settle()), "XADD s 1-1 a b"), r#""1-1""#);
    cluster.assert_equal();
}

#[test]
fn flags_that_cannot_work_are_refused_before_anything_is_created() {
    let mut cluster = Cluster::plan(1, "");
    fs::write(cluster.scratch.path().join("short"), "\u{feff}short\r\n").unwrap();
    cluster.env.extend(
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "made-up".into())),
    );
    cluster.env.extend([
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9".into()),
        ("AWS_ALLOW_HTTP", "true".into()),
    ]);
    for (flags, why) in [
        (&[("node-id", "2")][..], "lacks this one"),
        (&[("cluster", "1=127.0.0.1:7001,1=127.0.0.1:7002")], "the same ID"),
        (&[("cluster", "1=127.0.0.1")], "is not an address"),
        (&[("cluster", "127.0.0.1:7001")], "its number and address"),
        (&[("cluster-secret-file", "short")], "at least 16 bytes"),
        (&[("cluster-secret-file", "missing")], "cannot read the secret"),
        (&[("cluster-name", "two words")], "a cluster's name"),
        (&[("durability", "interval")], "always syncs"),
        (&[("remote", "s3://b/p"), ("local-bytes", "1GiB")], "local bytes"),
    ] {
        cluster.nodes.get_mut(&1).unwrap().flags =
            flags.iter().map(|&(flag, value)| (flag, value.into())).collect();
        cluster.start(1);
        assert_has(&cluster.log(1), why);
        assert!(!cluster.is_running(1) && !cluster.dir(1).exists(), "{why}");
    }
}
