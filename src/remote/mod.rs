//! A store's life in a bucket: continuous backup, tiering, clean-up, and reading it back.

mod cleanup;
pub(crate) mod client;
mod link;
pub(crate) mod replay;
pub(crate) mod restore;
mod shipper;
pub(crate) mod status;
mod takeover;
mod tiering;
mod transfer;
mod uploader;
mod view;
mod window;

pub(crate) use link::{Link, Parts};
pub(crate) use view::BucketView;
