//! A cluster with a remote.

use crate::cluster::{Cluster, run, until};
use crate::minio::{KEY, SECRET};
use crate::{REMOTE, SMALL, Site, call, fill};

#[test]
fn each_new_leader_carries_the_backup_on_with_a_base_of_its_own_until_another_store_takes_over() {
    let (site, mut cluster) =
        (Site::new(), Cluster::plan(3, &format!("--remote {REMOTE} {SMALL}")));
    cluster
        .env
        .extend([("AWS_ACCESS_KEY_ID", KEY.into()), ("AWS_SECRET_ACCESS_KEY", SECRET.into())]);
    cluster.env.extend([
        ("AWS_ENDPOINT_URL", format!("http://{}", site.minio.address)),
        ("AWS_ALLOW_HTTP", "true".into()),
    ]);
    let mut cluster = cluster.started();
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
        until("the fence", || {
            cluster.ask(leader, "XADD late * a b").filter(|reply| reply.text().contains("fenced"))
        });
        cluster.admin(leader, "transfer").unwrap();
    }
    fill(&mut client, 2001..=2002);
}
