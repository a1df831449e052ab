//! Remembers how each stream looked when it was imported, and where it came from. So another run
//! can tell its own copies from what must not be changed.
//!
//! A line is `2`, and then in hexadecimal the digests of the origin, of the server (0 if unknown)
//! and of the copy. One that is lost only makes a run refuse a stream, so the file needs no sync.

use super::first_ledger;
use crate::digest::Digest;
use crate::opening::Result;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use streamlog::Stream;

const NAME: &str = "import-redis.log";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Provenance {
    /// The address and the database. Through a tunnel, many servers have the same.
    pub origin: Digest,
    /// The server's process and the database.
    pub server: Option<Digest>,
}

impl Provenance {
    /// `None` if either is unknown.
    pub fn has_server_of(self, other: Self) -> Option<bool> {
        self.server.zip(other.server).map(|(own, other)| own == other)
    }
}

pub struct Ledger {
    file: File,
    /// That of this run.
    pub origin: Digest,
    copies: HashMap<Digest, Provenance>,
    /// Those from this origin that version 0.1.0 made.
    first_copies: HashSet<Digest>,
}

fn parse(line: &[u8]) -> Option<Vec<Digest>> {
    let digest = |hex: &str| u128::from_str_radix(hex, 16).ok().map(Digest);
    str::from_utf8(line).ok()?.trim_end().split(' ').map(digest).collect()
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
        let (path, first_origin) = (dir.join(NAME), first_ledger::origin(origin));
        let (mut copies, mut first_copies) = (HashMap::new(), HashSet::new());
        let mut open = || -> io::Result<File> {
            create_for_owner(&path, dir);
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            for line in BufReader::new(&file).split(b'\n') {
                match parse(&line?).unwrap_or_default()[..] {
                    [Digest(2), origin, server, copy] => {
                        copies.insert(
                            copy,
                            Provenance { origin, server: (server.0 != 0).then_some(server) },
                        );
                    }
                    [origin, copy, _] if origin == first_origin => _ = first_copies.insert(copy),
                    _ => {}
                }
            }
            Ok(file)
        };
        let file = open().map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        Ok(Self { file, origin: Digest::of_bytes(origin.as_bytes()), copies, first_copies })
    }

    pub fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.first_copies.is_empty()
    }

    /// Where the stream with this fingerprint came from, if it is as an import left it.
    pub fn provenance(&self, stream: &Stream, copy: Digest) -> Result<Option<Provenance>> {
        let known = self.copies.get(&copy).copied();
        if known.is_some() || self.first_copies.is_empty() {
            return Ok(known);
        }
        let first = first_ledger::copy(stream)?.filter(|copy| self.first_copies.contains(copy));
        Ok(first.map(|_| Provenance { origin: self.origin, server: None }))
    }

    /// Comes before the commit that makes the copy, so that a kill leaves none that is unknown.
    pub fn record(&mut self, copy: Digest, from: Provenance) -> io::Result<()> {
        if self.copies.insert(copy, from) == Some(from) {
            return Ok(());
        }
        let server = from.server.map_or(0, |server| server.0);
        // The break comes first, in case the line before was cut short.
        let line = format!("\n2 {:032x} {server:032x} {:032x}", from.origin.0, copy.0);
        let written = self.file.write_all(line.as_bytes());
        written.map_err(|error| io::Error::other(format!("cannot write {NAME}: {error}")))
    }
}
