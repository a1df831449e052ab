//! Moves a backup from the leader to a node that the log no longer reaches, a few chunks at a time.

use super::connection::Connection;
use super::machine::{Raft, SnapshotData};
use super::message::{Request, Response};
use super::shared::{Shared, Target};
use super::types::{Position, Vote};
use crate::checkpoint::transfer;
use crate::types::Error;
use openraft::Snapshot;
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::spawn_blocking;

const CHUNK: usize = 1 << 20;
const CHUNKS_IN_MEMORY: usize = 4;
/// Each try costs the leader a checkpoint.
const RETRY_DELAY: Duration = Duration::from_secs(1);

struct ChunkWriter(mpsc::Sender<Vec<u8>>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.0.blocking_send(chunk.into()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader(mpsc::Receiver<Vec<u8>>, Cursor<Vec<u8>>);

impl Read for ChunkReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            self.1 = Cursor::new(self.0.blocking_recv().unwrap_or_default());
        }
        self.1.read(into)
    }
}

/// Returns the vote with which the node has installed it.
pub(super) async fn send(
    shared: &Shared,
    to: &Target,
    (vote, position): (Vote, Position),
) -> io::Result<Vote> {
    let mut connection = shared.connect(to).await?;
    connection.send(&Request::Snapshot(vote, position)).await?;
    connection.response().await?;
    tracing::info!(node = to.id.0, "sending a snapshot");
    let sent = send_store(shared, &mut connection).await;
    if let Err(error) = &sent {
        tracing::warn!(node = to.id.0, %error, "cannot send a snapshot");
        tokio::time::sleep(RETRY_DELAY).await;
    }
    sent
}

async fn send_store(shared: &Shared, connection: &mut Connection) -> io::Result<Vote> {
    let (store, (out, mut chunks)) = (shared.local.now().store, mpsc::channel(CHUNKS_IN_MEMORY));
    let backup = spawn_blocking(move || {
        let (engine, mut out) = (store.engine(), BufWriter::with_capacity(CHUNK, ChunkWriter(out)));
        let maintenance = engine.scheduler().maintenance();
        maintenance.backup(engine.commits(), engine.dir(), |backup| backup.send(&mut out))
    });
    while let Some(chunk) = chunks.recv().await {
        connection.send_frame(|out| out.extend(chunk)).await?;
    }
    match backup.await? {
        damaged @ Err(Error::Corrupt { .. }) => shared.ending.if_failed(damaged)?,
        made => made.map_err(io::Error::other)?,
    }
    connection.send_frame(|_| {}).await?;
    match connection.response().await? {
        Response::Voted(vote) => Ok(vote),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Takes one snapshot at a time. A new one ends the one before, whose sender may be gone.
#[derive(Default)]
pub(super) struct Receiver {
    turn: Mutex<()>,
    is_superseded: Notify,
}

impl Receiver {
    /// The caller must not drop this before its end, since its thread would go on without the turn.
    pub async fn receive(
        &self,
        (shared, raft): (&Shared, &Raft),
        connection: &mut Connection,
        (vote, position): (Vote, Position),
    ) -> io::Result<Response> {
        self.is_superseded.notify_waiters();
        let _turn = self.turn.lock().await;
        let (local, (out, chunks)) = (Arc::clone(&shared.local), mpsc::channel(CHUNKS_IN_MEMORY));
        let stored = spawn_blocking(move || {
            let input = &mut ChunkReader(chunks, Cursor::default());
            let stored = transfer::receive(input, &local.incoming()?, &local.options);
            // A part of a copy would keep the disk full.
            stored.inspect_err(|_| drop(local.incoming()))
        });
        let pass_on = async move {
            connection.send(&Response::Done).await?;
            while let chunk = connection.receive_frame().await?
                && !chunk.is_empty()
                && out.send(chunk).await.is_ok()
            {}
            io::Result::Ok(())
        };
        let received = tokio::select! {
            received = pass_on => received,
            () = self.is_superseded.notified() => Err(io::Error::other("another has begun")),
        };
        let stored = stored.await?.map_err(io::Error::other);
        received
            .and(stored)
            .inspect_err(|error| tracing::warn!(%error, "cannot take a snapshot"))?;
        let snapshot =
            Snapshot { meta: position.meta(), snapshot: SnapshotData { position, source: None } };
        let installed =
            raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)?;
        // It is left if the node has not needed it after all.
        let local = Arc::clone(&shared.local);
        spawn_blocking(move || local.incoming()).await?.map_err(io::Error::other)?;
        tracing::info!(commit = shared.local.now().seq().0, "caught up from a snapshot");
        Ok(Response::Voted(installed.vote))
    }
}
