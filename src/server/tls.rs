//! TLS, on rustls.

use super::options::TlsOptions;
use super::text_file;
use super::transport::{Socket, Transport};
use parking_lot::Mutex;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{InconsistentKeys, RootCertStore, ServerConfig};
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;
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

impl Tls {
    pub fn load(options: &TlsOptions) -> io::Result<Self> {
        Ok(Self(Mutex::new(Arc::new(configure(options)?).into())))
    }

    /// The connections that exist go on as they are.
    pub fn reload(&self, options: &TlsOptions) -> io::Result<()> {
        Self::load(options).map(|new| *self.0.lock() = new.0.into_inner())
    }

    pub fn accept(
        &self,
        stream: TcpStream,
    ) -> impl Future<Output = io::Result<Socket>> + Send + use<> {
        let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.0.lock().accept(stream));
        async { handshake.await?.map(Socket::new) }
    }
}

fn invalid(path: &Path, why: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{}: {why}", path.display()))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&text_file::read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(invalid(path, "it has no certificate in PEM format")),
        all => all.map_err(|error| invalid(path, error)),
    }
}

fn configure(
    TlsOptions { cert_file, key_file, ca_cert_file, .. }: &TlsOptions,
) -> io::Result<ServerConfig> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with just a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = match ca_cert_file {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            certificates(path)?
                .into_iter()
                .try_for_each(|root| roots.add(root))
                .map_err(|error| invalid(path, error))?;
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
            verifier.build().map_err(|error| invalid(path, error))?
        }
    };
    let chain = certificates(cert_file)?;
    let key =
        PrivateKeyDer::from_pem_slice(&text_file::read(key_file)?).map_err(
            |error| match error {
                pem::Error::NoItemsFound => {
                    invalid(key_file, "it has no private key in PEM format without a passphrase")
                }
                // The parser's own text could repeat a line of the key.
                _ => invalid(key_file, "its PEM format is broken, or it has a passphrase"),
            },
        )?;
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    builder.with_client_cert_verifier(clients).with_single_cert(chain, key).map_err(|error| {
        match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                invalid(key_file, format!("it is not the key of {}", cert_file.display()))
            }
            rustls::Error::InvalidCertificate(_) => invalid(cert_file, error),
            error => invalid(key_file, error),
        }
    })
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
