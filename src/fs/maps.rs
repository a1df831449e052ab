//! Memory maps, and the crate's only `unsafe`.

use super::traits::{ReadAt, WriteMap, read_slice};
use crate::types::numbers::Offset;
use memmap2::Mmap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

#[allow(unsafe_code)]
pub(super) fn for_reading(file: &fs::File) -> io::Result<Arc<dyn ReadAt>> {
    // SAFETY: a map is sound while nobody changes the file. Only sealed segments are mapped,
    // which this store never writes again, and each map is held together with the directory
    // lock, which keeps other stores out. Bytes are copied out before they are checked or
    // used, so no reference into the map outlives a read.
    let content = unsafe { Mmap::map(file) }?;
    Ok(Arc::new(Map { content, read_until: AtomicU64::new(0) }))
}

struct Map {
    content: Mmap,
    /// Where the latest read ended.
    read_until: AtomicU64,
}

impl ReadAt for Map {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        let lines = |from: u64| {
            self.content
                .get(from as usize..)
                .unwrap_or_default()
                .chunks(64)
                .take(len.min(4096).div_ceil(64))
        };
        let (end, is_scan) = (offset + len as u64, self.read_until.load(Relaxed) == offset.0);
        if !is_scan {
            // The copy would wait for each few lines in turn.
            lines(offset.0).for_each(prefetch);
        }
        let bytes = read_slice(&self.content, offset, len)?;
        if is_scan {
            // The next block can come from memory while this one is being used.
            lines(end.0).for_each(prefetch);
        }
        self.read_until.store(end.0, Relaxed);
        Ok(bytes)
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn prefetch(line: &[u8]) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and a prefetch is only a hint, which never faults.
    unsafe { _mm_prefetch(line.as_ptr().cast(), _MM_HINT_T1) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: &[u8]) {}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn for_writing(file: &fs::File, len: Offset) -> io::Result<Box<dyn WriteMap>> {
    /// ext4, XFS and tmpfs. One that copies on writing could run out of space in a page fault.
    const WRITE_IN_PLACE: [u32; 3] = [0xef53, 0x5846_5342, 0x0102_1994];
    if !WRITE_IN_PLACE.contains(&(rustix::fs::fstatfs(file)?.f_type as u32)) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let len = usize::try_from(len.0).map_err(io::Error::other)?;
    // SAFETY: only the journal is mapped, under the directory lock, and never shortened below this
    // length. Its writer holds the map, and makes every other write to these bytes itself, while no
    // reference into the map lives. Nothing is read from it.
    let content = unsafe { memmap2::MmapOptions::new().len(len).map_mut(file) }?;
    // Reading ahead would make large pages, and each sync would write a whole one again.
    content.advise(memmap2::Advice::Random)?;
    Ok(Box::new(JournalMap { content, populated: 0 }))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn for_writing(_: &fs::File, _: Offset) -> io::Result<Box<dyn WriteMap>> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
struct JournalMap {
    content: memmap2::MmapMut,
    /// The pages from the latest write up to here have been faulted in.
    populated: usize,
}

#[cfg(target_os = "linux")]
impl WriteMap for JournalMap {
    fn len(&self) -> Offset {
        Offset(self.content.len() as u64)
    }

    fn write_at(&mut self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        const AHEAD: usize = 128 << 10;
        let (start, end) = (offset.0 as usize, offset.0 as usize + bytes.len());
        if end > self.populated {
            // Unlike a fault, this gives an error rather than SIGBUS.
            let until = (end + AHEAD).min(self.content.len());
            self.content.advise_range(
                memmap2::Advice::PopulateWrite,
                start,
                until.saturating_sub(start),
            )?;
            self.populated = until;
        }
        self.content
            .get_mut(start..end)
            .ok_or(io::ErrorKind::UnexpectedEof)?
            .copy_from_slice(bytes);
        Ok(())
    }
}
