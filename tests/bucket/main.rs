//! The binary against a real object store.
//!
//! `MINIO=/path/to/minio cargo test --test bucket` runs them. `curl` must be on the path.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

#[path = "../common/cluster.rs"]
mod cluster;
mod cold;
mod leaders;
mod minio;
mod restoring;
mod settings;

use minio::{BUCKET, Minio, SECRET};
use process::Process;
use resp::{Client, Value};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const REMOTE: &str = "s3://backups/shop/orders";
const SMALL: &str = "--segment-size 256KiB --journal-size 256KiB --tail-budget 64KiB";

/// A directory to run commands in, and their object store.
struct Site {
    minio: Minio,
    dir: TempDir,
}

impl Site {
    fn new() -> Self {
        let (binary, dir) = (
            std::env::var_os("MINIO").expect("MINIO is the server's path"),
            tempfile::tempdir().unwrap(),
        );
        Self { minio: Minio::start(Path::new(&binary), &dir.path().join("minio")).unwrap(), dir }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// `REMOTE` in the arguments stands for that.
    fn command(&self, args: &str) -> Command {
        let mut command = process::streamlog();
        command
            .current_dir(&self.dir)
            .args(args.replace("REMOTE", REMOTE).split_whitespace())
            .env_clear();
        command.envs(self.minio.environment());
        command
    }

    fn serve(&self, args: &str) -> (Process, Client) {
        let server = Process::spawn(
            self.dir.path(),
            self.command(&format!("serve --port 0 {SMALL} {args}")),
        );
        let client = Client::connect(server.address()).unwrap();
        (server, client)
    }

    #[track_caller]
    fn ok(&self, args: &str) -> String {
        said(self.command(args), true)
    }

    #[track_caller]
    fn fails(&self, args: &str) -> String {
        said(self.command(args), false)
    }

    /// Freezes the object store with `STOP`, and lets it go on with `CONT`.
    fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.minio.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn objects(&self, folder: &str) -> Vec<PathBuf> {
        let folder = std::fs::read_dir(self.path(&format!("minio/{BUCKET}/shop/orders/{folder}")));
        folder.into_iter().flatten().flatten().map(|object| object.path()).collect()
    }
}

#[track_caller]
fn said(mut command: Command, succeeds: bool) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.success() == succeeds && !text.contains(SECRET) && !text.contains("panicked"),
        "{text}"
    );
    text
}

fn call(client: &mut Client, line: &str) -> Value {
    client.call(&Vec::from_iter(line.split(' ')))
}

/// Appends entries `n-0` of about 1 KB to `s`, and waits until the bucket has them.
fn fill(client: &mut Client, numbers: std::ops::RangeInclusive<u64>) {
    let add = |n: u64| ["XADD".into(), "s".into(), n.to_string(), "n".into(), format!("{n:01000}")];
    client.pipeline(&Vec::from_iter(numbers.map(add)));
    assert_eq!(call(client, "STREAMLOG WAITREMOTE 60000"), Value::simple("OK"));
}

fn size(path: &Path) -> u64 {
    let inside = std::fs::read_dir(path)
        .map(|folder| folder.flatten().map(|entry| size(&entry.path())).sum());
    inside.unwrap_or_else(|_| path.metadata().map_or(0, |file| file.len()))
}
