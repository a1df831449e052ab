//! What the commands show their user.

use crate::escape;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use streamlog::Progress;

pub enum Unit {
    Entries,
    Bytes,
    Objects,
}

/// A bar on standard error if that is a terminal, which goes when it is dropped.
pub fn progress_bar(unit: Unit, total: Option<u64>) -> ProgressBar {
    let template = match (unit, total) {
        (Unit::Entries, Some(_)) => "{wide_bar} {human_pos}/{human_len} entries, {eta} left",
        (Unit::Bytes, Some(_)) => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
        (Unit::Objects, _) => "{spinner} {human_pos} objects",
        (Unit::Entries, None) => "{spinner} {human_pos} entries",
        (Unit::Bytes, None) => "{spinner} {bytes}",
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// Shows the library's reports on a bar.
pub fn show_progress(unit: Unit) -> impl FnMut(Progress) {
    let bar = progress_bar(unit, Some(0));
    move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    }
}

/// A reader that has gone is no failure.
pub fn unless_closed(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Prints one line, escaped. Unlike `println!`, this does not panic when nobody reads.
pub fn say(line: impl Display) -> io::Result<()> {
    unless_closed(writeln!(io::stdout(), "{}", escape::line(&line.to_string())))
}

/// Likewise on standard error. With nowhere to say it, the exit status must still tell.
pub fn warn(line: impl Display) {
    drop(writeln!(io::stderr(), "streamlog: {}", escape::line(&line.to_string())));
}

/// Prints a line of JSON.
pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    let mut line = Vec::new();
    escape::write_json(&mut line, value)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

/// Such as "1 entry" and "2 streams".
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        _ if let Some(kind) = noun.strip_suffix("entry") => format!("{count} {kind}entries"),
        _ => format!("{count} {noun}s"),
    }
}
