//! What many streams, and many waiting readers, cost a server.

use crate::Result;
use crate::isolation::{seconds, with_pings};
use crate::launch::{Setup, expect, wait_for};
use crate::report::Samples;
use crate::resp::Client;
use crate::scale::{MIB, disk};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

const CLOUD_SYNC: Duration = Duration::from_millis(5);
/// For background work to end.
const SETTLE: Duration = Duration::from_secs(5);

/// Adds `count` values of `len` bytes, to each of `streams` in turn.
fn spread(
    client: &mut Client,
    count: usize,
    streams: usize,
    options: &str,
    len: usize,
) -> Result<()> {
    let value = "v".repeat(len);
    client.call_many(count, |i| format!("XADD s{} {options}* f {value}", i % streams))
}

fn count_files(path: &Path) -> Result<usize> {
    if !path.is_dir() {
        return Ok(1);
    }
    fs::read_dir(path)?.map(|child| count_files(&child?.path())).sum()
}

pub fn on_slow_disk(setup: &Setup, streams: usize) -> Result<Samples> {
    let (_server, mut client) = setup.start_slow(CLOUD_SYNC)?;
    let before = setup.syncs();
    let (time, ping) = with_pings(setup, || spread(&mut client, 200_000, streams, "", 300))?;
    Ok(vec![("s", time), ("syncs", setup.syncs() - before), ("ms for a PING, at most", ping)])
}

pub fn files(setup: &Setup) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    spread(&mut client, 1_000_000, 100_000, "", 100)?;
    thread::sleep(SETTLE);
    Ok(vec![
        ("files", count_files(setup.dir)? as f64),
        ("disk MiB", disk(setup)? / MIB),
        ("heap MiB", server.heap()? / MIB),
        ("x the payload written", server.work()?.1 / 1e8),
    ])
}

/// 38 MiB stay live.
pub fn capped(setup: &Setup) -> Result<Samples> {
    let (_server, mut client) = setup.start()?;
    spread(&mut client, 600_000, 1000, "MAXLEN 40 ", 1000)?;
    thread::sleep(SETTLE);
    let journal = crate::disk_usage(&setup.dir.join("journal")).unwrap_or(0) as f64;
    Ok(vec![("disk MiB, journal aside", (disk(setup)? - journal) / MIB)])
}

pub fn backup(setup: &Setup) -> Result<Samples> {
    if !setup.is_streamlog() {
        return Ok(Vec::new());
    }
    let (_server, mut client) = setup.start_slow(CLOUD_SYNC)?;
    spread(&mut client, 60_000, 3000, "", 1000)?;
    let time = seconds(|| client.call("STREAMLOG BACKUP copy").map(drop))?;
    fs::remove_dir_all(setup.dir.with_extension("backups"))?;
    Ok(vec![("s", time)])
}

/// Single appends while each of `readers` waits on all of `streams`.
pub fn readers(setup: &Setup, readers: usize, streams: usize) -> Result<Samples> {
    const APPENDS: usize = 20;
    let (server, mut client) = setup.start()?;
    client.call_many(streams, |i| format!("XGROUP CREATE s{i} g $ MKSTREAM"))?;
    let keys =
        String::from_iter((0..streams).map(|i| format!(" s{i}"))) + " >".repeat(streams).as_str();
    let mut waiting = Vec::new();
    for i in 0..readers {
        let reader = waiting.push_mut(Client::connect(setup.options.port)?);
        reader.block_on(&format!("XREADGROUP GROUP g c{i} COUNT 1 BLOCK 0 STREAMS{keys}"))?;
    }
    let all = format!("blocked_clients:{readers}\r");
    wait_for(|| Ok(client.call("INFO clients")?.text().contains(&all).then_some(())))?;
    thread::sleep(Duration::from_secs(2));
    let before = server.work()?;
    for _ in 0..APPENDS {
        thread::sleep(Duration::from_millis(2));
        client.call("XADD s0 * f v")?;
    }
    let after = server.work()?;
    let each = |total: f64| total / APPENDS as f64;
    Ok(vec![
        ("CPU ms an XADD", each(after.0 - before.0)),
        ("B written an XADD", each(after.1 - before.1)),
    ])
}

/// One append a minute, beside 200,000 streams that do not change.
pub fn quiet(setup: &Setup) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    spread(&mut client, 200_000, 200_000, "", 100)?;
    expect(&mut client, "DBSIZE", 200_000)?;
    thread::sleep(Duration::from_secs(65));
    let before = server.work()?.1;
    client.call("XADD s0 * f v")?;
    thread::sleep(Duration::from_secs(65));
    Ok(vec![("B written", server.work()?.1 - before)])
}
