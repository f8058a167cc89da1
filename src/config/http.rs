//! How HTTP calls are made: the `[http]` section, and each target's TLS settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::sections::authorities;
use super::tls::read_identity;
use crate::job::DEFAULT;
use crate::policy::{List, keys};
use crate::problem::Problem;
use crate::rules::TargetSpec;
use crate::time::Span;

const MAX_RETRY_AFTER: Span = Span::from_secs(86_400);
const MAX_REPLY: u64 = 8 << 20;

keys! {
    pub struct HttpSpec {
        pub ca_file: PathBuf,
        pub proxy: String,
        pub no_proxy: List<String>,
        pub max_retry_after: Span,
        pub max_reply: ByteSize,
    }
}

#[derive(Clone)]
pub struct Http {
    /// Certificates that are trusted in addition to the system's.
    pub authorities: Vec<CertificateDer<'static>>,
    pub proxy: Option<Arc<Matcher>>,
    pub max_retry_after: Span,
    /// How much of a reply's body the daemon reads and keeps.
    pub max_reply: u64,
    /// The settings of `[target.default]`.
    pub default_tls: TargetTls,
    /// The other targets that have settings of their own, by name in lower case.
    pub target_tls: BTreeMap<String, TargetTls>,
}

#[derive(Clone)]
pub struct TargetTls {
    /// Certificates that are trusted for this target alone.
    pub authorities: Vec<CertificateDer<'static>>,
    /// The client certificate.
    pub identity: Option<Arc<CertifiedKey>>,
    pub http2: bool,
}

impl Http {
    pub(super) fn load(
        spec: HttpSpec,
        targets: &BTreeMap<String, TargetSpec>,
        total_output: u64,
    ) -> Result<Self, Problem> {
        let max_reply = spec.max_reply.map_or(MAX_REPLY.min(total_output), |size| size.as_u64());
        if max_reply > total_output {
            let message = "max_reply is more than limits.total_output; lower it, or raise that";
            return Err(Problem::invalid("max_reply", message).under("http"));
        }
        let built_in = TargetTls { authorities: Vec::new(), identity: None, http2: true };
        let load =
            |name: &str, target, base| TargetTls::load(target, base).map_err(|it| it.under(name).under("target"));
        let default_tls = match targets.get(DEFAULT) {
            Some(target) => load(DEFAULT, target, &built_in)?,
            None => built_in.clone(),
        };
        let mut target_tls = BTreeMap::new();
        for (name, target) in targets {
            let has_own = target.given().any(|key| ["ca_file", "cert_file", "key_file", "http2"].contains(&key));
            if has_own && name != DEFAULT {
                target_tls.insert(name.to_lowercase(), load(name, target, &default_tls)?);
            }
        }
        let authorities = spec.ca_file.as_deref().map(authorities).transpose();
        Ok(Self {
            authorities: authorities.map_err(|problem| problem.under("http"))?.unwrap_or_default(),
            proxy: proxy(&spec).map_err(|problem| problem.under("http"))?,
            max_retry_after: spec.max_retry_after.unwrap_or(MAX_RETRY_AFTER),
            max_reply,
            default_tls,
            target_tls,
        })
    }
}

impl TargetTls {
    /// `base` gives whatever `spec` leaves out.
    fn load(spec: &TargetSpec, base: &Self) -> Result<Self, Problem> {
        let identity = match (&spec.cert_file, &spec.key_file) {
            (Some(cert_file), key_file) => Some(Arc::new(identity(cert_file, key_file.as_deref())?)),
            (None, Some(_)) => {
                return Err(Problem::invalid("key_file", "key_file has no effect without cert_file; give both"));
            }
            (None, None) => base.identity.clone(),
        };
        Ok(Self {
            authorities: spec.ca_file.as_deref().map_or_else(|| Ok(base.authorities.clone()), authorities)?,
            identity,
            http2: spec.http2.unwrap_or(base.http2),
        })
    }
}

/// With no `key_file`, the key is in `cert_file` too.
fn identity(cert_file: &Path, key_file: Option<&Path>) -> Result<CertifiedKey, Problem> {
    let certificate = ("cert_file", cert_file);
    let key = key_file.map_or(certificate, |path| ("key_file", path));
    read_identity(certificate, key).map_err(|message| Problem::invalid("cert_file", message))
}

fn proxy(spec: &HttpSpec) -> Result<Option<Arc<Matcher>>, Problem> {
    let Some(url) = &spec.proxy else {
        return match spec.no_proxy {
            Some(_) => Err(Problem::invalid("no_proxy", "no_proxy has no effect without a proxy; remove it")),
            None => Ok(None),
        };
    };
    let chosen = Matcher::builder().all(url).build_lossy().intercept(&http::Uri::from_static("http://example.com"));
    if !chosen.is_some_and(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https"))) {
        return Err(Problem::invalid("proxy", "proxy must be a URL such as http://proxy.example.com:3128"));
    }
    let direct = spec.no_proxy.iter().flat_map(|list| &list.0).flat_map(|entry| entry.split([',', ' ']));
    let direct: Vec<_> = direct.map(|host| host.strip_prefix("*.").unwrap_or(host)).collect();
    Ok(Some(Arc::new(Matcher::builder().all(url).no(direct.join(",")).build_lossy())))
}
