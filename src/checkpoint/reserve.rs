//! A file that holds disk space back for the checkpoint that ends a shortage of it.

use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::types::Result;
use crate::types::numbers::Offset;

const CHUNK: u64 = 1 << 20;

/// Brings the file to about `len` bytes, as far as there is room. It needs no sync: nothing is
/// ever read from it.
pub(super) fn hold(dir: &Dir, len: Offset) -> Result<()> {
    let held = dir.fs.file_len(&dir.reserve()).ok().filter(|held| held.0 <= 4 * len.0);
    let (file, mut at) = match held {
        Some(held) if held >= len => return Ok(()),
        Some(_) => dir.open(dir.reserve(), Mode::Write)?,
        None => (dir.create(dir.reserve())?, Offset(0)),
    };
    if file.file.allocate(at, len).is_ok() {
        return Ok(());
    }
    let zeros = vec![0; CHUNK.min(len - at) as usize];
    while at < len {
        file.write(at, &zeros[..CHUNK.min(len - at) as usize])?;
        at += CHUNK;
    }
    Ok(())
}
