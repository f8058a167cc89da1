//! Makes an HTTP call once.

mod reply;
mod request;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::Uri;
use rustls_native_certs::ErrorKind;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, ProxyProtocol};

use super::{CannotStart, Stop};
use crate::config::{Config, Http};
use crate::job::{HttpSpec, Mark, Report};
use crate::outcome::Outcome;
use crate::time::Span;
use request::Signer;

/// Many servers close a connection that has been idle for 5 s, and a call that meets that fails.
const IDLE: Duration = Duration::from_secs(4);

pub struct HttpClient {
    settings: Http,
    signers: BTreeMap<String, Signer>,
    workers: usize,
    /// One agent without TLS and one with it. Each is made on first use, since reading the system's root certificates
    /// is slow.
    agents: [Mutex<Option<Agent>>; 2],
}

impl HttpClient {
    pub fn new(config: &Config) -> Self {
        Self {
            settings: config.http.clone(),
            signers: config.signing.iter().map(|(name, signing)| (name.clone(), Signer::new(signing))).collect(),
            workers: config.rules.slots.http as usize,
            agents: Default::default(),
        }
    }

    /// `nonce` is the same for all of a job's attempts.
    pub fn call(
        &self,
        spec: &HttpSpec,
        nonce: Mark,
        timeout: Option<Span>,
        stop: &Stop,
    ) -> Result<Report, CannotStart> {
        let stop_fd = stop.stop_fd()?;
        if let Some(outcome) = stop.asked() {
            return Ok(Report::new(outcome));
        }
        let request = match request::build(spec, nonce, &self.signers) {
            Ok(request) => request,
            Err(cause) => return Ok(Report::saying(Outcome::Spawn, cause)),
        };
        let agent = self.agent(request.uri())?;
        let failure = |error| match stop.asked() {
            Some(outcome) => Ok(Report::new(outcome)),
            None => reply::failure(error, timeout),
        };
        wire::within(timeout.map(Into::into), stop_fd, || {
            let sent = match (&spec.body, request.method().as_str()) {
                (Some(body), _) => agent.run(request.map(|()| body.0.0.as_slice())),
                (None, "POST" | "PUT" | "PATCH" | "QUERY") => agent.run(request.map(|()| &b""[..])),
                (None, _) => agent.run(request),
            };
            sent.map_or_else(failure, |reply| Ok(reply::read(reply, self.settings.max_retry_after, failure)))
        })
    }

    fn agent(&self, uri: &Uri) -> Result<Agent, CannotStart> {
        let needs_tls = uri.scheme_str() == Some("https")
            || self.settings.proxy.as_ref().is_some_and(|proxy| proxy.protocol() == ProxyProtocol::Https);
        let mut agent = self.agents[usize::from(needs_tls)].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(agent) = &*agent {
            return Ok(agent.clone());
        }
        let config = Agent::config_builder()
            .tls_config(if needs_tls { self.tls()? } else { TlsConfig::default() })
            .proxy(self.settings.proxy.clone())
            .max_redirects(0)
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            .max_idle_age(IDLE)
            .max_idle_connections(self.workers)
            .max_idle_connections_per_host(self.workers)
            .user_agent(concat!("retryd/", env!("CARGO_PKG_VERSION")));
        Ok(agent.insert(wire::agent(config.build(), self.workers)).clone())
    }

    fn tls(&self) -> Result<TlsConfig, CannotStart> {
        let system = rustls_native_certs::load_native_certs();
        for error in &system.errors {
            if matches!(&error.kind, ErrorKind::Io { inner, .. } if CannotStart::is_shortage(inner)) {
                return Err(CannotStart(error.to_string()));
            }
        }
        let roots = system.certs.iter().chain(&self.settings.authorities);
        let roots: Vec<_> = roots.map(|root| Certificate::from_der(root).to_owned()).collect();
        #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        Ok(TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(provider)
            .build())
    }
}
