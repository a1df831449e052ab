//! Remotes on the `object_store` crate. This is all of their async code.

mod objects;
mod settings;
