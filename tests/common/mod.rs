//! What the test programs share.
#![allow(dead_code, reason = "each test program uses a part")]

use std::time::Duration;
use streamlog::{Append, Entry, NewId, Options, Result, Stream, StreamId};

pub fn id(text: &str) -> StreamId {
    text.parse().unwrap()
}

pub fn ids(list: &str) -> Vec<StreamId> {
    list.split_whitespace().map(id).collect()
}

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Sizes at which a few entries roll segments and make checkpoints due.
pub fn tiny() -> Options {
    Options::new().block_size(128).segment_size(512).journal_size(2048).tail_budget(200)
}

/// Appends the space-separated names and values in `fields`.
pub fn add(stream: &Stream, id: impl Into<NewId>, fields: &str) -> Result<StreamId> {
    let words: Vec<_> = fields.split(' ').collect();
    let fields = words.chunks(2).map(|pair| (pair[0], pair[1]));
    Ok(stream.append_with(fields, Append::new().id(id))?.id)
}

/// Appends entries `n-0`, each with `n` as its field "n".
pub fn fill(stream: &Stream, numbers: impl IntoIterator<Item = u64>) {
    for n in numbers {
        add(stream, StreamId::new(n, 0), &format!("n {n}")).unwrap();
    }
}

/// An entry as `ID name value ...`.
pub fn show(entry: &Entry) -> String {
    let field = |(name, value): (&[u8], &[u8])| {
        format!(" {} {}", name.escape_ascii(), value.escape_ascii())
    };
    format!("{}{}", entry.id(), entry.fields().map(field).collect::<String>())
}

pub fn shown(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(show).collect()
}

pub fn all(stream: &Stream) -> Result<Vec<Entry>> {
    stream.range(..)?.collect()
}

pub fn ids_of(entries: &[Entry]) -> Vec<StreamId> {
    entries.iter().map(Entry::id).collect()
}

/// Asserts that a call failed in the given way.
#[macro_export]
macro_rules! assert_refused {
    ($call:expr, $error:pat $(if $guard:expr)?) => {
        match $call {
            Err($error) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($error)),
        }
    };
}

/// Waits for background work. The limit is only there to end a test that has failed.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came true");
        std::thread::sleep(ms(2));
    }
}
