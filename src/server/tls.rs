//! TLS, on rustls.

use super::options::TlsOptions;
use super::transport::{Socket, Transport};
use crate::pem;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// Until then a client takes one of the connections that are allowed.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// The certificates that are in force.
pub(super) struct Tls(Mutex<TlsAcceptor>);

struct Configured {
    acceptor: TlsAcceptor,
    out_of_date: Option<io::Error>,
}

impl Tls {
    pub fn check(options: &TlsOptions) -> io::Result<()> {
        configure(options).map(drop)
    }

    /// A certificate that is out of date does not keep the server from starting, since it may have
    /// other clients.
    pub fn load(options: &TlsOptions) -> io::Result<Self> {
        let Configured { acceptor, out_of_date } = configure(options)?;
        out_of_date
            .iter()
            .for_each(|error| tracing::warn!(%error, "clients will refuse the certificate"));
        Ok(Self(Mutex::new(acceptor)))
    }

    /// The connections that exist go on as they are.
    pub fn reload(&self, options: &TlsOptions) -> io::Result<()> {
        let Configured { acceptor, out_of_date } = configure(options)?;
        out_of_date.map_or(Ok(()), Err).map(|()| *self.0.lock() = acceptor)
    }

    pub fn accept(
        &self,
        stream: TcpStream,
    ) -> impl Future<Output = io::Result<Socket>> + Send + use<> {
        let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.0.lock().accept(stream));
        async { handshake.await?.map(Socket::new).map_err(explain) }
    }
}

fn configure(
    TlsOptions { cert_file, key_file, ca_cert_file, .. }: &TlsOptions,
) -> io::Result<Configured> {
    let clients = match ca_cert_file {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let roots = pem::authorities(path)?.into();
            let verifier = WebPkiClientVerifier::builder_with_provider(roots, pem::provider());
            verifier.build().map_err(|error| pem::invalid(path, error))?
        }
    };
    let pem::Identity { resolver, out_of_date } = pem::identity(cert_file, key_file)?;
    let builder = ServerConfig::builder_with_provider(pem::provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let config = builder.with_client_cert_verifier(clients).with_cert_resolver(resolver);
    Ok(Configured { acceptor: Arc::new(config).into(), out_of_date })
}

/// Puts the usual faults of a client's certificate into words.
fn explain(error: io::Error) -> io::Error {
    match error.to_string() {
        text if text.contains("UnsupportedCertVersion") => {
            io::Error::other("the client's certificate is of version 1; sign it with extensions")
        }
        text if text.contains("CaUsedAsEndEntity") => io::Error::other(
            "the client's certificate is that of an authority; sign another with it",
        ),
        _ => error,
    }
}

impl Transport for TlsStream<TcpStream> {
    fn has_hung_up(&self) -> bool {
        self.get_ref().0.has_hung_up()
    }

    /// Goes on past the end of a record, so that all of a pipeline shares one sync.
    fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let start = buffer.len();
        loop {
            let read = pin!(self.read_buf(buffer)).poll(context);
            match read {
                Poll::Ready(Ok(1..)) if buffer.len() < buffer.capacity() => {}
                _ if buffer.len() > start => return Poll::Ready(Ok(buffer.len() - start)),
                // Many clients just close their sockets. A request that is cut off is never run anyway.
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Ok(0));
                }
                read => return read,
            }
        }
    }
}
