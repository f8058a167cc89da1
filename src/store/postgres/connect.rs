//! Makes a connection: finds the server that takes writes, and checks that the session is retryd's alone.

use std::io;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rand::seq::SliceRandom;
use rustls::CertificateError;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, SimpleQueryMessage, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::{Postgres, Server, Tls};
use crate::store::StoreError;
use crate::time::Span;

pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// Tells one server process from every other, also from those of another server.
const BACKEND: &str = "SELECT pg_backend_pid() || ' ' || extract(epoch FROM pg_postmaster_start_time())";
/// An idle leader sends nothing on its connection for the jobs, and a migration is one long transaction.
/// Older servers have neither setting.
const NO_TIMEOUTS: &str = "SELECT set_config(name, '0', false)
    FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name
    WHERE current_setting(name, true) IS NOT NULL";
const SHARED_SESSIONS: &str = "a pooler such as PgBouncer shares its sessions among clients (transaction or statement \
    mode), and retryd needs its own for LISTEN and SET; set pool_mode = session for this database, or connect directly";

/// Where the process last connected. That is tried first, because waiting for a dead host would use up a lease.
static LAST_GOOD: Mutex<Option<Endpoint>> = Mutex::new(None);

/// One address of a server. A socket has none.
#[derive(Clone, PartialEq)]
struct Endpoint {
    server: Server,
    address: Option<IpAddr>,
}

/// A connection that nothing else drives yet.
struct Opened {
    client: Client,
    connection: Connection,
}

/// Connects to the first server that answers in time and takes writes. It bounds its own time, which grows with the
/// number of servers, so the caller needs no timeout. The caller must poll the connection.
pub async fn connect(settings: &Postgres) -> Result<(Client, Connection), StoreError> {
    let tls = MakeRustlsConnect::new(Tls::client_config(settings.tls.as_ref()).map_err(StoreError::Refused)?);
    let last_good = LAST_GOOD.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let mut servers: Vec<_> = settings.servers.iter().collect();
    if settings.shuffles_servers {
        servers.shuffle(&mut rand::rng());
    }
    servers.sort_by_key(|server| last_good.as_ref().is_none_or(|last| last.server != **server));
    let mut failures = Vec::new();
    for server in servers {
        let mut endpoints = match within(settings.connect_timeout, resolve(server)).await {
            Ok(endpoints) => endpoints,
            Err(error) => {
                failures.push((server, error));
                continue;
            }
        };
        endpoints.sort_by_key(|endpoint| last_good.as_ref() != Some(endpoint));
        for endpoint in endpoints {
            let is_known = last_good.as_ref() == Some(&endpoint);
            match connect_to(settings, &endpoint, &tls, is_known).await {
                Ok(Opened { client, connection }) => {
                    *LAST_GOOD.lock().unwrap_or_else(PoisonError::into_inner) = Some(endpoint);
                    return Ok((client, connection));
                }
                Err(error) => failures.push((server, error)),
            }
        }
    }
    Err(summarize(&failures, settings.servers.len() > 1))
}

