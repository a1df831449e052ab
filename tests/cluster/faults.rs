//! Breaks a cluster in one way after another while clients use it, and then checks their history.
//!
//! ```text
//! FAILOVERS=500 SEED=1 cargo test --test cluster -- --ignored --nocapture random_faults
//! ```

use crate::cluster::{Cluster, connect, until};
use crate::history::{self, Call, Outcome, Request};
use crate::resp::{Client, Value, encode};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// It is written only after a failover, so a deposed leader can read it without waiting for a commit.
const QUIET: &str = "quiet";
const TIMEOUT: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    CutOff,
    /// The leader is heard, and hears nothing.
    CutInbound,
    CutOutbound,
    Terminate,
    PowerCut,
    /// The leader loses one follower, which still reaches the other.
    Bridge,
    FlipBit,
    Replace,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kill, Freeze, CutOff, CutInbound, CutOutbound, Terminate, PowerCut, Bridge, FlipBit, Replace]
};

/// What the clients share with the test.
struct World {
    start: Instant,
    is_over: AtomicBool,
    nodes: Mutex<Vec<SocketAddr>>,
    /// The one that is in use.
    stream: Mutex<String>,
    calls: Mutex<BTreeMap<String, Vec<Call>>>,
}

impl World {
    fn call(&self, client: &mut Client, stream: &str, request: Request) -> Outcome {
        let (commands, from) = (request.commands(stream), self.start.elapsed().as_micros() as i64);
        let bytes = Vec::from_iter(
            commands.iter().flat_map(|command| encode(&Vec::from_iter(command.split(' ')))),
        );
        let reply = client
            .send_raw(&bytes)
            .and_then(|()| commands.iter().try_fold(Value::Null, |_, _| client.try_receive()));
        let outcome = match reply {
            Ok(error @ Value::Error(_)) => match error.text() {
                text if text.starts_with("ERR the outcome is unknown") => Outcome::Unknown,
                text if text.starts_with("READONLY") || text.starts_with("EXECABORT") => {
                    Outcome::Refused
                }
                text => panic!("{request:?}: {text}"),
            },
            reply => reply.map_or(Outcome::Unknown, Outcome::Replied),
        };
        let call = Call {
            request,
            outcome: outcome.clone(),
            from,
            until: self.start.elapsed().as_micros() as i64,
        };
        self.calls.lock().unwrap().entry(stream.into()).or_default().push(call);
        outcome
    }
}

/// Stays with a node for as long as that serves it. One that `only_reads` reads the quiet stream.
fn use_cluster(world: &Weak<World>, number: u64, only_reads: bool) {
    let (mut rng, mut client, mut held) = (Rng::with_seed(number), None, None::<(String, String)>);
    for count in 0.. {
        thread::sleep(Duration::from_millis(rng.u64(1..12)));
        let Some(world) = world.upgrade().filter(|world| !world.is_over.load(Relaxed)) else {
            return;
        };
        let Some(connected) = &mut client else {
            let address = rng.choice(world.nodes.lock().unwrap().clone());
            client = address.and_then(|address| connect(address, TIMEOUT).ok());
            continue;
        };
        let (name, stream) = (format!("c{number}.{count}"), world.stream.lock().unwrap().clone());
        let (stream, request) = match (held.take(), rng.u8(..10)) {
            _ if only_reads => (QUIET.into(), Request::Len),
            (Some((stream, id)), _) => (stream, Request::Ack(id)),
            (None, 0..3) => (stream, Request::Append(vec![name])),
            (None, 3) => (stream, Request::Append(vec![format!("{name}a"), format!("{name}b")])),
            (None, 4..8) => (stream, Request::Deliver(name)),
            (None, 8) => (stream, Request::Len),
            (None, _) => (stream, Request::Pending),
        };
        match (world.call(connected, &stream, request.clone()), request) {
            (Outcome::Replied(reply), Request::Deliver(_)) => {
                held = history::delivered(&reply).map(|id| (stream, id))
            }
            (Outcome::Replied(_), _) => {}
            _ => client = None,
        }
    }
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] })
        .collect()
}

