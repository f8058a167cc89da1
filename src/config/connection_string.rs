//! A PostgreSQL connection string, as a URL or as `key=value` pairs.
//!
//! tokio-postgres refuses some of libpq's TLS parameters, and does not say which others were given.
//! So the parameters are read here first, by libpq's rules, and the rest are handed on.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::text::shorten;

const MALFORMED: &str = "must be a URL such as postgres://retryd@db.example.com/retryd";
/// The parameters that add to a list each time that they are given.
const LISTS: [&str; 3] = ["host", "hostaddr", "port"];

pub struct ConnectionString {
    /// The URL up to its query, or `None` for a string of `key=value` pairs.
    base: Option<String>,
    params: Vec<(String, String)>,
}

fn query_params(query: &str) -> Option<Vec<(String, String)>> {
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let params = query.split('&').filter(|param| !param.is_empty()).map(|param| {
        let (key, value) = param.split_once('=')?;
        Some((decode(key)?, decode(value)?))
    });
    params.collect()
}

/// A value, and the text that follows it.
fn split_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let mut chars = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if is_quoted => break,
            Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
            None if is_quoted => return None,
            _ => break,
        }
    }
    (is_quoted || !value.is_empty()).then_some((value, chars.as_str()))
}

fn pairs(mut text: &str) -> Option<Vec<(String, String)>> {
    let mut params = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (value, rest) = split_value(rest.trim_start())?;
        params.push((key.trim().to_owned(), value));
        text = rest;
    }
    Some(params)
}

impl ConnectionString {
    /// The text may hold a password, so no error repeats a value.
    pub fn parse(text: &str) -> Result<Self, String> {
        let address = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        let (base, params) = match address {
            Some(address) => {
                // A `?` in the password does not start the query.
                let login = address.split('/').next().and_then(|authority| authority.find('@')).unwrap_or(0);
                let query = address[login..].split_once('?').map(|(_, query)| query);
                let base = &text[..text.len() - query.map_or(0, |query| query.len() + 1)];
                (Some(base.to_owned()), query_params(query.unwrap_or_default()))
            }
            None => (None, pairs(text)),
        };
        let params = params.ok_or(MALFORMED)?;
        let mut seen = BTreeMap::new();
        for (key, value) in &params {
            if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphabetic() || c == '_') {
                return Err(MALFORMED.to_owned());
            }
            if seen.insert(key, value).is_some_and(|first| first != value) && !LISTS.contains(&key.as_str()) {
                return Err(format!("gives {} twice, with different values; keep one", shorten(key, 64)));
            }
        }
        Ok(Self { base, params })
    }

    pub fn has(&self, key: &str) -> bool {
        self.params.iter().any(|(given, _)| given == key)
    }

    /// Removes a parameter, and returns its value.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.params.extract_if(.., |(given, _)| given == key).last().map(|(_, value)| value)
    }

    /// The settings that the remaining parameters give.
    pub fn to_config(&self) -> Result<tokio_postgres::Config, String> {
        let is_unsupported = |key: &&String| key.starts_with("ssl") && *key != "sslnegotiation";
        if let Some(key) = self.params.iter().map(|(key, _)| key).find(is_unsupported) {
            return Err(format!("has {}, which retryd does not support", shorten(key, 64)));
        }
        let params = self.params.iter().map(|(key, value)| match self.base {
            Some(_) => format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)),
            None => format!("{key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
        });
        let params: Vec<_> = params.collect();
        let text = match &self.base {
            Some(base) => format!("{base}?{}", params.join("&")),
            None => params.join(" "),
        };
        text.parse().map_err(|_| MALFORMED.to_owned())
    }
}
