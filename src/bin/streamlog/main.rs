//! The `streamlog` command.

mod exec;
mod print;
mod reply;
mod script;
mod serve;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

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
}

fn main() -> ExitCode {
    let (level, run): (_, Box<dyn FnOnce() -> Result<ExitCode>>) = match Cli::parse().command {
        Command::Serve(serve) => (tracing::Level::INFO, Box::new(|| serve.run())),
        Command::Exec(exec) => (tracing::Level::WARN, Box::new(|| exec.run())),
    };
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // A log that nobody reads any more must not stop the server.
    log.log_internal_errors(false).with_max_level(level).init();
    run().unwrap_or_else(|error| {
        eprintln!("streamlog: {error}");
        ExitCode::FAILURE
    })
}
