//! Writes what has been saved into a new store.

use crate::api::store::Store;
use crate::command::append::{self, NewIds};
use crate::command::{Txn, names};
use crate::engine::Host;
use crate::format::bodies::BodyWriter;
use crate::format::effect::{Effect, StreamCounters};
use crate::fs::copying;
use crate::state::entry::Entry;
use crate::state::stream::Stream;
use crate::types::fault::fault_point;
use crate::types::{Durability, Name, Options, Result};
use std::time::Duration;

const COMMIT_BYTES: usize = 1 << 20;
const COMMIT_EFFECTS: usize = 1000;

pub(super) struct NewStore {
    store: Store,
    ids: NewIds,
    bodies: BodyWriter,
}

impl NewStore {
    /// The directory must be missing or empty. It is no store until it is [finished](Self::finish).
    pub fn create(host: Host) -> Result<Self> {
        copying::begin(&host.dir)?;
        let options = Options::new().durability(Durability::Interval(Duration::MAX));
        let store = Store::open_on(
            Host { is_copying: true, ..host },
            options.max_commit_size(1 << 30).enforce_retention(false),
        )?;
        Ok(Self { store, ids: NewIds::default(), bodies: BodyWriter::new() })
    }

    pub fn push(&mut self, name: &Name, entry: &Entry) -> Result<()> {
        if self.bodies.len() + entry.body().values.len() > COMMIT_BYTES {
            self.commit_entries(name)?;
        }
        self.bodies.push(entry.body());
        self.ids.push(entry.id().into());
        Ok(())
    }

    fn commit_entries(&mut self, name: &Name) -> Result<()> {
        let (ids, bodies) =
            (std::mem::take(&mut self.ids), std::mem::replace(&mut self.bodies, BodyWriter::new()));
        self.commit(|txn| append::append_many(txn, name, &ids, &bodies).map(drop))
    }

    /// Ends a stream whose entries have been pushed, and gives it all else that `stream` has.
    pub fn finish_stream(&mut self, stream: &Stream, counters: StreamCounters) -> Result<()> {
        self.commit_entries(&stream.name)?;
        self.commit(|txn| names::create(txn, &stream.name))?;
        let mut effects = [Effect::SetCounters(counters)].into_iter().chain(stream.effects());
        while let some @ [_, ..] = &effects.by_ref().take(COMMIT_EFFECTS).collect::<Vec<_>>()[..] {
            self.commit(|txn: &mut Txn<'_>| {
                let no = txn.existing(&stream.name)?.no;
                some.iter().for_each(|effect| txn.emit(no, effect));
                Ok(())
            })?;
        }
        Ok(())
    }

    fn commit<T>(&self, mut command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.store.engine().scheduler().backpressure().run_append(&mut command)
    }

    pub fn finish(self) -> Result<()> {
        // Close first: the marker may go only once everything is durable.
        fault_point!(CopyCloseFirst, self.store.close()?);
        copying::finish(self.store.engine().dir())
    }
}
