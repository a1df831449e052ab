//! The two servers, and connections that lead to both.

use crate::cluster::Cluster;
use crate::process::Process;
use crate::resp::{Client, PATIENCE, Value};
use crate::words::Command;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use tempfile::TempDir;

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Asks until there is an answer.
pub fn poll<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_micros(100));
    }
}

struct Redis {
    child: Child,
    socket: PathBuf,
}

impl Redis {
    fn start(dir: &TempDir) -> Self {
        let program = std::env::var_os("REDIS_SERVER")
            .expect("set REDIS_SERVER to the path of Redis 8.8's redis-server");
        let socket = dir.path().join("redis.sock");
        // With all entries in one node, `MAXLEN n ACKED` cannot give up at the end of one.
        let settings = "--port 0 --appendonly no --databases 1 --hz 500 --loglevel warning \
                        --stream-node-max-entries 0 --stream-node-max-bytes 0";
        let mut command = std::process::Command::new(program);
        command.args(settings.split(' ')).args(["--save", ""]).arg("--dir").arg(dir.path());
        let child = command.arg("--unixsocket").arg(&socket).stdout(Stdio::null()).spawn();
        let mut redis = Self { child: child.expect("starting REDIS_SERVER"), socket };
        let mut client = poll("Redis to listen", || {
            assert_eq!(redis.child.try_wait().unwrap(), None, "Redis ended");
            Client::connect_unix(&redis.socket).ok()
        });
        let info = client.call(&["INFO", "server"]).text();
        assert!(info.contains("redis_version:8.8."), "REDIS_SERVER is not Redis 8.8:\n{info}");
        redis
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

enum Streamlog {
    Single(Process),
    /// With `CLUSTER` set. The address is the leader's.
    Cluster(Cluster, SocketAddr),
}

pub struct Servers {
    streamlog: Streamlog,
    redis: Redis,
    dir: TempDir,
}

impl Servers {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let streamlog = match std::env::var_os("CLUSTER").map(|_| Cluster::form("")) {
            Some(cluster) => {
                let leader = cluster.nodes[&cluster.leader()].clients;
                Streamlog::Cluster(cluster, leader)
            }
            None => start_single(&dir, "interval"),
        };
        Self { redis: Redis::start(&dir), streamlog, dir }
    }

    /// In a cluster this is a failover. Tells whether the times at which idle consumers were seen may
    /// have been lost.
    pub fn restart_streamlog(&mut self, kills: bool, durability: &str) -> bool {
        match &mut self.streamlog {
            Streamlog::Single(process) => {
                if kills {
                    process.kill()
                } else {
                    process.terminate()
                }
                self.streamlog = start_single(&self.dir, durability);
                kills
            }
            Streamlog::Cluster(cluster, address) => {
                let old = cluster.settle();
                if kills {
                    cluster.kill(&[old])
                } else {
                    cluster.terminate(old)
                }
                cluster.start(old);
                *address = cluster.nodes[&cluster.settle()].clients;
                true
            }
        }
    }

    pub fn connect(&self) -> Link {
        let address = match &self.streamlog {
            Streamlog::Single(process) => process.address(),
            Streamlog::Cluster(_, leader) => *leader,
        };
        let mut ours = Client::connect(address).unwrap();
        assert_eq!(
            ours.call(&["CONFIG", "SET", "stream-node-max-entries", "0"]),
            Value::simple("OK")
        );
        let mut redis = Client::connect_unix(&self.redis.socket).unwrap();
        let ids = [&mut ours, &mut redis].map(|end| end.call(&["CLIENT", "ID"]).integer());
        Link { ends: [ours, redis], ids, queue: None, blocked: None }
    }
}

fn start_single(dir: &TempDir, durability: &str) -> Streamlog {
    Streamlog::Single(Process::start(&dir.path().join("store"), &["--durability", durability]))
}

/// streamlog's, then Redis's.
pub type Both<T> = [T; 2];

/// A connection to each server.
pub struct Link {
    pub ends: Both<Client>,
    pub ids: Both<i64>,
    /// The commands since MULTI.
    pub queue: Option<Vec<Command>>,
    /// The read that it waits in.
    pub blocked: Option<Command>,
}

impl Link {
    pub fn send(&mut self, bytes: &[u8]) {
        self.ends.iter_mut().for_each(|end| end.send_raw(bytes).unwrap());
    }

    pub fn receive(&mut self) -> Both<Value> {
        let [ours, redis] = &mut self.ends;
        let theirs = redis.receive();
        let silent = |error| panic!("no reply from streamlog ({error}); Redis: {theirs:?}");
        [ours.try_receive().unwrap_or_else(silent), theirs]
    }

    pub fn call(&mut self, command: &Command) -> Both<Value> {
        self.send(&command.encode());
        self.receive()
    }
}
