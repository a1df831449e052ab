//! Commands whose cost must follow from their result, and work that must not hold other clients up.

use crate::Result;
use crate::launch::{Setup, expect, wait_for};
use crate::report::Samples;
use crate::resp::Client;
use crate::scale::MIB;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The seconds that `work` takes, and the most milliseconds that another client's `probe` does.
fn with_probes(
    setup: &Setup,
    probe: &str,
    work: impl FnOnce() -> Result<()>,
) -> Result<(f64, f64)> {
    let (mut client, is_done) = (Client::connect(setup.options.port)?, AtomicBool::new(false));
    thread::scope(|scope| {
        let probes = scope.spawn(|| -> Result<f64> {
            let mut longest = 0.0_f64;
            while !is_done.load(Relaxed) {
                longest = longest.max(seconds(|| client.call(probe).map(drop))? * 1e3);
                thread::sleep(Duration::from_millis(2));
            }
            Ok(longest)
        });
        let time = seconds(work);
        is_done.store(true, Relaxed);
        Ok((time?, probes.join().map_err(|_| "a probe panicked")??))
    })
}

pub fn with_pings(setup: &Setup, work: impl FnOnce() -> Result<()>) -> Result<(f64, f64)> {
    with_probes(setup, "PING", work)
}

/// The same transaction at one size and at four times that.
fn multi(setup: &Setup, largest: usize, command: impl Fn(usize) -> String) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    let mut exec = |count: usize| {
        client.call("MULTI")?;
        client.call_many(count, &command)?;
        seconds(|| client.call("EXEC").map(drop))
    };
    let (small, large) = (exec(largest / 4)?, exec(largest)?);
    Ok(vec![("s, a quarter", small), ("s", large), ("peak MiB", server.peak_memory()? / MIB)])
}

pub fn multi_with_reads(setup: &Setup) -> Result<Samples> {
    let append = format!("XADD s * f {}", "v".repeat(4096));
    multi(setup, 16_000, |i| if i % 2 == 0 { &append } else { "XREVRANGE s + - COUNT 1" }.into())
}

pub fn multi_with_trims(setup: &Setup) -> Result<Samples> {
    multi(setup, 80_000, |_| format!("XADD s MINID 1 * f {}", "v".repeat(1000)))
}

/// Commands that change nothing, on 1,000 pending entries of 1 MiB.
pub fn large_entries(setup: &Setup) -> Result<Samples> {
    let (_server, mut client) = setup.start()?;
    let append = format!("XADD s * f {}", "v".repeat(1 << 20));
    client.call("XGROUP CREATE s g 0 MKSTREAM")?;
    (0..1000)
        .try_for_each(|_| client.call(&append).and_then(|_| client.read_as_group(1)).map(drop))?;
    let mut millis = |command: &str| seconds(|| client.call(command).map(drop)).map(|s| s * 1e3);
    Ok(vec![
        ("ms XAUTOCLAIM", millis("XAUTOCLAIM s g d 3600000 0")?),
        ("ms XTRIM ACKED", millis("XTRIM s MAXLEN 0 ACKED")?),
        ("ms XINFO GROUPS", millis("XINFO GROUPS s")?),
    ])
}

/// Capped appends behind 300,000 pending entries.
pub fn acked_trims(setup: &Setup) -> Result<Samples> {
    let (_server, mut client) = setup.start()?;
    client.call("XGROUP CREATE s g 0 MKSTREAM")?;
    setup.load(&mut client, 0..300_000, |_| "s".into())?;
    client.call_many(3000, |_| "XREADGROUP GROUP g c COUNT 100 STREAMS s >".into())?;
    let mut append = || client.call("XADD s ACKED MAXLEN ~ 1000 * f v").map(drop);
    let first = seconds(&mut append)? * 1e3;
    Ok(vec![
        ("ms, the first", first),
        ("ms, each other", seconds(|| (0..20).try_for_each(|_| append()))? * 50.0),
    ])
}

/// 200 MB into one stream, with 100 ms syncs.
pub fn bulk_writer(setup: &Setup) -> Result<Samples> {
    let (_server, mut client) = setup.start_slow(Duration::from_millis(100))?;
    let append = format!("XADD s * f {}", "v".repeat(1000));
    let (time, wait) =
        with_probes(setup, "XLEN other", || client.call_many(200_000, |_| append.clone()))?;
    Ok(vec![("s", time), ("ms for another stream's XLEN, at most", wait)])
}

/// 5 MB a second into one stream for 20 seconds, with syncs of a second.
pub fn steady_writer(setup: &Setup) -> Result<Samples> {
    let (_server, mut client) = setup.start_slow(Duration::from_secs(1))?;
    client.call("XADD other * f v")?;
    let (append, start) = (format!("XADD s * f {}", "v".repeat(1000)), Instant::now());
    let (time, wait) = with_probes(setup, "XRANGE other - +", || {
        (0..1000).try_for_each(|step| {
            thread::sleep((Duration::from_millis(20) * step).saturating_sub(start.elapsed()));
            client.call_many(100, |_| append.clone())
        })
    })?;
    Ok(vec![("s", time), ("ms for another stream's XRANGE, at most", wait)])
}

/// A group read without COUNT, over 4 streams of 300 MB.
pub fn large_reply(setup: &Setup) -> Result<Samples> {
    let (server, mut client) = setup.start()?;
    let value = "v".repeat(10_000);
    client.call_many(4, |i| format!("XGROUP CREATE s{i} g 0 MKSTREAM"))?;
    client.call_many(120_000, |i| format!("XADD s{} * f {value}", i % 4))?;
    let mut heap = 0.0_f64;
    let (_, ping) = with_pings(setup, || {
        client.block_on("XREADGROUP GROUP g c STREAMS s0 s1 s2 s3 > > > >")?;
        for _ in 0..500 {
            thread::sleep(Duration::from_millis(10));
            heap = heap.max(server.heap()?);
        }
        client.receive().map(drop)
    })?;
    Ok(vec![("heap MiB", heap / MIB), ("ms for a PING, at most", ping)])
}

/// 300,000 streams expire at one moment.
pub fn mass_expiry(setup: &Setup) -> Result<Samples> {
    let (_server, mut client) = setup.start()?;
    client.call_many(300_000, |i| format!("XADD s{i} * f v"))?;
    let at = client.call("TIME")?.list()[0].text().parse::<u64>()? + 5;
    client.call_many(300_000, |i| format!("EXPIREAT s{i} {at}"))?;
    expect(&mut client, "DBSIZE", 300_000)?;
    let is_later = |client: &mut Client| {
        Result::Ok(client.call("TIME")?.list()[0].text().parse::<u64>()? > at + 1)
    };
    let (_, wait) = with_probes(setup, "XLEN other", || {
        wait_for(|| is_later(&mut client).map(|is| is.then_some(())))
    })?;
    Ok(vec![("ms for another stream's XLEN, at most", wait)])
}
