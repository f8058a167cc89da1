//! Turns an HTTP reply, or the failure to get one, into an attempt's report.

use std::io::{ErrorKind, Read, Write};
use std::time::SystemTime;

use http::response::Parts;
use http::{HeaderMap, Response, header};
use rustls::CertificateError;
use ureq::Error;

use crate::job::{Attempt, Bytes, Report, StoredOutput, hide_secrets};
use crate::outcome::Outcome;
use crate::text::shorten;
use crate::time::Span;
use crate::worker::CannotStart;

/// How much of a reply's body is read. A connection that has more is closed.
const BODY: u64 = 64 << 10;

/// If the body of a 2xx breaks off, `failure` decides the outcome. Any other status is the outcome regardless.
pub fn read(
    reply: Response<ureq::Body>,
    max_retry_after: Span,
    failure: impl FnOnce(Error) -> Result<Report, CannotStart>,
) -> Report {
    let (head, body) = reply.into_parts();
    let mut log = shown(&head);
    let start = log.len();
    let read = body.into_reader().take(BODY + 1).read_to_end(&mut log);
    if log.len() - start > BODY as usize || read.is_err() {
        log.truncate(start + BODY as usize);
        log.extend(Attempt::REPLY_CUT.as_bytes());
    }
    let report = match read {
        _ if !head.status.is_success() => Report {
            message: message(&head),
            retry_after: retry_after(&head.headers, SystemTime::now()).map(|wait| wait.min(max_retry_after)),
            tail: log.clone(),
            ..Report::new(Outcome::Http(head.status.as_u16()))
        },
        Ok(_) => Report::new(Outcome::Ok),
        // The server has acted, so this is an attempt even if the fault is our machine's.
        Err(error) => {
            failure(error.into()).unwrap_or_else(|CannotStart(cause)| Report::saying(Outcome::Connect, cause))
        }
    };
    Report { output: StoredOutput::Inline(Bytes(log)), ..report }
}

fn shown(head: &Parts) -> Vec<u8> {
    let mut log = format!("{:?} {}", head.version, head.status.as_u16()).into_bytes();
    drop(writeln!(log, "{}", head.status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default()));
    for (name, value) in &head.headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        let value = match name.as_str() {
            "set-cookie" | "set-cookie2" | "cookie" | "authorization" | "proxy-authorization" => "***".into(),
            "location" | "content-location" | "link" | "refresh" => hide_secrets(&value).into(),
            _ => value,
        };
        drop(writeln!(log, "{name}: {value}"));
    }
    log.push(b'\n');
    log
}

fn message(head: &Parts) -> Option<String> {
    let Some(to) = head.headers.get(header::LOCATION).filter(|_| head.status.is_redirection()) else {
        return head.status.canonical_reason().map(str::to_owned);
    };
    let to = hide_secrets(&String::from_utf8_lossy(to.as_bytes()));
    Some(format!("Location: {}; redirects are not followed", shorten(&to, 500)))
}

/// The wait that `Retry-After` asks for. If the header comes more than once, the longest wait is used.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Span> {
    // The server's clock may differ from ours, so the wait is measured on both and the longer one is used.
    let theirs = headers.get(header::DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    let earlier = theirs.map_or(now, |date| date.min(now));
    let waits = headers.get_all(header::RETRY_AFTER).iter().filter_map(|value| {
        let value = value.to_str().ok()?.trim();
        if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return value.parse().ok().map(Span::from_secs_f64);
        }
        httpdate::parse_http_date(value).ok()?.duration_since(earlier).ok().map(Span::from)
    });
    waits.max()
}

/// No message repeats the URL, which may hold a secret.
pub fn failure(error: Error, timeout: Option<Span>) -> Result<Report, CannotStart> {
    let (outcome, message) = match error {
        Error::Timeout(_) => (Outcome::Timeout, format!("no whole reply within {}", timeout.unwrap_or_default())),
        Error::Io(error) if CannotStart::is_shortage(&error) => return Err(error.into()),
        Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
            (Outcome::Connect, "the connection was closed before a whole reply came".to_owned())
        }
        Error::Io(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(cause) => (Outcome::Tls, explain_tls(cause)),
            None => (Outcome::Connect, error.to_string().split(" (os error").next().unwrap_or_default().to_owned()),
        },
        Error::Rustls(cause) => (Outcome::Tls, explain_tls(&cause)),
        Error::Tls(_) | Error::Pem(_) => (Outcome::Tls, error.to_string()),
        Error::BadUri(_) | Error::Http(_) => (Outcome::Spawn, "the call cannot be sent as it is".to_owned()),
        Error::Protocol(cause) => (Outcome::Connect, format!("the reply is not valid HTTP ({cause})")),
        Error::LargeResponseHeader(..) => (Outcome::Connect, "the reply's headers are over 64 KiB".to_owned()),
        other => (Outcome::Connect, other.to_string()),
    };
    Ok(Report::saying(outcome, shorten(&message, 200)))
}

fn explain_tls(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the certificate's issuer is not trusted; to trust it, name its certificate in http.ca_file".to_owned()
        }
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "the server does not speak TLS on this port; should the URL start with http://?".to_owned()
        }
        other => other.to_string(),
    }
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
