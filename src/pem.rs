//! Reads certificates and keys, for the server and for a cluster's nodes.

use crate::text_file;
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

/// A certificate with its key.
pub(crate) struct Identity {
    pub resolver: Arc<SingleCertAndKey>,
    pub out_of_date: Option<io::Error>,
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with just a C compiler"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn invalid(path: &Path, why: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{}: {why}", path.display()))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&text_file::read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(invalid(path, "it has no certificate in PEM format")),
        all => all.map_err(|error| invalid(path, error)),
    }
}

pub(crate) fn authorities(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let added = certificates(path)?.into_iter().try_for_each(|root| roots.add(root));
    added.map(|()| roots).map_err(|error| invalid(path, error))
}

pub(crate) fn identity(cert_file: &Path, key_file: &Path) -> io::Result<Identity> {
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
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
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
    Ok(Identity {
        resolver: Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))),
        out_of_date: (!is_current).then(|| {
            invalid(cert_file, format!("the certificate is valid only from {from} until {until}"))
        }),
    })
}
