//! The certificates that are trusted, and the one that is shown.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::settings::{Environment, Variable};

/// A user may have put the key itself in the variable, so the error does not repeat it.
fn read(Variable { name, value }: &Variable) -> Result<Vec<u8>> {
    std::fs::read(value).with_context(|| format!("cannot read the file that {name} names"))
}

fn certificates(variable: &Variable) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(&read(variable)?).collect::<Result<Vec<_>, _>>();
    all.ok()
        .filter(|all| !all.is_empty())
        .with_context(|| format!("{} must name a file of certificates in PEM format", variable.name))
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|each| Certificate::from_der(each).to_owned()).collect()
}

fn roots(environment: &Environment<'_>) -> Result<RootCerts> {
    let roots = match environment.option("CERTIFICATE") {
        Some(variable) => certificates(&variable)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    ensure!(
        RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()).0 > 0,
        "there is no certificate to check the collector's with; install the system's CA certificates, or set OTEL_EXPORTER_OTLP_CERTIFICATE"
    );
    Ok(RootCerts::new_with_certs(&for_ureq(&roots)))
}

fn identity(chain: &Variable, key: &Variable, provider: &CryptoProvider) -> Result<ClientCert> {
    let (certificates, pem) = (certificates(chain)?, read(key)?);
    let (Ok(parsed), Ok(private)) = (PrivateKeyDer::from_pem_slice(&pem), PrivateKey::from_pem(&pem)) else {
        bail!("{} must name a file with an unencrypted private key in PEM format", key.name)
    };
    let identity = ClientCert::new_with_certs(&for_ureq(&certificates), private);
    // ureq would panic at the first connection.
    CertifiedKey::from_der(certificates, parsed, provider).with_context(|| {
        format!("{} must be the key of the first certificate in {}", key.name, chain.name)
    })?;
    Ok(identity)
}

pub fn configure(environment: &Environment<'_>) -> Result<TlsConfig> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but AWS-LC takes far longer to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let identity = match (environment.option("CLIENT_CERTIFICATE"), environment.option("CLIENT_KEY")) {
        (Some(chain), Some(key)) => Some(identity(&chain, &key, &provider)?),
        (None, None) => None,
        _ => bail!(
            "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, or neither"
        ),
    };
    let config = TlsConfig::builder().root_certs(roots(environment)?).client_cert(identity);
    Ok(config.unversioned_rustls_crypto_provider(provider).build())
}
