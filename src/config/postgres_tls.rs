//! TLS to PostgreSQL: which servers are trusted, and the certificate that the node shows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};

use super::connection_string::ConnectionString;
use super::sections::certificates;
use super::tls::{Verifier, provider, read_identity};

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

#[derive(Clone, PartialEq)]
pub struct Tls {
    /// With none, the system's are trusted.
    authorities: Vec<CertificateDer<'static>>,
    checks_name: bool,
    identity: Option<Identity>,
    sends_name: bool,
    allows_tls12: bool,
}

/// A client certificate. Its files are read for each connection, so a renewed one needs no restart.
#[derive(Clone, PartialEq)]
struct Identity {
    certificate: PathBuf,
    key: PathBuf,
}

impl Identity {
    fn read(&self) -> Result<CertifiedKey, String> {
        read_identity(("sslcert", &self.certificate), ("sslkey", &self.key))
    }
}

impl Tls {
    /// Takes the parameters for TLS, and gives nothing if it is not to be used. Unless `sslmode` or another
    /// setting `is_asked_for` it, it is used only if a server `is_remote`.
    pub(super) fn take(
        given: &mut ConnectionString,
        ca_file: Option<Vec<CertificateDer<'static>>>,
        is_asked_for: bool,
        is_remote: bool,
    ) -> Result<Option<Self>, String> {
        let mode = given.take_choice("sslmode", &MODES)?;
        let roots = given.take("sslrootcert");
        let identity = match (given.take("sslcert"), given.take("sslkey")) {
            (Some(certificate), key) => {
                Some(Identity { key: key.as_ref().unwrap_or(&certificate).into(), certificate: certificate.into() })
            }
            (None, Some(_)) => return Err("has sslkey without sslcert; give both".to_owned()),
            (None, None) => None,
        };
        let sends_name = given.take_choice("sslsni", &["0", "1"])? != Some("0");
        let oldest = given.take_choice("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"])?;
        let is_asked_for = is_asked_for || roots.is_some() || ca_file.is_some() || identity.is_some();
        match mode {
            Some("disable") if is_asked_for => {
                return Err(
                    "has sslmode=disable, so a CA file or another setting for TLS has no effect; remove one".into()
                );
            }
            Some("disable") => return Ok(None),
            None | Some("allow" | "prefer") if !is_remote && !is_asked_for => return Ok(None),
            _ => {}
        }
        let authorities = match (roots.as_deref(), ca_file) {
            (Some(_), Some(_)) => return Err("has sslrootcert, so ca_file has no effect; remove one".to_owned()),
            (None | Some("system"), ca_file) => ca_file.unwrap_or_default(),
            (Some(path), None) => {
                certificates(Path::new(path)).map_err(|cause| format!("has sslrootcert {path}: {cause}"))?
            }
        };
        if let Some(identity) = &identity {
            identity.read().map_err(|cause| format!("has {cause}"))?;
        }
        // Anyone can get a certificate from the system's authorities, so with those only the name proves anything.
        let checks_name = mode != Some("verify-ca") || authorities.is_empty();
        Ok(Some(Self { authorities, checks_name, identity, sends_name, allows_tls12: oldest != Some("TLSv1.3") }))
    }

    /// The settings for one connection. With no `tls` they trust no server, and are not used.
    pub fn client_config(tls: Option<&Self>) -> Result<ClientConfig, String> {
        let provider = Arc::new(provider());
        let versions: &[_] = if tls.is_none_or(|tls| tls.allows_tls12) { &[&TLS13, &TLS12] } else { &[&TLS13] };
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let builder = builder.map_err(|error| error.to_string())?;
        let mut roots = RootCertStore::empty();
        let Some(tls) = tls else { return Ok(builder.with_root_certificates(roots).with_no_client_auth()) };
        if tls.authorities.is_empty() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let mut verifier = Verifier::new(roots, tls.authorities.clone());
        verifier.checks_name = tls.checks_name;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &tls.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.read()?))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = tls.sends_name;
        // A server refuses `sslnegotiation=direct` without this.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}