fn summarize(failures: &[(&Server, StoreError)], names_servers: bool) -> StoreError {
    let mut causes = Vec::new();
    for (server, error) in failures {
        let place = if names_servers { format!("{} port {}: ", server.host, server.port) } else { String::new() };
        causes.push(format!("{place}{error}"));
    }
    causes.dedup();
    if failures.iter().any(|(_, error)| matches!(error, StoreError::Refused(_))) {
        StoreError::Refused(causes.join("; "))
    } else {
        StoreError::Other(causes.join("; "))
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let late = |_| StoreError::Other(format!("no answer within {}", Span::from(limit)));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

async fn resolve(server: &Server) -> Result<Vec<Endpoint>, StoreError> {
    let at = |address| Endpoint { server: server.clone(), address };
    if server.is_socket() || server.address.is_some() {
        return Ok(vec![at(server.address)]);
    }
    let found = tokio::net::lookup_host((server.host.as_str(), server.port)).await?;
    Ok(found.map(|address| at(Some(address.ip()))).collect())
}

/// An endpoint that `is_known` has already passed the check for a pooler.
async fn connect_to(
    settings: &Postgres,
    endpoint: &Endpoint,
    tls: &MakeRustlsConnect,
    is_known: bool,
) -> Result<Opened, StoreError> {
    let limit = settings.connect_timeout;
    let mut opened = within(limit, Opened::new(settings, endpoint, tls)).await?;
    if within(limit, opened.ask("SHOW transaction_read_only")).await? == "on" {
        return Err(StoreError::Other("the server is a standby, or is read-only".to_owned()));
    }
    // Nothing may be set before this check, since a setting would reach the pooler's other clients.
    if !is_known && shares_sessions(&mut opened, Opened::new(settings, endpoint, tls), limit).await? {
        return Err(StoreError::Refused(SHARED_SESSIONS.to_owned()));
    }
    within(limit, opened.ask(NO_TIMEOUTS)).await?;
    Ok(opened)
}

/// No pooler announces its mode, so this watches which server process answers. A pooler that reuses the last free
/// process gives the same one to a second connection, and one that takes turns, or is busy, changes the first's.
async fn shares_sessions(
    first: &mut Opened,
    second: impl Future<Output = Result<Opened, StoreError>>,
    limit: Duration,
) -> Result<bool, StoreError> {
    // A limit on connections, or a full pool of sessions, can keep the second out. That proves nothing.
    let mut second = within(limit, second).await.ok();
    let own = within(limit, first.ask(BACKEND)).await?;
    for _ in 0..2 {
        if let Some(other) = &mut second {
            match within(limit, other.ask(BACKEND)).await {
                Ok(backend) if backend == own => return Ok(true),
                Ok(_) => {}
                Err(_) => second = None,
            }
        }
        for _ in 0..2 {
            if within(limit, first.ask(BACKEND)).await? != own {
                return Ok(true);
            }
        }
    }
    if let Some(Opened { client, connection }) = second {
        // Once its client is gone the connection says goodbye, so the server logs no error.
        drop(client);
        drop(tokio::time::timeout(limit, connection).await);
    }
    Ok(false)
}

impl Opened {
    async fn new(settings: &Postgres, endpoint: &Endpoint, tls: &MakeRustlsConnect) -> Result<Self, StoreError> {
        let Endpoint { server, address } = endpoint;
        let mut config = settings.common.clone();
        config.host(&server.host).port(server.port);
        if let Some(address) = address {
            config.hostaddr(*address);
        }
        if let Some(password) = &server.password {
            config.password(password);
        }
        // PostgreSQL offers no TLS on a socket, and libpq asks for none there.
        config.ssl_mode(if settings.tls.is_some() && !server.is_socket() {
            SslMode::Require
        } else {
            SslMode::Disable
        });
        let (client, connection) = config.connect(tls.clone()).await.map_err(with_fix)?;
        Ok(Self { client, connection })
    }

    /// The first value of the answer. The simple protocol leaves no prepared statement in a shared session.
    async fn ask(&mut self, sql: &str) -> Result<String, StoreError> {
        let messages = tokio::select! {
            biased;
            messages = self.client.simple_query(sql) => messages?,
            ended = &mut self.connection => {
                ended?;
                return Err(StoreError::Other("the connection was closed".to_owned()));
            }
        };
        let value = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?,
            _ => None,
        });
        Ok(value.unwrap_or_default().to_owned())
    }
}

/// Adds what to do about a certificate that was not accepted, or a server that has none.
fn with_fix(error: tokio_postgres::Error) -> StoreError {
    let source = std::error::Error::source(&error);
    let tls_error = source.and_then(|source| source.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    let fix = match tls_error {
        Some(rustls::Error::InvalidCertificate(problem)) => match problem {
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                "connect by a name in the certificate's subjectAltName, or give sslmode=verify-ca and a CA file"
            }
            CertificateError::Other(cause) if cause.to_string().contains("UnsupportedCertVersion") => {
                "give the server a version 3 certificate, such as one with a subjectAltName"
            }
            CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_) => {
                "retryd verifies the server even with sslmode=require, so name its authority's certificate, or its \
                 own if that is self-signed, as store.ca_file or sslrootcert"
            }
            _ => return error.into(),
        },
        _ if source.is_some_and(|source| source.to_string().contains("does not support TLS")) => {
            "turn on ssl there, or give sslmode=disable if the network is trusted"
        }
        _ => return error.into(),
    };
    StoreError::Refused(format!("{}; {fix}", StoreError::from(error)))
}
