//! A node reads its own config again, and then has the leader do so.

use std::sync::Arc;

use super::{Message, Node};
use crate::config::Config;
use crate::daemon::access::Role;
use crate::daemon::clients::Caller;
use crate::daemon::cluster::courier::Order;
use crate::daemon::cluster::letters::Up;
use crate::daemon::stop::Phase;
use crate::problem::{Code, Problem};
use crate::protocol::Request;

impl Node {
    pub(super) fn reload(&mut self, caller: Option<Caller>, is_passed_on: bool) {
        if self.phase == Phase::Running {
            self.notifier.reloading();
        }
        let (options, mailbox, old) = (self.options.clone(), self.mailbox.clone(), self.config.clone());
        let load =
            move || mailbox.send(Message::Loaded(options.reload_config(&old).map(Box::new), caller, is_passed_on));
        if let Err(error) = std::thread::Builder::new().name("helper".to_owned()).spawn(load) {
            self.on_loaded(
                Err(Problem::new(Code::Internal, format!("the daemon cannot start a thread ({error}); try again"))),
                caller,
                false,
            );
        }
    }

    pub(super) fn on_loaded(
        &mut self,
        loaded: Result<Box<Config>, Problem>,
        caller: Option<Caller>,
        is_passed_on: bool,
    ) {
        if self.phase == Phase::Running {
            self.notifier.ready();
        }
        let config = match loaded {
            Ok(config) => config,
            Err(problem) => {
                log::error!("the config was not reloaded, and the old one still runs: {problem}");
                return caller.into_iter().for_each(|caller| self.front.refuse(caller, problem.clone()));
            }
        };
        self.agent.setup = Arc::new(self.agent.setup.reloaded(&config));
        self.front.recast(|peer| Role::of(peer, &config));
        self.config = (*config).clone();
        self.courier.order(Order::Reloaded(config));
        match caller {
            Some(caller) => self.front.forward(caller, Role::Admin, Request::RELOAD, self.clock.now()),
            None => self.front.outbox.extend(is_passed_on.then_some(Up::Reload)),
        }
    }
}
