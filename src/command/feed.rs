//! Feeds: streams of pointers to what is appended to others.

use super::txn::Txn;
use crate::format::bodies::BodyWriter;
use crate::format::effect::Effect;
use crate::state::entry::Entry;
use crate::types::numbers::StreamNo;
use crate::types::options::Limits;
use crate::types::{Error, Name, Pattern, Result, StreamId};
use std::io::Write;

/// Every append is matched against it.
const MAX_PATTERN: usize = 1024;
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
pub(crate) struct Pointer {
    pub stream: Name,
    pub first: StreamId,
    pub last: StreamId,
    pub number: StreamNo,
    pub count: u64,
}

impl Pointer {
    /// `None` for an entry that somebody else has put into the feed.
    pub fn of(entry: &Entry) -> Option<Self> {
        let [stream, first, last, number, count] = FIELDS;
        Some(Self {
            stream: Name::new(entry.get(stream)?),
            first: entry.get_str(first)?.parse().ok()?,
            last: entry.get_str(last)?.parse().ok()?,
            number: StreamNo(entry.get_str(number)?.parse().ok()?),
            count: entry.get_str(count)?.parse().ok()?,
        })
    }

    pub fn encode(&self) -> Result<BodyWriter> {
        let (Self { stream, first, last, number, count }, mut text) = (self, [0; 128]);
        let mut unused = &mut text[..];
        write!(unused, "{first} {last} {} {count} ", number.0)
            .map_err(|_| Error::Internal("a pointer is too long"))?;
        let mut body = BodyWriter::new();
        let values = [&**stream].into_iter().chain(text.split(|&byte| byte == b' '));
        body.push_fields(FIELDS.into_iter().zip(values), Limits::NONE).map(|()| body)
    }
}
