//! Makes an HTTP call once.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, Request, Response, header};
use sha2::Sha256;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Error};

use super::{Stop, Trouble};
use crate::config::{Config, Http, Signing};
use crate::job::{Bytes, HttpSpec, Kept, Mark, Report, hide_secrets};
use crate::outcome::Outcome;
use crate::text::shorten;
use crate::time::{Span, Timestamp};

/// How much of a reply's body is read. A connection that has more is closed.
const BODY: u64 = 64 << 10;

pub struct Caller {
    settings: Http,
    signing: BTreeMap<String, Signing>,
    workers: usize,
    /// Reading the system's roots takes a while, so that waits for the first call that needs them.
    plain: OnceLock<Agent>,
    secure: OnceLock<Agent>,
}

impl Caller {
    pub fn new(config: &Config) -> Self {
        let workers = config.rules.slots.http as usize;
        Self {
            settings: config.http.clone(),
            signing: config.signing.clone(),
            workers,
            plain: OnceLock::new(),
            secure: OnceLock::new(),
        }
    }

    fn agent(&self, needs_tls: bool) -> Result<&Agent, Trouble> {
        let cell = if needs_tls { &self.secure } else { &self.plain };
        if let Some(agent) = cell.get() {
            return Ok(agent);
        }
        let system = if needs_tls { rustls_native_certs::load_native_certs() } else { Default::default() };
        let is_shortage = |error: &&rustls_native_certs::Error| matches!(&error.kind, rustls_native_certs::ErrorKind::Io { inner, .. } if Trouble::is_shortage(inner));
        if let Some(error) = system.errors.iter().find(is_shortage) {
            return Err(Trouble(error.to_string()));
        }
        let roots: Vec<_> = system
            .certs
            .iter()
            .chain(&self.settings.authorities)
            .map(|root| Certificate::from_der(root).to_owned())
            .collect();
        #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .root_certs(RootCerts::new_with_certs(&roots))
                    .unversioned_rustls_crypto_provider(provider)
                    .build(),
            )
            .proxy(self.settings.proxy.clone())
            .max_redirects(0)
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            .max_idle_connections(self.workers)
            .max_idle_connections_per_host(self.workers)
            .user_agent(concat!("retryd/", env!("CARGO_PKG_VERSION")));
        Ok(cell.get_or_init(|| config.build().into()))
    }

    /// `nonce` is the same for all of a job's attempts.
    pub fn call(&self, spec: &HttpSpec, nonce: Mark, timeout: Option<Span>, stop: &Stop) -> Result<Report, Trouble> {
        if let Some(outcome) = stop.asked() {
            return Ok(Report::new(outcome));
        }
        let request = match self.request(spec, nonce) {
            Ok(request) => request,
            Err(cause) => return Ok(Report::saying(Outcome::Spawn, cause)),
        };
        let has_secure_proxy =
            self.settings.proxy.as_ref().is_some_and(|proxy| proxy.protocol() == ureq::ProxyProtocol::Https);
        let agent = self.agent(has_secure_proxy || request.uri().scheme_str() == Some("https"))?;
        let sent = match (&spec.body, request.method().as_str()) {
            (Some(body), _) => send(agent, request.map(|()| body.0.0.as_slice()), timeout),
            (None, "POST" | "PUT" | "PATCH") => send(agent, request.map(|()| &b""[..]), timeout),
            (None, _) => send(agent, request, timeout),
        };
        sent.map_or_else(|error| failure(error, timeout), |reply| self.read(reply, timeout))
    }

    fn request(&self, spec: &HttpSpec, nonce: Mark) -> Result<Request<()>, String> {
        let key = spec.header("idempotency-key").map_or_else(|| nonce.to_string(), str::to_owned);
        let id = spec.header("webhook-id").unwrap_or(&key);
        let mut ours = vec![("idempotency-key", key.clone())];
        ours.extend(spec.is_json().then(|| ("content-type", "application/json".to_owned())));
        if let Some(name) = &spec.sign {
            let loaded = self.signing.get(name).ok_or_else(|| format!("the config no longer has [signing.{name}]"))?;
            // A rotation needs no reload, and a file that is caught half written fails no call.
            let fresh = Signing::load(loaded.file.clone());
            let timestamp = (Timestamp::now().as_micros() / 1_000_000).to_string();
            let body = spec.body.as_ref().map_or(&[][..], |body| &body.0.0);
            let signatures: Vec<_> = fresh
                .as_ref()
                .unwrap_or(loaded)
                .secrets
                .iter()
                .map(|secret| signature(secret, id, &timestamp, body))
                .collect();
            ours.extend([
                ("webhook-id", id.to_owned()),
                ("webhook-signature", signatures.join(" ")),
                ("webhook-timestamp", timestamp),
            ]);
        }
        let is_replaced = |name: &str| {
            spec.sign.is_some()
                && ["webhook-signature", "webhook-timestamp"].iter().any(|ours| name.eq_ignore_ascii_case(ours))
        };
        let own = spec
            .headers
            .iter()
            .filter(|(name, _)| !is_replaced(name))
            .map(|(name, value)| (name.as_str(), value.clone()));
        let headers = own.chain(ours.into_iter().filter(|(name, _)| is_replaced(name) || spec.header(name).is_none()));
        let request = headers.fold(Request::builder(), |request, (name, value)| request.header(name, value));
        request.method(spec.method().as_str()).uri(&spec.url).body(()).map_err(|error| error.to_string())
    }

    fn read(&self, reply: Response<ureq::Body>, timeout: Option<Span>) -> Result<Report, Trouble> {
        let (head, body) = reply.into_parts();
        let mut log = format!("{:?} {}\n", head.version, head.status).into_bytes();
        for (name, value) in &head.headers {
            let value = String::from_utf8_lossy(value.as_bytes());
            let shown = match name.as_str() {
                "set-cookie" | "set-cookie2" | "cookie" | "authorization" => "***".into(),
                "location" | "content-location" | "link" | "refresh" => hide_secrets(&value).into(),
                _ => value,
            };
            drop(writeln!(log, "{name}: {shown}"));
        }
        log.push(b'\n');
        let start = log.len();
        let read = body.into_reader().take(BODY + 1).read_to_end(&mut log);
        if log.len() - start > BODY as usize {
            log.truncate(start + BODY as usize);
            log.extend(b"\n[retryd: the rest of the body was not read]\n");
        }
        let mut report = match (read, head.status) {
            (Ok(_), status) if status.is_success() => Report::new(Outcome::Ok),
            (Err(error), status) if status.is_success() => failure(error.into(), timeout)?,
            (_, status) => {
                let location = head.headers.get(header::LOCATION).filter(|_| status.is_redirection());
                let redirect = location.map(|to| {
                    format!(
                        "Location: {}; redirects are not followed",
                        shorten(&hide_secrets(&String::from_utf8_lossy(to.as_bytes())), 500)
                    )
                });
                let message = redirect.or_else(|| status.canonical_reason().map(str::to_owned));
                let retry_after =
                    retry_after(&head.headers, SystemTime::now()).map(|wait| wait.min(self.settings.max_retry_after));
                Report { message, retry_after, tail: log.clone(), ..Report::new(Outcome::Http(status.as_u16())) }
            }
        };
        report.output = Kept::Inline(Bytes(log));
        Ok(report)
    }
}

