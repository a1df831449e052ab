//! Streams as a whole: creating, renaming and deleting them.

use super::dead_letter;
use super::txn::Txn;
use crate::format::effect::Effect;
use crate::types::{Error, Limit, Name, Result};

pub(crate) fn create(txn: &Txn<'_>, name: &Name) -> Result<bool> {
    match txn.stream(name) {
        Some(_) => Ok(false),
        None => txn.create(name).map(|_| true),
    }
}

pub(crate) fn delete(txn: &Txn<'_>, name: &Name) -> bool {
    txn.stream(name).inspect(|stream| txn.delete(stream)).is_some()
}

pub(crate) fn delete_all(txn: &Txn<'_>) -> u64 {
    txn.all().streams().for_each(|stream| txn.delete(stream));
    txn.all().stream_count()
}

/// What a rename does if the new name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Replace,
    Refuse,
}

pub(crate) fn rename(txn: &Txn<'_>, from: &Name, to: &Name, if_taken: IfTaken) -> Result<()> {
    let stream = txn.existing(from)?;
    Limit::Name.check(to.len(), Name::MAX_LEN)?;
    if if_taken == IfTaken::Refuse && txn.stream(to).is_some() {
        return Err(Error::StreamExists { stream: to.clone() });
    }
    if from != to {
        dead_letter::check_rename(stream, to)?;
        delete(txn, to);
        txn.emit(stream.no, &Effect::Rename { name: to });
    }
    Ok(())
}
