//! The commands that build a stream on a server, under a name that no client uses.

use super::pipeline::Pipeline;
use super::snapshot::{GroupSnapshot, Snapshot};
use crate::opening::Result;
use indicatif::ProgressBar;
use redis::{Cmd, cmd};
use std::collections::BTreeSet;
use std::io;
use streamlog::{PendingEntry, Range, StreamId};

/// The most IDs in one command.
const IDS: usize = 1000;

/// Redis takes no larger number.
fn clamped(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn texts(ids: impl IntoIterator<Item = StreamId>) -> Vec<String> {
    ids.into_iter().map(|id| id.to_string()).collect()
}

pub struct Draft<'a, 'c> {
    pub key: &'a [u8],
    pub out: &'a mut Pipeline<'c>,
    /// Whether the server has the counters of Redis 7.
    pub has_counters: bool,
}

impl Draft<'_, '_> {
    fn command(&self, name: &str) -> Cmd {
        cmd(name).arg(self.key).take()
    }

    fn about_group(&self, what: &str, group: &[u8]) -> Cmd {
        cmd("XGROUP").arg(what).arg(self.key).arg(group).take()
    }

    pub fn build(&mut self, stream: &Snapshot, entries: Range, bar: &ProgressBar) -> Result<()> {
        self.out.send(&self.command("DEL"))?;
        // No other command makes an empty stream.
        self.out.send(self.about_group("CREATE", b"").arg(0).arg("MKSTREAM"))?;
        self.out.send(&self.about_group("DESTROY", b""))?;
        let (first, stand_ins) = self.add_entries(stream, entries, bar)?;
        if self.out.has_failed() {
            return Ok(());
        }
        if self.has_counters {
            // Entries-read is capped at entries-added, which can be below it.
            self.out.send(
                self.command("XSETID")
                    .arg(StreamId::MAX.to_string())
                    .arg("ENTRIESADDED")
                    .arg(i64::MAX),
            )?;
        }
        stream.groups.iter().try_for_each(|group| self.add_group(group))?;
        self.remove_stand_ins(first, &stand_ins)?;
        self.set_counters(stream, &stand_ins)?;
        let (seconds, keys) = stream.idempotency;
        Ok(self.out.offer(
            self.command("XCFGSET").arg("IDMP-DURATION").arg(seconds).arg("IDMP-MAXSIZE").arg(keys),
        )?)
    }

    /// Only an ID that has an entry can be claimed, so a pending one without gets a stand-in.
    /// Returns the ID of the first true entry, and those of the stand-ins.
    fn add_entries(
        &mut self,
        stream: &Snapshot,
        mut entries: Range,
        bar: &ProgressBar,
    ) -> Result<(Option<StreamId>, Vec<StreamId>)> {
        let pending = stream.groups.iter().flat_map(|group| &group.pending).map(|entry| entry.id);
        let mut pending = BTreeSet::from_iter(pending).into_iter().peekable();
        let (mut first, mut stand_ins) = (None, Vec::new());
        while !self.out.has_failed() {
            let entry = entries.next_ref()?;
            while let Some(id) = pending.next_if(|id| entry.is_none_or(|entry| *id < entry.id())) {
                self.out.send(
                    self.command("XADD").arg(stand_ins.push_mut(id).to_string()).arg("").arg(""),
                )?;
            }
            let Some(entry) = entry else { break };
            pending.next_if_eq(&entry.id());
            first.get_or_insert(entry.id());
            let mut add = self.command("XADD");
            add.arg(entry.id().to_string());
            entry.fields().for_each(|(name, value)| _ = add.arg(name).arg(value));
            self.out.send(&add)?;
            bar.inc(1);
        }
        Ok((first, stand_ins))
    }

    fn add_group(
        &mut self,
        GroupSnapshot { info, consumers, pending }: &GroupSnapshot,
    ) -> io::Result<()> {
        let read = info
            .entries_read
            .filter(|_| self.has_counters)
            .map(|read| ("ENTRIESREAD", clamped(read)));
        self.out
            .send(self.about_group("CREATE", &info.name).arg(info.cursor.to_string()).arg(read))?;
        for consumer in consumers {
            self.out.send(self.about_group("CREATECONSUMER", &info.name).arg(&consumer[..]))?;
        }
        let is_alike = |a: &PendingEntry, b: &PendingEntry| {
            (&a.consumer, a.delivered_at, a.deliveries)
                == (&b.consumer, b.delivered_at, b.deliveries)
        };
        for run in pending.chunk_by(is_alike).flat_map(|run| run.chunks(IDS)) {
            let (ids, model) = (texts(run.iter().map(|entry| entry.id)), &run[0]);
            let mut command =
                self.command(if model.consumer.is_some() { "XCLAIM" } else { "XNACK" });
            command.arg(&info.name[..]);
            match &model.consumer {
                Some(owner) => command
                    .arg(&owner[..])
                    .arg(0)
                    .arg(ids)
                    .arg("JUSTID")
                    .arg("TIME")
                    .arg(clamped(model.delivered_at.as_millis())),
                None => command.arg("FAIL").arg("IDS").arg(ids.len()).arg(ids),
            };
            self.out.send(command.arg("RETRYCOUNT").arg(clamped(model.deliveries)).arg("FORCE"))?;
        }
        Ok(())
    }

    /// By a trim where that will do, since no command resets the max-deleted ID.
    fn remove_stand_ins(
        &mut self,
        first: Option<StreamId>,
        stand_ins: &[StreamId],
    ) -> io::Result<()> {
        let (leading, later) = stand_ins
            .split_at(stand_ins.partition_point(|id| first.is_none_or(|first| *id < first)));
        if !leading.is_empty() {
            let limit = first.map_or(("MAXLEN", "0".into()), |first| ("MINID", first.to_string()));
            self.out.send(self.command("XTRIM").arg(limit))?;
        }
        later
            .chunks(IDS)
            .try_for_each(|ids| self.out.send(self.command("XDEL").arg(texts(ids.iter().copied()))))
    }

    fn set_counters(&mut self, stream: &Snapshot, stand_ins: &[StreamId]) -> io::Result<()> {
        // The last ID cannot go below a stand-in that was deleted, until the max-deleted ID has.
        let highest = stand_ins.last().copied().filter(|id| *id > stream.last_id);
        for last_id in highest.into_iter().chain([stream.last_id]) {
            let mut set = self.command("XSETID");
            set.arg(last_id.to_string());
            if self.has_counters {
                set.arg("ENTRIESADDED").arg(clamped(stream.entries_added));
                set.arg("MAXDELETEDID").arg(stream.max_deleted_id.to_string());
            }
            self.out.send(&set)?;
        }
        Ok(())
    }
}
