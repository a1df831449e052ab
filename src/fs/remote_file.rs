//! Reads and writes the file `remote`.

use super::dir::Dir;
use super::traits::Mode;
use crate::format::lineage::{CONFIRMED_AT, Confirmed, LINEAGE_AT, Lineage, RemoteRecords};
use crate::types::fault::fault_point;
use crate::types::numbers::Offset;
use crate::types::{Damage, Error, Result};

const LONGEST: u64 = 64 << 10;

/// `None` if the store has never had a remote. A damaged file tells nothing, so no bucket will take
/// the store for up to date.
pub(crate) fn read(dir: &Dir) -> Result<Option<RemoteRecords>> {
    let (file, len) = match dir.open(dir.remote_file(), Mode::Read) {
        Err(Error::Corrupt { damage: Damage::Missing, .. }) => return Ok(None),
        opened => opened?,
    };
    let records = RemoteRecords::decode(&file.read(Offset(0), len.0.min(LONGEST) as usize)?);
    Ok(Some(records.unwrap_or_else(|| {
        tracing::warn!(path = %file.path.display(), "the record of the store's remote is damaged");
        RemoteRecords::default()
    })))
}

pub(crate) fn replace(dir: &Dir, records: &RemoteRecords) -> Result<()> {
    let file = dir.create(dir.remote_file().with_extension("tmp"))?;
    file.file.write_in_place();
    file.write(Offset(0), &records.encode())?;
    file.sync()?;
    dir.rename(&file.path, &dir.remote_file())?;
    dir.sync_folder(&dir.root)
}

/// This needs no space, so it works on a full disk.
pub(crate) fn save_lineage(dir: &Dir, lineage: &Lineage) -> Result<()> {
    let (file, _) = dir.open(dir.remote_file(), Mode::Write)?;
    file.write(LINEAGE_AT, &lineage.encode())?;
    fault_point!(LineageSync, file.sync(), Ok(()))
}

pub(crate) fn note_confirmed(dir: &Dir, confirmed: Confirmed) -> Result<()> {
    dir.open(dir.remote_file(), Mode::Write)?.0.write(CONFIRMED_AT, &confirmed.encode())
}
