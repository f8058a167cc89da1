//! Takes up a changed config, whole or not at all.

use std::sync::Arc;

use super::Daemon;
use super::access::Role;
use super::clients::Caller;
use super::server::Server;
use super::stop::Phase;
use crate::config::Config;
use crate::problem::{Code, Problem};
use crate::protocol::{Happening, Reloaded};

/// Reloads run one at a time. Whoever asks during one gets the next, which reads the files anew.
#[derive(Default)]
pub struct Reloads {
    is_running: bool,
    /// A signal has no caller.
    asked: Vec<Option<Caller>>,
}

impl Daemon {
    pub(super) fn reload_config(&self, running: &Config) -> Result<Config, Problem> {
        let config = self.load_config().map_err(|error| Problem::new(Code::BadConfig, error.to_string()))?;
        if config.postgres != running.postgres {
            let keys = "store.postgres, store.node, store.password_file and store.ca_file";
            return Err(Problem::new(Code::BadConfig, format!("a change of {keys} needs a restart")));
        }
        Ok(config)
    }
}

impl Server {
    pub fn reload(&mut self, caller: Option<Caller>) {
        caller.into_iter().for_each(|caller| self.clients.hold(caller));
        self.reloads.asked.push(caller);
        self.next_reload();
    }

    fn next_reload(&mut self) {
        if self.reloads.is_running || self.reloads.asked.is_empty() {
            return;
        }
        self.reloads.is_running = true;
        if self.phase == Phase::Running {
            self.notifier.reloading();
        }
        let callers = std::mem::take(&mut self.reloads.asked);
        let (options, old, in_use) =
            (self.options.clone(), Arc::clone(&self.config.rules), self.scheduler.own_backoffs());
        let running = self.config.clone();
        let load = move || {
            let config = options.reload_config(&running)?;
            let mut warnings = config.warnings();
            if let Some(file) = options.config.as_ref().filter(|_| !running.files.is_empty() && config.files.is_empty())
            {
                warnings.push(format!("{} is gone, so the defaults hold now", file.path.display()));
            }
            for name in &in_use {
                warnings.extend(
                    config
                        .rules
                        .catalog
                        .load(name)
                        .err()
                        .map(|problem| format!("{problem}; its jobs keep the script that they had")),
                );
            }
            let removed =
                old.known().policy.iter().filter(|(name, _)| !config.rules.current().policy.contains_key(*name));
            removed
                .filter_map(|(_, policy)| policy.backoff.as_deref())
                .for_each(|name| config.rules.catalog.inherit(name, &old.catalog));
            Ok((config.remembering(old.known()), warnings))
        };
        self.offload(load, move |server, loaded| {
            let reloaded = loaded.and_then(|(config, warnings)| server.take_up(config).map(|()| warnings));
            match &reloaded {
                Ok(warnings) => warnings.iter().for_each(|warning| log::warn!("{warning}")),
                Err(problem) => log::error!("the config was not reloaded, and the old one still runs: {problem}"),
            }
            callers
                .into_iter()
                .flatten()
                .for_each(|caller| server.reply(caller, reloaded.clone().map(|warnings| Reloaded { warnings })));
            server.reloads.is_running = false;
            if server.phase == Phase::Running {
                server.notifier.ready();
            }
            server.next_reload();
        });
    }

    fn take_up(&mut self, config: Config) -> Result<(), Problem> {
        self.space.check()?;
        for name in self.scheduler.own_backoffs() {
            config.rules.catalog.inherit(&name, &self.config.rules.catalog);
        }
        let stored = config.clone();
        self.journal.note(move |db| db.configure(&stored));
        self.scheduler.reload(Arc::clone(&config.rules), self.clock.now());
        self.setup = Arc::new(self.setup.reloaded(&config));
        match &mut self.leader {
            Some(leader) => leader.reload_all(),
            None => self.clients.recast(|peer| Role::of(peer, &config)),
        }
        self.errands.prune_by(self.clock.now());
        self.config = config;
        self.publish(Happening::Reloaded);
        log::info!("the config was reloaded");
        Ok(())
    }
}
