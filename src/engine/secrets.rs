//! The secrets that requests have stored. Their values go to the store and to an attempt's worker, and nowhere else.

use super::context::Context;
use super::messages::ReplyTo;
use crate::job::{SecretNeed, SecretState, SecretValue, SecretValues, check_secret_name};
use crate::problem::{Code, Problem};
use crate::protocol::{PutSecret, SecretInfo, SecretList, SecretSource};
use crate::store::Write;

#[derive(Default)]
pub struct Secrets(SecretValues);

fn state_of(value: &SecretValue) -> SecretState {
    SecretState::new(|purpose| value.fault(purpose))
}

/// A file goes before the store, so a request for its name would seem to work and have no effect.
fn check_not_in_config(cx: &Context, name: &str) -> Result<(), Problem> {
    if cx.config.secrets.contains(name) || cx.scheduler.secrets().has_file(name) {
        return Err(Problem::invalid("name", format!("the config defines secret '{name}'; change its file instead")));
    }
    Ok(())
}

impl Secrets {
    /// Takes the secrets that were read with the scheduler, which knows of none yet.
    pub fn load(&mut self, cx: &mut Context, values: SecretValues) {
        for (name, value) in &values {
            cx.scheduler.secrets_mut().set_stored(name, Some(state_of(value)));
        }
        self.0 = values;
    }

    pub fn put(&mut self, cx: &mut Context, to: ReplyTo, PutSecret { name, value }: PutSecret) -> Result<(), Problem> {
        check_secret_name("name", &name)?;
        check_not_in_config(cx, &name)?;
        cx.check_space()?;
        cx.scheduler.secrets_mut().set_stored(&name, Some(state_of(&value)));
        self.0.insert(name.clone(), value.clone());
        cx.write(Write::Secret { name, value: Some(value) });
        cx.reply_done(to);
        Ok(())
    }

    pub fn delete(&mut self, cx: &mut Context, to: ReplyTo, name: String) -> Result<(), Problem> {
        check_secret_name("name", &name)?;
        if self.0.remove(&name).is_none() {
            check_not_in_config(cx, &name)?;
            return Err(Problem::unknown(Code::UnknownSecret, "secret", &name, self.0.keys().map(String::as_str)));
        }
        cx.scheduler.secrets_mut().set_stored(&name, None);
        cx.write(Write::Secret { name, value: None });
        cx.reply_done(to);
        Ok(())
    }

    pub fn list(&self, cx: &mut Context, to: ReplyTo) {
        let mut secrets = Vec::new();
        for name in self.0.keys() {
            secrets.push(SecretInfo { name: name.clone(), source: SecretSource::Store, node: None, trouble: None });
        }
        for (node, name, state) in cx.scheduler.secrets().files() {
            let node = node.map(str::to_owned);
            let trouble = state.trouble().map(str::to_owned);
            secrets.push(SecretInfo { name: name.clone(), source: SecretSource::File, node, trouble });
        }
        secrets.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
        cx.reply(to, SecretList { secrets });
    }

    /// Those of an attempt's secrets that are stored. Its worker looks for the others in files.
    pub fn values_for(&self, needs: &[SecretNeed]) -> SecretValues {
        let stored = needs.iter().filter_map(|need| self.0.get_key_value(&need.name));
        stored.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}
