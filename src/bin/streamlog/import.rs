//! `streamlog import`.

use crate::json_lines::read_entry;
use crate::script::Lines;
use crate::terminal::{Unit, counted, progress_bar, say};
use crate::{Result, in_bulk, with_store};
use clap::Args;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::{Append, Stream};

/// Append the lines of a JSON Lines file to a stream
///
/// A line as `streamlog export` writes it keeps its ID. Any other JSON object becomes an entry
/// with an automatic ID, and a field for each member: a string's text, or else the value as it is
/// spelled. It stops at the first bad line, and keeps those before it.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog import --dir data orders orders.jsonl\n  \
                        echo '{\"sku\": 42}' | streamlog import --dir data orders -")]
pub struct Import {
    /// The store's directory, which is created if need be
    #[arg(long)]
    dir: PathBuf,
    /// The stream's name. It is created if need be
    stream: OsString,
    /// The file, in UTF-8 or UTF-16, or - for standard input
    file: PathBuf,
}

impl Import {
    pub fn run(self) -> Result<ExitCode> {
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", self.file.display());
        let (input, len) = self.open().map_err(unreadable)?;
        let bar = progress_bar(Unit::Bytes, len);
        let lines = Lines::new(with_byte_order_mark(bar.wrap_read(input)).map_err(unreadable)?);
        let mut count = 0;
        // The outcome waits for the closing, which makes the count true.
        let (outcome, name) = with_store(&self.dir, in_bulk(), |store| {
            let stream = store.stream(self.stream.as_encoded_bytes());
            Ok((append_all(&stream, lines, &mut count), stream.name().clone()))
        })?;
        bar.finish_and_clear();
        let imported = format!("imported {} into {name:?}", counted(count, "entry"));
        outcome.map_err(|error| format!("{error}; {imported} before that"))?;
        say(imported)?;
        Ok(ExitCode::SUCCESS)
    }

    fn open(&self) -> io::Result<(Box<dyn Read>, Option<u64>)> {
        if self.file.as_os_str() == "-" {
            return Ok((Box::new(io::stdin()), None));
        }
        let file = File::open(&self.file)?;
        let len = Some(file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
        Ok((Box::new(file), len))
    }
}

/// JSON starts with an ASCII character, so a zero beside that is sure to mean UTF-16.
fn with_byte_order_mark(mut input: impl Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    input.by_ref().take(2).read_to_end(&mut start)?;
    let mark: &[u8] = match start[..] {
        [1..=0x7f, 0] => b"\xff\xfe",
        [0, 1..=0x7f] => b"\xfe\xff",
        _ => b"",
    };
    Ok(mark.chain(io::Cursor::new(start)).chain(input))
}

fn append_all(stream: &Stream, lines: Lines<impl Read>, count: &mut u64) -> Result<()> {
    let mut append = |line: Vec<u8>| -> Result<()> {
        // Files that were joined have a mark at the start of each.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if !line.trim_ascii().is_empty() {
            let (id, fields) = read_entry(line)?;
            stream.append_with(fields, Append::new().id(id))?;
            *count += 1;
        }
        Ok(())
    };
    for (number, line) in (1u64..).zip(lines) {
        line.map_err(Box::from)
            .and_then(&mut append)
            .map_err(|error| format!("line {number}: {error}"))?;
    }
    Ok(stream.create().map(drop)?)
}
