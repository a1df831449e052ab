//! `streamlog export`.

use crate::json::entry::write_entry;
use crate::opening::{Result, Source, warn_if_node};
use crate::terminal::{Unit, progress_bar, unless_closed};
use clap::Args;
use indicatif::ProgressBar;
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use streamlog::{Options, ParseIdError, Range, StreamId};

/// Write a stream's entries to standard output, as JSON Lines
///
/// A line is {"id": "1-0", "fields": {"name": "value"}}. Bytes that are not UTF-8 are written as
/// {"base64": "..."}. If a name is repeated or is not UTF-8, "fields" is a list of [name, value].
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog export --dir data orders > orders.jsonl\n  \
                        streamlog export --dir data orders --from 1710000000000 | head")]
pub struct Export {
    #[command(flatten)]
    source: Source,
    /// The stream's name
    stream: OsString,
    /// The lowest ID to write
    #[arg(long, value_name = "ID", default_value = "-", value_parser = |text: &str| bound(text, 0))]
    from: StreamId,
    /// The highest ID to write. A bare millisecond means all of it
    #[arg(long, value_name = "ID", default_value = "+", value_parser = |text: &str| bound(text, u64::MAX))]
    to: StreamId,
}

fn bound(text: &str, missing_seq: u64) -> std::result::Result<StreamId, ParseIdError> {
    match text {
        "-" => Ok(StreamId::MIN),
        "+" => Ok(StreamId::MAX),
        _ if text.contains('-') => text.parse(),
        _ => Ok(StreamId::new(text.parse::<StreamId>()?.ms(), missing_seq)),
    }
}

impl Export {
    pub fn run(self) -> Result<ExitCode> {
        warn_if_node(self.source.dir.as_deref());
        self.source.read(Options::new(), |store| {
            let stream = store.stream(self.stream.as_encoded_bytes());
            if !stream.exists()? {
                return Err(format!("there is no stream {:?}", stream.name()).into());
            }
            let written = write_all(stream.range(self.from..=self.to)?)?;
            unless_closed(written).map_err(|error| format!("cannot write the output: {error}"))?;
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// The outer error is the store's, and the inner one the output's.
fn write_all(mut entries: Range) -> streamlog::Result<io::Result<()>> {
    let bar = match io::stdout().is_terminal() {
        true => ProgressBar::hidden(),
        // Damage is reported where the export comes to it.
        false => progress_bar(Unit::Entries, entries.remaining().ok()),
    };
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    while let Some(entry) = entries.next_ref()? {
        if let failed @ Err(_) = write_entry(&mut out, entry) {
            return Ok(failed);
        }
        bar.inc(1);
    }
    Ok(out.flush())
}
