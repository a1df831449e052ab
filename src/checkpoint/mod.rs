//! Checkpoints, the disk reserve that is held for one, and backups.

pub(crate) mod backup;
pub(crate) mod checkpointer;
pub(crate) mod file;
pub(crate) mod record;
pub(crate) mod reserve;
