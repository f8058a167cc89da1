//! How a node reaches the cluster's database.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::connection_string::ConnectionString;
use super::passfile;
use super::postgres_tls::Tls;
use super::sections::authorities;
use crate::problem::Problem;
use crate::text;

const PASSWORD_VARIABLE: &str = "PGPASSWORD";
const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Parameters that change nothing with these values, which ask for what retryd does anyway.
const ALREADY_TRUE: [(&str, &[&str]); 7] = [
    ("target_session_attrs", &["any", "read-write", "primary"]),
    ("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"]),
    ("gssencmode", &["disable", "prefer"]),
    ("sslcompression", &["0"]),
    ("sslcertmode", &["allow"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
    ("replication", &["0", "false", "off", "no"]),
];

/// One entry in the list of hosts.
#[derive(Clone, PartialEq)]
pub struct Server {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    /// With one, the name is not looked up.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub password: Option<Vec<u8>>,
}

/// It holds passwords, so it is never shown.
#[derive(Clone, PartialEq)]
pub struct Postgres {
    pub servers: Vec<Server>,
    /// What holds for every server. It names no host.
    pub common: tokio_postgres::Config,
    /// How long each address of each server has to accept a connection.
    pub connect_timeout: Duration,
    pub shuffles_servers: bool,
    pub tls: Option<Tls>,
    /// With none, the node takes its host's name.
    pub node: Option<String>,
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }

    fn is_local(&self) -> bool {
        let is_local_name = self.host == "localhost" || self.host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        self.is_socket() || (is_local_name && self.address.is_none_or(|address| address.is_loopback()))
    }
}

fn take_servers(given: &mut ConnectionString) -> Result<Vec<Server>, String> {
    let hosts = given.take_list("host");
    let addresses = given.take_list("hostaddr");
    let ports = given.take_list("port");
    let count = hosts.len().max(addresses.len());
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err("must have as many entries in hostaddr as in host".to_owned());
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("must have one port, or one for each host".to_owned());
    }
    let entry = |list: &[String], i: usize| list.get(i).filter(|entry| !entry.is_empty()).cloned();
    let mut servers = Vec::new();
    for i in 0..count.max(1) {
        let port = entry(&ports, if ports.len() == 1 { 0 } else { i }).map_or(Ok(DEFAULT_PORT), |port| port.parse());
        let port = port.ok().filter(|port| *port > 0).ok_or("has a port that is no number from 1 to 65535")?;
        let address = entry(&addresses, i).map(|address| address.parse()).transpose();
        let address = address.map_err(|_| "has a hostaddr that is no IP address")?;
        let host = entry(&hosts, i).or_else(|| entry(&addresses, i));
        let host = host.ok_or("names no host; for a local socket, add ?host=/run/postgresql")?;
        servers.push(Server { host, address, port, password: None });
    }
    Ok(servers)
}

