//! Finds a shared segment's blocks without its directories, also behind damage.

use super::block::{ANY_ORDINAL, Block};
use super::codec::Reader;
use super::header::FileId;
use super::shared::{DIRECTORY, SharedRow};
use crate::types::numbers::Offset;

pub(crate) enum Item {
    Block(SharedRow),
    /// With the offset at which it ends.
    Directory(Block, Offset),
    /// From this offset to the next item, or to the end, there is none.
    Damaged(Offset),
}

pub(crate) struct SharedScanner<'a> {
    file: FileId,
    /// What is still to be scanned, and where in the file that starts.
    rest: &'a [u8],
    at: Offset,
}

impl<'a> SharedScanner<'a> {
    /// `part` is what `file` has from offset `at` on, where an item starts.
    pub fn new(file: FileId, part: &'a [u8], at: Offset) -> Self {
        Self { file, rest: part, at }
    }

    /// The item that starts here, and its length.
    fn item(&self) -> Option<(Item, usize)> {
        let mut reader = Reader(self.rest);
        let stream = reader.number()?;
        let prefix = self.rest.len() - reader.0.len();
        let (len, _) = Block::peek(reader.0).filter(|(_, first)| ANY_ORDINAL.contains(first))?;
        let start = self.at + prefix as u64;
        let end = start + len as u64;
        let block =
            Block::load(reader.0[..len].to_vec(), FileId { stream, ..self.file }, start).ok()?;
        let item = match stream {
            DIRECTORY => Item::Directory(block, end),
            _ => Item::Block(SharedRow::new(stream, &block.check()?, start..end)),
        };
        Some((item, prefix + len))
    }

    fn skip(&mut self, len: usize) {
        (self.rest, self.at) = (&self.rest[len..], self.at + len as u64);
    }
}

impl Iterator for SharedScanner<'_> {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        if let Some((item, len)) = self.item() {
            self.skip(len);
            return Some(item);
        }
        let start = self.at;
        while !self.rest.is_empty() && self.item().is_none() {
            self.skip(1);
        }
        (start < self.at).then_some(Item::Damaged(start))
    }
}
