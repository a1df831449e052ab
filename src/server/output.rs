//! Encodes replies in RESP2 or RESP3. A long run of entries is encoded only as the client reads it.

use super::failure::{Answer, Failure};
use crate::{ColdRead, Entry, Error, Range, StreamId};
use std::collections::VecDeque;

/// How much is encoded ahead of the client.
const CHUNK: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    OldestFirst,
    NewestFirst,
}

/// Replies whose number has been announced, and which are still to be encoded.
enum Unsent {
    Range(Box<UnsentRange>),
    /// Encodes the next, and tells whether there was one.
    Items(Box<dyn FnMut(&mut Output) -> bool + Send + Sync>),
}

struct UnsentRange {
    range: Range,
    order: Order,
    left: u64,
    /// Why it has ended, if it does so early.
    shortfall: &'static [u8],
    /// What it has last had to wait for.
    cold: Option<ColdRead>,
}

impl UnsentRange {
    /// Encodes the next entry, and tells whether there was one.
    fn put_next(&mut self, out: &mut Vec<u8>) -> crate::Result<bool> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(false) };
        self.left = left;
        let put = match self.order {
            Order::OldestFirst => self.range.next_ref()?.map(|entry| put_entry(out, entry)),
            Order::NewestFirst => {
                self.range.next_back().transpose()?.map(|entry| put_entry(out, &entry))
            }
        };
        Ok(put.is_some())
    }

    /// Encodes the next of the replies that have been announced. Where there is no entry for it, an
    /// error takes its place, so that the client can read on.
    fn put_announced(
        &mut self,
        out: &mut Vec<u8>,
        failed: impl Fn(&Failure),
    ) -> Result<(), ColdRead> {
        match self.put_next(out) {
            Ok(true) => {}
            Ok(false) => put_line(out, b'-', self.shortfall),
            Err(Error::NotLocal(read)) => {
                self.left += 1;
                return Err(self.cold.insert(read).clone());
            }
            Err(error) => {
                let failure = error.into();
                failed(&failure);
                put_line(out, b'-', &failure.text);
                self.shortfall = b"ERR not read, because of the error before";
            }
        }
        Ok(())
    }
}

/// A point in the output to go back to.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    unsent: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Output {
    pub protocol: Protocol,
    bytes: Vec<u8>,
    /// Each goes at this position of `bytes`.
    unsent: VecDeque<(usize, Unsent)>,
    /// How much of `bytes` has been handed out.
    taken: usize,
    /// Where the next unsent replies are encoded.
    chunk: Vec<u8>,
    /// Whether that is still to be handed out.
    has_chunk: bool,
}

#[inline]
fn put_header(out: &mut Vec<u8>, kind: u8, len: u64) {
    let digit = |digit: u64| b'0' + digit as u8;
    // Nearly all lengths are short, and a copy of a fixed size needs no call.
    match len {
        ..10 => out.extend_from_slice(&[kind, digit(len), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(len / 10), digit(len % 10), b'\r', b'\n']),
        _ => put_line(out, kind, itoa::Buffer::new().format(len).as_bytes()),
    }
}

fn put_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    put_header(out, b'$', bytes.len() as u64);
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

