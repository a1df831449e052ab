//! A server's memory, disk use and time to restart. Restarts follow a kill, with a warm page cache.

use crate::contenders::Durability;
use crate::contenders::streamlog::open;
use crate::isolation::seconds;
use crate::launch::{Server, Setup, expect, wait_for};
use crate::report::Samples;
use crate::resp::Client;
use crate::{Result, disk_usage};
use std::thread;
use std::time::{Duration, Instant};

pub const MIB: f64 = (1 << 20) as f64;
/// How many entries are loaded between two looks at the memory and the disk.
const STEP: usize = 100_000;

pub fn disk(setup: &Setup) -> Result<f64> {
    // A file can go between being listed and being measured.
    wait_for(|| Ok(disk_usage(setup.dir).ok())).map(|bytes| bytes as f64)
}

/// Returns the most heap that was seen meanwhile.
fn load(
    setup: &Setup,
    server: &Server,
    client: &mut Client,
    total: usize,
    key: fn(usize) -> String,
) -> Result<f64> {
    (0..total).step_by(STEP).try_fold(0.0, |most: f64, first| {
        setup.load(client, first..total.min(first + STEP), key)?;
        Ok(most.max(server.heap()?))
    })
}

/// Returns the seconds until it answers `check` with `expected`.
fn restart(
    setup: &Setup,
    running: (Server, Client),
    check: &str,
    expected: usize,
) -> Result<(Server, Client, f64)> {
    let (server, mut client) = running;
    // Under `everysec` Redis may acknowledge entries that it has not written yet.
    if !setup.is_streamlog() && client.call("WAITAOF 1 0 50000")?.list()[0].text() != "1" {
        return Err("the server didn't sync its log".into());
    }
    drop(server);
    let start = Instant::now();
    let (server, mut client) = setup.start()?;
    expect(&mut client, check, expected)?;
    Ok((server, client, start.elapsed().as_secs_f64()))
}

/// Streams of one entry.
pub fn streams(setup: &Setup, count: usize) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    let before = server.heap()?;
    let heap = load(setup, &server, &mut client, count, |i| format!("s{i}"))?;
    let descriptors = server.descriptors()?;
    let (.., seconds) = restart(setup, (server, client), "DBSIZE", count)?;
    Ok(vec![
        ("heap B/stream", (heap - before) / count as f64),
        ("descriptors", descriptors),
        ("s to restart", seconds),
    ])
}

/// 10,000 streams that are written in turn, 200 entries each.
pub fn even_streams(setup: &Setup) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    let start = Instant::now();
    let heap = load(setup, &server, &mut client, 2_000_000, |i| format!("s{}", i % 10_000))?;
    let speed = 2e6 / start.elapsed().as_secs_f64();
    Ok(vec![("heap MiB", heap / MIB), ("descriptors", server.descriptors()?), ("entries/s", speed)])
}

/// A million pending entries, delivered `count` at a time to each of `consumers` in turn.
pub fn pending(setup: &Setup, count: usize, consumers: usize) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    load(setup, &server, &mut client, 1_000_000, |_| "s".into())?;
    client.call("XGROUP CREATE s g 0")?;
    let before = server.heap()?;
    client.call_many(1_000_000 / count, |i| {
        format!("XREADGROUP GROUP g c{} COUNT {count} STREAMS s >", i % consumers)
    })?;
    let pending: f64 = client.call("XPENDING s g")?.list()[0].text().parse()?;
    Ok(vec![("heap B/pending", (server.heap()? - before) / pending)])
}

/// One long stream. Redis restarts first from the logged commands, then from a rewritten file.
pub fn big(setup: &Setup) -> Result<Samples> {
    let total = setup.options.entries * 2;
    let (server, mut client) = setup.start()?;
    let heap = load(setup, &server, &mut client, total, |_| "s".into())?;
    let (server, mut client, seconds) = restart(setup, (server, client), "XLEN s", total)?;
    let mut samples = vec![("heap MiB", heap / MIB), ("s to restart", seconds)];
    if setup.is_streamlog() {
        // What was replayed goes back into segments in the background.
        thread::sleep(Duration::from_secs(2));
        let journal = disk_usage(&setup.dir.join("journal"))? as f64;
        samples.push(("heap MiB, restarted", server.heap()? / MIB));
        samples.push(("disk B/entry, journal aside", (disk(setup)? - journal) / total as f64));
        return Ok(samples);
    }
    samples.push(("disk B/entry, logged", disk(setup)? / total as f64));
    client.call("BGREWRITEAOF")?;
    wait_for(|| {
        let info = client.call("INFO persistence")?;
        let idle = ["aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"];
        Ok(idle.iter().all(|line| info.text().contains(line)).then_some(()))
    })?;
    let (.., seconds) = restart(setup, (server, client), "XLEN s", total)?;
    samples.push(("s to restart, rewritten", seconds));
    samples.push(("disk B/entry, rewritten", disk(setup)? / total as f64));
    Ok(samples)
}