struct Nemesis {
    cluster: Cluster,
    world: Arc<World>,
    rng: Rng,
    count: u64,
    replaced: u64,
}

impl Nemesis {
    fn create(&self, stream: &str) {
        let create = format!("XGROUP CREATE {stream} g 0 MKSTREAM");
        let is_there =
            |reply: Value| ["OK", "BUSYGROUP"].iter().any(|start| reply.text().starts_with(start));
        until("a stream", || {
            self.cluster.ask(self.cluster.leader(), &create).is_some_and(is_there).then_some(())
        });
    }

    /// Returns once one of `ids` has taken a write.
    fn write_to(&mut self, ids: &[u64]) {
        until("a write", || {
            ids.iter().find(|id| {
                self.count += 1;
                let request = Request::Append(vec![format!("q{}", self.count)]);
                let client = connect(self.cluster.nodes[id].clients, TIMEOUT);
                client.is_ok_and(|mut client| {
                    matches!(self.world.call(&mut client, QUIET, request), Outcome::Replied(_))
                })
            })
        });
    }

    fn flip_bit(&mut self, id: u64) {
        // Most of a journal is zeros, and nothing reads a reserve.
        let used = |path: PathBuf| {
            let bytes = fs::read(&path).unwrap();
            Some((bytes.iter().rposition(|&byte| byte != 0)?, bytes, path))
        };
        let (end, mut bytes, path) = self
            .rng
            .choice(Vec::from_iter(files_in(&self.cluster.dir(id)).into_iter().filter_map(used)))
            .unwrap();
        bytes[self.rng.usize(..=end)] ^= 1 << self.rng.u8(..8);
        fs::write(path, bytes).unwrap();
    }

    fn replace(&mut self, id: u64) {
        self.replaced += 1;
        self.cluster.remove(id);
        self.cluster.add(3 + self.replaced);
    }

