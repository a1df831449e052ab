//! Servers to test, and short ways to talk to them.

use crate::process::Process;
use crate::resp::{Client, PATIENCE};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};
use streamlog::server::{Server, ServerOptions, split_words};
use streamlog::sim::Machine;
use streamlog::{Options, Store};
use tempfile::TempDir;
use tokio::runtime::{self, Runtime};

/// The real binary, on a directory of its own.
pub struct Site {
    pub process: Process,
    _dir: TempDir,
}

impl Site {
    pub fn new(args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { process: Process::start(dir.path(), args), _dir: dir }
    }

    pub fn clients<const N: usize>(&self) -> [Client; N] {
        connect(self.process.address())
    }

    /// Returns once `count` lines of its log have `text`.
    #[track_caller]
    pub fn await_log(&self, text: &str, count: usize) {
        eventually(|| self.process.logged().matches(text).count() >= count);
    }

    /// Kills the server, and connects to its successor.
    pub fn crash(&mut self) -> Client {
        self.process.restart();
        Client::connect(self.process.address()).unwrap()
    }
}

/// The listener within this process, with one thread, on a simulated disk.
pub struct Embedded {
    runtime: Runtime,
    pub address: SocketAddr,
    pub machine: Machine,
    pub store: Store,
}

impl Embedded {
    pub fn new() -> Self {
        Self::with(&Options::new(), ServerOptions::new())
    }

    pub fn with(options: &Options, server: ServerOptions) -> Self {
        let machine = Machine::new(1);
        let store = machine.open_with_threads(options).unwrap();
        Self::serving(machine, store, server)
    }

    pub fn serving(machine: Machine, store: Store, server: ServerOptions) -> Self {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let server = runtime.block_on(Server::bind(store.clone(), server.port(0))).unwrap();
        let address = server.local_addr();
        runtime.spawn(server.run(std::future::pending()));
        Self { runtime, address, machine, store }
    }

    pub fn clients<const N: usize>(&self) -> [Client; N] {
        connect(self.address)
    }

    /// Keeps the server from noticing anything until `calls` has returned.
    pub fn while_stalled(&self, calls: impl FnOnce()) {
        let ((stalled, has_stalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
        self.runtime.spawn(async move {
            stalled.send(()).unwrap();
            resumed.recv()
        });
        has_stalled.recv().unwrap();
        calls();
        drop(resume);
    }

    /// The store as it would be found if the power failed now.
    pub fn after_power_cut(&self) -> Store {
        self.machine.after_power_cut().open(&Options::new()).unwrap()
    }
}

pub fn connect<const N: usize>(address: SocketAddr) -> [Client; N] {
    std::array::from_fn(|_| Client::connect(address).unwrap())
}

/// Commands are written in redis-cli's quoting, and replies as `Value` prints them, with `'` for `"`.
impl Client {
    /// Sends each line as a command, all in one write.
    pub fn tell(&mut self, lines: &str) {
        let encode = |line: &str| crate::resp::encode(&split_words(line.as_bytes()).unwrap());
        self.send_raw(&lines.lines().flat_map(encode).collect::<Vec<_>>()).unwrap();
    }

    #[track_caller]
    pub fn hear(&mut self) -> String {
        format!("{:?}", self.receive()).replace("\\'", "'").replace('"', "'")
    }

    /// Pipelines the lines, and returns the replies with `; ` between them.
    #[track_caller]
    pub fn ask(&mut self, lines: &str) -> String {
        self.tell(lines);
        lines.lines().map(|_| self.hear()).collect::<Vec<_>>().join("; ")
    }

    #[track_caller]
    pub fn expect(&mut self, lines: &str, replies: &str) {
        assert_eq!(self.ask(lines), replies, "{lines}");
    }

    #[track_caller]
    pub fn expect_last_words(&mut self, reply: &str) {
        assert_eq!(self.hear(), reply);
        assert!(!self.has_reply(), "still open after {reply}");
    }

    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let info = self.call(&["INFO", "all"]).text();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("no {field} in {info}")).into()
    }

    #[track_caller]
    pub fn await_info(&mut self, field: &str, value: usize) {
        eventually(|| self.info(field) == value.to_string());
    }

    /// Has `reader` send `lines`, and returns once it is blocked.
    #[track_caller]
    pub fn block(&mut self, reader: &mut Client, lines: &str) {
        let blocked: usize = self.info("blocked_clients").parse().unwrap();
        reader.tell(lines);
        self.await_info("blocked_clients", blocked + 1);
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        thread::sleep(Duration::from_millis(2));
    }
}

/// What a `streamlog` that must fail says. It may print nothing else.
#[track_caller]
pub fn refusal(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}
