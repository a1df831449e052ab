//! TLS, on rustls.

use super::options::TlsOptions;
use super::text_file;
use super::transport::{Socket, Transport};
use parking_lot::Mutex;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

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
) -> io::Result<Configured> {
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
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        invalid(key_file, "the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    // rustls would refuse a certificate of version 1, which is what `openssl x509 -req` long made.
    let own = Certificate::from_der(&chain[0])
        .map_err(|error| invalid(cert_file, error))?
        .tbs_certificate;
    if key.public_key().as_deref() != own.subject_public_key_info.to_der().ok().as_deref() {
        return Err(invalid(key_file, format!("it is not the key of {}", cert_file.display())));
    }
    let (from, until) = (own.validity.not_before, own.validity.not_after);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let is_current = (from.to_unix_duration()..=until.to_unix_duration()).contains(&now);
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    Ok(Configured {
        acceptor: Arc::new(builder.with_client_cert_verifier(clients).with_cert_resolver(resolver))
            .into(),
        out_of_date: (!is_current).then(|| {
            invalid(cert_file, format!("the certificate is valid only from {from} until {until}"))
        }),
    })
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
