//! How a node reaches the cluster's database.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};

use super::connection_string::ConnectionString;
use crate::problem::Problem;
use crate::text;

const PASSWORD_VARIABLE: &str = "PGPASSWORD";

#[derive(Clone, PartialEq)]
pub struct Postgres {
    /// It holds the password, so it is never shown.
    pub connection: tokio_postgres::Config,
    /// The trusted certificate authorities. If this is empty, the system's are used.
    pub authorities: Vec<CertificateDer<'static>>,
    /// With none, the node takes its host's name.
    pub node: Option<String>,
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    }
}

impl Postgres {
    pub(super) fn load(
        url: &str,
        password_file: Option<&Path>,
        ca_file: Option<PathBuf>,
        node: Option<String>,
    ) -> Result<Self, Problem> {
        // The URL may hold a password, so no message repeats it.
        let wrong = |cause: &str| Problem::invalid("postgres", format!("postgres {cause}"));
        let mut given = ConnectionString::parse(url).map_err(|cause| wrong(&cause))?;
        let mode = given.take("sslmode");
        let roots = given.take("sslrootcert");
        if roots.is_some() && ca_file.is_some() {
            return Err(wrong("has sslrootcert, so ca_file has no effect; remove one"));
        }
        let mut connection = given.to_config().map_err(|cause| wrong(&cause))?;
        let has_tls_settings = roots.is_some()
            || ca_file.is_some()
            || connection.get_channel_binding() == ChannelBinding::Require
            || connection.get_ssl_negotiation() == SslNegotiation::Direct;
        let ca_file = roots.filter(|file| file != "system").map(PathBuf::from).or(ca_file);
        if connection.get_hosts().is_empty() {
            return Err(wrong("names no host; for a local socket, add ?host=/run/postgresql"));
        }
        let is_on_this_machine =
            connection.get_hosts().iter().all(is_local) && connection.get_hostaddrs().iter().all(IpAddr::is_loopback);
        connection.ssl_mode(match mode.map(|mode| mode.to_lowercase()).as_deref() {
            Some("disable") if has_tls_settings => {
                return Err(wrong(
                    "has sslmode=disable, so a CA file or another setting for TLS has no effect; remove one",
                ));
            }
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_on_this_machine && !has_tls_settings => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(wrong("has an sslmode that is neither disable, require nor verify-full")),
        });
        if let Some(path) = password_file {
            let unreadable =
                |error| Problem::invalid("password_file", format!("password_file {}: {error}", path.display()));
            connection.password(text::read_file(path).map_err(unreadable)?.trim_matches(['\r', '\n']));
        } else if let Some(password) =
            std::env::var_os(PASSWORD_VARIABLE).filter(|_| connection.get_password().is_none())
        {
            connection.password(password.as_encoded_bytes());
        }
        if node.as_ref().is_some_and(|name| {
            !(1..=255).contains(&name.len()) || name.contains(text::steers) || name.eq_ignore_ascii_case("any")
        }) {
            return Err(Problem::invalid("node", "node must be 1 to 255 bytes of plain text, and not 'any'"));
        }
        if !given.has("application_name") {
            connection.application_name("retryd");
        }
        if !given.has("tcp_user_timeout") {
            connection.tcp_user_timeout(Duration::from_secs(10));
        }
        if !given.has("keepalives_idle") {
            connection.keepalives_idle(Duration::from_secs(10));
        }
        Ok(Self {
            connection,
            authorities: ca_file.as_deref().map(super::sections::authorities).transpose()?.unwrap_or_default(),
            node,
        })
    }

    pub fn needs_tls(&self) -> bool {
        self.connection.get_ssl_mode() != SslMode::Disable
    }

    /// The database and its host, without any secret.
    pub fn place(&self) -> String {
        let host = match self.connection.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        format!(
            "PostgreSQL database '{}' at {host}",
            self.connection.get_dbname().or(self.connection.get_user()).unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_on_another_machine_needs_tls_unless_told_otherwise() {
        let cases = [
            ("postgres://u@db/x", true),
            ("postgres://u@db/x?sslmode=prefer&port=1", true),
            ("postgres://u@db/x?port=1&sslmode=disable", false),
            ("postgres://u@127.0.0.1/x", false),
            ("postgres://u@localhost/x?sslmode=verify-full", true),
            ("host=/run/postgresql user=u", false),
        ];
        for (url, needs_tls) in cases {
            assert_eq!(Postgres::load(url, None, None, None).unwrap().needs_tls(), needs_tls, "{url}");
        }
        assert!(
            !Postgres::load("postgres://u:hunter2@db/x?bad", None, None, None)
                .err()
                .unwrap()
                .message
                .contains("hunter2")
        );
    }
}
