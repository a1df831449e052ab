//! Writes what has been saved into a new store.

use crate::api::store::Store;
use crate::command::Txn;
use crate::engine::Host;
use crate::format::bodies::BodyWriter;
use crate::format::effect::{Effect, StreamCounters};
use crate::fs::copying;
use crate::state::entry::Entry;
use crate::state::stream::Stream;
use crate::types::fault::fault_point;
use crate::types::numbers::{MAX_NUMBER, StreamNo};
use crate::types::{Durability, Options, Result, StreamId};
use std::time::Duration;

const COMMIT_BYTES: usize = 1 << 20;
const COMMIT_EFFECTS: usize = 1000;

pub(super) struct NewStore {
    store: Store,
    /// The one that has been begun.
    stream: StreamNo,
    ids: Vec<StreamId>,
    bodies: BodyWriter,
    /// They are set last, since a stream whose time has passed goes with the next commit.
    expiries: Vec<(StreamNo, Effect<'static>)>,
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
        Ok(Self {
            store,
            stream: StreamNo(0),
            ids: Vec::new(),
            bodies: BodyWriter::new(),
            expiries: Vec::new(),
        })
    }

    /// Begins a stream. It keeps its number, which feeds refer to, so streams must come in order.
    pub fn begin_stream(&mut self, stream: &Stream) -> Result<()> {
        self.stream = self.commit(|txn| {
            let no = number_from(txn, stream.no);
            match stream.schedule() {
                Some(schedule) => txn.emit(no, &Effect::CreateSchedule { owner: schedule.owner }),
                None => txn.emit(no, &Effect::Create { name: &stream.name }),
            }
            Ok(no)
        })?;
        Ok(())
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        if self.bodies.len() + entry.body().values.len() > COMMIT_BYTES {
            self.commit_entries()?;
        }
        self.bodies.push(entry.body());
        self.ids.push(entry.id());
        Ok(())
    }

    fn commit_entries(&mut self) -> Result<()> {
        let (ids, bodies) =
            (std::mem::take(&mut self.ids), std::mem::replace(&mut self.bodies, BodyWriter::new()));
        self.commit(|txn| {
            if let Some(stream) = txn.numbered(self.stream).filter(|_| !ids.is_empty()) {
                txn.append(stream.no, stream.live.end(), &ids, &bodies);
            }
            Ok(())
        })
    }

    /// Ends a stream whose entries have been pushed, and gives it all else that `stream` has.
    pub fn finish_stream(&mut self, stream: &Stream, counters: StreamCounters) -> Result<()> {
        self.commit_entries()?;
        self.expiries.extend(
            stream.expires_at().map(|at| (self.stream, Effect::SetExpiry { at: Some(at) })),
        );
        let mut effects =
            [Effect::SetCounters(counters)].into_iter().chain(stream.effects().filter(|effect| {
                !matches!(effect, Effect::CreateSchedule { .. } | Effect::SetExpiry { .. })
            }));
        while let some @ [_, ..] = &effects.by_ref().take(COMMIT_EFFECTS).collect::<Vec<_>>()[..] {
            self.commit(|txn: &mut Txn<'_>| {
                some.iter().for_each(|effect| txn.emit(self.stream, effect));
                Ok(())
            })?;
        }
        Ok(())
    }

    fn commit<T>(&self, mut command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.store.engine().scheduler().backpressure().run_append(&mut command)
    }

    /// The numbers up to `highest` are never given out again.
    pub fn finish(self, highest: StreamNo) -> Result<()> {
        self.commit(|txn| {
            let no = number_from(txn, highest);
            let free =
                (0_u64..).map(|n| n.to_string()).find(|name| txn.stream(name.as_bytes()).is_none());
            if let Some(name) = free.filter(|_| no == highest) {
                txn.emit(no, &Effect::Create { name: name.as_bytes() });
                txn.emit(no, &Effect::Delete);
            }
            Ok(())
        })?;
        for some in self.expiries.chunks(COMMIT_EFFECTS) {
            self.commit(|txn| {
                some.iter().for_each(|(no, effect)| txn.emit(*no, effect));
                Ok(())
            })?;
        }
        // Close first: the marker may go only once everything is durable.
        fault_point!(CopyCloseFirst, self.store.close()?);
        copying::finish(self.store.engine().dir())
    }
}

/// `wanted`, unless that is taken, or is so high that only damage can have made it.
fn number_from(txn: &Txn<'_>, wanted: StreamNo) -> StreamNo {
    let next = txn.next_stream();
    if wanted.0 < MAX_NUMBER / 2 { wanted.max(next) } else { next }
}
