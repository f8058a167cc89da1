//! A call as it is sent: with its URL in ASCII, and with the headers that retryd adds.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

use super::http::split;
use super::{FieldValue, HttpSpec, IdempotencyKey};

/// All of a request's head that is the same for each attempt.
pub struct SentHead {
    /// It has no user and no fragment.
    pub url: String,
    /// None of these is [`FieldValue::Omitted`].
    pub headers: BTreeMap<String, String>,
}

fn basic_authentication(login: &str) -> String {
    let mut decoded: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        decoded.push(b':');
    }
    format!("Basic {}", STANDARD.encode(decoded))
}

/// The value of `webhook-id`, if the call is signed.
pub fn webhook_id(http: &HttpSpec, key: IdempotencyKey) -> Option<String> {
    http.sign.as_ref()?;
    let own = |name| http.header(name).filter(|value| FieldValue::of(value) != FieldValue::Omitted);
    Some(own("webhook-id").or(own("idempotency-key")).map_or_else(|| key.to_string(), str::to_owned))
}

impl SentHead {
    pub fn of(http: &HttpSpec, key: IdempotencyKey) -> Self {
        let url = http.ascii_url();
        let (scheme, authority, rest) = split(&url);
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let defaults = [
            ("User-Agent", Some(concat!("retryd/", env!("CARGO_PKG_VERSION")).to_owned())),
            ("Accept", Some("*/*".to_owned())),
            ("Authorization", login.map(basic_authentication)),
            ("Idempotency-Key", Some(key.to_string())),
            ("Content-Type", http.is_json().then(|| "application/json".to_owned())),
        ];
        let mut headers = http.headers.clone();
        for (name, value) in defaults {
            if let Some(value) = value.filter(|_| http.header(name).is_none()) {
                headers.insert(name.to_owned(), value);
            }
        }
        if let Some(id) = webhook_id(http, key) {
            headers.retain(|name, _| !name.eq_ignore_ascii_case("webhook-id"));
            headers.insert("webhook-id".to_owned(), id);
        }
        headers.retain(|_, value| FieldValue::of(value) != FieldValue::Omitted);
        Self { url: format!("{scheme}{host}{}", rest.split('#').next().unwrap_or_default()), headers }
    }
}
