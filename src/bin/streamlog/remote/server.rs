//! Logs in to one server, and learns what it is with what any user may ask.

use super::connection::Connection;
use super::reply::Reply;
use crate::opening::Result;
use redis::{ConnectionAddr, cmd};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// What is the same for all servers of one deployment.
#[derive(Clone)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub db: i64,
    pub tls: Option<Arc<ClientConfig>>,
    pub sni: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

pub struct Server {
    pub connection: Connection,
    pub address: ConnectionAddr,
    pub mode: Mode,
    pub is_replica: bool,
    /// It changes with each start. Only a user who may run INFO is told.
    pub run_id: Option<String>,
    /// Redis 7 added a stream's counters, and PEXPIRETIME.
    pub has_counters: bool,
    /// Redis 8.8 added XNACK.
    pub has_nack: bool,
    pub is_streamlog: bool,
}

impl Login {
    fn open(&self, address: &ConnectionAddr) -> io::Result<Connection> {
        match address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                let name = || ServerName::try_from(self.sni.as_ref().unwrap_or(host).clone());
                let tls =
                    self.tls.clone().map(|config| name().map(|name| (config, name))).transpose();
                Connection::tcp(host, *port, tls.map_err(io::Error::other)?)
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => Connection::unix(path),
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// No error repeats the password.
    pub fn connect(&self, address: &ConnectionAddr) -> Result<Server> {
        let connection =
            self.open(address).map_err(|error| format!("cannot connect to {address}: {error}"))?;
        self.greet(connection, address).map_err(|error| match error.downcast_ref() {
            Some(error) => self.explain(address, error).into(),
            None => format!("cannot use {address}: {error}").into(),
        })
    }

    fn greet(&self, mut connection: Connection, address: &ConnectionAddr) -> Result<Server> {
        let login = self
            .password
            .as_ref()
            .map(|password| connection.ask(cmd("AUTH").arg(&self.user).arg(password)));
        let is_refused = matches!(login.transpose()?, Some(Reply::Error(_)));
        let hello = connection.ask(cmd("HELLO").arg(2))?;
        connection.end_timeout()?;
        let needs_password = hello.is_error(&["NOAUTH"]);
        // A proxy may lack HELLO.
        let mut hello = match needs_password || hello.is_error(&["unknown command"]) {
            true => Reply::List(Vec::new()),
            false => hello,
        }
        .record()?;
        let mode = match hello.optional("mode", Reply::text)?.as_deref() {
            Some("cluster") => Mode::Cluster,
            Some("sentinel") => Mode::Sentinel,
            _ => Mode::Standalone,
        };
        // The password is the primary's, and a Sentinel often has none.
        if is_refused && mode != Mode::Sentinel {
            return Err("it does not take that user and password".into());
        }
        if needs_password {
            return Err("it needs a password: put it in the URL, or in REDISCLI_AUTH".into());
        }
        if self.db != 0 && mode != Mode::Sentinel {
            connection.ask(cmd("SELECT").arg(self.db))?.checked()?;
        }
        let info = connection.ask(cmd("INFO").arg("server"))?.text().unwrap_or_default();
        // Without its arguments a command does nothing, and any user is told whether it exists.
        let probes = connection.ask_all(["PEXPIRETIME", "XNACK", "STREAMLOG"].map(cmd))?;
        let [has_counters, has_nack, is_streamlog] =
            [0, 1, 2].map(|at| probes[at].is_error(&["wrong number of arguments", "NOPERM"]));
        Ok(Server {
            connection,
            address: address.clone(),
            mode: if info.contains("_mode:cluster") { Mode::Cluster } else { mode },
            is_replica: hello.optional("role", Reply::text)?.is_some_and(|role| role == "replica"),
            run_id: info.lines().find_map(|line| line.strip_prefix("run_id:")).map(String::from),
            has_counters,
            has_nack,
            is_streamlog,
        })
    }

    fn explain(&self, address: &ConnectionAddr, error: &io::Error) -> String {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
        let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                "--sni gives the host that its certificate is for"
            }
            Some(InvalidCertificate(_)) => {
                "its certificate must be current, and be in the file of --cacert or be signed by \
                 an authority that is there or that the system knows"
            }
            Some(AlertReceived(
                AlertDescription::CertificateRequired
                | AlertDescription::HandshakeFailure
                | AlertDescription::UnknownCA,
            )) => "--cert and --key give it a client certificate, which it must trust",
            Some(InvalidMessage(_)) => "if it has no TLS, the URL starts with redis://",
            _ if self.tls.is_some() => {
                "it may want --cert and --key; if it has no TLS, the URL starts with redis://"
            }
            _ => "if it uses TLS, the URL starts with rediss://",
        };
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                format!("{address} does not answer; {hint}")
            }
            _ => format!("cannot use {address}: {error}; {hint}"),
        }
    }
}

impl Server {
    /// Another server that this one has named. No host means its own.
    pub fn neighbour(&self, host: &str, port: u16) -> ConnectionAddr {
        let host = match (host, &self.address) {
            ("", ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. }) => own,
            _ => host,
        };
        ConnectionAddr::Tcp(host.into(), port)
    }
}
