//! The real `streamlog serve`, as a child process on a free loopback port.

// Each test binary uses a part.
#![allow(dead_code)]

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// The binary, with no password from the environment of whoever runs the tests.
pub fn streamlog() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_streamlog"));
    command.env_remove("STREAMLOG_PASSWORD");
    command
}

/// `streamlog serve` on a free port, not started yet.
pub fn serve(dir: &Path, args: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = streamlog();
    command.args(["serve", "--port", "0", "--dir"]).arg(dir).args(args);
    command
}

/// A running server, which is killed when this is dropped.
pub struct Process {
    command: Command,
    dir: PathBuf,
    child: Child,
    address: SocketAddr,
    log: Option<Log>,
}

struct Log {
    text: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Log {
    fn finish(self) -> String {
        self.reader.join().unwrap();
        self.text.lock().unwrap().clone()
    }
}

impl Process {
    pub fn start(dir: &Path, args: &[&str]) -> Self {
        Self::spawn(dir, serve(dir, args))
    }

    /// Starts a command from [`serve`].
    pub fn spawn(dir: &Path, mut command: Command) -> Self {
        let (child, address, log) = launch(&mut command);
        Self { command, dir: dir.to_owned(), child, address, log: Some(log) }
    }

    /// Changes with each restart.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Ends it with no chance to clean up.
    pub fn kill(&mut self) {
        // It may have ended already.
        drop(self.child.kill());
        drop(self.child.wait());
    }

    /// Sends a signal such as `HUP`.
    pub fn send(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends a signal such as `INT`, and returns how the server ended and what it logged.
    pub fn signal(&mut self, name: &str) -> (ExitStatus, String) {
        self.send(name);
        (self.child.wait().unwrap(), self.log.take().map(Log::finish).unwrap_or_default())
    }

    /// What it has logged so far.
    pub fn logged(&self) -> String {
        self.log.as_ref().map(|log| log.text.lock().unwrap().clone()).unwrap_or_default()
    }

    /// Asks it to stop, and checks that it does so cleanly.
    pub fn terminate(&mut self) {
        let (status, log) = self.signal("TERM");
        assert!(status.success(), "{status}: {log}");
    }

    /// Starts it again on the same directory, killing it first if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        let (child, address, log) = launch(&mut self.command);
        (self.child, self.address, self.log) = (child, address, Some(log));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if let Some(log) = self.log.take().filter(|_| thread::panicking()) {
            eprintln!("The server's log:\n{}", log.finish());
        }
    }
}

fn launch(command: &mut Command) -> (Child, SocketAddr, Log) {
    let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let stderr = BufReader::new(child.stderr.take().unwrap());
    let mut lines = stderr.lines().map_while(Result::ok).map(|line| line + "\n");
    let mut log = String::new();
    let address = lines.find_map(|line| {
        log += &line;
        line.split_once(" serving ")?
            .1
            .rsplit_once(" on ")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    let Some(address) = address else { panic!("ended with {:?}:\n{log}", child.wait()) };
    // Read to the end, or a full pipe would stall the server.
    let text = Arc::new(Mutex::new(log));
    let shared = Arc::clone(&text);
    let reader = thread::spawn(move || lines.for_each(|line| *shared.lock().unwrap() += &line));
    (child, address, Log { text, reader })
}
