//! A cluster of real processes on loopback, with a proxy between its nodes.

// Each test binary uses a part.
#![allow(dead_code)]

#[path = "proxy.rs"]
mod proxy;

use crate::resp::{Client, Value, encode};
use proxy::Proxy;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};
use tempfile::TempDir;

/// Asks until there is an answer. The limit is only there to end a test that has failed.
#[track_caller]
pub fn until<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// One that stays free while its node is down, since the system gives out only higher ones.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    until("a port", || {
        let port =
            10_000 + (std::process::id() * 997 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
        TcpListener::bind(("127.0.0.1", port as u16)).ok()?.local_addr().ok()
    })
}

pub fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Client> {
    let socket = TcpStream::connect_timeout(&address, timeout)?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(timeout)))?;
    Ok(Client::over(socket.try_clone()?, socket))
}

/// Runs a command whose words are separated by spaces.
pub fn try_run(client: &mut Client, command: &str) -> io::Result<Value> {
    client.send_raw(&encode(&Vec::from_iter(command.split(' '))))?;
    client.try_receive()
}

/// Likewise, and shows the reply.
#[track_caller]
pub fn run(client: &mut Client, command: &str) -> String {
    format!("{:?}", try_run(client, command).unwrap())
}

pub struct Node {
    pub clients: SocketAddr,
    /// Where the others reach it.
    pub address: SocketAddr,
    pub bind: SocketAddr,
    /// Beside the cluster's. They come last, and each replaces one of the same name.
    pub flags: BTreeMap<&'static str, String>,
    child: Option<Child>,
}

pub struct Cluster {
    pub nodes: BTreeMap<u64, Node>,
    pub proxy: Proxy,
    pub flags: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub scratch: TempDir,
}

impl Cluster {
    /// With no node started.
    pub fn plan(count: u64, flags: &str) -> Self {
        let (scratch, flags) =
            (TempDir::new().unwrap(), flags.split_whitespace().map(String::from).collect());
        fs::write(scratch.path().join("secret"), "a secret that is made up\n").unwrap();
        let env = vec![("STREAMLOG_LOSE_UNSYNCED", "1".into())];
        let mut cluster =
            Self { nodes: BTreeMap::new(), proxy: Proxy::default(), flags, env, scratch };
        (1..=count).for_each(|id| cluster.plan_node(id));
        cluster
    }

    /// Three nodes, all with the store.
    pub fn form(flags: &str) -> Self {
        Self::plan(3, flags).started()
    }

    pub fn started(mut self) -> Self {
        self.ids().into_iter().for_each(|id| self.start(id));
        self.settle();
        self
    }

    pub fn plan_node(&mut self, id: u64) {
        let (clients, bind) = (free_address(), free_address());
        let address = self.proxy.front(id, bind);
        self.nodes.insert(id, Node { clients, address, bind, flags: BTreeMap::new(), child: None });
    }

    pub fn ids(&self) -> Vec<u64> {
        self.nodes.keys().copied().collect()
    }

    pub fn others(&self, id: u64) -> Vec<u64> {
        self.ids().into_iter().filter(|&other| other != id).collect()
    }

    pub fn dir(&self, id: u64) -> PathBuf {
        self.scratch.path().join(format!("d{id}"))
    }

