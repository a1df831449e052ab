//! Reads ranges of many streams at once, in rounds that each take one round trip.
//!
//! A server takes a count, so sizes are guessed from what has been seen. Replies are handed on in
//! parts as they arrive, which bounds the memory here even where the guess is wrong.

use crate::opening::Result;
use crate::remote::connection::Connection;
use crate::remote::outline::Row;
use crate::remote::reply::Head;
use redis::{Cmd, cmd};
use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use streamlog::{Name, StreamId};

const ROUND_BYTES: u64 = 8 << 20;
const PART_BYTES: u64 = 1 << 20;
/// A server does nothing else while it makes a page.
const PAGE_ENTRIES: u64 = 10_000;
/// What an ID, a name or a value takes beside its bytes.
const OVERHEAD: u64 = 24;

pub struct Pager {
    key: Name,
    ids: RangeInclusive<StreamId>,
    is_newest_first: bool,
    /// What the whole stream suggests, and what the last page did.
    entry_bytes: [u64; 2],
    /// It starts low and grows, while the guess is still poor.
    most: u64,
}

impl Pager {
    /// For a stream of `len` entries that take `bytes` in the server's memory.
    pub fn new(key: &Name, ids: RangeInclusive<StreamId>, len: u64, bytes: Option<u64>) -> Self {
        let entry_bytes = [bytes.unwrap_or(0) / len.max(1), 0];
        let most = len.saturating_add(1).min(if bytes.is_some() { 256 } else { 16 });
        Self { key: key.clone(), ids, is_newest_first: false, entry_bytes, most }
    }

    /// The first page has one entry, which is often all that is wanted.
    pub fn newest_first(self) -> Self {
        Self { is_newest_first: true, most: 1, ..self }
    }

    fn entry_bytes(&self) -> u64 {
        self.entry_bytes[0].max(self.entry_bytes[1]).max(4 * OVERHEAD)
    }

    fn count(&self) -> u64 {
        (ROUND_BYTES / self.entry_bytes()).clamp(1, self.most)
    }

    fn request(&self) -> Cmd {
        let [low, high] = [self.ids.start(), self.ids.end()].map(StreamId::to_string);
        let (name, ends) =
            if self.is_newest_first { ("XREVRANGE", [high, low]) } else { ("XRANGE", [low, high]) };
        cmd(name).arg(&self.key[..]).arg(&ends).arg("COUNT").arg(self.count()).take()
    }

    /// Takes the entry's ID, and all before it, off what is left to read.
    fn pass(&mut self, row: Row) -> Result<Row> {
        if !self.ids.contains(&row.id) {
            return Err(format!("the server gave entry {} out of order", row.id).into());
        }
        let rest = match self.is_newest_first {
            true => row.id.predecessor().map(|high| *self.ids.start()..=high),
            false => row.id.successor().map(|low| low..=*self.ids.end()),
        };
        self.ids = rest.unwrap_or(StreamId::MAX..=StreamId::MIN);
        Ok(row)
    }

    /// Reads all of the reply whatever happens, and tells whether another page is wanted.
    fn receive(
        &mut self,
        connection: &mut Connection,
        mut take: impl FnMut(Result<Vec<Row>>) -> Result<ControlFlow<()>>,
    ) -> Result<bool> {
        let len = match connection.receive_head()? {
            Head::List(len) => len,
            Head::Whole(reply) if reply.is_gone() => return Ok(false),
            Head::Whole(reply) => return take(reply.each(Row::parse)).map(|_| false),
        };
        let (mut part, mut bytes, mut handed_on, mut is_wanted) = (Vec::new(), 0, 0, true);
        for left in (0..len).rev() {
            let row = connection.receive()?;
            if !is_wanted {
                continue;
            }
            match Row::parse(row).and_then(|row| self.pass(row)) {
                Ok(row) => {
                    bytes += part
                        .push_mut(row)
                        .words
                        .iter()
                        .fold(OVERHEAD, |sum, word| sum + word.len() as u64 + OVERHEAD)
                }
                Err(error) => is_wanted = take(Err(error)).map(|_| false)?,
            }
            if is_wanted && (left == 0 || bytes - handed_on >= PART_BYTES) {
                (is_wanted, handed_on) =
                    (take(Ok(std::mem::take(&mut part)))?.is_continue(), bytes);
            }
        }
        let is_full = len >= self.count();
        (self.entry_bytes[1], self.most) = (bytes / len.max(1), PAGE_ENTRIES.min(len.max(1) * 32));
        Ok(is_wanted && is_full && !self.ids.is_empty())
    }
}

/// Calls `take` with a pager's number and some of its entries, or with why it cannot go on. An
/// error of `take` ends them all.
pub fn read_all(
    connection: &mut Connection,
    pagers: impl IntoIterator<Item = (usize, Pager)>,
    mut take: impl FnMut(usize, Result<Vec<Row>>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut queue =
        VecDeque::from_iter(pagers.into_iter().filter(|(_, pager)| !pager.ids.is_empty()));
    while !queue.is_empty() {
        let (mut round, mut bytes) = (Vec::new(), 0u64);
        while let Some((number, pager)) = queue.pop_front_if(|_| bytes < ROUND_BYTES) {
            connection.send(&pager.request())?;
            bytes = bytes.saturating_add(pager.count() * pager.entry_bytes());
            round.push((number, pager));
        }
        for (number, mut pager) in round {
            if pager.receive(connection, |rows| take(number, rows))? {
                // A stream is finished before others begin, so that its blocks are large.
                queue.push_front((number, pager));
            }
        }
    }
    Ok(())
}
