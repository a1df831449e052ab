//! A store that is read from its bucket alone, and follows its writer through the log.

use super::client::{Client, if_there};
use super::replay::{END_OF_TIME, Replay};
use crate::checkpoint::{Backup, Change};
use crate::format::bucket::{Head, log_name};
use crate::fs::dir::Dir;
use crate::segments::contents::Contents;
use crate::types::numbers::Slot;
use crate::types::{Damage, Options, Remote, Result};
use std::sync::Arc;

/// After this many looks at an empty slot, it makes sure that the log does not go on behind that.
const POLLS_BETWEEN_LISTINGS: u32 = 60;

pub(crate) struct BucketView {
    /// With the store's ID. It has no files: all segments are cold.
    pub dir: Dir,
    pub client: Arc<Client>,
    options: Options,
    replay: Replay,
    /// The bucket's state, as of the latest object that has been applied.
    head: Head,
    /// `None` if it must be loaded again.
    next: Option<Slot>,
    empty_polls: u32,
}

impl BucketView {
    pub fn open(dir: &Dir, remote: &Remote, options: &Options) -> Result<Self> {
        let client = Arc::new(Client::new(remote));
        let (replay, head) = Replay::of(&client, None, options)?;
        dir.copies.load(replay.files.values().cloned().collect());
        let (dir, options) = (dir.with_id(head.store), options.clone());
        Ok(Self { dir, client, options, replay, head, next: Some(head.slot + 1), empty_polls: 0 })
    }

    pub fn contents(&self) -> &Contents {
        &self.replay.contents
    }

    pub fn backup(&self) -> Backup {
        let Replay { contents, next_segment, .. } = &self.replay;
        // The copies that it has now, whatever later bases have.
        let from = self.dir.with_remote(Some(&self.client.remote));
        from.copies.load(self.replay.files.values().cloned().collect());
        Backup {
            replica: None,
            from,
            contents: contents.clone(),
            next_segment: *next_segment,
            is_checkpointed: false,
            remote: Some(self.replay.records(&self.client.remote, self.head)),
        }
    }

    /// Takes in what has been uploaded since. After an error, the contents must not be used.
    pub fn refresh(&mut self) -> Result<Change> {
        let before = self.next;
        match self.follow() {
            Ok(()) if self.next.is_none() => self.load().map(|()| Change::Checkpoint),
            // What has been applied must be shown, and the error will come again.
            _ if self.next.is_some() && self.next != before => Ok(Change::Commits),
            followed => followed.map(|()| Change::None),
        }
    }

    fn follow(&mut self) -> Result<()> {
        while let Some(slot) = self.next {
            let Some(content) = if_there(self.client.get(&log_name(slot)))? else {
                self.empty_polls += 1;
                // A follower that has slept through the restore window finds its slot cleaned up.
                if self.empty_polls.is_multiple_of(POLLS_BETWEEN_LISTINGS)
                    && !self.client.list_slots(slot + 1)?.is_empty()
                {
                    self.next = None;
                }
                break;
            };
            let object = self.client.decode(slot, &content)?;
            self.next = None;
            // A new base takes the entries that have collected in memory off its hands.
            if object.head.restorable.is_some_and(|(base, _)| base == self.replay.base) {
                self.replay.apply(&self.client, &object, END_OF_TIME)?;
                (self.head, self.next) = (object.head, Some(slot + 1));
            }
        }
        Ok(())
    }

    fn load(&mut self) -> Result<()> {
        let (replay, head) = Replay::of(&self.client, None, &self.options)?;
        if head.store != self.dir.id {
            return Err(self.client.damaged(&log_name(head.slot), Damage::OtherStore));
        }
        self.dir.copies.load(replay.files.values().cloned().collect());
        (self.replay, self.head, self.next) = (replay, head, Some(head.slot + 1));
        Ok(())
    }
}
