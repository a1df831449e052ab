//! Looks for a group's dead letters without the lock, and hands them back some at a time.

use super::group::Group;
use crate::command::dead_letter::original_id;
use crate::command::redrive::{Redrive, redrive};
use crate::types::{Error, Result};

/// The most that one commit takes.
const LETTERS: u64 = 500;
const BYTES: usize = 1 << 20;

impl Group {
    /// Takes this group's dead letters out of their target, and gives them to this group alone:
    /// under their own IDs, with no deliveries counted. Tells how many. They are known by the names
    /// of the stream and the group.
    ///
    /// A letter whose original has gone is appended anew if the stream has no other group.
    /// Otherwise it stays, unless [`Redrive::to_all_groups`] is given.
    ///
    /// Each letter moves in one commit, but many take several. After an error, some may have moved.
    pub fn redrive(&self, options: Redrive) -> Result<u64> {
        let (stream, store) = (&self.stream, &self.stream.store);
        let target = stream.write(|txn| {
            Ok(txn.group(&stream.name, &self.name)?.1.dead_letter_target().cloned())
        })?;
        let target = target.ok_or(Error::InvalidArgument("the group has no dead-letter rule"))?;
        if store.engine().commits().is_nonblocking() {
            return Err(Error::WouldBlock);
        }
        let (mut entries, mut count) = (store.stream(&target).range(..)?, 0);
        loop {
            let (mut letters, mut bytes) = (Vec::new(), 0);
            while (letters.len() as u64) < LETTERS.min(options.count - count)
                && bytes < BYTES
                && let Some(entry) = entries.next().transpose()?
            {
                if let Some(id) = original_id(&entry, &stream.name, &self.name) {
                    bytes += entry.body().values.len();
                    letters.push((entry, id));
                }
            }
            if letters.is_empty() {
                return Ok(count);
            }
            count += store.run_append(|txn| {
                redrive(txn, (&stream.name, &self.name), (&target, &letters), options)
            })?;
        }
    }
}
