//! How the time of each command grows when the store has ten times as much of something. All of
//! these commands have a small result, so it should hardly grow at all.

use crate::Result;
use crate::isolation::seconds;
use crate::launch::Setup;
use crate::report::Samples;
use crate::resp::Client;
use std::fs;

/// How often each command is run. Stream `s` has at least this many entries, pending for `c` of `g`.
const RUNS: usize = 100;
/// Commands that take no longer than this, in microseconds, are left out of the report.
const QUICK: f64 = 25.0;

/// `#` counts the runs from 1, so `#-0` is an ID.
const COMMANDS: &[&str] = &[
    "XLEN s",
    "XRANGE s (#-0 (#-1",
    "XREAD STREAMS s $",
    "XINFO GROUPS quiet",
    "XPENDING s g #-0 + 1",
    "XPENDING s g - + 1 c",
    "XPENDING s g IDLE 3600000 - + 1",
    "XPENDING s g IDLE 3600000 - + 1 c",
    "XREADGROUP GROUP g c COUNT 1 STREAMS s >",
    "XREADGROUP GROUP g new# COUNT 1 STREAMS s 0",
    "XREADGROUP GROUP g c COUNT 1 CLAIM 3600000 STREAMS s >",
    "XAUTOCLAIM s g d 3600000 0 COUNT 1",
    "XAUTOCLAIM s g c 0 #-0 COUNT 1 JUSTID",
    "XCLAIM s g c 0 #-0 JUSTID",
    "XNACK s g FAIL IDS 1 #-0",
    "XTRIM s MAXLEN 0 ACKED",
    "XTRIM s MINID 1",
    "XTRIM s MAXLEN ~ 100000000",
    "XGROUP CREATECONSUMER s g more#",
    "XGROUP DELCONSUMER s g more#",
    "XGROUP CREATE s more# $",
    "XGROUP SETID s more# $",
    "XGROUP DESTROY s more#",
    "XSETID s 99999999-#",
    "XADD s * f v",
    "XADD s IDMP p k# * f v",
    "XADD s MAXLEN ~ 100000000 * f v",
    "XADD new# * f v",
    "EXPIRE new# 1000",
    "RENAME new# renamed#",
    "DEL renamed# other",
    "EXISTS s other",
    "TYPE s",
    "TTL s",
    "DBSIZE",
    "SCAN 0 COUNT 1",
    "MEMORY USAGE s",
    "INFO",
    "XDELEX s ACKED IDS 1 #-0",
    "XACKDEL s g ACKED IDS 1 #-0",
    "XACK s g #-0",
    "XDELEX s DELREF IDS 1 #-0",
    "XDEL s 1#-0",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Of {
    Streams,
    Groups,
    Consumers,
    Pending,
    EntryBytes,
}

fn prepare(client: &mut Client, of: Of, scale: usize) -> Result<()> {
    let size = |what: Of, n: usize, least: usize| if of == what { n * scale } else { least };
    let (entries, value) =
        (size(Of::Pending, 30_000, 2 * RUNS), "v".repeat(size(Of::EntryBytes, 50_000, 1)));
    let consumers = size(Of::Consumers, 10_000, 0);
    client.call_many(2, |i| format!("XGROUP CREATE {} g 0 MKSTREAM", ["s", "quiet"][i]))?;
    client.call_many(entries + consumers, |i| format!("XADD s {}-0 f {value}", i + 1))?;
    (0..entries / RUNS).try_for_each(|_| client.read_as_group(RUNS).map(drop))?;
    client.call_many(consumers, |i| format!("XREADGROUP GROUP g c{i} COUNT 1 STREAMS s >"))?;
    client.call_many(size(Of::Groups, 1000, 0), |i| format!("XGROUP CREATE s g{i} $"))?;
    client.call_many(size(Of::Streams, 20_000, 0), |i| format!("XADD s{i} * f v"))?;
    client.call_many(size(Of::Streams, 20_000, 0), |i| format!("EXPIRE s{i} 1000"))
}

/// The microseconds that each command takes.
fn measure(setup: &Setup, of: Of, scale: usize) -> Result<Vec<f64>> {
    fs::remove_dir_all(setup.dir).and_then(|()| fs::create_dir(setup.dir))?;
    let (_server, mut client) = setup.start()?;
    prepare(&mut client, of, scale)?;
    let mut run = |command: &str| {
        seconds(|| client.call_many(RUNS, |i| command.replace('#', &(i + 1).to_string())))
    };
    COMMANDS.iter().map(|command| Ok(run(command)? * 1e6 / RUNS as f64)).collect()
}

/// The commands that take three times as long or more, with their microseconds at the larger size.
pub fn growth(setup: &Setup, of: Of) -> Result<Samples> {
    let (small, large) = (measure(setup, of, 1)?, measure(setup, of, 10)?);
    let times = COMMANDS.iter().zip(small).zip(large);
    let grown = times.filter(|((_, small), large)| *large > QUICK && *large >= 3.0 * small);
    let mut samples = Vec::from_iter(grown.map(|((command, _), large)| (*command, large)));
    samples.push(("commands that grow", samples.len() as f64));
    Ok(samples)
}
