//! A backup as one run of bytes, which is how a cluster's node gets a snapshot. Both ends test its
//! checksums, so that damage never spreads.

use super::backup::{Backup, chunks};
use super::copy::StoreCopy;
use super::image::{self, Loaded};
use crate::format::lineage::RemoteRecords;
use crate::fs::dir::Dir;
use crate::types::error::IoContext;
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Damage, Error, Options, Result};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};

impl Backup {
    pub fn send(self, out: &mut dyn Write) -> Result<()> {
        let Self { from, contents, next_segment, .. } = &self;
        let mut put = |bytes: &[u8]| {
            self.check_may_go_on().and_then(|()| out.write_all(bytes).during("send", &from.root))
        };
        let remote = self.remote_records().map(|records| records.encode());
        for part in
            [image::encode(from, *next_segment, contents.clone())?, remote.unwrap_or_default()]
        {
            put(&(part.len() as u64).to_le_bytes())?;
            put(&part)?;
        }
        for stored in contents.live_files() {
            stored.check(from, &contents.state)?;
            let (file, _) = from.open_segment(stored.id().no)?;
            put(&stored.id().no.0.to_le_bytes())?;
            chunks(stored.len()).try_for_each(|(at, len)| put(&file.read(at, len)?))?;
        }
        Ok(())
    }
}

fn read_number(input: &mut dyn Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

/// Takes memory only for what arrives.
fn read_bytes(input: &mut dyn Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match input.take(len).read_to_end(&mut bytes)? as u64 == len {
        true => Ok(bytes),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Makes a store in `into` out of what [`Backup::send`] has sent.
pub(crate) fn receive(input: &mut dyn Read, into: &Dir, options: &Options) -> Result<()> {
    let root = &into.root;
    let mut part =
        || read_number(input).and_then(|len| read_bytes(input, len)).during("receive", root);
    let Loaded { summary, contents, .. } = image::decode(&part()?, root, options)?;
    let (remote, into) = (RemoteRecords::decode(&part()?), &into.with_id(summary.store));
    let mut files = BTreeMap::from_iter(contents.live_files().map(|file| (file.id().no, file)));
    StoreCopy { contents: &contents, next_segment: summary.next_segment, remote }.write(
        into,
        options,
        || {
            while !files.is_empty() {
                let no = FileNo(read_number(input).during("receive", root)?);
                let stored =
                    files.remove(&no).ok_or(Error::corrupt(root, Offset(0), Damage::Malformed))?;
                let file = into.create(into.segment(no))?;
                for (at, len) in chunks(stored.len()) {
                    file.write(at, &read_bytes(input, len as u64).during("receive", root)?)?;
                }
                file.sync()?;
                stored.check(into, &contents.state)?;
            }
            Ok(())
        },
    )
}
