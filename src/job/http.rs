//! An HTTP call as it is submitted, and the parts of a URL that may be shown.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use http::{HeaderName, HeaderValue, Method, Uri};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::spec::check_body;
use super::{Bytes, FieldValue, FlowKey, FlowKind};
use crate::problem::Problem;
use crate::small_value::SmallValue;
use crate::text::shorten;

pub(super) const HIDDEN: &str = "***";
const MAX_HEADERS: usize = 64 << 10;
/// These are encoded in a URL, as is all that is not ASCII. A space or a control character is a mistake, and is refused.
const NOT_IN_URL: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'`');
const NOT_IN_QUERY: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'"');

/// A request's body: bytes, or a JSON object or array that is sent as its text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Body(pub Bytes);

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = Box::<serde_json::value::RawValue>::deserialize(from)?;
        let text = json.get();
        let wrapped = || {
            serde_json::from_str::<BTreeMap<String, de::IgnoredAny>>(text).is_ok_and(|map| map.keys().eq(["base64"]))
        };
        if text.starts_with('[') || (text.starts_with('{') && !wrapped()) {
            return Ok(Self(text.into()));
        }
        let SmallValue(value) = serde_json::from_str(text).map_err(de::Error::custom)?;
        Bytes::from_value(value).map(Self).map_err(de::Error::custom)
    }
}

/// A call to make.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a url")]
pub struct HttpSpec {
    /// An `http` or `https` URL.
    pub url: String,
    /// POST with a body and GET without, unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The request's headers. A value that is not plain text is made from a [`FieldValue`].
    #[serde(default, with = "super::field::headers", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, FieldValue<'static>>")]
    pub headers: BTreeMap<String, String>,
    /// The request's body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
    /// The name of the secret that signs each attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sign: Option<String>,
}

