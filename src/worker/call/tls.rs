//! The TLS settings of a pool's connections.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::ErrorKind;

use crate::config::{TargetTls, Verifier, provider};
use crate::worker::CannotStart;

pub fn system_roots() -> Result<RootCertStore, CannotStart> {
    let system = rustls_native_certs::load_native_certs();
    for error in &system.errors {
        if matches!(&error.kind, ErrorKind::Io { inner, .. } if CannotStart::is_shortage(inner)) {
            return Err(CannotStart(error.to_string()));
        }
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(system.certs);
    Ok(roots)
}

#[derive(Clone)]
pub struct Configs {
    pub server: Arc<ClientConfig>,
    /// A target's own settings do not apply to a proxy.
    pub proxy: Arc<ClientConfig>,
}

impl Configs {
    pub fn new(system_roots: &RootCertStore, authorities: &[CertificateDer<'static>], target: TargetTls) -> Self {
        let mut server = config(system_roots, [authorities, &target.authorities].concat());
        if let Some(identity) = target.identity {
            server.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        if target.http2 {
            server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        }
        Self { server: Arc::new(server), proxy: Arc::new(config(system_roots, authorities.to_vec())) }
    }
}

fn config(system_roots: &RootCertStore, named: Vec<CertificateDer<'static>>) -> ClientConfig {
    let verifier = Verifier::new(system_roots.clone(), named);
    ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth()
}
