//! The commands that work on a store's files.

#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

mod escapes;
mod guide;
mod import_streamlog;
mod json_lines;
mod operations;
mod watch;

use std::io::{Seek, Write};
use std::path::PathBuf;
use streamlog::{Entry, Store};
use tempfile::TempDir;

/// A directory to run commands in. Their store is `data`.
struct Site(TempDir);

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn store(&self) -> Store {
        Store::open(self.path("data")).unwrap()
    }

    fn entries(&self, stream: &str) -> Vec<Entry> {
        self.store().stream(stream).range(..).unwrap().map(Result::unwrap).collect()
    }

    fn command(&self, args: &str) -> std::process::Command {
        let mut command = process::streamlog();
        command.current_dir(&self.0).args(args.split(' '));
        command
    }

    fn feed(&self, args: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        let output = self.command(args).stdin(file).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    fn run(&self, args: &str) -> Ran {
        self.feed(args, "")
    }
}

impl Ran {
    #[track_caller]
    fn output(self) -> String {
        assert_eq!((self.code, &*self.err), (0, ""));
        self.out
    }

    #[track_caller]
    fn fails_with(self, cause: &str) {
        assert!(self.code == 1 && self.err.contains(cause), "{}: {}", self.code, self.err);
    }
}
