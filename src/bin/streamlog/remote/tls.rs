//! The flags for a `rediss://` URL, which are redis-cli's.

use super::trust::GivenCertificates;
use crate::opening::Result;
use clap::Args;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Args)]
pub struct Tls {
    /// Trust the certificates in this PEM file, rather than the system's. The server's own will do
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate, for a server that asks for one
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The host that the server's certificate is for, if not the one that is connected to
    #[arg(long, value_name = "HOST")]
    pub sni: Option<String>,
}

fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let read = || -> Result<Vec<T>> {
        let mut text = Vec::new();
        crate::text::decode(std::fs::File::open(path)?).read_to_end(&mut text)?;
        let all = T::pem_slice_iter(&text).collect::<std::result::Result<Vec<_>, _>>()?;
        if all.is_empty() { Err(format!("it has no {what} in PEM").into()) } else { Ok(all) }
    };
    read().map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

impl Tls {
    pub fn is_given(&self) -> bool {
        self.cacert.is_some() || self.cert.is_some() || self.sni.is_some()
    }

    pub fn config(&self) -> Result<Arc<ClientConfig>> {
        #[allow(deprecated, reason = "ring lacks only post-quantum algorithms")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?;
        let keys = provider.key_provider;
        let config = match &self.cacert {
            Some(path) => {
                let given = GivenCertificates::new(read(path, "certificate")?, provider)
                    .map_err(|error| format!("cannot use {}: {error}", path.display()))?;
                config.dangerous().with_custom_certificate_verifier(Arc::new(given))
            }
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                config.with_root_certificates(roots)
            }
        };
        let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) else {
            return Ok(Arc::new(config.with_no_client_auth()));
        };
        let key = read::<PrivateKeyDer<'_>>(key, "unencrypted private key")?.swap_remove(0);
        // It is for the server to judge the certificate, which may be of version 1.
        let own = CertifiedKey::new(
            read::<CertificateDer<'_>>(cert, "certificate")?,
            keys.load_private_key(key)?,
        );
        Ok(Arc::new(config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))))
    }
}
