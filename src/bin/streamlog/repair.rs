//! `streamlog verify` and `streamlog repair`.

use crate::opening::{Result, allow_holding_segments};
use crate::terminal::{Unit, counted, say, show_progress};
use clap::Args;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::Report;

/// Read all of a store and report its damage, changing nothing
///
/// The exit status is 1 if the store is damaged, or cannot be verified. It may be in use.
#[derive(Args)]
#[command(after_help = "Example:\n  streamlog verify --dir data")]
pub struct Verify {
    /// The store's directory
    #[arg(long)]
    dir: PathBuf,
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
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        allow_holding_segments();
        let (report, dir) =
            (streamlog::verify_live(&self.dir, show_progress(Unit::Entries))?, self.dir.display());
        let totals = totals(&report);
        if report.is_intact() {
            print(&report, "", &format!("{dir} is intact: {totals}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        let all = if report.losses.is_empty() { "everything: " } else { "" };
        let verdict = format!("{dir} is damaged: `streamlog repair` can save {all}{totals}");
        print(&report, "a repair would lose", &verdict)?;
        Ok(ExitCode::FAILURE)
    }
}

impl Repair {
    pub fn run(self) -> Result<ExitCode> {
        let report =
            streamlog::repair_with_progress(&self.dir, &self.into, show_progress(Unit::Entries))?;
        let nothing = if report.losses.is_empty() { "; nothing was lost" } else { "" };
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
