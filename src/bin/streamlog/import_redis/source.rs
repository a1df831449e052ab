//! The server that is imported from. Every command here only reads.

use super::outline::{Outline, id};
use crate::opening::Result;
use clap::Args;
use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, Cmd, Connection, FromRedisValue, IntoConnectionInfo};
use redis::{RedisResult, TlsCertificates, Value, cmd, pipe};
use socket2::TcpKeepalive;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};
use streamlog::{Name, PendingEntry, StreamId, Timestamp};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
const PAGE: usize = 1000;

/// An ID, and names and values in turn.
pub type Row = (StreamId, Vec<Vec<u8>>);

/// A name, and its type.
pub type Key = (Name, String);

#[derive(Args)]
pub struct Tls {
    /// Trust the certificates in this PEM file, rather than the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate, for a server that asks for one
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Tls {
    fn certificates(&self) -> Result<Option<TlsCertificates>> {
        let read = |path: &Path| {
            fs::read(path).map_err(|e| format!("cannot read {}: {e}", path.display()))
        };
        let [root_cert, cert, key] =
            [&self.cacert, &self.cert, &self.key].map(|path| path.as_deref().map(read).transpose());
        let own = cert?
            .zip(key?)
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let certificates = TlsCertificates { client_tls: own, root_cert: root_cert? };
        Ok(Some(certificates).filter(|_| self.cacert.is_some() || self.cert.is_some()))
    }
}

pub struct Source {
    connection: Connection,
    /// Its address and database.
    pub origin: String,
}

impl Source {
    /// No error repeats the URL, which may hold a password.
    pub fn connect(url: &str, tls: &Tls) -> Result<Self> {
        let bad_url = |_| "the URL must be like redis://HOST:PORT or rediss://HOST:PORT, with any / # ? or % in a password percent-encoded";
        let mut info = url.into_connection_info().map_err(bad_url)?;
        if let (None, Ok(password)) = (info.redis_settings().password(), env::var("REDISCLI_AUTH"))
        {
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        let info = info
            .set_tcp_settings(TcpSettings::default().set_nodelay(true).set_keepalive(keepalive));
        let (address, certificates) = (info.addr().to_string(), tls.certificates()?);
        let origin = format!("{address}/{}", info.redis_settings().db());
        let hint = match url.starts_with("rediss") {
            true => "if it has no TLS, the URL starts with redis://",
            false => "if it uses TLS, the URL starts with rediss://",
        };
        let connect = || -> RedisResult<Connection> {
            let client = match certificates {
                Some(certificates) => Client::build_with_tls(info, certificates)?,
                None => Client::open(info)?,
            };
            let mut connection = client.get_connection_with_timeout(CONNECT_TIME)?;
            connection.set_read_timeout(Some(CONNECT_TIME))?;
            // A missing password, or a server before Redis 7, shows here.
            cmd("PEXPIRETIME")
                .arg("streamlog")
                .exec(&mut connection)
                .or_else(unless_about_the_key)?;
            // With a timeout, a read fails when the process is suspended and resumed.
            connection.set_read_timeout(None).map(|()| connection)
        };
        let failed = |error: redis::RedisError| match error.code() {
            Some("NOAUTH") => {
                format!("{address} needs a password: put it in the URL, or in REDISCLI_AUTH")
            }
            Some("WRONGPASS") => format!("{address} does not take that user and password"),
            _ if error.to_string().contains("unknown command") => {
                format!("{address} is older than Redis 7")
            }
            _ if error.to_string().contains("certificate") => format!(
                "cannot trust {address}: {error}; its certificate must be for that address, and be \
                 signed by a separate authority that the system knows or --cacert gives"
            ),
            _ if error.is_timeout()
                || error.is_connection_dropped() && !error.is_connection_refusal() =>
            {
                format!("{address} does not answer; {hint}")
            }
            _ => format!("cannot connect to {address}: {error}"),
        };
        let mut source = Self { connection: connect().map_err(failed)?, origin };
        if source
            .ask::<String>(cmd("INFO").arg("cluster"))
            .is_ok_and(|info| info.contains("cluster_enabled:1"))
        {
            tracing::warn!("{address} is one node of a cluster: import from each primary in turn");
        }
        Ok(source)
    }

    fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        command.query(&mut self.connection)
    }

