//! Sends a request on a connection that suits it. Calls share connections only if they have the same [`Route`].

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{Request, header};
use http_body_util::Full;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::RootCertStore;

use super::connector::Connector;
use super::resolver::Resolver;
use super::{Call, tls};
use crate::config::Http;
use crate::rules::Addresses;
use crate::worker::CannotStart;

/// Many servers close a connection that has been idle for 5 s.
const IDLE: Duration = Duration::from_secs(4);
/// All calls to an HTTP/2 server share a connection, so one that has gone silent under them is pinged, and then closed.
const PING_AFTER: Duration = Duration::from_secs(20);
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 1000;

type Pool = Client<Connector, Full<Bytes>>;

/// All that decides how a connection is made, but for its host and port.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    /// The target whose TLS settings apply. With none, those of `[target.default]` do.
    target: Option<String>,
    needs_tls: bool,
    /// HTTP/2 would send the URL's host beside a `Host` header, and servers refuse two that differ.
    has_own_host: bool,
    addresses: Vec<Addresses>,
    /// Whether an HTTP/1 connection carries one request only.
    is_single_use: bool,
}

pub struct Pools {
    settings: Http,
    resolver: Resolver,
    /// These are read on first use, since that is slow.
    system_roots: OnceLock<RootCertStore>,
    /// Only one thread makes calls, so nothing ever waits for this lock.
    by_route: Mutex<HashMap<Route, Arc<Pool>, foldhash::fast::RandomState>>,
}

impl Pools {
    pub fn new(settings: Http) -> Self {
        Self { settings, resolver: Resolver::default(), system_roots: OnceLock::new(), by_route: Mutex::default() }
    }

    /// With `is_single_use`, the request gets a new connection, unless it can share one of HTTP/2.
    pub fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        call: &Call,
        is_single_use: bool,
    ) -> Result<ResponseFuture, CannotStart> {
        let proxy = self.settings.proxy.as_ref().and_then(|matcher| matcher.intercept(request.uri()));
        let is_https = request.uri().scheme() == Some(&Scheme::HTTPS);
        if Connector::forwards(request.uri(), &call.addresses)
            && let Some(login) = proxy.as_ref().and_then(|proxy| proxy.basic_auth())
        {
            request.headers_mut().entry(header::PROXY_AUTHORIZATION).or_insert(login.clone());
        }
        let route = Route {
            target: self.tls_target(call),
            needs_tls: is_https || proxy.is_some_and(|proxy| proxy.uri().scheme() == Some(&Scheme::HTTPS)),
            has_own_host: is_https && request.headers().contains_key(header::HOST),
            addresses: call.addresses.clone(),
            is_single_use,
        };
        Ok(self.pool(&route)?.request(request))
    }

    /// The job's own target if that has TLS settings, or else its `host:port` if that has.
    fn tls_target(&self, call: &Call) -> Option<String> {
        let targets = &self.settings.target_tls;
        if targets.is_empty() {
            return None;
        }
        let names = [call.target.as_deref().map(str::to_lowercase), call.spec.authority()];
        names.into_iter().flatten().find(|name| targets.contains_key(name))
    }

    fn pool(&self, route: &Route) -> Result<Arc<Pool>, CannotStart> {
        let mut by_route = self.by_route.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = by_route.get(route) {
            return Ok(Arc::clone(pool));
        }
        let connector = Connector {
            resolver: self.resolver.clone(),
            proxy: self.settings.proxy.clone(),
            tls: route.needs_tls.then(|| self.tls(route)).transpose()?,
            addresses: route.addresses.as_slice().into(),
            is_single_use: route.is_single_use,
        };
        let pool = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .http1_max_buf_size(MAX_HEAD_BYTES)
            .http1_max_headers(MAX_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http2_max_header_list_size(MAX_HEAD_BYTES as u32)
            .http2_keep_alive_interval(PING_AFTER)
            .build(connector);
        Ok(Arc::clone(by_route.entry(route.clone()).or_insert(Arc::new(pool))))
    }

    fn tls(&self, route: &Route) -> Result<tls::Configs, CannotStart> {
        let system_roots = match self.system_roots.get() {
            Some(roots) => roots,
            None => {
                let roots = tls::system_roots()?;
                self.system_roots.get_or_init(|| roots)
            }
        };
        let own = route.target.as_ref().and_then(|name| self.settings.target_tls.get(name));
        let mut target = own.unwrap_or(&self.settings.default_tls).clone();
        target.http2 &= !route.has_own_host;
        Ok(tls::Configs::new(system_roots, &self.settings.authorities, target))
    }
}