impl HttpSpec {
    pub(crate) fn method(&self) -> String {
        let default = if self.body.is_some() { "POST" } else { "GET" };
        self.method.as_deref().unwrap_or(default).to_ascii_uppercase()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Whether the body is labelled as JSON, or has no label and opens like an object or array.
    pub(crate) fn is_json(&self) -> bool {
        match (self.header("content-type").and_then(|label| FieldValue::of(label).lines().pop()), &self.body) {
            (Some(label), _) => label.to_ascii_lowercase().contains("json"),
            (None, body) => body.as_ref().is_some_and(|body| matches!(body.0.0.trim_ascii_start(), [b'{' | b'[', ..])),
        }
    }

    /// Whether the URL has a user, which is sent as basic authentication.
    pub(crate) fn has_login(&self) -> bool {
        split(&self.url).1.contains('@')
    }

    /// The URL as it is sent: its host in punycode, and the rest percent-encoded where it has to be.
    pub(crate) fn ascii_url(&self) -> Cow<'_, str> {
        if self.url.is_ascii() && !self.url.contains(['<', '>', '`', '"']) {
            return Cow::Borrowed(&self.url);
        }
        // `url::Url` would also drop line breaks and resolve dots, and so call another URL than the one that was given.
        let (scheme, authority, rest) = split(&self.url);
        let (login, address) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (host, port) = address.split_at(address.rfind(':').unwrap_or(address.len()));
        let punycode = (!host.is_ascii()).then(|| url::Host::parse(host).ok()).flatten();
        let host = punycode.map_or_else(|| host.to_owned(), |host| host.to_string());
        let (path, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
        let [login, path] = [login, path].map(|part| utf8_percent_encode(part, NOT_IN_URL));
        Cow::Owned(format!("{scheme}{login}{host}{port}{path}{}", utf8_percent_encode(query, NOT_IN_QUERY)))
    }

    pub(crate) fn is_https(&self) -> bool {
        split(&self.url).0.eq_ignore_ascii_case("https://")
    }

    pub(crate) fn authority(&self) -> Option<String> {
        let uri: Uri = self.ascii_url().parse().ok()?;
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        Some(format!("{}:{port}", uri.host()?.to_ascii_lowercase()))
    }

    /// The flow of a call with no tenant: that of its credential, or else that of its URL less the query.
    pub(super) fn flow(&self) -> FlowKey {
        let (_, authority, rest) = split(&self.url);
        let login = authority.rsplit_once('@').map(|(login, _)| login);
        let headers = self.headers.iter().filter(|(name, _)| is_credential(name)).map(|(_, value)| value.as_str());
        let mut credentials: Vec<_> = headers.chain(login).map(str::as_bytes).collect();
        if credentials.is_empty() {
            let path = rest.split(['?', '#']).next().unwrap_or_default();
            return FlowKey::new(FlowKind::Url, &[authority.as_bytes(), path.as_bytes()]);
        }
        // The order of the headers depends on the case of their names.
        credentials.sort_unstable();
        FlowKey::new(FlowKind::Credential, &credentials)
    }

    pub(super) fn check(&self) -> Result<(), Problem> {
        // The URL may hold a secret, so no message repeats it.
        let wrong = |cause: &str| Problem::invalid("url", format!("url {cause}"));
        if !has_http_scheme(self.url.as_bytes()) {
            return Err(wrong("must start with http:// or https://"));
        }
        let url = self.ascii_url();
        let uri = url
            .parse::<Uri>()
            .map_err(|error| wrong(&format!("is not valid ({error}); percent-encode spaces and the like")))?;
        let is_host = |host: &&str| !host.is_empty() && host.starts_with('[') == host.contains(['[', ']']);
        let host = uri.host().filter(is_host).ok_or_else(|| wrong("has no host"))?;
        let has_port = split(&url).1.rsplit('@').next() != Some(host);
        if has_port && uri.port_u16().is_none_or(|port| port == 0) {
            return Err(wrong("has a port that is not a number from 1 to 65535"));
        }
        if !Method::from_bytes(self.method().as_bytes()).is_ok_and(|method| method != Method::CONNECT) {
            return Err(Problem::invalid(
                "method",
                format!("'{}' is not a method, such as PUT", shorten(&self.method(), 32)),
            ));
        }
        if self.method() == "HEAD" && self.body.is_some() {
            return Err(Problem::invalid("body", "a HEAD call has no body; remove it, or choose another method"));
        }
        let mut size = 0;
        let mut seen = HashSet::new();
        for (name, value) in &self.headers {
            let lines = FieldValue::of(value).lines();
            size += lines.iter().map(|line| name.len() + line.len() + 4).sum::<usize>().max(name.len());
            let cause = match HeaderName::from_bytes(name.as_bytes()) {
                Err(_) => "has a name with a space, a line break or the like",
                Ok(_) if lines.iter().any(|line| HeaderValue::from_bytes(line.as_bytes()).is_err()) => {
                    "holds a line break or another control character"
                }
                Ok(name) if name == "content-length" || name == "transfer-encoding" => {
                    "is set from the body; remove it"
                }
                Ok(name) if name == "host" && FieldValue::of(value) == FieldValue::Omitted => "cannot be left out",
                Ok(name)
                    if (name == "host" || name == "authorization") && !lines.iter().all(|line| line.is_ascii()) =>
                {
                    "must be ASCII"
                }
                Ok(name) if !seen.insert(name.clone()) => "is given twice; give its values as a list",
                Ok(_) => continue,
            };
            // If a whole header line was given as the name, the message must not show its value.
            let name = name.split_inclusive([':', ' ', '\r', '\n']).next().unwrap_or_default();
            return Err(Problem::invalid("headers", format!("header '{}' {cause}", shorten(name, 64))));
        }
        if size > MAX_HEADERS {
            return Err(Problem::too_large("headers", "headers are limited to 64 KiB"));
        }
        check_body("body", self.body.as_ref().map_or(0, |body| body.0.0.len()))
    }
}

/// Whether a header says who is calling, as `Authorization`, `X-Api-Key` and `Private-Token` do.
fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let endings = ["apikey", "apitoken", "accesskey", "accesstoken", "authkey", "authtoken", "subscriptionkey"];
    matches!(name.as_str(), "authorization" | "privatetoken") || endings.iter().any(|ending| name.ends_with(ending))
}

/// Whether the text starts as the URL of a call must.
pub fn has_http_scheme(text: &[u8]) -> bool {
    let starts_with = |scheme: &[u8]| text.get(..scheme.len()).is_some_and(|own| own.eq_ignore_ascii_case(scheme));
    starts_with(b"http://") || starts_with(b"https://")
}

