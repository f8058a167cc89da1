//! The requests about named secrets.

use super::{Client, Result};
use crate::job::SecretValue;
use crate::problem::Problem;
use crate::protocol::{Done, OfSecret, PutSecret, Request, SecretInfo, SecretList};

impl Client {
    /// Stores a secret, or replaces it. Each attempt from now on gets this value.
    pub fn put_secret(&mut self, name: &str, value: &str) -> Result<()> {
        let value = SecretValue::new(value).map_err(|cause| Problem::invalid("value", format!("value: {cause}")))?;
        self.put_secret_value(name, value)
    }

    pub(crate) fn put_secret_value(&mut self, name: &str, value: SecretValue) -> Result<()> {
        self.call(&Request::PutSecret(PutSecret { name: name.to_owned(), value })).map(|Done {}| ())
    }

    /// Deletes a stored secret. The jobs that name it wait until it is set again.
    pub fn delete_secret(&mut self, name: &str) -> Result<()> {
        self.call(&Request::DeleteSecret(OfSecret { name: name.to_owned() })).map(|Done {}| ())
    }

    /// The secrets of the store and of the config, without their values.
    pub fn secrets(&mut self) -> Result<Vec<SecretInfo>> {
        self.call(&Request::SECRETS).map(|list: SecretList| list.secrets)
    }
}