fn put_id(out: &mut Vec<u8>, id: StreamId) {
    let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (ms, seq) = (ms.format(id.ms()), seq.format(id.seq()));
    put_header(out, b'$', (ms.len() + 1 + seq.len()) as u64);
    [ms, "-", seq, "\r\n"].into_iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

fn put_fields(out: &mut Vec<u8>, entry: &Entry) {
    put_header(out, b'*', 2 * entry.fields().count() as u64);
    for (name, value) in entry.fields() {
        put_bulk(out, name);
        put_bulk(out, value);
    }
}

fn put_entry(out: &mut Vec<u8>, entry: &Entry) {
    out.extend_from_slice(b"*2\r\n");
    put_id(out, entry.id());
    put_fields(out, entry);
}

/// A line break in a name must not end the line, or the rest would pass for another reply.
fn put_line(out: &mut Vec<u8>, kind: u8, text: &[u8]) {
    out.push(kind);
    out.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    out.extend_from_slice(b"\r\n");
}

impl Output {
    pub fn ok(&mut self) -> Answer {
        self.status("OK");
        Ok(())
    }

    pub fn status(&mut self, text: &str) -> &mut Self {
        put_line(&mut self.bytes, b'+', text.as_bytes());
        self
    }

    pub fn error(&mut self, failure: &Failure) {
        put_line(&mut self.bytes, b'-', &failure.text);
    }

    /// A number that RESP cannot hold becomes the highest that it can.
    pub fn integer(&mut self, number: impl TryInto<i64>) -> &mut Self {
        let number = number.try_into().unwrap_or(i64::MAX);
        put_line(&mut self.bytes, b':', itoa::Buffer::new().format(number).as_bytes());
        self
    }

    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        put_bulk(&mut self.bytes, bytes.as_ref());
        self
    }

    /// Text that is meant for people.
    pub fn text(&mut self, text: &str) -> &mut Self {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        put_header(&mut self.bytes, b'=', text.len() as u64 + 4);
        ["txt:", text, "\r\n"]
            .into_iter()
            .for_each(|part| self.bytes.extend_from_slice(part.as_bytes()));
        self
    }

    pub fn id(&mut self, id: StreamId) -> &mut Self {
        put_id(&mut self.bytes, id);
        self
    }

    pub fn null(&mut self) -> &mut Self {
        self.either(b"$-1\r\n", b"_\r\n")
    }

    pub fn null_array(&mut self) -> &mut Self {
        self.either(b"*-1\r\n", b"_\r\n")
    }

    fn either(&mut self, resp2: &[u8], resp3: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(if self.protocol == Protocol::Resp2 { resp2 } else { resp3 });
        self
    }

    /// The value, or null.
    pub fn optional<T>(
        &mut self,
        value: Option<T>,
        put: impl FnOnce(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        match value {
            Some(value) => put(self, value),
            None => self.null(),
        }
    }

    /// Announces `len` replies, which must follow.
    pub fn array(&mut self, len: usize) -> &mut Self {
        put_header(&mut self.bytes, b'*', len as u64);
        self
    }

    /// Announces `len` pairs of replies, which must follow.
    pub fn map(&mut self, len: usize) -> &mut Self {
        if self.protocol == Protocol::Resp2 {
            return self.array(2 * len);
        }
        put_header(&mut self.bytes, b'%', len as u64);
        self
    }

    pub fn set(&mut self, len: usize) -> &mut Self {
        let kind = if self.protocol == Protocol::Resp2 { b'*' } else { b'~' };
        put_header(&mut self.bytes, kind, len as u64);
        self
    }

    /// Announces `len` parts of what the client may not have asked for just now.
    pub fn push(&mut self, len: usize) -> &mut Self {
        put_header(
            &mut self.bytes,
            if self.protocol == Protocol::Resp2 { b'*' } else { b'>' },
            len as u64,
        );
        self
    }

    /// An array with one reply for each of `items`.
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.array(items.len());
        items.fold(self, |out, item| put(out, item))
    }

    /// Like [`list`](Self::list), for items that hold entries. Most of a long one is encoded,
    /// and let go of, only as it is sent.
    pub fn long_list<T: Send + Sync + 'static>(
        &mut self,
        items: Vec<T>,
        put: impl Fn(&mut Self, T) -> &mut Self + Send + Sync + 'static,
    ) -> &mut Self {
        self.array(items.len());
        let mut items = items.into_iter();
        let mut put_next =
            move |out: &mut Self| items.next().map(|item| _ = put(out, item)).is_some();
        while self.bytes.len() < 2 * CHUNK {
            if !put_next(self) {
                return self;
            }
        }
        // A later command of a transaction may change it.
        let protocol = self.protocol;
        let put_next = move |out: &mut Self| {
            out.protocol = protocol;
            put_next(out)
        };
        self.unsent.push_back((self.bytes.len(), Unsent::Items(Box::new(put_next))));
        self
    }

    pub fn fields(&mut self, entry: &Entry) -> &mut Self {
        put_fields(&mut self.bytes, entry);
        self
    }

    pub fn entry(&mut self, entry: &Entry) -> &mut Self {
        put_entry(&mut self.bytes, entry);
        self
    }

    /// An array of up to `count` entries of `range`.
    pub fn entries(&mut self, range: Range, order: Order, count: usize) -> Answer {
        let shortfall = b"ERR the store's writer has removed this entry meanwhile";
        let mut unsent = UnsentRange { range, order, left: count as u64, shortfall, cold: None };
        let (mut encoded, mut is_whole) = (0, false);
        self.chunk.clear();
        while !is_whole && self.bytes.len() + self.chunk.len() < 2 * CHUNK {
            is_whole = !unsent.put_next(&mut self.chunk)?;
            encoded += u64::from(!is_whole);
        }
        unsent.left = if is_whole { 0 } else { unsent.left.min(unsent.range.remaining()?) };
        put_header(&mut self.bytes, b'*', encoded + unsent.left);
        self.bytes.append(&mut self.chunk);
        if unsent.left > 0 {
            self.unsent.push_back((self.bytes.len(), Unsent::Range(Box::new(unsent))));
        }
        Ok(())
    }

    /// Whether there is enough to send before taking on more requests.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= CHUNK
    }

    /// Whether entries are still to be read and encoded.
    pub fn is_streaming(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn mark(&self) -> Mark {
        Mark { unsent: self.unsent.len(), bytes: self.bytes.len() }
    }

    /// Takes back what followed `mark`, none of which may have been handed out.
    pub fn truncate(&mut self, mark: Mark) {
        self.unsent.truncate(mark.unsent);
        self.bytes.truncate(mark.bytes);
    }

    /// Whether the next bytes to send are still to be [encoded](Self::encode_chunk).
    pub fn must_encode(&self) -> bool {
        self.unsent.front().is_some_and(|(at, _)| *at == self.taken)
    }

    /// The next bytes to send, or `None` when all have been handed out.
    pub fn next_chunk(&mut self) -> Option<&[u8]> {
        if std::mem::take(&mut self.has_chunk) {
            return Some(&self.chunk);
        }
        let (start, end) =
            (self.taken, self.unsent.front().map_or(self.bytes.len(), |(at, _)| *at));
        self.taken = end;
        if start == end {
            self.reset();
            return None;
        }
        Some(&self.bytes[start..end])
    }

    /// `failed` hears of each reply that meets an error on the way. Returns what it must
    /// have from the bucket to go on, if anything.
    pub fn encode_chunk(&mut self, failed: impl Fn(&Failure)) -> Option<ColdRead> {
        self.chunk.clear();
        let bytes = std::mem::take(&mut self.chunk);
        let (mut out, mut has_more) = (Self { bytes, ..Self::default() }, true);
        let mut cold = None;
        while has_more && cold.is_none() && out.bytes.len() < CHUNK {
            has_more = match self.unsent.front_mut() {
                Some((_, Unsent::Items(put_next))) => put_next(&mut out),
                Some((_, Unsent::Range(range))) if range.left > 0 => {
                    cold = range.put_announced(&mut out.bytes, &failed).err();
                    true
                }
                _ => false,
            };
        }
        if !has_more {
            self.unsent.pop_front();
        }
        (self.chunk, self.has_chunk) = (out.bytes, true);
        cold
    }

    fn reset(&mut self) {
        self.truncate(Mark::default());
        self.taken = 0;
        // Many idle connections must not each keep a large buffer.
        self.bytes.shrink_to(CHUNK / 4);
        self.chunk.shrink_to(CHUNK / 4);
    }
}
