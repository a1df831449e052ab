//! Reads the pending entries of many groups at once, with their exact times of delivery.

use crate::opening::Result;
use crate::remote::connection::Connection;
use crate::remote::outline::{GroupOutline, clock};
use crate::remote::reply::Reply;
use redis::cmd;
use std::collections::{HashMap, VecDeque};
use std::io;
use streamlog::{Name, PendingEntry, StreamId, Timestamp};

const PAGE_ENTRIES: u64 = 10_000;
const ROUND_ENTRIES: u64 = 50_000;

struct List<'a> {
    key: &'a Name,
    group: &'a GroupOutline,
    entries: Result<Vec<PendingEntry>>,
}

impl List<'_> {
    /// More than are expected, so that a short page shows the end.
    fn count(&self) -> u64 {
        PAGE_ENTRIES.min(self.group.pending.saturating_add(100))
    }

    /// A page starts with the last entry of the one before.
    fn last(&self) -> Option<&PendingEntry> {
        self.entries.as_ref().ok()?.last()
    }

    /// XPENDING gives idle times, but not the millisecond from which they count. An entry whose
    /// time of delivery is known tells that, unless it has been delivered again since.
    fn start_of(&self, rows: &[(PendingEntry, u64)], time: Reply) -> u64 {
        // Without TIME the two clocks can differ.
        let slack = if matches!(time, Reply::Error(_)) { 5000 } else { 100 };
        let about = clock(time).as_millis();
        let firsts = self.group.consumers.iter().filter_map(|consumer| consumer.first_pending);
        let known = HashMap::<_, _>::from_iter(
            firsts.chain(self.last().map(|last| (last.id, last.delivered_at))),
        );
        let owned = rows.iter().filter(|(entry, _)| entry.consumer.is_some());
        let mut starts =
            owned.filter_map(|(entry, idle)| known.get(&entry.id)?.as_millis().checked_add(*idle));
        starts.find(|start| start.abs_diff(about) <= slack).unwrap_or(about)
    }

    /// Tells whether there may be more.
    fn add(&mut self, time: Reply, page: Reply) -> bool {
        let rows = match if page.is_gone() { Ok(Vec::new()) } else { page.each(parse) } {
            Ok(rows) => rows,
            Err(error) => {
                self.entries = Err(error);
                return false;
            }
        };
        let (now, before) = (self.start_of(&rows, time), self.last().map(|last| last.id));
        let is_full = rows.len() as u64 >= self.count();
        let timed = rows.into_iter().filter(|(entry, _)| Some(entry.id) > before).map(
            |(mut entry, idle)| {
                entry.delivered_at = Timestamp::from_millis(now.saturating_sub(idle));
                entry
            },
        );
        if let Ok(entries) = &mut self.entries {
            entries.extend(timed);
        }
        is_full && self.last().map(|last| last.id) > before
    }
}

/// With its idle time.
fn parse(row: Reply) -> Result<(PendingEntry, u64)> {
    let [id, owner, idle, deliveries] = row.items()?;
    let (owner, idle) = (owner.name()?, idle.integer()?);
    // A released entry has no owner, and is idle for -1.
    let owner = (idle >= 0 || !owner.is_empty()).then_some(owner);
    Ok((
        PendingEntry::new(id.id()?, owner, Timestamp::default(), deliveries.count()?),
        idle.max(0).unsigned_abs(),
    ))
}

/// A list for each group, which comes with its stream's name.
pub fn read_all<'a>(
    connection: &mut Connection,
    groups: impl Iterator<Item = (&'a Name, &'a GroupOutline)>,
) -> io::Result<Vec<Result<Vec<PendingEntry>>>> {
    let mut lists =
        Vec::from_iter(groups.map(|(key, group)| List { key, group, entries: Ok(Vec::new()) }));
    let mut queue = VecDeque::from_iter((0..lists.len()).filter(|at| lists[*at].group.pending > 0));
    while !queue.is_empty() {
        let (mut round, mut expected) = (Vec::new(), 0);
        while let Some(at) = queue.pop_front_if(|_| expected < ROUND_ENTRIES) {
            let list = &lists[*round.push_mut(at)];
            let first = list.last().map_or(StreamId::MIN, |last| last.id).to_string();
            connection.send(&cmd("TIME"))?;
            connection.send(
                cmd("XPENDING")
                    .arg(&list.key[..])
                    .arg(&list.group.name[..])
                    .arg(first)
                    .arg("+")
                    .arg(list.count()),
            )?;
            expected += list.count().min(list.group.pending);
        }
        for at in round {
            if lists[at].add(connection.receive()?, connection.receive()?) {
                queue.push_back(at);
            }
        }
    }
    Ok(lists.into_iter().map(|list| list.entries).collect())
}
