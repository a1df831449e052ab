//! A reply in RESP2, from a server that may send anything.

use crate::opening::Result;
use std::collections::HashMap;
use std::io::{self, BufRead, ErrorKind, Read};
use streamlog::{Name, StreamId};

const MAX_LINE: u64 = 1 << 20;
const MAX_DEPTH: u32 = 16;
/// What a declared length may reserve before its bytes have come.
const RESERVED: u64 = 1 << 16;

/// The text of an error reply.
#[derive(Debug, thiserror::Error)]
#[error("the server says: {0}")]
pub struct Refusal(pub String);

pub enum Reply {
    /// A status or a bulk string.
    Bytes(Vec<u8>),
    Integer(i64),
    List(Vec<Reply>),
    Nil,
    Error(String),
}

/// The start of a reply. A list's items are still to be read.
pub enum Head {
    List(u64),
    Whole(Reply),
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the reply is not in Redis's protocol")
}

impl Head {
    pub fn read(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Self> {
        let closed =
            || io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection");
        line.clear();
        input.take(MAX_LINE).read_until(b'\n', line)?;
        let [kind, text @ .., b'\r', b'\n'] = &line[..] else {
            return Err(if line.ends_with(b"\n") { malformed() } else { closed() });
        };
        let number = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
        Ok(Self::Whole(match (kind, number) {
            (b'+', _) => Reply::Bytes(text.into()),
            (b'-', _) => Reply::Error(Name::new(text).to_string()),
            (b':', Some(number)) => Reply::Integer(number),
            (b'$' | b'*', Some(-1)) => Reply::Nil,
            (b'*', Some(len @ 0..)) => return Ok(Self::List(len.unsigned_abs())),
            (b'$', Some(len @ 0..)) => {
                let len = len.unsigned_abs() + 2;
                let mut bytes = Vec::with_capacity(len.min(RESERVED) as usize);
                if (input.take(len).read_to_end(&mut bytes)? as u64) < len {
                    return Err(closed());
                }
                bytes.truncate(bytes.strip_suffix(b"\r\n").ok_or_else(malformed)?.len());
                Reply::Bytes(bytes)
            }
            _ => return Err(malformed()),
        }))
    }
}

impl Reply {
    /// `line` is only a buffer.
    pub fn read(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Self> {
        Self::read_at(input, line, 0)
    }

    fn read_at(input: &mut impl BufRead, line: &mut Vec<u8>, depth: u32) -> io::Result<Self> {
        match Head::read(input, line)? {
            Head::Whole(reply) => Ok(reply),
            Head::List(_) if depth == MAX_DEPTH => Err(malformed()),
            Head::List(len) => {
                let mut items = Vec::with_capacity(len.min(64) as usize);
                for _ in 0..len {
                    items.push(Self::read_at(input, line, depth + 1)?);
                }
                Ok(Self::List(items))
            }
        }
    }

    /// Whether it is an error that has one of these texts in it.
    pub fn is_error(&self, texts: &[&str]) -> bool {
        matches!(self, Self::Error(error) if texts.iter().any(|text| error.contains(text)))
    }

    /// A stream or a group can be deleted, or replaced by another type, at any time.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Error(error) if ["NOGROUP", "WRONGTYPE", "ERR no such key"].iter().any(|why| error.starts_with(why)))
    }

    pub fn checked(self) -> Result<Self> {
        if let Self::Error(text) = self { Err(Refusal(text).into()) } else { Ok(self) }
    }

    fn unexpected<T>(self, wanted: &str) -> Result<T> {
        self.checked()?;
        Err(format!("the server's reply lacks {wanted} where one belongs").into())
    }

    pub fn optional(self) -> Option<Self> {
        Some(self).filter(|reply| !matches!(reply, Self::Nil))
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { self.unexpected("a string") }
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    pub fn name(self) -> Result<Name> {
        self.bytes().map(Name::new)
    }

    pub fn id(self) -> Result<StreamId> {
        Ok(str::from_utf8(&self.bytes()?)?.parse()?)
    }

    pub fn integer(self) -> Result<i64> {
        if let Self::Integer(number) = self { Ok(number) } else { self.unexpected("a number") }
    }

    /// Redis shows a counter above 2^63 as a negative number.
    pub fn count(self) -> Result<u64> {
        self.integer().map(i64::cast_unsigned)
    }

    pub fn list(self) -> Result<Vec<Self>> {
        if let Self::List(items) = self { Ok(items) } else { self.unexpected("a list") }
    }

    pub fn each<T>(self, parse: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.list()?.into_iter().map(parse).collect()
    }

    /// The first items of a list. A later server may add more.
    pub fn items<const N: usize>(self) -> Result<[Self; N]> {
        let mut items = self.list()?;
        items.truncate(N);
        items.try_into().map_err(|_| "the server's reply has too short a list".into())
    }

    pub fn record(self) -> Result<Record> {
        let mut items = self.list()?.into_iter();
        let pairs = std::iter::from_fn(|| items.next().zip(items.next()));
        pairs.map(|(name, value)| Ok((name.bytes()?, value))).collect::<Result<_>>().map(Record)
    }
}

/// A list of names and values in turn.
pub struct Record(HashMap<Vec<u8>, Reply>);

impl Record {
    pub fn optional<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(Reply) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0.remove(name.as_bytes()).and_then(Reply::optional).map(parse).transpose()
    }

    pub fn get<T>(&mut self, name: &str, parse: impl FnOnce(Reply) -> Result<T>) -> Result<T> {
        Ok(self
            .optional(name, parse)?
            .ok_or_else(|| format!("the server's reply has no {name}"))?)
    }
}
