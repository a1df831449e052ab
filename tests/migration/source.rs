//! A real server on a free loopback port, and a store to import it into.

use crate::process::streamlog;
use crate::resp::{Client, PATIENCE, Value};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};
use streamlog::server::split_words;
use tempfile::TempDir;

/// The streams of [`Source::fill_with_all_kinds`].
pub const ALL_KINDS: [&[u8]; 4] = [b"big", b"\xff\0", b"never", b"emptied"];

pub struct Source {
    pub client: Client,
    pub port: u16,
    program: PathBuf,
    server: Child,
    dir: TempDir,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_for<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "it never came");
        thread::sleep(Duration::from_micros(200));
    }
}

pub fn each_source(settings: &[&str], mut test: impl FnMut(Source)) {
    let programs =
        env::var_os("SOURCES").expect("set SOURCES to the paths of the servers, as in PATH");
    for program in env::split_paths(&programs) {
        println!("against {}", program.display());
        test(Source::start(program, free_port(), settings));
    }
}

/// The exit code, and all that was printed but for general notes.
pub fn outcome(command: Command) -> (i32, String) {
    let (code, said) = outcome_with_notes(command);
    (
        code,
        said.split_inclusive('\n').filter(|line| !line.starts_with("streamlog: note: ")).collect(),
    )
}

pub fn outcome_with_notes(mut command: Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

impl Source {
    fn start(program: PathBuf, port: u16, settings: &[&str]) -> Self {
        let (dir, mut command) = (tempfile::tempdir().unwrap(), Command::new(&program));
        // A Sentinel needs a file, and has no snapshots.
        let config = dir.path().join("server.conf");
        std::fs::write(&config, if settings.contains(&"--sentinel") { "" } else { "save \"\"\n" })
            .unwrap();
        command
            .arg(config)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(settings);
        let mut server = command.current_dir(&dir).stdout(Stdio::null()).spawn().unwrap();
        let client = wait_for(|| {
            assert_eq!(server.try_wait().unwrap(), None, "the server ended");
            let mut client = Client::connect(SocketAddr::from(([127, 0, 0, 1], port))).ok()?;
            // For a moment, another test's child can hold the socket that found this port free.
            client.send_raw(b"PING\r\n").and_then(|()| client.try_receive()).ok().map(|_| client)
        });
        Self { client, port, program, server, dir }
    }

    /// One more server of the same program.
    pub fn another(&self, port: u16, settings: &[&str]) -> Self {
        Self::start(self.program.clone(), port, settings)
    }

    /// Puts another, empty server at its address. The store stays.
    pub fn swap_server(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
        let mut other = self.another(self.port, &[]);
        std::mem::swap(&mut self.dir, &mut other.dir);
        std::mem::swap(self, &mut other);
    }

    /// Every kind of state that a stream can have on this server.
    pub fn fill_with_all_kinds(&mut self) {
        self.fill("big", 2500);
        self.run(
            r#"XGROUP CREATE big g 0
            XREADGROUP GROUP g ann COUNT 1200 STREAMS big >
            XREADGROUP GROUP g "" COUNT 1100 STREAMS big >
            XCLAIM big g bob 0 7-0 TIME 12345 RETRYCOUNT 9
            XACK big g 8-0
            XDEL big 9-0 2400-0
            XTRIM big MINID 4
            XGROUP CREATECONSUMER big g idle
            XGROUP CREATE big late 2000-5
            XSETID big 9000-1
            PEXPIREAT big 99999999999999
            XADD "\xff\x00" 18446744073709551615-18446744073709551615 f "\xfe" f ""
            XGROUP CREATE never g $ MKSTREAM
            XADD emptied 5-0 f v
            XDEL emptied 5-0"#,
        );
        if self.knows("PEXPIRETIME") {
            self.run("XGROUP SETID big late 2000-5 ENTRIESREAD 2000");
            self.run("XSETID big 9000-1 ENTRIESADDED 7000 MAXDELETEDID 8000-0");
        }
        if self.knows("XNACK") {
            self.run("XNACK big g FATAL IDS 2 10-0 1300-0\nXCFGSET big IDMP-DURATION 77");
        }
    }

    pub fn export(&self, url: &str, args: &[&str]) -> (i32, String) {
        let mut command = streamlog();
        command
            .env_remove("REDISCLI_AUTH")
            .args(["export-redis", url, "--dir"])
            .arg(self.store_dir())
            .args(args);
        outcome(command)
    }

    pub fn run(&mut self, lines: &str) {
        for line in lines.lines() {
            let reply = self.client.call(&split_words(line.as_bytes()).unwrap());
            assert!(!matches!(reply, Value::Error(_)), "{line}: {reply:?}");
        }
    }

    /// Adds entries `1-0` to `count-0`.
    pub fn fill(&mut self, key: &str, count: u64) {
        let add = |n: u64| ["XADD", key, &n.to_string(), "n", &n.to_string()].map(String::from);
        Vec::from_iter((1..=count).map(add))
            .chunks(1000)
            .for_each(|some| drop(self.client.pipeline(some)));
    }

    pub fn knows(&mut self, command: &str) -> bool {
        matches!(self.client.call(&["COMMAND", "INFO", command]).items(), [Value::Array(_)])
    }

    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.client.call(&["INFO", "all"]).text();
        info.lines().find_map(|line| line.strip_prefix(field)).map(String::from)
    }

    /// Runs an import through a relay, and calls `act` while its second page of entries is held
    /// back there. Returns what it printed.
    pub fn interrupt_import(&mut self, act: impl FnOnce(&mut Self, &mut Child)) -> String {
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", relay.local_addr().unwrap());
        let mut import =
            self.command(&url, &[]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (near, far) =
            (relay.accept().unwrap().0, TcpStream::connect(("127.0.0.1", self.port)).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &far, &mut &near));
            let (mut request, mut pages, mut act) = ([0; 4096], 0, Some(act));
            while let Ok(len @ 1..) = (&near).read(&mut request) {
                pages += usize::from(request[..len].windows(6).any(|word| word == b"XRANGE"));
                act.take_if(|_| pages == 2).into_iter().for_each(|act| act(self, &mut import));
                (&far).write_all(&request[..len]).unwrap();
            }
            far.shutdown(Shutdown::Both).unwrap();
            assert!(act.is_none(), "the import ended early");
        });
        String::from_utf8(import.wait_with_output().unwrap().stdout).unwrap()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn store_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn command(&self, url: &str, args: &[&str]) -> Command {
        let mut command = streamlog();
        command
            .env_remove("REDISCLI_AUTH")
            .args(["import-redis", url, "--dir"])
            .arg(self.store_dir())
            .args(args);
        command
    }

    pub fn import(&self, args: &[&str]) -> (i32, String) {
        outcome(self.command(&self.url(), args))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        drop(self.server.kill());
        drop(self.server.wait());
    }
}
