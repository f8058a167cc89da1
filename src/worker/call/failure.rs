//! What it means that a call got no whole reply.

use std::error::Error;
use std::io;

use hyper_util::client::legacy;
use rustls::{AlertDescription, CertificateError};

use super::connection::Stale;
use super::connector::ConnectError;
use crate::job::Report;
use crate::outcome::Outcome;
use crate::text::shorten;
use crate::worker::CannotStart;

type AnyError = dyn Error + 'static;

/// An error, and then each of its causes.
fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` would skip the error that it wraps.
        Some(error) => error.get_ref().map(|inner| inner as &AnyError),
        None => error.source(),
    })
}

fn find<T: Error + 'static>(error: &AnyError) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// What this machine lacked, if that is why no connection was opened.
pub fn shortage(error: &legacy::Error) -> Option<CannotStart> {
    let cause = find(error).filter(|cause| error.is_connect() && CannotStart::is_shortage(cause))?;
    Some(CannotStart(cause.to_string()))
}

/// Whether sending the request again cannot make it take effect twice.
pub fn allows_resend(error: &legacy::Error, is_safe_method: bool) -> bool {
    if let Some(stale) = find::<Stale>(error) {
        return *stale == Stale::Closed || is_safe_method;
    }
    // Both of these promise that the server has not begun on the request.
    find::<h2::Error>(error).filter(|error| error.is_remote()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

/// No message repeats the URL, which may hold a secret.
pub fn report(error: &AnyError) -> Report {
    let (outcome, message) = match (find(error), find(error)) {
        (Some(blocked @ ConnectError::Blocked), _) => (Outcome::Blocked, blocked.to_string()),
        (_, Some(cause)) => (Outcome::Tls, explain_tls(cause)),
        (Some(tunnel @ ConnectError::Tunnel(_)), None) => (Outcome::Connect, format!("{tunnel}: {}", explain(error))),
        _ => (Outcome::Connect, explain(error)),
    };
    Report::saying(outcome, shorten(&message, 200))
}

fn explain(error: &AnyError) -> String {
    let http = find::<hyper::Error>(error);
    let is_cut_short = http.is_some_and(|error| error.is_incomplete_message() || error.is_canceled())
        || find::<io::Error>(error).is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
    match http {
        _ if is_cut_short => "the connection was closed before a whole reply came".to_owned(),
        Some(error) if error.is_parse_too_large() => "the reply's headers are over 64 KiB, or over 1,000".to_owned(),
        Some(error) if error.is_parse() => format!("the reply is not valid HTTP ({error})"),
        _ => {
            let root = causes(error).last().unwrap_or(error).to_string();
            root.trim_start_matches("tunnel error: ").split(" (os error").next().unwrap_or_default().to_owned()
        }
    }
}

fn explain_tls(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the certificate's issuer is not trusted; to trust it, name its certificate in http.ca_file".to_owned()
        }
        rustls::Error::InvalidCertificate(CertificateError::Other(cause))
            if cause.to_string() == "CaUsedAsEndEntity" =>
        {
            "the server's certificate is self-signed; to trust it, name it in http.ca_file".to_owned()
        }
        rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "the server asks for a client certificate; set cert_file and key_file on the target".to_owned()
        }
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "the server does not speak TLS on this port; should the URL start with http://?".to_owned()
        }
        other => other.to_string(),
    }
}
