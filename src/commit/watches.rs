//! Counts the changes to the names that somebody watches.

use crate::state::Touch;
use crate::types::Name;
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
pub(super) struct Watches(HashMap<Name, Watched>);

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn note(&mut self, touched: &[(Name, Touch)]) {
        for (name, touch) in touched {
            if let (Touch::Entries | Touch::Replaced | Touch::Content, Some(watched)) =
                (touch, self.0.get_mut(name))
            {
                watched.version.0 += 1;
            }
        }
    }

    pub fn add(&mut self, name: &Name) -> Version {
        let watched = self.0.entry(name.clone()).or_default();
        watched.watchers += 1;
        watched.version
    }

    pub fn version(&self, name: &Name) -> Option<Version> {
        self.0.get(name).map(|watched| watched.version)
    }

    pub fn remove(&mut self, name: &Name) {
        match self.0.get_mut(name) {
            Some(watched) if watched.watchers > 1 => watched.watchers -= 1,
            _ => drop(self.0.remove(name)),
        }
    }
}
