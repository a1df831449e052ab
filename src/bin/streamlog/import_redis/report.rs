//! Tells the user what became of each key, and of the run.

use super::job::{Gone, Imported};
use crate::opening::Result;
use crate::terminal::{counted, say, warn};
use indicatif::ProgressBar;
use std::fmt::Display;
use std::io;
use streamlog::Name;

const NO_RETENTION: &str = "without a retention rule: `serve` gives its default only to new streams, so pass its \
                            --retention-* options here if you want them";

#[derive(Default)]
struct Totals {
    streams: u64,
    entries: u64,
    removed: u64,
    current: u64,
    other_types: u64,
    forbidden: u64,
    changed: u64,
    without_retention: u64,
    incomplete: u64,
    refused: u64,
}

pub struct Report {
    pub bar: ProgressBar,
    totals: Totals,
}

impl Report {
    pub fn new(bar: ProgressBar) -> Self {
        Self { bar, totals: Totals::default() }
    }

    pub fn line(&self, what: &str, key: &Name, why: impl Display) -> io::Result<()> {
        self.bar.suspend(|| say(format_args!("{what} {key:?}: {why}")))
    }

    pub fn other_type(&mut self, key: &Name, kind: &str) -> io::Result<()> {
        self.totals.other_types += 1;
        self.line("skipped", key, format_args!("its type is {kind}"))
    }

    pub fn forbidden(&mut self, key: &Name) -> io::Result<()> {
        self.totals.forbidden += 1;
        self.line("skipped", key, "this user may not read it")
    }

    pub fn stream(&mut self, key: &Name, outcome: Result<Imported>) -> io::Result<()> {
        let totals = &mut self.totals;
        let imported = match outcome {
            Ok(imported) => imported,
            Err(error) if error.is::<Gone>() => {
                totals.changed += 1;
                return self.line("changed", key, error);
            }
            Err(error) => {
                totals.refused += 1;
                return self.line("not imported", key, error);
            }
        };
        *(if imported.was_current { &mut totals.current } else { &mut totals.streams }) += 1;
        totals.entries += imported.added;
        totals.removed += imported.removed;
        totals.changed += u64::from(imported.was_in_use);
        totals.without_retention += u64::from(!imported.was_current && !imported.has_retention);
        totals.incomplete += u64::from(!imported.missing.is_empty());
        if imported.was_in_use {
            self.line("changed", key, "it was in use while it was copied")?;
        }
        imported.remarks.iter().try_for_each(|what| self.line("left out of", key, what))?;
        imported.missing.iter().try_for_each(|why| self.line("incomplete", key, why))
    }

    /// Fails unless all that the user may read has come.
    pub fn finish(self) -> Result<()> {
        drop(self.bar);
        let totals = self.totals;
        if totals.without_retention > 0 {
            warn(format_args!(
                "note: {} {NO_RETENTION}",
                counted(totals.without_retention, "stream")
            ));
        }
        let mut summary = format!(
            "imported {} with {}",
            counted(totals.streams, "stream"),
            counted(totals.entries, "entry")
        );
        for (count, noun, what) in [
            (totals.removed, "entry", "removed, as at the source"),
            (totals.current, "stream", "already up to date"),
            (totals.other_types, "key", "of other types skipped"),
            (totals.forbidden, "key", "that this user may not read skipped"),
            (totals.changed, "stream", "changed meanwhile: stop the clients, and run this again"),
        ] {
            summary.extend((count > 0).then(|| format!("; {} {what}", counted(count, noun))));
        }
        say(summary)?;
        let failures = [
            (totals.refused > 0)
                .then(|| format!("{} not imported", counted(totals.refused, "stream"))),
            (totals.incomplete > 0).then(|| {
                format!(
                    "{} incomplete; `streamlog backup` copies all that a store has",
                    counted(totals.incomplete, "stream")
                )
            }),
            (totals.forbidden > 0 && totals.streams + totals.current == 0)
                .then(|| "this user may read none of the streams".into()),
        ];
        let failures = Vec::from_iter(failures.into_iter().flatten());
        if failures.is_empty() { Ok(()) } else { Err(failures.join("; ").into()) }
    }
}
