//! What the streams are, apart from where their entries lie. No I/O and no clock.
//!
//! All of it is copy-on-write, so a clone is a snapshot that costs a few reference counts.
//! Readers, checkpoints and rollbacks rest on that.

pub(crate) mod apply;
pub(crate) mod catalog;
pub(crate) mod entry;
pub(crate) mod finder;
pub(crate) mod group;
pub(crate) mod groups;
pub(crate) mod held;
mod image;
pub(crate) mod keys;
pub(crate) mod live;
pub(crate) mod missed;
mod names;
pub(crate) mod note;
mod paged_set;
pub(crate) mod parked;
pub(crate) mod pel;
mod pel_page;
pub(crate) mod place;
pub(crate) mod rule_index;
pub(crate) mod scan;
pub(crate) mod schedule;
pub(crate) mod stream;
pub(crate) mod table;

pub(crate) use apply::Touch;
pub(crate) use catalog::State;
