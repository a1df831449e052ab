//! The `streamlog` command.

mod exec;
mod print;
mod reply;
mod rescue;
mod script;
mod serve;

use clap::{Parser, Subcommand};
use std::io::Write;
use std::process::ExitCode;
use tracing::Level;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Redis Streams on disk: larger than memory, and safe through a crash.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Exec(exec::Exec),
    Verify(rescue::Verify),
    Repair(rescue::Repair),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let level = if matches!(command, Command::Serve(_)) { Level::INFO } else { Level::WARN };
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // A log that nobody reads any more must not stop the server.
    log.log_internal_errors(false).with_max_level(level).init();
    let outcome = match command {
        Command::Serve(serve) => serve.run(),
        Command::Exec(exec) => exec.run(),
        Command::Verify(verify) => verify.run(),
        Command::Repair(repair) => repair.run(),
    };
    outcome.unwrap_or_else(|error| {
        let is_damage = matches!(error.downcast_ref(), Some(streamlog::Error::Corrupt { .. }));
        let hint = if is_damage { "; `streamlog verify` tells what a repair can save" } else { "" };
        // With nowhere to say why, the exit status must still tell.
        drop(writeln!(std::io::stderr(), "streamlog: {error}{hint}"));
        ExitCode::FAILURE
    })
}
