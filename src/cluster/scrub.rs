//! Finds damage to a node's files. A follower reads no segment, so it would otherwise learn of it only
//! as the leader.

use super::local::Serving;
use super::shared::Shared;
use crate::segments::access::Access;
use crate::types::numbers::FileNo;
use crate::types::{Error, Result};
use std::io;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// The store's files cannot be replaced or unlinked during one step.
const STEP_BYTES: u64 = 16 << 20;
const STEP_FILES: usize = 256;
/// It rests this many times as long as it has read.
const REST: u32 = 9;
const PASS_PAUSE: Duration = Duration::from_secs(24 * 3600);
const WATCH_PAUSE: Duration = Duration::from_millis(20);

/// Checks the next few segments after `done`. Returns the last of them, if there was one.
fn step(Serving { store, .. }: &Serving, done: FileNo) -> Result<Option<FileNo>> {
    let engine = store.engine();
    let _open = engine.reader().directory_lock()?;
    let contents = engine.commits().with_contents(|contents| contents.clone())?;
    let mut files = Vec::from_iter(contents.live_files().filter(|file| file.id().no > done));
    files.sort_unstable_by_key(|file| file.id().no);
    let (mut last, mut bytes) = (None, 0);
    for file in files.into_iter().take(STEP_FILES) {
        if !engine.dir().is_cold(file.id().no) {
            file.check(engine.dir(), &contents.state)?;
        }
        (last, bytes) = (Some(file.id().no), bytes + file.len().0);
        if bytes >= STEP_BYTES {
            break;
        }
    }
    Ok(last)
}

/// Reads all segments at the start, and then once a day. Returns only with damage.
pub(super) async fn run(shared: &Shared) -> io::Result<()> {
    let mut done = FileNo(0);
    loop {
        let (now, start) = (shared.local.now(), Instant::now());
        let (next, pause) = match spawn_blocking(move || step(&now, done)).await? {
            Ok(Some(last)) => (last, start.elapsed() * REST),
            Ok(None) => (FileNo(0), PASS_PAUSE),
            Err(damaged @ Error::Corrupt { .. }) => return shared.ending.if_failed(Err(damaged)),
            // The store is being opened again, or the process is out of descriptors.
            Err(_) => (done, Duration::from_secs(1)),
        };
        done = next;
        sleep(pause).await;
    }
}

/// Returns once a read has met damage, or a write has failed.
pub(super) async fn watch(shared: &Shared) -> io::Result<()> {
    loop {
        for store in [&shared.local.now().store, &shared.log.disk().store] {
            let failure = store
                .engine()
                .journal()
                .check()
                .err()
                .filter(|error| !matches!(error, Error::Closed));
            shared.ending.if_failed(
                store.engine().reader().damage.first().or(failure).map_or(Ok(()), Err),
            )?;
        }
        sleep(WATCH_PAUSE).await;
    }
}