    /// Returns how long it has taken until a write worked again.
    fn inflict(&mut self, fault: Fault, leader: u64) -> Duration {
        let (others, all) = (self.cluster.others(leader), self.cluster.ids());
        let (victim, start) = (self.rng.choice(all.clone()).unwrap(), Instant::now());
        let mut able = &others;
        match fault {
            Fault::Kill => self.cluster.kill(&[leader]),
            Fault::Freeze => self.cluster.signal(&[leader], "STOP"),
            Fault::CutOff => self.cluster.isolate(leader),
            Fault::CutInbound => {
                others.iter().for_each(|&other| self.cluster.proxy.cut(other, leader))
            }
            Fault::CutOutbound => {
                others.iter().for_each(|&other| self.cluster.proxy.cut(leader, other))
            }
            Fault::Terminate => self.cluster.terminate(leader),
            Fault::PowerCut => {
                self.cluster.kill(&all);
                let first = self.cluster.others(victim);
                first.iter().for_each(|&id| self.cluster.start(id));
                able = &all;
            }
            Fault::Bridge => {
                self.cluster.proxy.cut(leader, others[0]);
                self.cluster.proxy.cut(others[0], leader);
                thread::sleep(Duration::from_millis(1500));
                able = &all;
            }
            Fault::FlipBit => {
                self.cluster.kill(&[victim]);
                self.flip_bit(victim);
                self.cluster.start(victim);
                // For it to read its segments.
                thread::sleep(Duration::from_millis(500));
                able = &all;
            }
            Fault::Replace => {
                self.replace(victim);
                return start.elapsed();
            }
        }
        self.write_to(able);
        let took = start.elapsed();
        thread::sleep(Duration::from_millis(self.rng.u64(30..300)));
        self.cluster.proxy.heal();
        for id in all {
            match self.cluster.is_running(id) {
                true => self.cluster.signal(&[id], "CONT"),
                false if fault == Fault::FlipBit && id == victim => self.replace(id),
                false => self.cluster.start(id),
            }
        }
        took
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// Goes through `faults` in a random order, again and again until `is_done`. That is told the failovers.
fn survive(faults: &[Fault], is_done: impl Fn(u64, Duration) -> bool) {
    let cluster = Cluster::form("--segment-size 64KiB --journal-size 256KiB --tail-budget 16KiB");
    let (start, (nodes, calls, is_over)) = (Instant::now(), Default::default());
    let world = Arc::new(World { start, is_over, nodes, stream: Mutex::new("s0".into()), calls });
    let rng = Rng::with_seed(setting("SEED").unwrap_or(1));
    let mut nemesis = Nemesis { cluster, world: Arc::clone(&world), rng, count: 0, replaced: 0 };
    [QUIET, "s0"].into_iter().for_each(|stream| nemesis.create(stream));
    let clients = Vec::from_iter((0..7).map(|number| {
        let world = Arc::downgrade(&world);
        thread::spawn(move || use_cluster(&world, number, number == 0))
    }));
    let (mut times, mut failovers, mut left) = (BTreeMap::<_, Vec<_>>::new(), 0, Vec::new());
    let mut leader = nemesis.cluster.settle();
    while !is_done(failovers, start.elapsed()) {
        *world.nodes.lock().unwrap() =
            nemesis.cluster.nodes.values().map(|node| node.clients).collect();
        if left.is_empty() {
            // The checker's memory grows with the square of one stream's history.
            let stream = format!("s{}", nemesis.count);
            nemesis.create(&stream);
            (*world.stream.lock().unwrap(), left) = (stream, faults.into());
        }
        thread::sleep(Duration::from_millis(nemesis.rng.u64(100..400)));
        let fault = left.swap_remove(nemesis.rng.usize(..left.len()));
        times.entry(fault).or_default().push(nemesis.inflict(fault, leader));
        let before = std::mem::replace(&mut leader, nemesis.cluster.settle());
        failovers += u64::from(leader != before);
    }
    let Nemesis { cluster, replaced, .. } = nemesis;
    world.is_over.store(true, Relaxed);
    clients.into_iter().for_each(|client| client.join().unwrap());

    // A request whose outcome is unknown may still be in a node's socket.
    cluster.admin(leader, "transfer").unwrap();
    cluster.assert_equal();
    let (mut client, calls) = (cluster.stale_client(cluster.leader()), world.calls.lock().unwrap());
    calls.iter().for_each(|(stream, calls)| history::check(&mut client, stream, calls));
    let count = |is_meant: fn(&Outcome) -> bool| {
        calls.values().flatten().filter(|call| is_meant(&call.outcome)).count()
    };
    let (replied, unknown) = (
        count(|outcome| matches!(outcome, Outcome::Replied(_))),
        count(|outcome| matches!(outcome, Outcome::Unknown)),
    );
    assert!(replied > 100, "the clients have hardly been served");
    println!(
        "{failovers} failovers, {replaced} nodes replaced, {replied} replies, {unknown} unknown outcomes"
    );
    for (fault, mut times) in times {
        times.sort();
        println!(
            "{fault:?}: {} times; a write after {:.2?} at the median, {:.2?} at most",
            times.len(),
            times[times.len() / 2],
            times[times.len() - 1]
        );
    }
}

#[test]
#[ignore = "it takes a minute"]
fn random_faults_leave_a_linearizable_history_and_equal_nodes() {
    survive(&FAULTS, |failovers, time| {
        setting("FAILOVERS").map_or(time.as_secs() >= 60, |least| failovers >= least)
    });
}

/// `tests/faults.rs` shows that this fails if a node acknowledges before it has synced.
#[test]
#[ignore = "tests/faults.rs runs it"]
fn power_cuts_leave_a_linearizable_history() {
    survive(&[Fault::PowerCut], |_, time| time.as_secs() >= 4);
}

/// Likewise, if a leader reads without ReadIndex.
#[test]
#[ignore = "tests/faults.rs runs it"]
fn partitions_leave_a_linearizable_history() {
    survive(&[Fault::CutOff], |failovers, _| failovers >= 4);
}
