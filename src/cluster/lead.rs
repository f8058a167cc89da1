//! Whether this node leads. Reading the store takes a while, so that happens in the background.

use std::path::PathBuf;

use super::leader::Leader;
use super::messages::{Down, Session, Up};
use crate::clock::Readings;
use crate::config::Config;
use crate::driver::Driver;
use crate::engine::{Input, NewConfig, ReplyTo};
use crate::link::{Asker, Output};
use crate::problem::{Code, Problem};
use crate::scheduler::Scheduler;
use crate::store::{Db, Epoch, Location, Membership};
use crate::text::count;
use crate::time::Instant;
use crate::wake::{Inbox, Waker};

enum State {
    Following,
    /// With all that has come for the leader meanwhile.
    Loading {
        epoch: Epoch,
        membership: Membership,
        mail: Vec<(Session, Vec<Up>)>,
        is_outdated: bool,
    },
    Leading(Box<Leader>),
}

pub struct Leadership {
    state: State,
    state_dir: PathBuf,
    waker: Waker,
    loaded: Inbox<(Epoch, Result<Box<Driver>, String>)>,
    /// Whether the engine has a new config, and has yet to say whether it holds.
    is_reloading: bool,
    /// The cluster's clock, as the leader of this epoch has told it. It lets this node notice a step of the database's.
    heard: (Epoch, Readings),
}

impl Leadership {
    pub fn new(state_dir: PathBuf, waker: &Waker) -> Self {
        Self {
            state: State::Following,
            state_dir,
            waker: waker.clone(),
            loaded: waker.inbox(),
            is_reloading: false,
            heard: Default::default(),
        }
    }

    pub fn on_time(&mut self, lead: Epoch, time: Instant) {
        if self.heard.0 != lead {
            self.heard = (lead, Readings::default());
        }
        self.heard.1.add(time);
    }

    pub fn is_held(&self) -> bool {
        !matches!(self.state, State::Following)
    }

    pub fn set(&mut self, epoch: Option<Epoch>, config: &Config, outputs: &mut Vec<Output>) {
        self.follow(outputs);
        let Some(epoch) = epoch else { return };
        self.state = State::Loading { epoch, membership: Membership::default(), mail: Vec::new(), is_outdated: false };
        let location = Location { folder: self.state_dir.clone(), postgres: config.postgres.clone() };
        let config = config.clone();
        let waker = self.waker.clone();
        let heard = self.heard.1.clone();
        let load = move || {
            let driver = Db::lead(&location, epoch).and_then(|db| Driver::start(db, location, config, &heard, &waker));
            (epoch, driver.map(Box::new).map_err(|error| format!("cannot read the store: {error}")))
        };
        self.loaded.sender().spawn(load, move |cause| (epoch, Err(cause)));
    }

    fn follow(&mut self, outputs: &mut Vec<Output>) {
        self.state = State::Following;
        if std::mem::take(&mut self.is_reloading) {
            outputs.push(Output::Reloaded(Err(Problem::new(Code::Unavailable, "this node has lost the lead"))));
        }
    }

    pub fn on_membership(&mut self, latest: Membership) {
        match &mut self.state {
            State::Following => {}
            State::Loading { membership, .. } => *membership = latest,
            State::Leading(leader) => leader.on_membership(latest),
        }
    }

    pub fn receive(&mut self, session: Session, messages: Vec<Up>, outputs: &mut Vec<Output>) {
        match &mut self.state {
            State::Following => {}
            State::Loading { mail, .. } => mail.push((session, messages)),
            State::Leading(leader) => leader.receive(session, messages, outputs),
        }
    }

    /// Takes in what the leader's threads have sent. After an error, that lead has to be given up.
    pub fn poll(&mut self, outputs: &mut Vec<Output>) -> Result<(), (Epoch, String)> {
        for (epoch, driver) in self.loaded.take() {
            if matches!(self.state, State::Loading { epoch: wanted, .. } if wanted == epoch) {
                let loading = std::mem::replace(&mut self.state, State::Following);
                self.begin(loading, *driver.map_err(|cause| (epoch, cause))?, outputs);
            }
        }
        let State::Leading(leader) = &mut self.state else { return Ok(()) };
        let Err(error) = leader.driver.receive() else { return Ok(()) };
        let epoch = leader.epoch;
        self.follow(outputs);
        Err((epoch, format!("the store has failed: {error}")))
    }

    fn begin(&mut self, loading: State, driver: Driver, outputs: &mut Vec<Output>) {
        let State::Loading { epoch, membership, mail, is_outdated } = loading else { return };
        log::info!("leading, with {}", count(driver.engine.scheduler().unfinished(), "unfinished job"));
        let mut leader = Box::new(Leader::new(epoch, driver));
        leader.on_membership(membership);
        for (session, messages) in mail {
            leader.receive(session, messages, outputs);
        }
        if is_outdated {
            outputs.push(Output::Reload(Asker::OtherNode));
        }
        self.state = State::Leading(leader);
    }

    pub fn advance(&mut self) {
        if let State::Leading(leader) = &mut self.state {
            leader.driver.advance();
            leader.driver.engine.flush();
        }
    }

    pub fn take_messages(&mut self, outputs: &mut Vec<Output>) -> Vec<(Session, Vec<Down>)> {
        let State::Leading(leader) = &mut self.state else { return Vec::new() };
        let messages = leader.take_messages(outputs);
        self.is_reloading &= !outputs.iter().any(|output| matches!(output, Output::Reloaded(_)));
        messages
    }

    /// A leader's config holds only if the engine takes it.
    pub fn reloaded(
        &mut self,
        loaded: Result<Box<NewConfig>, Problem>,
        askers: Vec<ReplyTo>,
        outputs: &mut Vec<Output>,
    ) {
        match &mut self.state {
            State::Leading(leader) => {
                self.is_reloading = true;
                return leader.driver.handle(Input::Reloaded(loaded, askers));
            }
            State::Loading { is_outdated, .. } => *is_outdated = true,
            State::Following => {}
        }
        outputs.push(Output::Reloaded(loaded.map(|new| Box::new(new.config))));
    }

    pub fn scheduler(&self) -> Option<&Scheduler> {
        if let State::Leading(leader) = &self.state { Some(leader.driver.engine.scheduler()) } else { None }
    }

    pub fn next_wake(&self) -> Instant {
        if let State::Leading(leader) = &self.state { leader.driver.next_wake() } else { Instant::NEVER }
    }
}
