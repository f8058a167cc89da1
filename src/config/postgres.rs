//! How a node reaches the cluster's database.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tokio_postgres::config::{Host, SslMode};

use crate::problem::Problem;
use crate::text;

const PASSWORD_VARIABLE: &str = "PGPASSWORD";

#[derive(Clone, PartialEq)]
pub struct Postgres {
    /// It holds the password, so it is never shown.
    pub connection: tokio_postgres::Config,
    /// With none, the system's are trusted.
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

/// Takes `key=value` out of a URL's query, or out of a string of such pairs.
fn take(text: &mut String, key: &str) -> Option<String> {
    let start = ['?', '&', ' '].iter().find_map(|before| text.find(&format!("{before}{key}=")))? + 1;
    let end = text[start..].find(['&', ' ']).map_or(text.len(), |len| start + len);
    let value =
        percent_encoding::percent_decode_str(&text[start + key.len() + 1..end]).decode_utf8_lossy().into_owned();
    text.replace_range(if end < text.len() { start..end + 1 } else { start - 1..end }, "");
    Some(value)
}

impl Postgres {
    pub(super) fn load(
        mut url: String,
        password_file: Option<&Path>,
        ca_file: Option<PathBuf>,
        node: Option<String>,
    ) -> Result<Self, Problem> {
        let (mode, ca_file) = (
            take(&mut url, "sslmode"),
            take(&mut url, "sslrootcert").filter(|file| file != "system").map(PathBuf::from).or(ca_file),
        );
        // The URL may hold a password, so no message repeats it.
        let wrong = |cause: &str| Problem::invalid("postgres", format!("postgres {cause}"));
        let mut connection: tokio_postgres::Config =
            url.parse().map_err(|_| wrong("must be a URL such as postgres://retryd@db.example.com/retryd"))?;
        if connection.get_hosts().is_empty() {
            return Err(wrong("names no host; for a local socket, add ?host=/run/postgresql"));
        }
        let is_on_this_machine =
            connection.get_hosts().iter().all(is_local) && connection.get_hostaddrs().iter().all(IpAddr::is_loopback);
        connection.ssl_mode(match mode.map(|mode| mode.to_lowercase()).as_deref() {
            Some("disable") if ca_file.is_some() => {
                return Err(wrong("has sslmode=disable, so its CA file has no effect; remove one"));
            }
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_on_this_machine && ca_file.is_none() => SslMode::Disable,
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
        connection
            .application_name("retryd")
            .tcp_user_timeout(Duration::from_secs(10))
            .keepalives_idle(Duration::from_secs(10));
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
            assert_eq!(Postgres::load(url.to_owned(), None, None, None).unwrap().needs_tls(), needs_tls, "{url}");
        }
        assert!(
            !Postgres::load("postgres://u:hunter2@db/x?bad".to_owned(), None, None, None)
                .err()
                .unwrap()
                .message
                .contains("hunter2")
        );
    }
}
