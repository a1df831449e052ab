//! Requests to a bucket, with the store's own errors.

use crate::format::bucket::{BASES, BaseId, DataId, Head, LOG, LogObject, log_name, slot_in};
use crate::types::bucket::Reply;
use crate::types::numbers::{Offset, Slot};
use crate::types::{Damage, Error, Remote, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct Client {
    pub remote: Remote,
    /// After this, requests fail. Opening and closing a store do not wait long for its bucket.
    deadline: Mutex<Option<Instant>>,
}

/// What a prefix holds.
#[derive(Default)]
pub(crate) struct Survey {
    /// In the order in which they were made, expired ones included.
    pub bases: Vec<BaseId>,
    /// From the log's last object that is sound.
    pub head: Option<Head>,
    /// What is wrong with the object after that, if there is one.
    pub damage: Option<Error>,
}

impl Survey {
    /// Those that no clean-up may be deleting.
    pub fn kept_bases(&self) -> &[BaseId] {
        let horizon = self.head.map(|head| head.horizon).unwrap_or_default();
        &self.bases[self.bases.partition_point(|base| base.slot < horizon)..]
    }
}

impl Client {
    pub fn new(remote: &Remote) -> Self {
        Self { remote: remote.clone(), deadline: Mutex::new(None) }
    }

    pub fn set_deadline(&self, deadline: Option<Instant>) {
        *self.deadline.lock() = deadline;
    }

    fn is_late(&self) -> bool {
        self.deadline.lock().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Waits for a request that was made for the object or folder `name`.
    pub fn wait<T>(&self, action: &'static str, name: &str, reply: &Reply<T>) -> Result<T> {
        let result = if self.is_late() {
            Err(ErrorKind::TimedOut.into())
        } else {
            reply.wait(|| self.is_late())
        };
        result.map_err(|error| match error.kind() {
            ErrorKind::NotFound => self.damaged(name, Damage::Missing),
            _ => Error::bucket(action, self.remote.path(name), error),
        })
    }

    pub fn damaged(&self, name: &str, damage: Damage) -> Error {
        Error::corrupt(self.remote.path(name), Offset(0), damage)
    }

    pub fn get(&self, name: &str) -> Result<Vec<u8>> {
        self.wait("read", name, &self.remote.bucket.get(name, None))
    }

    /// Whether the object is there, with at least `len` bytes.
    pub fn has(&self, name: &str, len: u64) -> Result<bool> {
        let last_byte = self.remote.bucket.get(name, len.checked_sub(1).map(|last| last..len));
        Ok(if_there(self.wait("read", name, &last_byte))?
            .is_some_and(|byte| len == 0 || !byte.is_empty()))
    }

    /// `false` if there is such an object already.
    pub fn create(&self, name: &str, content: Arc<Vec<u8>>) -> Result<bool> {
        self.created(name, &self.remote.bucket.create(name, content))
    }

    /// Makes an object whose name tells its content, unless it is there already.
    pub fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        let len = content.len() as u64;
        self.finish_put((name, len), &self.remote.bucket.create(name, content.into()))
    }

    /// Likewise, for a request that has been begun.
    pub fn finish_put(&self, (name, len): (&str, u64), reply: &Reply<()>) -> Result<()> {
        // S3 also reports a conflict with an earlier try that is under way, and may yet fail.
        match self.created(name, reply)? || self.has(name, len)? {
            true => Ok(()),
            false => {
                Err(Error::bucket("write", self.remote.path(name), ErrorKind::ResourceBusy.into()))
            }
        }
    }

    fn created(&self, name: &str, reply: &Reply<()>) -> Result<bool> {
        match self.wait("write", name, reply) {
            Err(Error::Bucket { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => {
                Ok(false)
            }
            created => created.map(|()| true),
        }
    }

    /// What `parse` makes of the names in a folder, in order. Other objects are not ours.
    pub fn list<T: Ord>(
        &self,
        (folder, after): (&str, &str),
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>> {
        let names = self.wait("list", folder, &self.remote.bucket.list(folder, after))?;
        let mut found = Vec::from_iter(names.iter().filter_map(|name| parse(name)));
        found.sort_unstable();
        Ok(found)
    }

    /// Those of the log, from `first` on.
    pub fn list_slots(&self, first: Slot) -> Result<Vec<Slot>> {
        let after = first.0.checked_sub(1).map(|slot| log_name(Slot(slot))).unwrap_or_default();
        self.list((LOG, &after), |name| slot_in(LOG, name))
    }

    pub fn list_bases(&self, folder: &str) -> Result<Vec<BaseId>> {
        self.list((folder, ""), |name| BaseId::parse(folder, name))
    }

    pub fn delete(&self, folder: &str, names: Vec<String>) -> Result<()> {
        names.chunks(1000).try_for_each(|names| {
            self.wait("delete from", folder, &self.remote.bucket.delete(names.to_vec()))
        })
    }

    pub fn decode<'a>(&self, slot: Slot, content: &'a [u8]) -> Result<LogObject<'a>> {
        LogObject::decode(content, slot, &self.remote.path(&log_name(slot)))
    }

    pub fn head_at(&self, slot: Slot) -> Result<Head> {
        Ok(self.decode(slot, &self.get(&log_name(slot))?)?.head)
    }

    pub fn survey(&self) -> Result<Survey> {
        self.survey_past_damage().and_then(|survey| survey.damage.clone().map_or(Ok(survey), Err))
    }

    pub fn survey_past_damage(&self) -> Result<Survey> {
        let mut bases = self.list_bases(BASES)?;
        // A base's slot is the log's next at some time, so the log is never shorter than that.
        let known = bases.last().map(|base| Slot(base.slot.0.saturating_sub(1)));
        let (slots, mut head, mut damage) =
            (self.list_slots(known.unwrap_or_default())?, None, None);
        for &slot in slots.iter().rev().chain(known.iter().filter(|_| slots.is_empty())) {
            match self.head_at(slot) {
                Err(error @ Error::Corrupt { .. }) => damage = Some(error),
                found => head = Some(found?),
            }
            if head.is_some() {
                break;
            }
        }
        // The latest may not be listed yet.
        bases.extend(
            head.and_then(|head| head.restorable)
                .map(|(base, _)| base)
                .filter(|base| bases.last() < Some(base)),
        );
        Ok(Survey { bases, head, damage })
    }

    /// The content of each object in turn, with some more being fetched meanwhile.
    pub fn get_each<T>(
        &self,
        mut items: impl Iterator<Item = T>,
        name: impl Fn(&T) -> String,
    ) -> impl Iterator<Item = (T, Result<Vec<u8>>)> {
        const MOST_BYTES: usize = 32 << 20;
        let (mut begun, mut width) = (VecDeque::new(), 2);
        std::iter::from_fn(move || {
            while begun.len() < width
                && let Some(item) = items.next()
            {
                begun.push_back((self.remote.bucket.get(&name(&item), None), item));
            }
            let (reply, item) = begun.pop_front()?;
            let content = self.wait("read", &name(&item), &reply);
            width = (MOST_BYTES / content.as_ref().map_or(0, Vec::len).max(1))
                .clamp(2, (2 * width).min(32));
            Some((item, content))
        })
    }

    /// Likewise, and each is checked against its name.
    pub fn get_data(
        &self,
        ids: impl Iterator<Item = DataId>,
    ) -> impl Iterator<Item = (DataId, Result<Vec<u8>>)> {
        self.get_each(ids, |id| id.name()).map(|(id, content)| match content {
            Ok(content) if DataId::of(id.born, &content) != id => {
                (id, Err(self.damaged(&id.name(), Damage::Checksum)))
            }
            content => (id, content),
        })
    }
}

/// `None` if the object or file is missing.
pub(super) fn if_there<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Corrupt { damage: Damage::Missing, .. }) => Ok(None),
        result => result.map(Some),
    }
}
