//! Entries as JSON.

pub mod entry;
