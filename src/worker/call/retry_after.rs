//! Reads the `Retry-After` header.

use std::time::SystemTime;

use http::{HeaderMap, header};

use crate::text::shorten;
use crate::time::Span;

/// The wait that the header asks for, or a note that it cannot be read. Of several, the longest wait is used.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Result<Option<Span>, String> {
    let Some(first) = headers.get(header::RETRY_AFTER) else { return Ok(None) };
    // The server's clock may differ from ours, so the wait is measured on both and the longer one is used.
    let theirs = headers.get(header::DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    let earlier = theirs.map_or(now, |date| date.min(now));
    let waits =
        headers.get_all(header::RETRY_AFTER).iter().filter_map(|value| wait(value.to_str().ok()?.trim(), earlier));
    waits.max().map(Some).ok_or_else(|| {
        let value = first.as_bytes().escape_ascii().to_string();
        format!("Retry-After '{}' is not seconds, a duration or a date, so it was ignored", shorten(&value, 64))
    })
}

fn wait(value: &str, now: SystemTime) -> Option<Span> {
    if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return value.parse().ok().map(Span::from_secs_f64);
    }
    match httpdate::parse_http_date(value) {
        Ok(date) => Some(date.duration_since(now).unwrap_or_default().into()),
        Err(_) => value.parse().ok().filter(|_| value.ends_with(char::is_alphabetic)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_seconds_a_duration_or_a_date() {
        let now = httpdate::parse_http_date("Tue, 05 Jan 2027 02:30:00 GMT").unwrap();
        let wait = |value: &str, date: &str| {
            let headers = [(header::RETRY_AFTER, value), (header::DATE, date)]
                .map(|(name, value)| (name, value.parse().unwrap()));
            retry_after(&headers.into_iter().collect(), now).ok().flatten().map(Span::as_millis)
        };
        assert_eq!(wait(" 7 ", ""), Some(7000));
        assert_eq!(wait("1m30s", ""), Some(90_000));
        assert_eq!(wait(&"9".repeat(400), ""), Some(Span::LONGEST.as_millis()));
        assert_eq!(wait("Tue, 05 Jan 2027 02:31:00 GMT", ""), Some(60_000));
        assert_eq!(wait("Tue, 05 Jan 2027 02:00:00 GMT", ""), Some(0));
        assert_eq!(wait("Tue, 05 Jan 2027 01:00:09 GMT", "Tue, 05 Jan 2027 01:00:00 GMT"), Some(9000));
        for garbage in ["", "soon", "-1", "1e9", "inf"] {
            assert_eq!(wait(garbage, ""), None, "{garbage}");
        }
    }
}
