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

pub struct Source {
    pub client: Client,
    port: u16,
    server: Child,
    dir: TempDir,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn wait_for<T>(mut poll: impl FnMut() -> Option<T>) -> T {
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
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new(program);
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(settings);
        let mut server = command.current_dir(&dir).stdout(Stdio::null()).spawn().unwrap();
        let client = wait_for(|| {
            assert_eq!(server.try_wait().unwrap(), None, "the server ended");
            Client::connect(SocketAddr::from(([127, 0, 0, 1], port))).ok()
        });
        test(Source { client, port, server, dir });
    }
}

/// The exit code, and all that was printed.
pub fn outcome(mut command: Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// An authority, and a certificate from it that serves both ends.
pub fn certificates() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for own in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -newkey rsa:2048 -nodes".split(' ').chain(own.split_whitespace()));
        let output = openssl.current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    dir
}

impl Source {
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
        let mut import = self.command(&url, &[]).stdout(Stdio::piped()).spawn().unwrap();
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
