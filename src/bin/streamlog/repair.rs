//! `streamlog verify` and `streamlog repair`.

use crate::bucket::{Keys, show_time};
use crate::opening::{Result, Source, allow_holding_segments, warn_if_node};
use crate::terminal::{Unit, counted, say, show_progress};
use clap::Args;
use indicatif::HumanBytes;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use streamlog::{Remote, Report};

/// Read all of a store and report its damage, changing nothing
///
/// The exit status is 1 if the store is damaged, or cannot be verified. It may be in use. With
/// --remote, all that its bucket keeps is downloaded and checked.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  streamlog verify --dir data\n  streamlog verify --remote s3://backups/orders"
)]
pub struct Verify {
    #[command(flatten)]
    source: Source,
}

/// Copy all that can be saved of a damaged store into a new one, and say what is lost
///
/// The original is not changed. The exit status is 0 if the new store was made, even with losses.
#[derive(Args)]
#[command(after_help = "Example:\n  streamlog repair --dir data --into data-repaired")]
pub struct Repair {
    /// The damaged store's directory
    #[arg(long)]
    dir: PathBuf,
    /// Where to make the new store: a directory that is missing or empty
    #[arg(long, value_name = "NEW")]
    into: PathBuf,
    #[command(flatten)]
    keys: Keys,
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        let remote = self.source.remote()?;
        let here = self.source.dir.as_deref().map(verify_dir).transpose()?;
        let log = self.source.dir.as_deref().and_then(streamlog::cluster::raft_log);
        let log = log.as_deref().map(verify_raft_log).transpose()?;
        let there = remote.as_ref().map(verify_remote).transpose()?;
        Ok(if [here, log, there].contains(&Some(false)) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}

/// Tells whether it is intact.
fn verify_dir(dir: &Path) -> Result<bool> {
    allow_holding_segments();
    let (report, dir) = (streamlog::verify_live(dir, show_progress(Unit::Entries))?, dir.display());
    let totals = match report.cold_entries {
        0 => totals(&report),
        cold => format!(
            "{}; {cold} are only in its bucket, which `verify --remote` checks",
            totals(&report)
        ),
    };
    if report.is_intact() {
        print(&report, "", &format!("{dir} is intact: {totals}"))?;
    } else {
        let all = if report.losses.is_empty() { "everything: " } else { "" };
        print(
            &report,
            "a repair would lose",
            &format!("{dir} is damaged: `streamlog repair` can save {all}{totals}"),
        )?;
    }
    Ok(report.is_intact())
}

fn verify_raft_log(log: &Path) -> Result<bool> {
    let report = streamlog::verify_live(log, |_| {})?;
    report.findings.iter().try_for_each(|finding| say(format_args!("damaged: {finding}")))?;
    say(match report.is_intact() {
        true => "its Raft log, which may have newer commits, is intact",
        false => "its Raft log is damaged: replace this node with a new one",
    })?;
    Ok(report.is_intact())
}

fn verify_remote(remote: &Remote) -> Result<bool> {
    let (report, location) = (remote.verify(show_progress(Unit::Objects))?, remote.location());
    report.findings.iter().try_for_each(|finding| say(format_args!("damaged: {finding}")))?;
    for gap in &report.gaps {
        let end = gap.before.map_or("its writer uploads a checkpoint".into(), show_time);
        say(format_args!("gap: no restore to a time after {}, until {end}", show_time(gap.after)))?;
    }
    let (from, to, size) =
        (show_time(report.earliest), show_time(report.newest), HumanBytes(report.bytes));
    say(match report.is_intact() {
        true => {
            format!("{location} is intact: {size}, which restore the store from {from} to {to}")
        }
        false if report.findings.is_empty() => {
            format!("{location} ends in a gap: a restore gives the store as of {to}")
        }
        false => {
            format!("{location} is damaged: serve the store with a new prefix to back it up afresh")
        }
    })?;
    Ok(report.is_intact())
}

impl Repair {
    pub fn run(self) -> Result<ExitCode> {
        let report = match self.keys.remote_of(&self.dir) {
            Some(remote) => remote.repair(&self.dir, &self.into, show_progress(Unit::Entries))?,
            None => streamlog::repair_with_progress(
                &self.dir,
                &self.into,
                show_progress(Unit::Entries),
            )?,
        };
        let nothing = if !warn_if_node(Some(&self.dir)) && report.losses.is_empty() {
            "; nothing was lost"
        } else {
            ""
        };
        print(
            &report,
            "lost",
            &format!("saved {} into {}{nothing}", totals(&report), self.into.display()),
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

fn totals(Report { streams, entries, .. }: &Report) -> String {
    format!("{} in {}", counted(*entries, "entry"), counted(*streams, "stream"))
}

fn print(report: &Report, loss_label: &str, verdict: &str) -> io::Result<()> {
    let findings = report.findings.iter().map(|finding| format!("damaged: {finding}"));
    let losses = report.losses.iter().map(|loss| format!("{loss_label}: {loss}"));
    findings.chain(losses).chain([verdict.to_owned()]).try_for_each(say)
}