    /// Some keys with their types, and the cursor that continues the list.
    pub fn keys(&mut self, cursor: u64, pattern: &[u8]) -> Result<(Option<u64>, Vec<Key>)> {
        let mut list = || -> RedisResult<_> {
            let (next, keys): (u64, Vec<Vec<u8>>) =
                self.ask(cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE))?;
            let mut types = pipe();
            keys.iter().for_each(|key| _ = types.cmd("TYPE").arg(key));
            let types: Vec<String> =
                if keys.is_empty() { Vec::new() } else { types.query(&mut self.connection)? };
            let keys = keys.iter().map(Name::new).zip(types).filter(|(_, kind)| kind != "none");
            Ok(((next != 0).then_some(next), keys.collect()))
        };
        list().map_err(|error| format!("cannot list the keys: {error}").into())
    }

    /// `None` if the stream has gone.
    pub fn outline(&mut self, key: &[u8]) -> Result<Option<Outline>> {
        // The expiry comes first, so that a stream which expires between them is seen to be gone.
        let expiry = self.ask(cmd("PEXPIRETIME").arg(key))?;
        let info = unless_gone(
            self.ask(cmd("XINFO").arg("STREAM").arg(key).arg(&["FULL", "COUNT", "1"])),
        )?;
        info.map(|info| Outline::parse(info, expiry)).transpose()
    }

    pub fn entries(
        &mut self,
        key: &[u8],
        (after, last): (StreamId, StreamId),
        count: usize,
    ) -> Result<Vec<Row>> {
        let Some(first) = after.successor() else { return Ok(Vec::new()) };
        let mut range = cmd("XRANGE");
        range.arg(key).arg(first.to_string()).arg(last.to_string()).arg("COUNT").arg(count);
        let rows: Vec<Value> = unless_gone(self.ask(&range))?.unwrap_or_default();
        let row = |row: Value| {
            let (text, words): (Value, Vec<Vec<u8>>) = redis::from_redis_value(row)?;
            Ok((id(text)?, words))
        };
        rows.into_iter().map(row).collect()
    }

    /// A page of a group's pending entries, from `first` on.
    pub fn pending(
        &mut self,
        key: &[u8],
        group: &[u8],
        first: StreamId,
    ) -> Result<Vec<PendingEntry>> {
        let mut list = cmd("XPENDING");
        list.arg(key).arg(group).arg(first.to_string()).arg("+").arg(PAGE);
        let (now, rows) = self.ask_with_time(&list)?;
        let Some(rows) = unless_gone(rows.extract_error())? else { return Ok(Vec::new()) };
        let entry = |row: Value| {
            let (text, owner, idle, count): (Value, Vec<u8>, i64, u64) =
                redis::from_redis_value(row)?;
            // A released entry has no owner, and is idle for -1.
            let owner = (idle >= 0 || !owner.is_empty()).then(|| Name::new(owner));
            let delivered_at =
                Timestamp::from_millis(now.saturating_sub(idle.max(0).unsigned_abs()));
            Ok(PendingEntry::new(id(text)?, owner, delivered_at, count))
        };
        redis::from_redis_value::<Vec<Value>>(rows)?.into_iter().map(entry).collect()
    }

    /// Also returns the millisecond in which the server began the command, from which its idle
    /// times count. Only its own clock tells that exactly.
    fn ask_with_time(&mut self, command: &Cmd) -> Result<(u64, Value)> {
        let mut tries = 0;
        loop {
            self.connection.send_packed_command(
                &pipe().cmd("TIME").add_command(command.clone()).get_packed_pipeline(),
            )?;
            let (time, reply) =
                (self.connection.recv_response()?, self.connection.recv_response()?);
            tries += 1;
            match redis::from_redis_value::<(u64, u64)>(time) {
                // The next millisecond may have begun between the two.
                Ok((_, micros)) if micros % 1000 > 700 && tries < 10 => {}
                Ok((seconds, micros)) => {
                    return Ok((seconds.saturating_mul(1000).saturating_add(micros / 1000), reply));
                }
                // This user may not ask the time.
                Err(_) => return Ok((Timestamp::from(SystemTime::now()).as_millis(), reply)),
            }
        }
    }
}

/// A cluster's node, or a user who may read only some keys, refuses just the one that was tried.
fn unless_about_the_key(error: redis::RedisError) -> RedisResult<()> {
    if matches!(error.code(), Some("MOVED" | "ASK" | "NOPERM")) { Ok(()) } else { Err(error) }
}

/// A stream or a group can be deleted, or replaced by another type, at any time.
fn unless_gone<T>(reply: RedisResult<T>) -> RedisResult<Option<T>> {
    let is_gone =
        |text: &str| ["NOGROUP", "WRONGTYPE", "no such key"].iter().any(|why| text.contains(why));
    reply.map(Some).or_else(|error| if is_gone(&error.to_string()) { Ok(None) } else { Err(error) })
}
