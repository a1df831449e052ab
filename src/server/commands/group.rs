//! XGROUP.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure};
use crate::server::session::Session;
use crate::{Cursor, Error, Start, StreamId};

const NEEDS_KEY: &str = "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE \
                         you may want to use the MKSTREAM option to create an empty stream automatically.";

fn failure(error: Error) -> Failure {
    match error {
        Error::NoSuchStream { .. } => NEEDS_KEY.into(),
        other => other.into(),
    }
}

#[derive(Default)]
struct CursorOptions {
    makes_stream: bool,
    entries_read: Option<u64>,
}

impl CursorOptions {
    fn parse(words: Words<'_>) -> Answer<Self> {
        let (mut options, mut parsed) = (Options(&words[5..]), Self::default());
        while !options.is_empty() {
            if let Some(word) = options.value("ENTRIESREAD") {
                parsed.entries_read = match args::integer(word)? {
                    ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                    count => count.try_into().ok(),
                };
            } else if args::is(words[1], "CREATE") && options.flag("MKSTREAM") {
                parsed.makes_stream = true;
            } else {
                return Err(Failure::subcommand_syntax(words));
            }
        }
        Ok(parsed)
    }

    /// `most` is the number of words that the subcommand can have.
    fn cursor(
        &self,
        words: Words<'_>,
        most: usize,
        id: fn(&[u8]) -> Answer<StreamId>,
    ) -> Answer<Cursor> {
        let start = match words[4] {
            _ if words.len() > most => return Err(Failure::subcommand_syntax(words)),
            word if args::is(word, "$") => Start::End,
            word => Start::After(id(word)?),
        };
        Ok(self.entries_read.map_or(start.into(), |count| start.entries_read(count)))
    }
}

pub(super) fn create(session: &mut Session, words: Words<'_>) -> Answer {
    let (options, stream) = (CursorOptions::parse(words)?, session.stream(words[2]));
    match options.cursor(words, 8, args::id) {
        cursor if options.makes_stream => stream.create_group(words[3], cursor?)?,
        Err(_) if !stream.exists()? => return Err(NEEDS_KEY.into()),
        cursor => stream.create_group_existing_only(words[3], cursor?).map_err(failure)?,
    };
    session.out.ok()
}

pub(super) fn set_id(session: &mut Session, words: Words<'_>) -> Answer {
    let (options, group) = (CursorOptions::parse(words)?, session.stream(words[2]).group(words[3]));
    let cursor = options.cursor(words, 7, |word| args::id_or_extreme(word, 0));
    if cursor.is_err() {
        // A missing key or group is reported first.
        group.pending_summary().map_err(failure)?;
    }
    group.set_cursor(cursor?).map_err(failure)?;
    session.out.ok()
}

pub(super) fn destroy(session: &mut Session, words: Words<'_>) -> Answer {
    session.reply_integer(session.stream(words[2]).group(words[3]).delete().map_err(failure)?)
}

pub(super) fn create_consumer(session: &mut Session, words: Words<'_>) -> Answer {
    let consumer = session.stream(words[2]).group(words[3]).consumer(words[4]);
    session.reply_integer(consumer.create().map_err(failure)?)
}

pub(super) fn delete_consumer(session: &mut Session, words: Words<'_>) -> Answer {
    let consumer = session.stream(words[2]).group(words[3]).consumer(words[4]);
    session.reply_integer(consumer.delete().map_err(failure)?)
}
