//! Counts the changes to the names that somebody watches.

use crate::engine::{Engine, Outcome};
use crate::state::Touch;
use crate::types::{Name, Result};
use std::collections::HashMap;

/// How often a name has changed since it was first watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(u64);

#[derive(Default)]
struct Watched {
    watchers: usize,
    version: Version,
}

#[derive(Default)]
pub(crate) struct Watches(HashMap<Name, Watched>);

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, touched: &[(Name, Touch)]) {
        for (name, touch) in touched {
            if let (Touch::Entries | Touch::Content, Some(watched)) = (touch, self.0.get_mut(name))
            {
                watched.version.0 += 1;
            }
        }
    }
}

impl Engine {
    /// Each success needs an [`unwatch`](Self::unwatch).
    pub fn watch(&self, name: &Name) -> Result<Version> {
        self.with_core(|core| {
            self.advance_time(core)?;
            let watched = core.watches.0.entry(name.clone()).or_default();
            watched.watchers += 1;
            Ok(watched.version)
        })
    }

    pub fn version(&self, name: &Name) -> Result<Option<Version>> {
        let outcome = self.with_core(|core| {
            self.advance_time(core)?;
            // An expiry is a change, so without it there is no telling.
            core.expiry_failure.clone().map_or(Ok(()), Err)?;
            let version = core.watches.0.get(name).map(|watched| watched.version);
            Ok(Outcome { result: Ok(version), seq: core.committed })
        })?;
        self.conclude(outcome)
    }

    pub fn unwatch(&self, name: &Name) {
        // An unusable core needs no tidying.
        drop(self.with_core(|core| {
            match core.watches.0.get_mut(name) {
                Some(watched) if watched.watchers > 1 => watched.watchers -= 1,
                _ => drop(core.watches.0.remove(name)),
            }
            Ok(())
        }));
    }
}
