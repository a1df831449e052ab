//! Checkpoints, and the backups and read-only views that are made from them.

mod backup;
mod checkpointer;
pub(crate) mod consistency;
mod copy;
mod file;
pub(crate) mod image;
pub(crate) mod record;
mod rotation;
#[cfg(feature = "cluster")]
pub(crate) mod transfer;
mod view;

pub(crate) use backup::Backup;
pub(crate) use checkpointer::{CheckpointReason, Checkpointer};
pub(crate) use copy::StoreCopy;
pub(crate) use view::{Change, View};