    pub fn log(&self, id: u64) -> String {
        fs::read_to_string(self.dir(id).with_extension("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, id: u64, text: &str) {
        until(text, || self.log(id).contains(text).then_some(()));
    }

    pub fn set(&mut self, id: u64, flag: &'static str, value: impl ToString) {
        self.nodes.get_mut(&id).unwrap().flags.insert(flag, value.to_string());
    }

    fn streamlog(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_streamlog"));
        command.current_dir(self.scratch.path()).envs(self.env.clone());
        command.env_remove("STREAMLOG_PASSWORD").env_remove("REDISCLI_AUTH");
        command
    }

    /// Runs the binary, and returns all that it has printed: as an error if it has failed.
    pub fn cli(&self, arguments: &str) -> Result<String, String> {
        let output = self.streamlog().args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// Runs `streamlog cluster` through node `id`.
    pub fn admin(&self, id: u64, arguments: &str) -> Result<String, String> {
        self.cli(&format!("cluster {arguments} --url redis://{}", self.nodes[&id].clients))
    }

    /// Returns once it listens, or has ended.
    pub fn start(&mut self, id: u64) {
        let (node, listed) = (
            &self.nodes[&id],
            self.nodes.iter().map(|(id, node)| format!("{id}={}", node.address)),
        );
        let mut flags = BTreeMap::from([
            ("dir", format!("d{id}")),
            ("port", node.clients.port().to_string()),
            ("node-id", id.to_string()),
            ("cluster", Vec::from_iter(listed).join(",")),
            ("cluster-bind", node.bind.to_string()),
            ("cluster-secret-file", "secret".into()),
        ]);
        flags.extend(node.flags.clone());
        let log =
            File::options().append(true).create(true).open(self.dir(id).with_extension("log"));
        let (mut command, clients) = (self.streamlog(), node.clients);
        command
            .arg("serve")
            .args(&self.flags)
            .args(flags.iter().map(|(flag, value)| format!("--{flag}={value}")));
        let child = command.stdin(Stdio::null()).stderr(log.unwrap()).spawn().unwrap();
        assert!(self.nodes.get_mut(&id).unwrap().child.replace(child).is_none(), "it is running");
        until("a node to start", || {
            (!self.is_running(id) || TcpStream::connect(clients).is_ok()).then_some(())
        });
    }

    pub fn is_running(&mut self, id: u64) -> bool {
        let child = &mut self.nodes.get_mut(&id).unwrap().child;
        child.take_if(|child| child.try_wait().unwrap().is_some());
        child.is_some()
    }

    /// Sends a signal such as `STOP`.
    pub fn signal(&self, ids: &[u64], name: &str) {
        let pids =
            ids.iter().filter_map(|id| Some(self.nodes[id].child.as_ref()?.id().to_string()));
        let kill = format!("kill -s {name} {}", Vec::from_iter(pids).join(" "));
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn wait(&mut self, id: u64) -> ExitStatus {
        let mut child = self.nodes.get_mut(&id).unwrap().child.take().unwrap();
        until("a node to end", || child.try_wait().unwrap())
    }

    /// All at once. What they have not synced is lost.
    pub fn kill(&mut self, ids: &[u64]) {
        self.signal(ids, "KILL");
        ids.iter().for_each(|&id| _ = self.wait(id));
    }

    pub fn terminate(&mut self, id: u64) {
        self.signal(&[id], "TERM");
        assert!(self.wait(id).success());
    }

    pub fn isolate(&self, id: u64) {
        for other in self.others(id) {
            self.proxy.cut(id, other);
            self.proxy.cut(other, id);
        }
    }

    pub fn client(&self, id: u64) -> Client {
        Client::connect(self.nodes[&id].clients).unwrap()
    }

    /// One that may read from a follower.
    pub fn stale_client(&self, id: u64) -> Client {
        let mut client = self.client(id);
        assert_eq!(run(&mut client, "READONLY"), "+OK");
        client
    }

    /// `None` if it does not answer.
    pub fn ask(&self, id: u64, command: &str) -> Option<Value> {
        try_run(&mut connect(self.nodes[&id].clients, Duration::from_secs(3)).ok()?, command).ok()
    }

    /// Waits until one of `ids` leads, and a majority agrees.
    pub fn leader_among(&self, ids: &[u64]) -> u64 {
        let leads = |id: &u64| matches!(self.ask(*id, "DBSIZE"), Some(Value::Integer(_)));
        until("a leader", || ids.iter().copied().find(leads))
    }

    pub fn leader(&self) -> u64 {
        self.leader_among(&self.ids())
    }

    /// Whether every node has synced and applied all that `leader` has now, within a moment.
    pub fn has_settled(&self, leader: u64) -> bool {
        let commit = |id| {
            self.ask(id, "ROLE")?.items().iter().rev().find_map(|item| match item {
                Value::Integer(commit) => Some(*commit),
                _ => None,
            })
        };
        let (wanted, others) = (commit(leader), self.others(leader));
        let synced = self.ask(leader, &format!("WAIT {} 500", others.len()));
        let follows = |&id: &u64| {
            self.ask(id, "ROLE")
                .is_some_and(|role| role.items().get(3) == Some(&Value::bulk("connected")))
        };
        synced == Some(Value::Integer(others.len() as i64))
            && others.iter().all(|id| follows(id) && commit(*id) >= wanted)
    }

    /// Waits for that, and returns the leader.
    pub fn settle(&self) -> u64 {
        until("the nodes to catch up", || {
            Some(self.leader()).filter(|&leader| self.has_settled(leader))
        })
    }

    /// Plans, starts and adds a node.
    pub fn add(&mut self, id: u64) {
        let through = self.ids()[0];
        self.plan_node(id);
        self.start(id);
        let add = format!("add {id}={}", self.nodes[&id].address);
        until("a node to be added", || {
            self.admin(through, &add).inspect_err(|why| eprintln!("{why}")).ok()
        });
    }

    /// Removes a node, and ends it.
    pub fn remove(&mut self, id: u64) {
        let is_done = |said: Result<String, String>| {
            said.err().is_none_or(|why| why.contains("is not a member"))
        };
        until("a node to be removed", || {
            is_done(self.admin(self.others(id)[0], &format!("remove {id}"))).then_some(())
        });
        if self.is_running(id) {
            self.kill(&[id]);
        }
        self.nodes.remove(&id);
    }

    /// Each stream's entries, counters, groups and pending entries on that node.
    pub fn dump(&self, id: u64) -> Vec<Value> {
        let mut client = self.stale_client(id);
        let mut ask = |command: String| try_run(&mut client, &command).unwrap();
        let mut all = Vec::new();
        for name in ask("KEYS *".into()).items().iter().map(Value::text) {
            let groups = ask(format!("XINFO GROUPS {name}"));
            for group in groups.items().iter().map(|group| group.items()[1].text()) {
                let pending = ask(format!("XPENDING {name} {group} - + 10000000"));
                all.extend(
                    pending
                        .items()
                        .iter()
                        .flat_map(|row| [0, 1, 3].map(|at| row.items()[at].clone())),
                );
            }
            all.extend([
                groups,
                ask(format!("XRANGE {name} - +")),
                ask(format!("PEXPIRETIME {name}")),
            ]);
            all.extend([
                Value::bulk(&name),
                Value::Array(ask(format!("XINFO STREAM {name}")).items()[6..].into()),
            ]);
        }
        all
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        let leader = self.settle();
        let expected = self.dump(leader);
        for id in self.others(leader) {
            assert!(self.dump(id) == expected, "node {id} differs from node {leader}");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for id in self.ids() {
            if let Some(mut child) = self.nodes.get_mut(&id).unwrap().child.take() {
                drop(child.kill().and(child.wait()));
            }
            let log = self.log(id);
            if thread::panicking() {
                let lines = Vec::from_iter(log.lines());
                eprintln!(
                    "The end of node {id}'s log:\n{}",
                    lines[lines.len().saturating_sub(25)..].join("\n")
                );
            } else {
                assert!(!log.contains("panicked"), "{log}");
            }
        }
    }
}
