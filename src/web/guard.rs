//! Decides which HTTP requests are allowed.
//!
//! A token travels in `Authorization`, and never in a cookie: a browser would send that to every port of the host, and
//! so to any local user who listens on one.

use std::net::IpAddr;

use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::reply::Refusal;

const SHORTEST_TOKEN: usize = 16;

/// A secret. It has no `Debug` or `Display`, so that it cannot be logged by accident.
pub struct Token(String);

impl Token {
    pub fn random() -> Self {
        Self(format!("{:032x}", rand::random::<u128>()))
    }

    pub fn chosen(text: &str) -> Result<Self, String> {
        if text.len() < SHORTEST_TOKEN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!(
                "a token is one word of at least {SHORTEST_TOKEN} ASCII characters; remove the file to have one made"
            ));
        }
        Ok(Self(text.to_owned()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Digests are compared, so that not even the length shows in the time that it takes.
    fn is(&self, given: &str) -> bool {
        Sha256::digest(&self.0)[..].ct_eq(&Sha256::digest(given)[..]).into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Metrics,
    Dashboard,
}

pub struct Guard {
    dashboard: Token,
    metrics: Option<Token>,
    hosts: Vec<String>,
}

/// The host of `host[:port]`, in lower case.
pub fn host_name(text: &str) -> Result<String, String> {
    let authority = text.parse::<Authority>().ok().filter(|found| !text.contains('@') && !found.host().is_empty());
    let host = authority.map(|authority| authority.host().to_ascii_lowercase());
    host.ok_or_else(|| "give a bare host name, such as jobs.example.com".to_owned())
}

impl Guard {
    /// `hosts` are from [`host_name`].
    pub fn new(dashboard: Token, metrics: Option<Token>, hosts: Vec<String>) -> Self {
        Self { dashboard, metrics, hosts }
    }

    /// Whether `authority` names this server. Any port is accepted, since a tunnel may change it. A name that others
    /// control is not, since they could point it here (DNS rebinding).
    fn is_own(&self, authority: &str, local: IpAddr) -> bool {
        let Ok(host) = host_name(authority) else { return false };
        let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
        host == "localhost"
            || self.hosts.contains(&host)
            || address.is_ok_and(|address| address.is_loopback() || address == local.to_canonical())
    }

    /// Refuses what a page of another site has caused. `local` is the address that was called.
    pub fn check_site(&self, headers: &HeaderMap, local: IpAddr) -> Result<(), Refusal> {
        let all = |name| headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default());
        let foreign = |message| Err(Refusal::new(StatusCode::FORBIDDEN, "foreign", message));
        let host = match all(header::HOST).collect::<Vec<_>>()[..] {
            [host] if self.is_own(host, local) => host,
            _ => return foreign("this server does not answer to that Host; if it should, add it with --allow-host"),
        };
        let is_same = |origin: &str| {
            let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
            authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host))
        };
        if all(header::ORIGIN).all(is_same) { Ok(()) } else { foreign("the request comes from another Origin") }
    }

    pub fn right_of(&self, token: &str) -> Option<Right> {
        let for_metrics = self.metrics.as_ref().is_some_and(|metrics| metrics.is(token));
        if self.dashboard.is(token) { Some(Right::Dashboard) } else { for_metrics.then_some(Right::Metrics) }
    }

    pub fn check_token(&self, headers: &HeaderMap, needed: Right) -> Result<(), Refusal> {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match bearer.and_then(|(_, token)| self.right_of(token.trim())) {
            Some(right) if right >= needed => Ok(()),
            Some(_) => Err(Refusal::new(StatusCode::FORBIDDEN, "token", "this token opens only /metrics")),
            None => {
                let message = "send a current token, as 'Authorization: Bearer TOKEN'";
                Err(Refusal::new(StatusCode::UNAUTHORIZED, "token", message))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_loopback_the_called_address_or_allowed() {
        let guard = Guard::new(Token::random(), None, vec![host_name("Jobs.Example").unwrap()]);
        let local = "::ffff:192.0.2.7".parse().unwrap();
        for host in ["localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:7387", "192.0.2.7:7387", "jobs.example:443"] {
            assert!(guard.is_own(host, local), "{host}");
        }
        for host in ["", "192.0.2.8", "localhost.example", "127.0.0.1.example", "example@localhost", "localhost/x"] {
            assert!(!guard.is_own(host, local), "{host}");
        }
    }
}
