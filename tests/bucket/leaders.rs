//! A cluster with a remote.

use crate::cluster::{Cluster, run, until};
use crate::{REMOTE, SMALL, Site, call, fill};

fn form(site: &Site) -> Cluster {
    let mut cluster = Cluster::plan(3, &format!("--remote {REMOTE} {SMALL}"));
    cluster.env.extend(site.minio.environment());
    cluster.started()
}

fn wait_until_fenced(cluster: &Cluster, leader: u64) {
    until("the fence", || {
        cluster.ask(leader, "XADD late * a b").filter(|reply| reply.text().contains("fenced"))
    });
}

#[test]
fn each_new_leader_carries_the_backup_on_with_a_base_of_its_own_until_another_store_takes_over() {
    let site = Site::new();
    let mut cluster = form(&site);
    for round in 0..4 {
        let leader = cluster.settle();
        fill(&mut cluster.client(leader), round * 500 + 1..=round * 500 + 500);
        until("its base", || (site.objects("bases").len() > round as usize).then_some(()));
        if round % 2 == 0 {
            cluster.kill(&[leader]);
            cluster.start(leader);
        } else {
            cluster.admin(leader, "transfer").unwrap();
        }
    }
    assert_eq!(run(&mut cluster.client(cluster.settle()), "STREAMLOG WAITREMOTE 60000"), "+OK");
    site.ok("verify --remote REMOTE");
    site.ok("restore --from REMOTE --into restored");
    std::fs::write(site.path("secret"), "a secret that is made up").unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let node = format!("--node-id 1 --cluster 1={port} --cluster-secret-file secret");
    let refusal = site.fails(&format!("serve --dir restored --port 0 {node}"));
    assert!(refusal.contains("restore --full"), "{refusal}");
    let (_server, mut client) = site.serve("--dir restored --remote REMOTE --take-over");
    assert_eq!(call(&mut client, "XRANGE s - +").items().len(), 2000);

    for _ in 0..2 {
        let leader = cluster.leader();
        wait_until_fenced(&cluster, leader);
        cluster.admin(leader, "transfer").unwrap();
    }
    fill(&mut client, 2001..=2002);
}

#[test]
fn a_node_that_has_never_led_does_not_take_the_prefix_back_for_a_cluster_that_was_replaced() {
    let site = Site::new();
    let cluster = form(&site);
    let first = cluster.settle();
    fill(&mut cluster.client(first), 1..=10);
    assert_eq!(run(&mut cluster.client(first), "STREAMLOG WAITREMOTE 60000"), "+OK");
    site.ok("restore --from REMOTE --into restored");
    let (_server, mut client) = site.serve("--dir restored --remote REMOTE");

    let next = cluster.others(first)[0];
    cluster.admin(first, &format!("transfer {next}")).unwrap();
    wait_until_fenced(&cluster, next);
    fill(&mut client, 11..=12);
    assert_eq!(call(&mut client, "STREAMLOG WAITREMOTE 60000").text(), "OK");
}
