//! Checkpoints, the disk reserve that is held for one, and backups.

mod backup;
mod checkpointer;
pub(crate) mod consistency;
mod file;
pub(crate) mod image;
pub(crate) mod record;
mod reserve;
mod rotation;
mod view;

pub(crate) use backup::Backup;
pub(crate) use checkpointer::{CheckpointReason, Checkpointer};
pub(crate) use view::{Change, View};
