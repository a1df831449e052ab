//! The seam between the engine and the disk. Tests put a simulated disk behind it.
//!
//! A failed sync comes back as [`Error::OutcomeUnknown`](crate::Error::OutcomeUnknown), because
//! the kernel may have dropped the pages that it could not write.

mod absent;
mod capped;
pub(crate) mod copies;
pub(crate) mod copying;
pub(crate) mod dir;
mod fetch;
mod maps;
mod memory;
mod os;
mod owner;
mod pins;
pub(crate) mod quota;
pub(crate) mod remote_file;
mod traits;
#[cfg(all(feature = "fault-points", debug_assertions))]
mod volatile;
pub(crate) mod window;

pub(crate) use absent::AbsentFile;
pub(crate) use memory::MemoryFile;
pub(crate) use os::OsFs;
pub(crate) use traits::{DIRECT_ALIGN, LockGuard, Mode, ReadAt, WriteMap};
#[cfg(feature = "sim")]
pub(crate) use traits::{Directory, File, Fs, ProcessLimits, read_slice};
