//! Remembers how each stream looked when it was imported, here and at the source. So another run
//! can pass over what is up to date, and can tell its own copies from what must not be replaced.
//!
//! A line that is lost only makes that run refuse a stream, so the file needs no sync.

use super::outline::Outline;
use crate::opening::Result;
use std::collections::HashMap;
use std::fmt::Debug;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use streamlog::Stream;
use twox_hash::XxHash3_128;

const NAME: &str = "import-redis.log";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(u128);

impl Digest {
    fn of(value: impl Debug) -> Self {
        Self(XxHash3_128::oneshot(format!("{value:?}").as_bytes()))
    }

    pub fn of_source(outline: &Outline) -> Self {
        Self::of(outline)
    }

    /// Any use of the stream that could be lost changes this.
    pub fn of_copy(stream: &Stream) -> Result<Self> {
        let mut groups = Vec::new();
        for info in stream.groups()? {
            let group = stream.group(&info.name);
            groups.push((info, group.consumers()?, group.dead_letter()?));
        }
        Ok(Self::of((stream.name(), stream.info()?, stream.retention()?, groups)))
    }
}

pub struct Ledger {
    file: File,
    /// The server and database of this run. Another's copies are not its to replace.
    origin: Digest,
    /// For each copy from there, its source.
    sources: HashMap<Digest, Digest>,
}

fn parse(line: &[u8]) -> Option<[Digest; 3]> {
    let digest = |hex: &str| u128::from_str_radix(hex, 16).ok().map(Digest);
    str::from_utf8(line).ok()?.split(' ').map(digest).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// So that the store's owner can import again after root has. Opening reports what goes wrong.
#[cfg(unix)]
fn create_for_owner(path: &Path, dir: &Path) {
    use std::os::unix::fs::{MetadataExt, fchown};
    if let (Ok(file), Ok(store)) = (File::create_new(path), dir.join("checkpoint").metadata()) {
        drop(fchown(file, Some(store.uid()), Some(store.gid())));
    }
}

#[cfg(not(unix))]
fn create_for_owner(_: &Path, _: &Path) {}

impl Ledger {
    pub fn open(dir: &Path, origin: &str) -> Result<Self> {
        let (path, origin, mut sources) = (dir.join(NAME), Digest::of(origin), HashMap::new());
        let mut open = || -> io::Result<File> {
            create_for_owner(&path, dir);
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            for line in BufReader::new(&file).split(b'\n') {
                let own = parse(&line?).filter(|[from, ..]| *from == origin);
                sources.extend(own.map(|[_, copy, source]| (copy, source)));
            }
            Ok(file)
        };
        let file = open().map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        Ok(Self { file, origin, sources })
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// What `copy` was made from, if an import from this origin made it.
    pub fn source_of(&self, copy: Digest) -> Option<Digest> {
        self.sources.get(&copy).copied()
    }

    /// With no `source`, the copy is never taken for up to date.
    pub fn record(&mut self, copy: Digest, source: Option<Digest>) -> Result<()> {
        let source = source.unwrap_or(Digest(0));
        self.sources.insert(copy, source);
        // The break comes first, in case the line before was cut short.
        let line = format!("\n{:032x} {:032x} {:032x}", self.origin.0, copy.0, source.0);
        Ok(self
            .file
            .write_all(line.as_bytes())
            .map_err(|error| format!("cannot write {NAME}: {error}"))?)
    }
}
