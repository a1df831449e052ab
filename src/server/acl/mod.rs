//! Users, and what each may do.

mod file;
mod user;

pub(super) use file::{CATEGORIES, CommandLabel, Users};
pub(super) use user::{Access, Denial, User};
