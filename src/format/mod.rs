//! Bytes to values and back, as FORMAT.md lays them out. No I/O, and no trust in the input.

pub(crate) mod block;
pub(crate) mod bodies;
pub(crate) mod bucket;
pub(crate) mod buffers;
pub(crate) mod checkpoint;
pub(crate) mod checkpoint_scan;
pub(crate) mod codec;
pub(crate) mod effect;
mod effect_space;
pub(crate) mod entry_list;
pub(crate) mod frame;
pub(crate) mod group_effect;
pub(crate) mod header;
pub(crate) mod ids;
pub(crate) mod index;
pub(crate) mod journal_scan;
pub(crate) mod lineage;
mod rules;
pub(crate) mod segment;
pub(crate) mod segment_scan;
pub(crate) mod shared;
pub(crate) mod shared_scan;
pub(crate) mod source;