fn take_common(given: &mut ConnectionString) -> Result<tokio_postgres::Config, String> {
    let mut config = tokio_postgres::Config::new();
    let own_name = || Some(nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??.name);
    let user = given.take("user").or_else(own_name).ok_or("names no user")?;
    config.dbname(given.take("dbname").unwrap_or_else(|| user.clone()));
    config.user(user);
    if let Some(options) = given.take("options") {
        config.options(options);
    }
    let fallback_name = given.take("fallback_application_name");
    config.application_name(given.take("application_name").or(fallback_name).as_deref().unwrap_or("retryd"));
    config.channel_binding(match given.take_choice("channel_binding", &["disable", "prefer", "require"])? {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    if given.take_choice("sslnegotiation", &["postgres", "direct"])? == Some("direct") {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    // For each of these, 0 leaves the system's default.
    if let millis @ 1.. = given.take_number("tcp_user_timeout")?.unwrap_or(10_000) {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    config.keepalives(given.take_number("keepalives")? != Some(0));
    if let secs @ 1.. = given.take_number("keepalives_idle")?.unwrap_or(10) {
        config.keepalives_idle(Duration::from_secs(secs.into()));
    }
    if let Some(secs @ 1..) = given.take_number("keepalives_interval")? {
        config.keepalives_interval(Duration::from_secs(secs.into()));
    }
    // The second is tokio-postgres's name for the first.
    if let Some(count @ 1..) = given.take_number("keepalives_count")?.or(given.take_number("keepalives_retries")?) {
        config.keepalives_retries(count);
    }
    Ok(config)
}

impl Postgres {
    pub(super) fn load(
        url: &str,
        password_file: Option<&Path>,
        ca_file: Option<PathBuf>,
        node: Option<String>,
    ) -> Result<Self, Problem> {
        if node.as_ref().is_some_and(|name| {
            !(1..=255).contains(&name.len()) || name.contains(text::steers) || name.eq_ignore_ascii_case("any")
        }) {
            return Err(Problem::invalid("node", "node must be 1 to 255 bytes of plain text, and not 'any'"));
        }
        let password = password_file.map(|path| match text::read_file(path) {
            Ok(text) => Ok(text.trim_matches(['\r', '\n']).to_owned()),
            Err(error) => Err(Problem::invalid("password_file", format!("password_file {}: {error}", path.display()))),
        });
        let ca_file = ca_file.as_deref().map(authorities).transpose()?;
        Self::parse(url, password.transpose()?, ca_file, node)
            .map_err(|cause| Problem::invalid("postgres", format!("postgres {cause}")))
    }

    /// The URL may hold a password, so no error repeats it.
    fn parse(
        url: &str,
        password: Option<String>,
        ca_file: Option<Vec<CertificateDer<'static>>>,
        node: Option<String>,
    ) -> Result<Self, String> {
        let mut given = ConnectionString::parse(url)?;
        let servers = take_servers(&mut given)?;
        let common = take_common(&mut given)?;
        let asks_for_tls = common.get_channel_binding() == ChannelBinding::Require
            || common.get_ssl_negotiation() == SslNegotiation::Direct;
        let tls = Tls::take(&mut given, ca_file, asks_for_tls, !servers.iter().all(Server::is_local))?;
        let connect_timeout = match given.take_number("connect_timeout")? {
            Some(secs @ 1..) => Duration::from_secs(secs.into()),
            _ => CONNECT_TIMEOUT,
        };
        let shuffles_servers = given.take_choice("load_balance_hosts", &["disable", "random"])? == Some("random");
        for (key, values) in ALREADY_TRUE {
            given.take_choice(key, values)?;
        }
        let password = password.or(given.take("password"));
        let passfile = given.take("passfile");
        given.finish()?;
        let mut settings = Self { servers, common, connect_timeout, shuffles_servers, tls, node };
        settings.set_passwords(password, passfile)?;
        Ok(settings)
    }

    fn set_passwords(&mut self, given: Option<String>, passfile: Option<String>) -> Result<(), String> {
        let from_variable = || Some(std::env::var_os(PASSWORD_VARIABLE)?.into_encoded_bytes());
        let password = given.map(String::into_bytes).or_else(from_variable).filter(|password| !password.is_empty());
        let read =
            |path: String| text::read_file(Path::new(&path)).map_err(|why| format!("has passfile {path}: {why}"));
        let lines = passfile.map(read).transpose()?.unwrap_or_default();
        let dbname = self.common.get_dbname().unwrap_or_default();
        let user = self.common.get_user().unwrap_or_default();
        for server in &mut self.servers {
            let look_up = |host| passfile::look_up(&lines, [host, &server.port.to_string(), dbname, user]);
            let listed = look_up(&server.host).or_else(|| look_up("localhost").filter(|_| server.is_socket()));
            server.password = password.clone().or(listed.map(String::into_bytes));
        }
        Ok(())
    }

    /// The database and its hosts, without any secret.
    pub fn place(&self) -> String {
        let hosts: Vec<_> = self.servers.iter().map(|server| server.host.as_str()).collect();
        format!("PostgreSQL database '{}' at {}", self.common.get_dbname().unwrap_or_default(), hosts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(url: &str) -> Result<Postgres, String> {
        Postgres::parse(url, None, None, None)
    }

    #[test]
    fn a_database_on_another_machine_needs_tls_unless_told_otherwise() {
        let cases = [
            ("postgres://u@db/x", true),
            ("postgres://u@db/x?sslmode=prefer&port=1", true),
            ("postgres://u@db/x?port=1&sslmode=disable", false),
            ("postgres://u@127.0.0.1/x", false),
            ("postgres://u@127.0.0.1,db/x", true),
            ("postgres://u@localhost/x?sslmode=verify-full", true),
            ("postgres://u@localhost/x?ssl=true", true),
            ("host=localhost hostaddr=192.0.2.1 user=u", true),
            ("host=/run/postgresql user=u", false),
        ];
        for (url, needs_tls) in cases {
            assert_eq!(load(url).unwrap().tls.is_some(), needs_tls, "{url}");
        }
    }

    #[test]
    fn hosts_and_ports_pair_up_as_in_libpq() {
        let cases = [
            ("postgres://u@a:1,[::1],[::2]:3/x", "a 1, ::1 5432, ::2 3"),
            ("postgres://u@a,b/x?port=7", "a 7, b 7"),
            ("postgres://u@a/x?host=b,c&port=1,2", "b 1, c 2"),
            ("postgres://u:p@ss?@%2Frun%2Fpg/x", "/run/pg 5432"),
            ("user=u hostaddr=127.0.0.1 port='' password=", "127.0.0.1 5432"),
        ];
        for (url, expected) in cases {
            let servers: Vec<_> =
                load(url).unwrap().servers.iter().map(|it| format!("{} {}", it.host, it.port)).collect();
            assert_eq!(servers.join(", "), expected);
        }
    }

    #[test]
    fn no_part_of_a_badly_quoted_password_is_shown() {
        for url in [
            "postgres://u:hunter@db/x?bad",
            "postgres://u:1/hunter@db/x",
            "postgres://u:hunter/2@db/x",
            "postgres://u@db/x?password=a&hunter=2",
            "host=db user=u password=a hunter=2",
        ] {
            assert!(!load(url).err().unwrap().contains("hunter"), "{url}");
        }
    }
}
