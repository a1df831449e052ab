//! The `streamlog` command.

mod access;
mod backup;
mod bucket;
mod cluster;
mod config;
mod digest;
mod escape;
mod exec;
mod export;
mod export_redis;
mod http;
mod import;
mod import_redis;
mod info;
mod json;
mod metrics;
mod node;
mod opening;
mod print;
mod remote;
mod repair;
mod reply;
mod retention;
mod script;
mod serve;
mod sizes;
mod supervision;
mod table;
mod terminal;
mod text;
mod watch;

use clap::{Parser, Subcommand};
use std::ffi::OsString;
use std::process::ExitCode;
use streamlog::{Damage, Error, Refusal};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Redis Streams on disk: larger than memory, and safe through a crash.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  streamlog serve --dir data\n\nEach command has its own --help."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    Exec(exec::Exec),
    Info(info::Info),
    ImportRedis(import_redis::ImportRedis),
    ExportRedis(export_redis::ExportRedis),
    Import(import::Import),
    Export(export::Export),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Verify(repair::Verify),
    Repair(repair::Repair),
    #[command(subcommand)]
    Cluster(cluster::Cluster),
}

/// An error repeats the argument that it is about.
fn bad_options(arguments: &[OsString], error: clap::Error) -> Cli {
    let arguments = arguments.iter().map(|word| escape::line(&word.to_string_lossy()).into_owned());
    Cli::try_parse_from(arguments).err().unwrap_or(error).exit()
}

/// A server's log has a thread of its own, so that one which nobody reads does not stop it. The
/// result flushes that.
fn start_log(is_server: bool) -> Option<WorkerGuard> {
    let log = tracing_subscriber::fmt().with_target(false).log_internal_errors(false);
    if !is_server {
        log.with_writer(|| escape::Log).with_max_level(Level::WARN).init();
        return None;
    }
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(16_384).finish(escape::Log);
    // It would log each retry. The job that fails is logged instead.
    let levels = Targets::new().with_default(Level::INFO).with_target("object_store", Level::WARN);
    // Likewise. The node logs what comes of them.
    let levels = levels.with_target("openraft", LevelFilter::OFF);
    log.with_writer(writer).finish().with(levels).init();
    Some(guard)
}

fn main() -> ExitCode {
    let command = match config::with_settings(std::env::args_os().collect()) {
        Ok(arguments) => {
            Cli::try_parse_from(&arguments)
                .unwrap_or_else(|error| bad_options(&arguments, error))
                .command
        }
        Err(error) => {
            terminal::warn(error);
            return ExitCode::from(2);
        }
    };
    let log = start_log(matches!(command, Command::Serve(_)));
    let outcome = match command {
        Command::Serve(serve) => serve.run(),
        Command::Exec(exec) => exec.run(),
        Command::Info(info) => info.run(),
        Command::ImportRedis(import) => import.run(),
        Command::ExportRedis(export) => export.run(),
        Command::Import(import) => import.run(),
        Command::Export(export) => export.run(),
        Command::Backup(backup) => backup.run(),
        Command::Restore(restore) => restore.run(),
        Command::Verify(verify) => verify.run(),
        Command::Repair(repair) => repair.run(),
        Command::Cluster(cluster) => cluster.run(),
    };
    drop(log);
    outcome.unwrap_or_else(|error| {
        let hint = match error.downcast_ref() {
            Some(Error::Corrupt { damage: Damage::OtherStore | Damage::OtherCopy, .. }) => {
                "; `streamlog restore` puts a backup into a directory of its own"
            }
            Some(Error::Corrupt { path, .. }) if path.starts_with("s3:") => {
                "; `streamlog verify --remote` tells what else is"
            }
            Some(Error::RemoteRefused { why: Refusal::Stale, .. }) => " with --take-over",
            Some(Error::Bucket { path, .. }) if path.is_absolute() => {
                "; set the AWS_ variables of its bucket"
            }
            Some(Error::Corrupt { .. }) => "; `streamlog verify` tells what a repair can save",
            Some(Error::InCluster { .. }) => {
                "; give `serve` its --cluster, or ask the leader through a client"
            }
            Some(Error::Locked { .. }) => {
                "; stop that first or, if it is a server, ask it through a client"
            }
            _ => "",
        };
        terminal::warn(format_args!("{error}{hint}"));
        ExitCode::FAILURE
    })
}