fn send(
    agent: &Agent,
    request: Request<impl AsSendBody>,
    timeout: Option<Span>,
) -> Result<Response<ureq::Body>, Error> {
    agent.run(agent.configure_request(request).timeout_global(timeout.map(Into::into)).build())
}

/// As Standard Webhooks specifies it.
fn signature(secret: &[u8], id: &str, timestamp: &str, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    [id.as_bytes(), b".", timestamp.as_bytes(), b".", body].iter().for_each(|part| mac.update(part));
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Span> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let value = text(header::RETRY_AFTER)?;
    if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return value.parse().ok().map(Span::from_secs_f64);
    }
    // The server's clock may be behind ours or ahead. The longer wait is early by neither.
    let earlier =
        text(header::DATE).and_then(|date| httpdate::parse_http_date(date).ok()).map_or(now, |date| date.min(now));
    httpdate::parse_http_date(value).ok()?.duration_since(earlier).ok().map(Span::from)
}

/// No message repeats the URL, which may hold a secret.
fn failure(error: Error, timeout: Option<Span>) -> Result<Report, Trouble> {
    let is_tls = |error: &io::Error| error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
    let (outcome, message) = match error {
        Error::Timeout(_) => (Outcome::Timeout, format!("no whole reply within {}", timeout.unwrap_or_default())),
        Error::Io(error) if Trouble::is_shortage(&error) => return Err(error.into()),
        Error::Io(error) if is_tls(&error) => (Outcome::Tls, error.to_string()),
        Error::Io(error) => {
            (Outcome::Connect, error.to_string().split(" (os error").next().unwrap_or_default().to_owned())
        }
        Error::Rustls(_) | Error::Tls(_) | Error::Pem(_) => (Outcome::Tls, error.to_string()),
        Error::BadUri(_) | Error::Http(_) => (Outcome::Spawn, "the call cannot be sent as it is".to_owned()),
        other => (Outcome::Connect, other.to_string()),
    };
    Ok(Report::saying(outcome, shorten(&message, 200)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_a_date_or_nothing() {
        let now = httpdate::parse_http_date("Tue, 05 Jan 2027 02:30:00 GMT").unwrap();
        let wait = |value: &str, date: &str| {
            let headers = [(header::RETRY_AFTER, value), (header::DATE, date)]
                .map(|(name, value)| (name, value.parse().unwrap()));
            retry_after(&headers.into_iter().collect(), now).map(Span::as_millis)
        };
        assert_eq!(wait(" 7 ", ""), Some(7000));
        assert_eq!(wait(&"9".repeat(400), ""), Some(Span::LONGEST.as_millis()));
        assert_eq!(wait("Tue, 05 Jan 2027 02:31:00 GMT", ""), Some(60_000));
        assert_eq!(wait("Tue, 05 Jan 2027 01:00:09 GMT", "Tue, 05 Jan 2027 01:00:00 GMT"), Some(9000));
        for garbage in ["", "soon", "-1", "1e9", "inf", "Tue, 05 Jan 2027 02:00:00 GMT"] {
            assert_eq!(wait(garbage, ""), None, "{garbage}");
        }
    }
}
