//! The head of an attempt's request: the job's own headers, its key and its signatures.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderValue, Request, Uri};
use percent_encoding::percent_decode_str;
use sha2::Sha256;

use crate::config::Signing;
use crate::job::{HttpSpec, Mark};
use crate::time::Timestamp;

/// A `signing` section, with the secrets that its file held when it could last be read.
pub struct Signer(Mutex<Signing>);

impl Signer {
    pub fn new(signing: &Signing) -> Self {
        Self(Mutex::new(signing.clone()))
    }

    /// The file is read each time, so that a rotation needs no reload.
    fn secrets(&self) -> Vec<Vec<u8>> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(fresh) = Signing::load(last.file.clone()) {
            *last = fresh;
        }
        last.secrets.clone()
    }
}

pub fn build(spec: &HttpSpec, nonce: Mark, signers: &BTreeMap<String, Signer>) -> Result<Request<()>, String> {
    let head = Request::builder().method(spec.method().as_str()).uri(&spec.url);
    let head = spec.headers.iter().fold(head, |head, (name, value)| head.header(name, value.as_bytes()));
    let mut request = head.body(()).map_err(|error| error.to_string())?;
    let login = take_login(request.uri_mut())?;
    let expects_body = matches!(request.method().as_str(), "POST" | "PUT" | "PATCH" | "QUERY");
    let headers = request.headers_mut();
    let value = |text: &str| HeaderValue::from_str(text).map_err(|error| error.to_string());
    headers.entry("user-agent").or_insert(HeaderValue::from_static(concat!("retryd/", env!("CARGO_PKG_VERSION"))));
    headers.entry("accept").or_insert(HeaderValue::from_static("*/*"));
    if let Some(login) = login {
        headers.entry("authorization").or_insert(value(&format!("Basic {}", STANDARD.encode(login)))?);
    }
    // hyper gives the length only of a body that is not empty.
    if spec.body.as_ref().map_or(expects_body, |body| body.0.0.is_empty()) {
        headers.insert("content-length", HeaderValue::from_static("0"));
    }
    let key = headers.entry("idempotency-key").or_insert(value(&nonce.to_string())?).clone();
    if spec.is_json() {
        headers.entry("content-type").or_insert(HeaderValue::from_static("application/json"));
    }
    if let Some(name) = &spec.sign {
        let signer = signers.get(name).ok_or_else(|| format!("the config no longer has [signing.{name}]"))?;
        let id = headers.entry("webhook-id").or_insert(key).clone();
        let timestamp = (Timestamp::now().as_micros() / 1_000_000).to_string();
        let body = spec.body.as_ref().map_or(&[][..], |body| &body.0.0);
        let sign = |secret: &Vec<u8>| signature(secret, id.as_bytes(), &timestamp, body);
        headers.insert("webhook-signature", value(&signer.secrets().iter().map(sign).collect::<Vec<_>>().join(" "))?);
        headers.insert("webhook-timestamp", value(&timestamp)?);
    }
    Ok(request)
}

/// Removes `user:password@` from a URL, and returns it decoded.
fn take_login(uri: &mut Uri) -> Result<Option<Vec<u8>>, String> {
    let Some((login, host)) = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return Ok(None);
    };
    let mut decoded: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        decoded.push(b':');
    }
    let mut parts = uri.clone().into_parts();
    parts.authority = host.parse().ok();
    *uri = Uri::from_parts(parts).map_err(|error| error.to_string())?;
    Ok(Some(decoded))
}

/// As Standard Webhooks specifies it.
fn signature(secret: &[u8], id: &[u8], timestamp: &str, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    for part in [id, b".", timestamp.as_bytes(), b".", body] {
        mac.update(part);
    }
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}
