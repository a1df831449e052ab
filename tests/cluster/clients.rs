//! redis-py, ioredis and node-redis follow failovers with their usual Sentinel settings. `.ci/run` shows
//! how they are installed.
//!
//! ```text
//! PYTHON=/path/to/python NODE_PATH=/path/to/node_modules cargo test --test cluster -- --ignored clients
//! ```

use crate::cluster::{Cluster, until};
use std::process::{Child, Command};

const NAMES: [&str; 3] = ["redis-py", "ioredis", "node-redis"];

struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        drop(self.0.kill().and(self.0.wait()));
    }
}

#[test]
#[ignore = "it needs Python, Node.js and their clients"]
fn other_projects_clients_follow_a_kill_and_a_handover() {
    let mut cluster = Cluster::form("");
    let ports = Vec::from_iter(cluster.nodes.values().map(|node| node.clients.port().to_string()));
    let _programs = NAMES.map(|name| {
        let (program, script) = match name {
            "redis-py" => (std::env::var("PYTHON").unwrap_or("python3".into()), "follow.py"),
            _ => ("node".into(), "follow.js"),
        };
        let script = format!("{}/tests/cluster/{script}", env!("CARGO_MANIFEST_DIR"));
        Program(Command::new(program).args([&script, name]).args(&ports).spawn().unwrap())
    });
    for round in 0..4 {
        let leader = cluster.leader();
        let len = |name| cluster.client(leader).call(&["XLEN", name]).integer();
        for (name, before) in NAMES.map(|name| (name, len(name))) {
            until(name, || (len(name) > before + 5).then_some(()));
        }
        match round {
            0 => cluster.kill(&[leader]),
            1 => cluster.terminate(leader),
            _ => drop(cluster.admin(leader, "transfer").unwrap()),
        }
        if round < 2 {
            cluster.start(leader);
        }
    }
}
