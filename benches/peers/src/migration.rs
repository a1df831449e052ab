//! How fast `streamlog import-redis` copies from a server that is 20 ms away.

use crate::launch::Setup;
use crate::report::Samples;
use crate::{Result, entry};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

const ONE_WAY: Duration = Duration::from_millis(10);
/// How many reads of 64 KiB can be on their way in one direction, as with a window of 4 MiB.
const WINDOW: usize = 64;
const ENTRIES: usize = 1_000_000;

/// Passes bytes on once they have been under way for [`ONE_WAY`].
fn delay(mut from: &TcpStream, mut to: &TcpStream) {
    let (sender, receiver) = mpsc::sync_channel::<(Instant, Vec<u8>)>(WINDOW);
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            while let Ok(len @ 1..) = from.read(&mut bytes)
                && sender.send((Instant::now() + ONE_WAY, bytes[..len].into())).is_ok()
            {
            }
        });
        let _ = receiver.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// The seconds of one whole run, and its most anonymous memory in MiB.
fn import(setup: &Setup, program: &Path, relay: &TcpListener) -> Result<(f64, f64)> {
    let (start, url) = (Instant::now(), format!("redis://{}", relay.local_addr()?));
    let mut command = Command::new(program);
    command.args(["import-redis", &url, "--dir"]).arg(setup.dir.join("copy"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let (near, far) =
        (relay.accept()?.0, TcpStream::connect((Ipv4Addr::LOCALHOST, setup.options.port))?);
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| delay(&near, &far));
        scope.spawn(|| delay(&far, &near));
        let mut most = 0.0;
        while child.try_wait()?.is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
            let kib = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1);
            most = f64::max(most, kib.map_or(Ok(0.0), str::parse)? / 1024.0);
            thread::sleep(Duration::from_millis(10));
        }
        child
            .wait()?
            .success()
            .then_some((start.elapsed().as_secs_f64(), most))
            .ok_or("the import failed".into())
    })
}

/// The server under test is the source, and the one called `streamlog` gives the program. Before
/// the second run, the source gets 1% more entries and trims as many.
pub fn far_import(setup: &Setup, streams: usize) -> Result<Samples> {
    let program = setup.options.servers.iter().find(|(name, _)| name == "streamlog");
    let program = &program.ok_or("this needs --server streamlog=PATH")?.1;
    let (_server, mut client) = setup.start()?;
    let mut add = |entries: std::ops::Range<usize>| -> Result<()> {
        let most = (ENTRIES / streams).to_string();
        for some in Vec::from_iter(entries).chunks(1000) {
            for i in some {
                let key = format!("s{}", i % streams);
                let head = [b"XADD", key.as_bytes(), b"MAXLEN", most.as_bytes(), b"*"];
                client.send(&Vec::from_iter(
                    head.into_iter().chain(entry::parts(setup.corpus.get(*i))),
                ))?;
            }
            some.iter().try_for_each(|_| client.receive().map(drop))?;
        }
        Ok(())
    };
    let relay = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    add(0..ENTRIES)?;
    let (first, heap) = import(setup, program, &relay)?;
    add(ENTRIES..ENTRIES + ENTRIES / 100)?;
    let (second, _) = import(setup, program, &relay)?;
    let copied = streamlog::Store::open(setup.dir.join("copy"))?.stats()?.streams;
    if copied.iter().map(|stream| stream.len).sum::<u64>() != ENTRIES as u64 {
        return Err("the copy has not the source's entries".into());
    }
    Ok(vec![
        ("entries/s", ENTRIES as f64 / first),
        ("MiB of heap", heap),
        ("s for a second run", second),
    ])
}
