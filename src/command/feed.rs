//! Feeds: streams of pointers to what is appended to others.

use super::txn::Txn;
use crate::format::bodies::BodyWriter;
use crate::format::effect::Effect;
use crate::state::entry::Entry;
use crate::types::numbers::StreamNo;
use crate::types::options::Limits;
use crate::types::{Error, Name, Pattern, Result, StreamId};

/// Every append is matched against it.
const MAX_PATTERN: usize = 1024;
/// The most, as text.
const ID_LEN: usize = 41;
const FIELDS: [&str; 5] = ["stream", "first", "last", "number", "count"];

pub(crate) fn set(txn: &Txn<'_>, name: &Name, pattern: Option<&Pattern>) -> Result<()> {
    if pattern.is_some_and(|pattern| pattern.as_bytes().len() > MAX_PATTERN) {
        return Err(Error::InvalidArgument("a feed's pattern can have at most 1,024 bytes"));
    }
    txn.check_upgraded()?;
    let no = match (txn.existing(name), pattern) {
        (Err(_), Some(_)) => txn.create_as(name, true)?,
        (Ok(stream), Some(_)) if stream.feed().is_none() => {
            txn.make_record(stream);
            stream.no
        }
        (stream, _) => stream?.no,
    };
    txn.emit(no, &Effect::SetFeed(pattern.map(Pattern::as_bytes)));
    Ok(())
}

/// An entry of a feed: what one step of a commit has appended to one stream.
pub(crate) struct Pointer<'a> {
    pub stream: &'a [u8],
    pub first: StreamId,
    pub last: StreamId,
    pub number: StreamNo,
    pub count: u64,
}

impl<'a> Pointer<'a> {
    /// `None` for an entry that somebody else has put into the feed.
    pub fn of(entry: &'a Entry) -> Option<Self> {
        let [stream, first, last, number, count] = FIELDS;
        Some(Self {
            stream: entry.get(stream)?,
            first: entry.get_str(first)?.parse().ok()?,
            last: entry.get_str(last)?.parse().ok()?,
            number: StreamNo(entry.get_str(number)?.parse().ok()?),
            count: entry.get_str(count)?.parse().ok()?,
        })
    }

    /// `body` must be empty.
    pub fn encode(&self, mut body: BodyWriter) -> Result<BodyWriter> {
        let (mut first, mut last, mut number, mut count) =
            ([0; ID_LEN], [0; ID_LEN], itoa::Buffer::new(), itoa::Buffer::new());
        let first = spell(self.first, &mut first);
        let last = if self.last == self.first { first } else { spell(self.last, &mut last) };
        let values = [
            self.stream,
            first,
            last,
            number.format(self.number.0).as_bytes(),
            count.format(self.count).as_bytes(),
        ];
        body.push_fields(FIELDS.into_iter().zip(values), Limits::NONE).map(|()| body)
    }
}

/// `Display` would take longer than the rest of the append.
fn spell(id: StreamId, text: &mut [u8; ID_LEN]) -> &[u8] {
    let (mut ms, mut seq, mut len) = (itoa::Buffer::new(), itoa::Buffer::new(), 0);
    for part in [ms.format(id.ms()), "-", seq.format(id.seq())] {
        text[len..][..part.len()].copy_from_slice(part.as_bytes());
        len += part.len();
    }
    &text[..len]
}
