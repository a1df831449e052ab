//! Starts a server of its own for each workload, on 127.0.0.1. Redis has its append-only file on,
//! and snapshots and automatic rewrites off.

use crate::entry::{self, Corpus};
use crate::resp::Client;
use crate::{Options, Result};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

pub struct Setup<'a> {
    pub options: &'a Options,
    pub name: &'a str,
    pub binary: &'a Path,
    pub dir: &'a Path,
    /// As Redis names it.
    pub fsync: &'a str,
    pub corpus: &'a Corpus,
}

/// A server that this program started; killed when dropped.
pub struct Server(Child);

impl Server {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// The number after `field` in one of the process's files under /proc.
    fn figure(&self, file: &str, field: &str) -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.0.id()))?;
        let number = text.split_whitespace().skip_while(|word| *word != field).nth(1);
        Ok(number.ok_or(format!("no {field}"))?.parse()?)
    }

    /// Anonymous resident memory, in bytes. Mapped files are the kernel's to drop.
    pub fn heap(&self) -> Result<f64> {
        Ok(self.figure("status", "RssAnon:")? * 1024.0)
    }

    /// The most resident memory that it has had, mapped files included.
    pub fn peak_memory(&self) -> Result<f64> {
        Ok(self.figure("status", "VmHWM:")? * 1024.0)
    }

    pub fn descriptors(&self) -> Result<f64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count() as f64)
    }

    /// Its milliseconds on a CPU, and the bytes that it has written.
    pub fn work(&self) -> Result<(f64, f64)> {
        let mut nanos = 0.0;
        for task in fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let text = fs::read_to_string(task?.path().join("schedstat"))?;
            nanos += text.split(' ').next().unwrap_or("").parse::<f64>()?;
        }
        Ok((nanos / 1e6, self.figure("io", "wchar:")?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Setup<'_> {
    pub fn is_streamlog(&self) -> bool {
        self.binary
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"streamlog"))
    }

    /// Returns once the server has loaded its data.
    pub fn start(&self) -> Result<(Server, Client)> {
        self.launch(Command::new(self.binary), &[])
    }

    /// It also serves TLS, on the next port. This needs `openssl`.
    pub fn start_with_tls(&self) -> Result<(Server, Client)> {
        let port = self.options.port + 1;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|e| format!("port {port}: {e}"))?;
        let [cert, key] =
            ["crt", "key"].map(|kind| self.dir.with_extension(kind).display().to_string());
        let request =
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost";
        Command::new("openssl")
            .args(request.split(' '))
            .args(["-out", &cert, "-keyout", &key])
            .output()?;
        let flags =
            ["--tls-port", &port.to_string(), "--tls-cert-file", &cert, "--tls-key-file", &key];
        let no_client_certificates =
            if self.is_streamlog() { &[][..] } else { &["--tls-auth-clients", "no"] };
        self.launch(Command::new(self.binary), &[&flags, no_client_certificates].concat())
    }

    /// With `delay` added to every sync.
    pub fn start_slow(&self, delay: Duration) -> Result<(Server, Client)> {
        self.launch(with_slow_syncs(self.binary, self.dir, delay)?, &[])
    }

    /// How many syncs the servers that were [slowed](Self::start_slow) have made.
    pub fn syncs(&self) -> f64 {
        fs::metadata(self.dir.with_extension("syncs")).map_or(0, |log| log.len()) as f64
    }

    fn launch(&self, mut command: Command, flags: &[&str]) -> Result<(Server, Client)> {
        let port = self.options.port;
        // Never load a server that someone else started.
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|e| format!("port {port}: {e}"))?;
        if self.is_streamlog() {
            let durability = if self.fsync == "always" { "always" } else { "interval" };
            let compression = if self.name.ends_with("lz4") { "lz4" } else { "none" };
            command.args(["serve", "--durability", durability, "--compression", compression]);
            command.arg("--backup-dir").arg(self.dir.with_extension("backups"));
        } else {
            command.args(["--save", "", "--appendonly", "yes", "--appendfsync", self.fsync]);
            command.args(["--auto-aof-rewrite-percentage", "0"]);
        }
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--dir"])
            .arg(self.dir)
            .args(flags);
        let mut server = Server::spawn(&mut command)?;
        let client = wait_for(|| {
            if let Some(status) = server.0.try_wait()? {
                return Err(format!("the server ended: {status}").into());
            }
            Ok(Client::connect(port).and_then(|mut c| c.call("XLEN s").map(|_| c)).ok())
        })?;
        Ok((server, client))
    }

    /// Adds the given entries of the corpus, in pipelines of up to 1,000.
    pub fn load(
        &self,
        client: &mut Client,
        range: Range<usize>,
        key: fn(usize) -> String,
    ) -> Result<()> {
        for first in range.clone().step_by(1000) {
            let mut pipeline = first..range.end.min(first + 1000);
            for i in pipeline.clone() {
                let key = key(i);
                let mut words = vec![b"XADD", key.as_bytes(), b"*"];
                words.extend(entry::parts(self.corpus.get(i)));
                client.send(&words)?;
            }
            pipeline.try_for_each(|_| client.receive().map(drop))?;
        }
        Ok(())
    }
}

/// A command whose every sync takes `delay` longer. It needs a C compiler, and puts files `beside`
/// a folder.
pub fn with_slow_syncs(program: &Path, beside: &Path, delay: Duration) -> Result<Command> {
    let (source, library) = (beside.with_extension("c"), beside.with_extension("so"));
    fs::write(&source, include_str!("slow_syncs.c"))?;
    if !Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .status()?
        .success()
    {
        return Err("cannot compile the library that slows syncs down".into());
    }
    let mut command = Command::new(program);
    command
        .env("LD_PRELOAD", library.canonicalize()?)
        .env("SYNC_DELAY_US", delay.as_micros().to_string());
    command.env("SYNC_LOG", std::path::absolute(beside.with_extension("syncs"))?);
    Ok(command)
}

pub fn expect(client: &mut Client, command: &str, wanted: usize) -> Result<()> {
    let got: usize = client.call(command)?.text().parse()?;
    if got == wanted { Ok(()) } else { Err(format!("{command:.20}: {got}, not {wanted}").into()) }
}

pub fn wait_for<T>(mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(180) {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Err("timed out waiting for the server".into())
}
