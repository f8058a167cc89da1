//! Makes a connection to PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::Postgres;
use crate::store::StoreError;

const CONNECTING: Duration = Duration::from_secs(3);

pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

fn tls(settings: &Postgres) -> Result<MakeRustlsConnect, StoreError> {
    let mut roots = rustls::RootCertStore::empty();
    match settings.authorities.as_slice() {
        [] if settings.needs_tls() => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        own => roots.add_parsable_certificates(own.iter().cloned()),
    };
    #[allow(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().map_err(|error| StoreError::Other(error.to_string()))?;
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}

pub async fn connect(settings: &Postgres) -> Result<(Client, Connection), StoreError> {
    let connected = tokio::time::timeout(CONNECTING, settings.connection.connect(tls(settings)?)).await;
    Ok(connected.map_err(|_| StoreError::Other("no answer within 3s".to_owned()))??)
}
