//! The main loop: choose a step, take it on both servers, and check what it did.

use crate::compare::Comparison;
use crate::generate::Generator;
use crate::hazards::Situation;
use crate::resp::Value;
use crate::servers::{Both, Link, Servers, now};
use crate::state::Streams;
use crate::words::Command;
use fastrand::Rng;
use std::collections::{BTreeMap, VecDeque};

const LINKS: usize = 4;
const HISTORY: usize = 40;

/// Requests that end the connection.
const LAST_REQUESTS: [&str; 8] = [
    "QUIT\r\nPING\r\n",
    "quit now\r\n",
    "ECHO \"a\r\n",
    "ECHO 'a'b\r\n",
    "*x\r\n",
    "*1\r\n$-1\r\n",
    "*1\r\n$+4\r\nPING\r\n",
    "*1\r\n:1\r\n",
];

pub struct Run {
    pub rng: Rng,
    /// The first never blocks.
    pub links: Vec<Link>,
    /// Stays in RESP2 and out of transactions.
    pub observer: Link,
    pub streams: Streams,
    servers: Servers,
    syncs_always: bool,
    seed: u64,
    step: u64,
    step_began: i64,
    longest_step: i64,
    killed_at: i64,
    history: VecDeque<String>,
    counts: BTreeMap<&'static str, u64>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let servers = Servers::start();
        Self {
            rng: Rng::with_seed(seed),
            links: (0..LINKS).map(|_| servers.connect()).collect(),
            observer: servers.connect(),
            streams: Streams::new(),
            servers,
            syncs_always: false,
            seed,
            step: 0,
            step_began: now(),
            longest_step: 0,
            killed_at: 0,
            history: VecDeque::new(),
            counts: BTreeMap::new(),
        }
    }

    pub fn step(&mut self) {
        (self.step, self.step_began) = (self.step + 1, now());
        // An open transaction has the servers to itself, so `streams` still holds at its EXEC.
        if let Some(link) = self.links.iter().position(|link| link.queue.is_some()) {
            return self.send_random(link, 1);
        }
        let link = self.rng.usize(..LINKS);
        let link = if self.links[link].blocked.is_some() { 0 } else { link };
        // Syncing every commit is slow, so such a server has a shorter life.
        if self.rng.u32(..if self.syncs_always { 150 } else { 1500 }) == 0 {
            return self.restart();
        }
        match self.rng.u32(..2000) {
            0 => self.grow(link),
            1..3 => self.hang_up(link),
            3..5 => self.append_by_the_clock(),
            5..7 => self.let_expire(),
            7..27 => self.trim_approximately(link),
            27..35 => self.check_all(),
            35..70 if link != 0 => self.block(link),
            70..100 => self.unblock_any(),
            // Readers are settled only between steps.
            100..250 if self.links.iter().all(|link| link.blocked.is_none()) => {
                let count = self.rng.usize(2..8);
                self.send_random(link, count);
            }
            _ => self.send_random(link, 1),
        }
    }

    pub fn finish(mut self) {
        self.restart();
        println!("seed {}, {} steps, no difference: {:#?}", self.seed, self.step, self.counts);
    }

    pub fn generator(&mut self) -> Generator<'_> {
        Generator::new(&mut self.rng, &self.streams)
    }

    pub fn situation(&self, link: usize) -> Situation<'_> {
        let reads = || self.links.iter().filter_map(|link| link.blocked.as_ref());
        let queue = self.links[link].queue.as_ref();
        Situation {
            streams: &self.streams,
            earlier: queue.cloned().unwrap_or_default(),
            may_block: queue.is_some(),
            has_waiting_claim: reads().any(|read| read.has("CLAIM")),
            has_waiting_consumer: reads().any(|read| read.has("GROUP")),
        }
    }

    fn send_random(&mut self, link: usize, count: usize) {
        let mut commands = Vec::new();
        while commands.len() < count {
            let is_queuing = self.links[link].queue.is_some();
            let command = self.generator().any(is_queuing);
            let mut situation = self.situation(link);
            situation.earlier.extend(commands.iter().cloned());
            if situation.allows(&command) {
                commands.push(command);
            }
        }
        self.send(link, &commands);
    }

    /// Sends a pipeline, and checks its replies and what it may have changed.
    fn send(&mut self, link: usize, commands: &[Command]) {
        let mut bytes = Vec::new();
        for command in commands {
            let is_inline = self.rng.u32(..20) == 0;
            self.note(format!("{link}{} {command}", if is_inline { " inline:" } else { ":" }));
            bytes.extend(match is_inline {
                true => {
                    (command.inline() + ["\r\n", "\n", " \r\n\r\n"][self.rng.usize(..3)]).into()
                }
                false => command.encode(),
            });
        }
        self.links[link].send(&bytes);
        let mut done = Vec::new();
        for command in commands {
            let replies = self.links[link].receive();
            let queue = self.links[link].queue.take();
            self.check(command, queue.as_deref().unwrap_or_default(), &replies);
            let is_error = matches!(replies[1], Value::Error(_));
            self.count(if is_error { "commands refused" } else { "commands accepted" });
            self.links[link].queue = match (queue, &*command.name()) {
                (None, "MULTI") if !is_error => Some(Vec::new()),
                (Some(queue), "EXEC") => {
                    self.count(match replies[1] {
                        Value::Array(_) => "transactions run",
                        Value::Error(_) => "transactions refused",
                        _ => "transactions stopped by WATCH",
                    });
                    done.extend(queue);
                    None
                }
                (_, "DISCARD" | "RESET") if !is_error => None,
                (Some(mut queue), _) => {
                    queue.extend((replies[1] == Value::simple("QUEUED")).then(|| command.clone()));
                    Some(queue)
                }
                (None, _) => {
                    done.extend((!is_error).then(|| command.clone()));
                    None
                }
            };
        }
        self.settle_readers();
        self.check_named(&done);
    }

    /// Makes a stream long enough to fill blocks, and for approximate trims to act.
    fn grow(&mut self, link: usize) {
        let appends = self.generator().many_appends();
        self.send(link, &appends);
    }

    fn hang_up(&mut self, link: usize) {
        let request = self.rng.choice(LAST_REQUESTS).unwrap();
        self.note(format!("{link}: {request:?}"));
        self.links[link].send(request.as_bytes());
        let [ours, redis] = self.links[link].receive();
        assert_eq!(ours, redis);
        assert_eq!(self.links[link].ends.each_mut().map(|end| end.has_reply()), [false; 2]);
        self.links[link] = self.servers.connect();
    }

    fn restart(&mut self) {
        while self.links.iter().any(|link| link.blocked.is_some()) {
            self.unblock_any();
        }
        let kills = self.rng.bool();
        let how = if kills { "kills" } else { "terminations" };
        self.count(how);
        self.note(format!("restart (one of the {how})"));
        self.syncs_always = self.rng.u32(..3) == 0;
        if self
            .servers
            .restart_streamlog(kills, if self.syncs_always { "always" } else { "interval" })
        {
            self.killed_at = now();
        }
        self.links = (0..LINKS).map(|_| self.servers.connect()).collect();
        self.observer = self.servers.connect();
        // No time was recorded while it was down.
        self.step_began = now();
        self.check_all();
    }

    /// Runs a command on the observer's connection, and returns Redis's reply.
    pub fn observe(&mut self, text: &str, values: &[&[u8]]) -> Value {
        let command = Command::new(text, values);
        self.note(format!("observer: {command}"));
        let replies = self.observer.call(&command);
        self.check(&command, &[], &replies);
        let [_, redis] = replies;
        redis
    }

    pub fn check(&mut self, command: &Command, queue: &[Command], replies: &Both<Value>) {
        // Both servers read the clock within one step, so the bound grows with the machine's load.
        self.longest_step = self.longest_step.max((now() - self.step_began).abs());
        Comparison { skew: self.longest_step + 5, killed_at: self.killed_at, now: now(), queue }
            .check(command, replies);
    }

    pub fn note(&mut self, event: String) {
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(event);
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Failed at step {} of SEED={}, after:", self.step, self.seed);
            self.history.iter().for_each(|event| eprintln!("  {event}"));
        }
    }
}
