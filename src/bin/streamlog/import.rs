//! `streamlog import`.

use crate::bucket::Keys;
use crate::json::entry::{Escapes, read_entry, resembles_export};
use crate::json::items::Items;
use crate::opening::{Result, in_bulk, with_store};
use crate::terminal::{Unit, counted, progress_bar, say, warn};
use crate::text::NotUtf8;
use clap::Args;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::{Append, NewId, Stream};

/// Append the entries of a JSON file to a stream
///
/// They may stand one after another or in an array, indented or not. What `streamlog export` writes
/// keeps its ID, and so does a row of `redis-cli --json XRANGE`. Any other object becomes an entry
/// with an automatic ID, and a field for each member: a string's text, or else the value as it is
/// spelled. It stops at the first bad entry, and keeps those before it.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog import --dir data orders orders.jsonl\n  \
                        echo '{\"sku\": 42}' | streamlog import --dir data orders -")]
pub struct Import {
    /// The store's directory, which is created if need be
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// The stream's name. It is created if need be
    stream: OsString,
    /// The file, in UTF-8 or UTF-16, or - for standard input
    file: PathBuf,
    /// Start at this line, as after mending a bad one
    #[arg(long, value_name = "N", default_value_t = 1)]
    from_line: u64,
    /// Pass over this many entries, as after mending a bad one in the middle of a line
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// What escapes such as \xff are in a row of XRANGE. Without this, such a row is refused
    #[arg(long, value_name = "KIND")]
    escapes: Option<Escapes>,
}

impl Import {
    pub fn run(self) -> Result<ExitCode> {
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", self.file.display());
        let (input, len) = self.open().map_err(unreadable)?;
        let bar = progress_bar(Unit::Bytes, len);
        let items = Items::new(bar.wrap_read(input));
        let mut count = 0;
        // The outcome waits for the closing, which makes the count true.
        let (outcome, name) = with_store((&self.dir, &self.keys), in_bulk(), |store| {
            let stream = store.stream(self.stream.as_encoded_bytes());
            Ok((self.append_all(&stream, items, &mut count), stream.name().clone()))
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

    fn append_all(
        &self,
        stream: &Stream,
        mut items: Items<impl Read>,
        count: &mut u64,
    ) -> Result<()> {
        items.skip_to_line(self.from_line)?;
        let (mut passed, mut not_utf8, mut has_warned) = (0, NotUtf8::default(), false);
        let mut append_next = |items: &mut Items<_>| -> Result<bool> {
            let Some(item) = items.next()? else { return Ok(false) };
            if passed < self.skip {
                passed += 1;
                return Ok(true);
            }
            let (id, fields) = read_entry(item, self.escapes)?;
            if str::from_utf8(item).is_err() {
                not_utf8.note(items.line());
            }
            if !has_warned && id == NewId::Auto && resembles_export(&fields) {
                has_warned = true;
                warn(format_args!(
                    "line {} is imported as a plain object, under a new ID. An entry keeps its ID and fields only as \
                     {{\"id\": \"1-0\", \"fields\": ...}} with no other member, or as a row of XRANGE",
                    items.line()
                ));
            }
            stream.append_with(fields, Append::new().id(id))?;
            *count += 1;
            Ok(true)
        };
        let error = loop {
            match append_next(&mut items) {
                Ok(true) => {}
                Ok(false) => return Ok(stream.create().map(drop)?),
                Err(error) => break error,
            }
        };
        // Going on from that line would import its earlier entries again.
        let hint = items
            .shares_line()
            .then(|| format!("; once it is mended, go on with --skip {}", self.skip + *count));
        Err(format!("line {}: {error}{}", items.line(), hint.unwrap_or_default()).into())
    }
}
