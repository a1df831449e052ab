//! Stands in for `tls.rs` in a build without TLS.

use super::options::TlsOptions;
use super::transport::Socket;
use std::future::Ready;
use std::io::{self, ErrorKind};
use tokio::net::TcpStream;

pub(super) enum Tls {}

impl Tls {
    pub fn check(options: &TlsOptions) -> io::Result<()> {
        Self::load(options).map(drop)
    }

    pub fn load(_: &TlsOptions) -> io::Result<Self> {
        Err(io::Error::new(ErrorKind::Unsupported, "TLS needs streamlog's feature `tls`"))
    }

    pub fn reload(&self, _: &TlsOptions) -> io::Result<()> {
        match *self {}
    }

    pub fn accept(&self, _: TcpStream) -> Ready<io::Result<Socket>> {
        match *self {}
    }
}
