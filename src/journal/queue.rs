//! The commits that have been accepted and not yet written, and where each will go.
//!
//! Every commit uses it under the state lock, so nothing here touches the disk.

use super::file::JournalFile;
use super::replication::{Commits, Replication};
use super::unsent::Unsent;
use crate::format::codec::Put;
use crate::format::frame::{FRAME_HEADER_LEN, JournalPosition, frame_len};
use crate::types::Error;
use crate::types::numbers::{Offset, Seq};
use std::collections::VecDeque;
use std::sync::Arc;

/// A frame takes no more commits once it has this many bytes of them.
const MAX_FRAME: usize = 8 << 20;

/// A frame that is ready to be written.
pub(super) struct Frame {
    /// Room for the header, then the payload.
    pub bytes: Vec<u8>,
    /// Where it goes, with its last commit.
    pub at: JournalPosition,
    /// If it ends its own file: the one that it names, and how much of its own is allocated.
    pub next: Option<Box<(JournalFile, Offset)>>,
}

impl Frame {
    pub fn end(&self) -> Offset {
        self.at.offset + frame_len((self.bytes.len() - FRAME_HEADER_LEN) as u64)
    }
}

pub(super) struct Queue {
    closed: VecDeque<Frame>,
    /// The frame that takes the next commit.
    open: Frame,
    /// The open frame's file. Its latest space may not be durable yet.
    file: JournalFile,
    /// The size of the frame before.
    latest_len: usize,
    /// Gets a copy of each commit, if the store has a remote.
    pub unsent: Option<Arc<Unsent>>,
    /// Why no commit is accepted, although all is well with those that were.
    pub refusal: Option<Error>,
    /// On a cluster's node, with a copy of the commits that it has made and not yet proposed.
    pub replication: Option<(Arc<Replication>, Commits)>,
}

impl Queue {
    pub fn new(
        file: JournalFile,
        at: JournalPosition,
        replication: Option<Arc<Replication>>,
    ) -> Self {
        let open = Frame { bytes: vec![0; FRAME_HEADER_LEN], at, next: None };
        let replication = replication.map(|replication| (replication, Commits::default()));
        let (closed, latest_len, unsent, refusal) = Default::default();
        Self { closed, open, file, latest_len, unsent, refusal, replication }
    }

    /// That of the open frame, with the latest commit.
    pub fn position(&self) -> JournalPosition {
        self.open.at
    }

    pub fn file(&self) -> &JournalFile {
        &self.file
    }

    pub fn latest_len(&self) -> usize {
        self.latest_len
    }

    pub fn has_closed_frames(&self) -> bool {
        !self.closed.is_empty()
    }

    fn payload_len(&self) -> usize {
        self.open.bytes.len() - FRAME_HEADER_LEN
    }

    pub fn has_open_commits(&self) -> bool {
        self.payload_len() > 0
    }

    pub fn end(&self) -> Offset {
        self.open.end()
    }

    /// Where the journal would end with one more commit, of `len` bytes.
    #[inline]
    pub fn end_with(&mut self, len: usize) -> Offset {
        if self.payload_len() > MAX_FRAME {
            self.close();
        }
        self.open.at.offset + frame_len((self.payload_len() + len) as u64)
    }

    /// Returns how many bytes that adds to the journal.
    #[inline(always)]
    pub fn push(&mut self, seq: Seq, encode: impl FnOnce(&mut Vec<u8>)) -> usize {
        debug_assert_eq!(seq, self.open.at.seq + 1, "commits are accepted in order");
        let before = if self.has_open_commits() { self.open.bytes.len() } else { 0 };
        let start = self.open.bytes.len();
        encode(&mut self.open.bytes);
        if let Some(unsent) = &self.unsent {
            unsent.push(seq, &self.open.bytes[start..]);
        }
        if let Some((replication, unproposed)) = &mut self.replication
            && seq > replication.confirmed()
        {
            if unproposed.bytes.is_empty() {
                unproposed.after = self.open.at.seq;
            }
            unproposed.bytes.put_bytes(&self.open.bytes[start..]);
            unproposed.last = seq;
            replication.take_room(self.open.bytes.len() - start);
        }
        self.open.at.seq = seq;
        debug_assert!(self.open.end() <= self.file.len, "its space is reserved");
        self.open.bytes.len() - before
    }

    /// Notes that `file` has grown. Tells whether commits still go there.
    pub fn grown(&mut self, file: JournalFile) -> bool {
        let is_current = file.id == self.file.id;
        if is_current {
            self.file = file;
        }
        is_current
    }

    /// Ends the open frame. Without commits it is a mark.
    pub fn close(&mut self) {
        let frame = self.replace_open(Vec::new());
        self.closed.push_back(frame);
    }

    /// Has later commits start a frame, in `next` if there is one.
    pub fn cut(&mut self, next: Option<JournalFile>) {
        if self.has_open_commits() {
            self.close();
        }
        if let Some(next) = next {
            next.id.put(&mut self.open.bytes);
            self.open.next = Some(Box::new((next.clone(), self.file.len)));
            self.close();
            self.open.at = JournalPosition::start(next.id, self.open.at.seq);
            self.file = next;
        }
    }

    #[inline(always)]
    fn replace_open(&mut self, mut bytes: Vec<u8>) -> Frame {
        bytes.shrink_to(MAX_FRAME);
        bytes.resize(FRAME_HEADER_LEN, 0);
        let at = JournalPosition { offset: self.open.end(), ..self.open.at };
        self.latest_len = self.open.bytes.len();
        std::mem::replace(&mut self.open, Frame { bytes, at, next: None })
    }

    /// The frame that is to be written next, if there is one and a cluster has confirmed it.
    #[inline(always)]
    pub fn front(&self) -> Option<&Frame> {
        let front = self.closed.front().or(Some(&self.open).filter(|_| self.has_open_commits()));
        let confirmed = self.replication.as_ref().map(|(replication, _)| replication.confirmed());
        front.filter(|frame| confirmed.is_none_or(|confirmed| frame.at.seq <= confirmed))
    }

    /// Takes the [`front`](Self::front). `spare` is a buffer for later commits.
    #[inline(always)]
    pub fn pop(&mut self, spare: Vec<u8>) -> Frame {
        self.closed.pop_front().unwrap_or_else(|| self.replace_open(spare))
    }

    /// How much is allocated of the file that the front goes to.
    pub fn allocated_at_front(&self) -> Offset {
        let last = self.closed.iter().find_map(|frame| frame.next.as_deref());
        last.map_or(self.file.len, |(_, allocated)| *allocated)
    }
}
