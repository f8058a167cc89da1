//! The head of an attempt's request: the job's own headers, its key and its signatures.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderValue, Request};
use sha2::Sha256;

use crate::job::{FieldValue, HttpSpec, IdempotencyKey, SentHead, signing_keys};
use crate::time::Timestamp;

/// The call's secrets must have been filled in, so that `sign` holds the keys and not their name.
pub fn build(spec: &HttpSpec, nonce: IdempotencyKey) -> Result<Request<()>, String> {
    let SentHead { url, headers } = SentHead::of(spec, nonce);
    let mut head = Request::builder().method(spec.method().as_str()).uri(url);
    for (name, value) in &headers {
        for line in FieldValue::of(value).lines() {
            head = head.header(name, line.as_bytes());
        }
    }
    let mut request = head.body(()).map_err(|error| error.to_string())?;
    let expects_body = matches!(request.method().as_str(), "POST" | "PUT" | "PATCH" | "QUERY");
    let headers = request.headers_mut();
    let value = |text: &str| HeaderValue::from_str(text).map_err(|error| error.to_string());
    // hyper gives the length only of a body that is not empty.
    if spec.body.as_ref().map_or(expects_body, |body| body.0.0.is_empty()) {
        headers.insert("content-length", HeaderValue::from_static("0"));
    }
    if let Some(keys) = spec.sign.as_deref().map(signing_keys).transpose()? {
        let id = headers.get("webhook-id").cloned().ok_or("a signed call needs a webhook-id")?;
        let timestamp = (Timestamp::now().as_micros() / 1_000_000).to_string();
        let body = spec.body.as_ref().map_or(&[][..], |body| &body.0.0);
        let sign = |secret: &Vec<u8>| signature(secret, id.as_bytes(), &timestamp, body);
        headers.insert("webhook-signature", value(&keys.iter().map(sign).collect::<Vec<_>>().join(" "))?);
        headers.insert("webhook-timestamp", value(&timestamp)?);
    }
    Ok(request)
}

/// As Standard Webhooks specifies it.
fn signature(secret: &[u8], id: &[u8], timestamp: &str, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    for part in [id, b".", timestamp.as_bytes(), b".", body] {
        mac.update(part);
    }
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}
