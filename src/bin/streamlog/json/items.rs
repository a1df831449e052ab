//! Splits a file into the JSON values that are entries, holding one at a time.
//!
//! They may stand one after another, as in JSON Lines, or in arrays. An array that starts with a
//! string is itself an entry: a row of XRANGE.

use super::syntax::{likely_cause, without_position};
use crate::text::{self, MARK, Text};
use serde::de::{Deserialize, IgnoredAny};
use std::io::{self, BufRead, Read};

const MAX_ITEM: usize = 1 << 30;
const NO_ENTRY: &str =
    "it is not a JSON object, nor a row such as [\"1-0\", [\"name\", \"value\"]]";

type Parsed<T> = Result<T, String>;

/// Of the last byte that was read. A line ends at LF, CRLF or CR.
#[derive(Clone, Copy)]
struct Position {
    line: u64,
    column: u64,
    after_cr: bool,
}

impl Position {
    fn pass(&mut self, byte: u8) {
        self.line += u64::from(byte == b'\r' || byte == b'\n' && !self.after_cr);
        self.column = if matches!(byte, b'\r' | b'\n') { 0 } else { self.column + 1 };
        self.after_cr = byte == b'\r';
    }
}

/// Reads a byte at a time, knows where it is, and keeps what it has read of the current item.
struct Cursor<R> {
    input: Text<R>,
    item: Vec<u8>,
    position: Position,
}

impl<R: Read> Cursor<R> {
    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn advance(&mut self) -> io::Result<Option<u8>> {
        let Some(byte) = self.peek()? else { return Ok(None) };
        self.input.consume(1);
        self.position.pass(byte);
        Ok(Some(byte))
    }

    /// Takes the next value at once if it is valid and all in the buffer, as nearly all are.
    fn take_buffered(&mut self) -> bool {
        let buffer = self.input.buffer();
        let mut values = serde_json::Deserializer::from_slice(buffer).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { return false };
        self.item.extend(&buffer[..values.byte_offset()]);
        self.item.iter().for_each(|byte| self.position.pass(*byte));
        self.input.consume(self.item.len());
        true
    }

    /// The next byte that is not white space or part of a byte-order mark.
    fn peek_token(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.peek()? {
                Some(b' ' | b'\t' | b'\r' | b'\n') => _ = self.advance()?,
                Some(first) if first == MARK[0] => {
                    for expected in MARK {
                        if self.advance()? != Some(*expected) {
                            return Err(io::Error::other(NO_ENTRY));
                        }
                    }
                }
                next => return Ok(next),
            }
        }
    }
}

impl<R: Read> Read for Cursor<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.item.len() >= MAX_ITEM {
            return Err(io::Error::other("an entry is longer than 1 GiB"));
        }
        let Some(slot) = out.first_mut() else { return Ok(0) };
        let Some(byte) = self.advance()? else { return Ok(0) };
        self.item.push(byte);
        *slot = byte;
        Ok(1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outside,
    /// After the bracket or a comma of an array.
    BeforeItem,
    AfterItem,
}

pub struct Items<R> {
    cursor: Cursor<R>,
    place: Place,
    /// Whether an array may have begun on a line that was skipped.
    may_be_inside: bool,
    /// The line on which the latest item starts, and the one on which that before it ended.
    lines: (u64, u64),
}

impl<R: Read> Items<R> {
    pub fn new(input: R) -> Self {
        let input = text::decode(input);
        let cursor = Cursor {
            input,
            item: Vec::new(),
            position: Position { line: 1, column: 0, after_cr: false },
        };
        Self { cursor, place: Place::Outside, may_be_inside: false, lines: (1, 0) }
    }

    /// Passes over the lines before this one, whatever they hold.
    pub fn skip_to_line(&mut self, line: u64) -> io::Result<()> {
        self.may_be_inside = line > 1;
        while self.cursor.position.line < line && self.cursor.advance()?.is_some() {}
        Ok(())
    }

    /// Where the latest item starts, or where the search for it failed.
    pub fn line(&self) -> u64 {
        self.lines.0
    }