/// A billion entries of 16 bytes. The library writes all but the last million, which it does far sooner.
pub fn billion(setup: &Setup) -> Result<Samples> {
    const TOTAL: usize = 1_000_000_000;
    const BY_SERVER: usize = 1_000_000;
    if !setup.is_streamlog() || !setup.options.is_named("server/billion") {
        return Ok(Vec::new());
    }
    let store = open(setup.dir, Durability::Written)?;
    for first in (0..TOTAL - BY_SERVER).step_by(10_000) {
        let entry = |n: usize| [("sequence", (n as u64).to_be_bytes())];
        store.stream("s").append_many((first..first + 10_000).map(entry))?;
    }
    store.close()?;
    let (server, mut client) = setup.start()?;
    client.call_many(BY_SERVER, |n| format!("XADD s * sequence {n:08}"))?;
    let heap = server.heap()?;
    let (server, _client, seconds) = restart(setup, (server, client), "XLEN s", TOTAL)?;
    thread::sleep(Duration::from_secs(2));
    Ok(vec![
        ("heap MiB", heap / MIB),
        ("s to restart", seconds),
        ("heap MiB, restarted", server.heap()? / MIB),
        ("disk B/entry", disk(setup)? / TOTAL as f64),
    ])
}

/// Reads of one entry at scattered IDs of one long stream, straight after a restart.
pub fn seeks(setup: &Setup) -> Result<Samples> {
    const SEEKS: usize = 100_000;
    let (total, value) = (setup.options.entries * 2, "v".repeat(75));
    let (server, mut client) = setup.start()?;
    client.call_many(total, |i| format!("XADD s {}-0 f {value}", i + 1))?;
    let (_server, mut client, _) = restart(setup, (server, client), "XLEN s", total)?;
    let seek = |i: usize| format!("XRANGE s {} + COUNT 1", i * 2_654_435_761 % total);
    Ok(vec![("seeks/s", SEEKS as f64 / seconds(|| client.call_many(SEEKS, seek))?)])
}

/// Passes entries through a queue, behind one that is never acknowledged.
pub fn queue(setup: &Setup) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    client.call("XGROUP CREATE s g 0 MKSTREAM")?;
    client.call("XADD s * stuck 1")?;
    client.read_as_group(1)?;
    let (mut heap, mut used) = (0.0_f64, 0.0_f64);
    for first in (0..setup.options.entries * 2).step_by(1000) {
        setup.load(&mut client, first..first + 1000, |_| "s".into())?;
        let ids = client.read_as_group(1000)?;
        client.call(&format!("XACKDEL s g IDS 1000 {ids}"))?;
        if first % STEP == 0 {
            (heap, used) = (heap.max(server.heap()?), used.max(disk(setup)?));
        }
    }
    expect(&mut client, "XLEN s", 1)?;
    Ok(vec![("heap MiB", heap / MIB), ("disk MiB", used / MIB)])
}

/// A long stream, five seconds after it has been trimmed to 1,000 entries.
pub fn trimmed(setup: &Setup) -> Result<Samples> {
    let total = setup.options.entries * 2;
    let (server, mut client) = setup.start()?;
    load(setup, &server, &mut client, total, |_| "s".into())?;
    expect(&mut client, "XTRIM s MAXLEN 1000", total - 1000)?;
    thread::sleep(Duration::from_secs(5));
    Ok(vec![("disk MiB", disk(setup)? / MIB)])
}

pub fn empty(setup: &Setup) -> Result<Samples> {
    let (server, _client) = setup.start()?;
    thread::sleep(Duration::from_secs(2));
    let before = server.work()?;
    thread::sleep(Duration::from_secs(3));
    let after = server.work()?;
    Ok(vec![
        ("disk MiB", disk(setup)? / MIB),
        ("CPU ms in 3 idle s", after.0 - before.0),
        ("B written in 3 idle s", after.1 - before.1),
    ])
}