/// Splits a URL into the part up to `//`, the authority, and the rest. A relative URL has only the rest.
pub(super) fn split(url: &str) -> (&str, &str, &str) {
    let start = url.find("//").filter(|at| !url[..*at].contains(['/', '?', '#'])).map(|at| at + 2);
    let Some(start) = start else { return ("", "", url) };
    let end = url[start..].find(['/', '?', '#']).map_or(url.len(), |at| start + at);
    (&url[..start], &url[start..end], &url[end..])
}

/// The scheme and host alone, since a path can be a secret too.
pub fn origin(url: &str) -> String {
    let (scheme, authority, _) = split(url);
    format!("{scheme}{}", authority.rsplit('@').next().unwrap_or_default())
}

/// The URL without its password, query values and fragment.
pub fn hide_secrets(url: &str) -> String {
    let (scheme, authority, rest) = split(url);
    let authority = match authority.rsplit_once('@').map(|(login, host)| (login.split_once(':'), host)) {
        Some((Some((user, password)), host)) if !password.is_empty() => format!("{user}:{HIDDEN}@{host}"),
        // A user name with no password is usually a token, so it is hidden too.
        Some((_, host)) => format!("{HIDDEN}@{host}"),
        None => authority.to_owned(),
    };
    let rest = rest.split('#').next().unwrap_or_default();
    let Some((path, query)) = rest.split_once('?') else { return format!("{scheme}{authority}{rest}") };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((key, value)) if !value.trim_matches('=').is_empty() => format!("{key}={HIDDEN}"),
        _ => HIDDEN.to_owned(),
    };
    format!("{scheme}{authority}{path}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(url: &str) -> HttpSpec {
        HttpSpec { url: url.to_owned(), ..HttpSpec::default() }
    }

    #[test]
    fn secrets_in_a_url_are_hidden() {
        let cases = [
            ("https://u:pw@h/a/b?k=v&token#f", "https://u:***@h/a/b?k=***&***", "https://h"),
            ("https://sk_live:@h:8443", "https://***@h:8443", "https://h:8443"),
            ("/next?to=//a&sig=x", "/next?to=***&sig=***", ""),
        ];
        for (url, hidden, host) in cases {
            assert_eq!((hide_secrets(url).as_str(), origin(url).as_str()), (hidden, host));
        }
    }

    #[test]
    fn the_target_is_host_and_port() {
        assert_eq!(call("HTTPS://u:p@Example.com/x").authority().unwrap(), "example.com:443");
        assert_eq!(call("http://[::1]:81").authority().unwrap(), "[::1]:81");
    }

    #[test]
    fn a_url_is_sent_as_ascii() {
        for (given, sent) in [
            ("http://h/café.txt?q=é&r=%20", "http://h/caf%C3%A9.txt?q=%C3%A9&r=%20"),
            ("https://zoë:ü@Bücher.example:8443/a/../b", "https://zo%C3%AB:%C3%BC@xn--bcher-kva.example:8443/a/../b"),
            ("http://[::1]/é?q={\"a\":1}", "http://[::1]/%C3%A9?q={%22a%22:1}"),
        ] {
            assert_eq!(call(given).ascii_url(), sent);
            call(given).check().unwrap();
        }
        assert_eq!(call("https://bücher.example").authority().unwrap(), "xn--bcher-kva.example:443");
    }

    #[test]
    fn wrong_urls_are_refused() {
        for (url, cause) in [
            ("file:///x", "http://"),
            ("http://a b/", "not valid"),
            ("http://h:99999/", "port"),
            ("http://h:0/", "port"),
            ("http://h/é\r\nX: y", "not valid"),
            ("http://é\u{fffd}/", "not valid"),
            ("http://h:h/", "port"),
            ("http://:80/", "url"),
            ("http://[:@1]:81/", "no host"),
        ] {
            assert!(call(url).check().unwrap_err().message.contains(cause), "{url}");
        }
    }

    #[test]
    fn a_body_may_be_given_as_json() {
        for (given, sent) in [(r#"{"a": 1.0}"#, r#"{"a": 1.0}"#), (r#""a=1""#, "a=1"), (r#"{"base64":"YQ=="}"#, "a")] {
            assert_eq!(serde_json::from_str::<Body>(given).unwrap().0.lossy(), sent);
        }
    }
}