    /// Whether an earlier item ends on that line.
    pub fn shares_line(&self) -> bool {
        self.lines.0 == self.lines.1
    }

    pub fn next(&mut self) -> Parsed<Option<&[u8]>> {
        if !self.cursor.item.is_empty() {
            self.lines.1 = self.cursor.position.line;
        }
        self.cursor.item.clear();
        let found = self.find_item();
        if self.cursor.item.is_empty() {
            self.lines.0 = self.cursor.position.line;
        }
        if !found? {
            return Ok(None);
        }
        if self.cursor.item.is_empty() && self.cursor.take_buffered() {
            return Ok(Some(&self.cursor.item));
        }
        // The parser reads nothing beyond the end of an object or an array.
        let start = self.cursor.item.clone();
        let mut parser = serde_json::Deserializer::from_reader(start.chain(&mut self.cursor));
        match IgnoredAny::deserialize(&mut parser) {
            Ok(_) => Ok(Some(&self.cursor.item)),
            Err(error) if error.is_eof() => Err("the input ends inside this entry".into()),
            Err(error) if error.is_io() => Err(io::Error::from(error).to_string()),
            Err(error) => Err(self.explain(&without_position(&error))),
        }
    }

    /// Goes to the start of the next item, or past its bracket if only what follows that shows a row.
    fn find_item(&mut self) -> Parsed<bool> {
        let failed = |error: io::Error| error.to_string();
        let mut after_comma = false;
        loop {
            let token = self.cursor.peek_token().map_err(failed)?;
            let is_resumed = self.may_be_inside && self.place == Place::Outside;
            self.place = match (token, self.place) {
                (None, Place::Outside) => return Ok(false),
                (None, _) => return Err("the input ends before its array is closed".into()),
                (Some(b','), place) if place == Place::AfterItem || is_resumed => Place::BeforeItem,
                (Some(b']'), place) if !after_comma && (place != Place::Outside || is_resumed) => {
                    Place::Outside
                }
                (Some(b'{'), Place::Outside) => return Ok(true),
                (Some(b'{' | b'['), Place::BeforeItem) => {
                    self.place = Place::AfterItem;
                    return Ok(true);
                }
                (Some(b'['), Place::Outside) => {
                    self.lines.0 = self.cursor.position.line;
                    self.cursor.advance().map_err(failed)?;
                    if self.cursor.peek_token().map_err(failed)? == Some(b'"') {
                        self.cursor.item.push(b'[');
                        return Ok(true);
                    }
                    (self.place, self.may_be_inside) = (Place::BeforeItem, false);
                    continue;
                }
                (Some(token), place) => return Err(self.refuse(token, place, after_comma)),
            };
            after_comma = token == Some(b',');
            self.may_be_inside = false;
            self.cursor.advance().map_err(failed)?;
        }
    }

    fn refuse(&mut self, token: u8, place: Place, after_comma: bool) -> String {
        self.lines.0 = self.cursor.position.line;
        self.cursor.item.extend(after_comma.then_some(b',').into_iter().chain([token]));
        drop(self.cursor.advance());
        self.explain(match (token, place) {
            (_, Place::AfterItem) => "expected `,` or `]`",
            (b',', Place::Outside) => "entries with commas between them need [ and ] around them",
            _ => NO_ENTRY,
        })
    }

    /// The cursor is behind the byte that was refused.
    fn explain(&mut self, fallback: &str) -> String {
        let (Position { line, column, .. }, mut rest) = (self.cursor.position, Vec::new());
        let place = match (line == self.lines.0, column) {
            (_, 0) => format!("the end of line {}", line - 1),
            (true, _) => format!("column {column}"),
            (false, _) => format!("line {line}, column {column}"),
        };
        // It only makes the message better.
        drop((&mut self.cursor.input).take(8).read_to_end(&mut rest));
        let cause = likely_cause(&self.cursor.item, &rest);
        format!("{} at {place}", cause.as_deref().unwrap_or(fallback))
    }
}
