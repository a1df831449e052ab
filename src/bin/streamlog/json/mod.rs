//! Entries as JSON.

pub mod entry;
pub mod items;
mod syntax;
