//! Checks a server's certificate against the file of `--cacert`.
//!
//! People make the certificates for Redis with `openssl`, and redis-cli takes several kinds that
//! the web's rules refuse: one that is its own authority, one that names no host, and version 1.

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::sync::Arc;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub struct GivenCertificates {
    given: Vec<Certificate>,
    by_web_rules: Arc<WebPkiServerVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = certificate.tbs_certificate.validity;
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => {
            Err(CertificateError::NotValidYet.into())
        }
        now if now > validity.not_after.to_unix_duration().as_secs() => {
            Err(CertificateError::Expired.into())
        }
        _ => Ok(()),
    }
}

/// Whether `signer`'s key made the signature, by one of `algorithms`.
fn has_signed(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let Ok(kind) = Any::encode_from(&key.algorithm) else { return false };
    algorithms.iter().any(|algorithm| {
        *algorithm.public_key_alg_id() == *kind.value()
            && algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
    })
}

fn is_authority(certificate: &Certificate) -> bool {
    let own = &certificate.tbs_certificate;
    match own.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        _ => own.version == Version::V1 && own.issuer == own.subject,
    }
}

impl GivenCertificates {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> crate::opening::Result<Self> {
        let given = certificates.iter().filter_map(|certificate| parse(certificate).ok()).collect();
        let (mut roots, algorithms) =
            (RootCertStore::empty(), provider.signature_verification_algorithms);
        certificates.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        let by_web_rules =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
        Ok(Self { given, by_web_rules, algorithms })
    }

    fn has_issuer_of(&self, certificate: &Certificate, now: UnixTime) -> bool {
        let Ok(message) = certificate.tbs_certificate.to_der() else { return false };
        self.given.iter().any(|issuer| {
            issuer.tbs_certificate.subject == certificate.tbs_certificate.issuer
                && is_authority(issuer)
                && check_dates(issuer, now).is_ok()
                && has_signed(
                    issuer,
                    self.algorithms.all,
                    &message,
                    certificate.signature.raw_bytes(),
                )
        })
    }
}

impl ServerCertVerifier for GivenCertificates {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let refusal = match self.by_web_rules.verify_server_cert(own, chain, name, ocsp, now) {
            Ok(verified) => return Ok(verified),
            Err(refusal) => refusal,
        };
        let certificate = parse(own)?;
        check_dates(&certificate, now)?;
        let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
        let names_hosts = extensions.any(|extension| extension.extn_id == SubjectAltName::OID);
        // The name is checked last, so all else about the chain is then right.
        let fails_by_name = matches!(
            refusal,
            Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
            )
        );
        let is_version_1 = certificate.tbs_certificate.version == Version::V1;
        let is_trusted = self.given.contains(&certificate)
            || fails_by_name && !names_hosts
            || is_version_1 && self.has_issuer_of(&certificate, now);
        if is_trusted { Ok(ServerCertVerified::assertion()) } else { Err(refusal) }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms =
            self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        match has_signed(
            &parse(own)?,
            algorithms.map_or(&[], |(_, all)| all),
            message,
            signed.signature(),
        ) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(own)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
