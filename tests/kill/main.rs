//! Stops a real writing process at random moments, on a real file system, and checks everything
//! that it had acknowledged. The process is this program again, running `writer`.

mod power;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};
use streamlog::*;

const LANES: [&str; 3] = ["a", "b", "c"];
const KEPT: u64 = 300;
const INTERVAL: Durability = Durability::Interval(Duration::from_millis(20));

fn options() -> Options {
    Options::new().block_size(512).segment_size(16 << 10).journal_size(64 << 10)
}

fn value(n: u64) -> String {
    n.to_string().repeat(1 + n as usize % 40)
}

/// Commit `n` of a lane appends entry `n`, delivers it, and acknowledges the one before.
fn commit(store: &Store, lane: &str, n: u64) -> Result<()> {
    store.transaction(|| {
        let group = store.stream(lane).ensure_group("g", Start::Beginning)?;
        let how = Append::new().id(StreamId::new(n, 0)).trim(Trim::max_len(KEPT));
        group.stream().append_with([("value", value(n))], how)?;
        group.consumer("c").read(Read::new())?;
        group.ack([StreamId::new(n - 1, 0)]).map(drop)
    })
}

/// Checks that the lane is exactly as one of its commits left it, and tells which.
fn last_commit(store: &Store, lane: &str) -> Result<u64> {
    let stream = store.stream(lane);
    if !stream.exists()? {
        return Ok(0);
    }
    let (info, group) = (stream.info()?, stream.group("g"));
    let (last, n) = (info.last_id, info.entries_added);
    assert_eq!((last, info.len), (StreamId::new(n, 0), n.min(KEPT)));
    for (entry, n) in stream.range(..)?.rev().zip((1..=n).rev()) {
        let entry = entry?;
        assert_eq!((entry.id().ms(), entry.get_str("value")), (n, Some(&*value(n))));
    }
    assert_eq!((group.info()?.cursor, group.pending_summary()?.bounds), (last, Some((last, last))));
    Ok(n)
}

#[test]
#[ignore = "the other tests run this as their child"]
fn writer() -> Result<()> {
    let Some(dir) = env::var_os("WRITER_DIR") else { return Ok(()) };
    let mode = env::var("WRITER_MODE").unwrap();
    let store = options()
        .durability(if mode == "always" { Durability::Always } else { INTERVAL })
        .map_journal(mode.ends_with("mapped"))
        .open(dir)?;
    let write = |lane: usize| {
        for n in last_commit(&store, LANES[lane])? + 1.. {
            commit(&store, LANES[lane], n)?;
            if mode.starts_with("synced") && n % 20 == 0 {
                store.sync()?;
            } else if mode.starts_with("synced") {
                continue;
            }
            // This fails, and so ends the writer, if the parent has gone.
            println!("\ndone {lane} {n}");
        }
        Ok(())
    };
    thread::scope(|scope| {
        let lanes = [0, 1, 2].map(|lane| scope.spawn(move || write(lane)));
        lanes.into_iter().try_for_each(|lane| lane.join().unwrap())
    })
}

/// Runs a writer for a while, kills it, and returns what it had acknowledged.
fn run_writer(dir: &Path, mode: &str, rng: &mut fastrand::Rng) -> [u64; 3] {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "writer", "--ignored", "--nocapture"])
        .envs([("WRITER_DIR", dir.as_os_str()), ("WRITER_MODE", mode.as_ref())])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut reports = lines.filter_map(|line| {
        let (lane, n) = line.strip_prefix("done ")?.split_once(' ')?;
        Some((lane.parse::<usize>().ok()?, n.parse::<u64>().ok()?))
    });
    // With none, it is stopped while it starts or recovers.
    let wanted = if rng.u8(..4) == 0 {
        0
    } else {
        rng.usize(1..if mode.starts_with("synced") { 40 } else { 600 })
    };
    let early: Vec<_> = reports.by_ref().take(wanted).collect();
    assert_eq!(early.len(), wanted, "the writer failed");
    if wanted > 0 {
        assert!(matches!(Store::open(dir), Err(Error::Locked { .. })));
    }
    thread::sleep(Duration::from_micros(rng.u64(..8000)));
    child.kill().unwrap();
    child.wait().unwrap();
    let mut acknowledged = [0; 3];
    early
        .into_iter()
        .chain(reports)
        .for_each(|(lane, n)| acknowledged[lane] = n.max(acknowledged[lane]));
    acknowledged
}

/// Checks the store against all that has been acknowledged, which `known` keeps across rounds.
fn check(dir: &Path, known: &mut [u64; 3], acknowledged: [u64; 3], opens: bool) -> Result<()> {
    known.iter_mut().zip(acknowledged).for_each(|(known, n)| *known = n.max(*known));
    match verify(dir) {
        Err(Error::NotAStore { .. }) if *known == [0; 3] => {}
        report => assert_eq!(report?.findings, []),
    }
    if opens {
        let store = options().open(dir)?;
        for (lane, known) in LANES.into_iter().zip(known) {
            let found = last_commit(&store, lane)?;
            assert!(
                found >= *known,
                "lane {lane} is at commit {found}, but {known} was acknowledged"
            );
            *known = found;
        }
    }
    Ok(())
}

#[test]
fn a_killed_process_loses_nothing_that_it_acknowledged() -> Result<()> {
    const ROUNDS: u64 = 20;
    for mode in ["always", "interval", "mapped"] {
        let (dir, mut rng, mut known) =
            (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1), [0; 3]);
        for round in 1..=ROUNDS {
            let acknowledged = run_writer(dir.path(), mode, &mut rng);
            // In the other rounds it is the next writer that recovers.
            check(dir.path(), &mut known, acknowledged, round % 2 == 0)?;
        }
        assert!(known.iter().sum::<u64>() > 3 * KEPT);
    }
    Ok(())
}
