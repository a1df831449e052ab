//! The server's settings and limits.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

const MAX_PASSWORD: usize = 512;

/// Where a [`Server`](super::Server) listens, who may use it, and its limits.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerOptions {
    pub(super) addresses: Vec<IpAddr>,
    pub(super) port: u16,
    pub(super) has_plain_tcp: bool,
    pub(super) tls: Option<TlsOptions>,
    pub(super) unix_socket: Option<PathBuf>,
    pub(super) password: Option<Password>,
    pub(super) acl_file: Option<PathBuf>,
    allow_unauthenticated: bool,
    pub(super) max_connections: usize,
    pub(super) max_request_size: usize,
    pub(super) has_own_runtime: bool,
    pub(super) backup_dir: Option<PathBuf>,
    pub(super) is_read_only: bool,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            addresses: vec![Ipv4Addr::LOCALHOST.into()],
            has_plain_tcp: true,
            tls: None,
            port: 6379,
            unix_socket: None,
            password: None,
            acl_file: None,
            allow_unauthenticated: false,
            max_connections: 10_000,
            max_request_size: 128 << 20,
            has_own_runtime: false,
            backup_dir: None,
            is_read_only: false,
        }
    }
}

impl ServerOptions {
    /// The defaults: `127.0.0.1:6379`, and no password.
    pub fn new() -> Self {
        Self::default()
    }

    /// The address to listen on. Any but a loopback address needs a [`password`](Self::password)
    /// or [`allow_unauthenticated`](Self::allow_unauthenticated).
    pub fn address(self, address: impl Into<IpAddr>) -> Self {
        self.addresses([address])
    }

    /// Like [`address`](Self::address), for several. Each has the same ports.
    pub fn addresses(mut self, addresses: impl IntoIterator<Item: Into<IpAddr>>) -> Self {
        self.addresses.clear();
        for address in addresses.into_iter().map(Into::into) {
            if !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
        self
    }

    /// Also serves TLS. That needs the feature `tls`.
    pub fn tls(mut self, tls: TlsOptions) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Does not listen on [`port`](Self::port), but only for TLS or on a Unix socket.
    pub fn no_plain_tcp(mut self) -> Self {
        self.has_plain_tcp = false;
        self
    }

    /// The TCP port. With 0 the system picks a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Also listens on a Unix socket, which is removed when the server stops.
    pub fn unix_socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.unix_socket = Some(path.into());
        self
    }

    /// The password that every client must give, as user `default`: 1 to 512 bytes. Without
    /// [`tls`](Self::tls) it crosses the network unencrypted, as does everything else.
    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.password = Some(Password(password.as_ref().into()));
        self
    }

    /// Takes the users and their rights from a file in Redis's ACL format, in the place of a
    /// [`password`](Self::password). If it has no `default`, that user is off.
    pub fn acl_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.acl_file = Some(path.into());
        self
    }

    /// Lets anybody who can reach the address read and delete everything.
    pub fn allow_unauthenticated(mut self) -> Self {
        self.allow_unauthenticated = true;
        self
    }

    /// The most clients at once. Default: 10,000. Leave the store 256 file descriptors.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }

    /// The most bytes in a request, in a transaction, and in what a client has sent ahead of the
    /// replies that it has read. Default: 128 MiB.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.max_request_size = bytes;
        self
    }

    /// Allows `STREAMLOG BACKUP name`, which makes its copies in this directory and nowhere else.
    pub fn backup_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.backup_dir = Some(dir.into());
        self
    }

    /// Refuses every command that could write, group reads included, as a Redis replica does. The
    /// program itself can still write. A store that is open for reading only is always served so.
    pub fn read_only(mut self) -> Self {
        self.is_read_only = true;
        self
    }

    /// Says that the runtime runs little but this server, which then syncs on the runtime's
    /// threads for as long as the disk is fast. That saves two wake-ups a sync, but a disk that
    /// suddenly stalls holds up that thread's other clients too.
    pub fn dedicated_runtime(mut self) -> Self {
        self.has_own_runtime = true;
        self
    }

    /// For options that have been bound. `false` for a connection within the process.
    pub(super) fn has_listeners(&self) -> bool {
        self.port != 0 || !self.has_plain_tcp
    }

    /// An address at which strangers could get in, if `default` had no password.
    pub(super) fn exposed_address(&self) -> Option<IpAddr> {
        let takes_strangers =
            self.has_plain_tcp || self.tls.as_ref().is_some_and(|tls| tls.ca_cert_file.is_none());
        let remote =
            self.addresses.iter().copied().find(|address| !address.to_canonical().is_loopback());
        remote.filter(|_| takes_strangers && !self.allow_unauthenticated)
    }

    /// Tells whether these options are safe and make sense, as binding will.
    pub fn check(&self) -> io::Result<()> {
        let why = match &self.password {
            None if self.acl_file.is_none() && let Some(address) = self.exposed_address() => {
                format!("{address} is not a loopback address, so it needs a password")
            }
            Some(_) if self.acl_file.is_some() => "a password cannot be given beside a file of users; give it to the user `default` there".into(),
            Some(password) if !(1..=MAX_PASSWORD).contains(&password.0.len()) => {
                format!("a password must have 1 to {MAX_PASSWORD} bytes")
            }
            _ if self.addresses.is_empty() => "at least one address must be given".into(),
            _ if !self.has_plain_tcp && self.tls.is_none() && self.unix_socket.is_none() => "without plain TCP, the server needs TLS or a Unix socket".into(),
            _ if self.has_plain_tcp && self.port != 0 && self.tls.as_ref().is_some_and(|tls| tls.port == self.port) => "TLS needs a port of its own, unless plain TCP is turned off".into(),
            _ if self.max_connections == 0 => "at least one connection must be allowed".into(),
            _ if self.max_request_size < 1024 => "a request must be allowed 1 KiB".into(),
            _ => return Ok(()),
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, why))
    }
}

/// The port and the PEM files for [`ServerOptions::tls`]. It speaks TLS 1.2 and 1.3.
#[derive(Clone, Debug)]
#[must_use]
#[cfg_attr(not(feature = "tls"), expect(dead_code))]
pub struct TlsOptions {
    pub(super) port: u16,
    pub(super) cert_file: PathBuf,
    pub(super) key_file: PathBuf,
    pub(super) ca_cert_file: Option<PathBuf>,
}

impl TlsOptions {
    /// `cert_file` has the server's certificate, and then any intermediate ones. With port 0 the
    /// system picks a free one.
    pub fn new(port: u16, cert_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        Self { port, cert_file: cert_file.into(), key_file: key_file.into(), ca_cert_file: None }
    }

    /// Requires of each client a certificate that one of the authorities in this file has signed.
    pub fn ca_cert_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_cert_file = Some(path.into());
        self
    }
}

#[derive(Clone)]
pub(super) struct Password(pub Vec<u8>);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}
