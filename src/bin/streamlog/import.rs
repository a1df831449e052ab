//! `streamlog import`.

use crate::json::entry::read_entry;
use crate::opening::{Result, in_bulk, with_store};
use crate::script::Lines;
use crate::terminal::{Unit, counted, progress_bar, say};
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
    /// Start at this line, as after mending a bad one
    #[arg(long, value_name = "N", default_value_t = 1)]
    from_line: u64,
}

impl Import {
    pub fn run(self) -> Result<ExitCode> {
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", self.file.display());
        let (input, len) = self.open().map_err(unreadable)?;
        let bar = progress_bar(Unit::Bytes, len);
        let lines = Lines::new(bar.wrap_read(input));
        let mut count = 0;
        // The outcome waits for the closing, which makes the count true.
        let (outcome, name) = with_store(&self.dir, in_bulk(), |store| {
            let stream = store.stream(self.stream.as_encoded_bytes());
            Ok((append_all(&stream, lines, self.from_line, &mut count), stream.name().clone()))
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
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
    }
}

fn append_all(stream: &Stream, lines: Lines<impl Read>, first: u64, count: &mut u64) -> Result<()> {
    let mut append = |line: Vec<u8>| -> Result<()> {
        if !line.trim_ascii().is_empty() {
            let (id, fields) = read_entry(&line)?;
            stream.append_with(fields, Append::new().id(id))?;
            *count += 1;
        }
        Ok(())
    };
    for (number, line) in
        (1..).zip(lines).filter(|(number, line)| *number >= first || line.is_err())
    {
        line.map_err(Box::from)
            .and_then(&mut append)
            .map_err(|error| format!("line {number}: {error}"))?;
    }
    Ok(stream.create().map(drop)?)
}
