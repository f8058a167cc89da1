//! The one loop. Each turn takes in what has happened, passes it on, and sleeps until there is more.

use std::io::{self, ErrorKind};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token};
use signal_hook::consts::SIGHUP;
use signal_hook_mio::v1_0::Signals;

use super::alarm::Alarm;
use super::error::DaemonError;
use super::reload::Reloader;
use super::socket::{LISTENER, Socket, WATCH};
use super::stop::{ENDING, Phase};
use super::systemd::Notifier;
use crate::clock::Clock;
use crate::config::Config;
use crate::frontend::Frontend;
use crate::link::{Asker, Link, Output};
use crate::problem::Problem;
use crate::time::Instant;
use crate::wake::Waker;
use crate::worker::Executor;

const SIGNALS: Token = Token(2);
const ALARM: Token = Token(3);
pub const WAKER: Token = Token(4);

/// What the loop joins.
pub struct Parts {
    pub config: Config,
    pub socket: Socket,
    pub frontend: Frontend,
    pub executor: Executor,
    pub reloader: Reloader,
    pub link: Box<dyn Link>,
}

pub struct EventLoop {
    poll: Poll,
    waker: Waker,
    signals: Signals,
    alarm: Alarm,
    clock: Clock,
    notifier: Notifier,
    phase: Phase,
    parts: Parts,
    outputs: Vec<Output>,
}

impl EventLoop {
    pub fn new(poll: Poll, waker: Waker, mut signals: Signals, clock: Clock, parts: Parts) -> io::Result<Self> {
        poll.registry().register(&mut signals, SIGNALS, Interest::READABLE)?;
        let alarm = Alarm::new(poll.registry(), ALARM)?;
        let notifier = Notifier::new(clock.now());
        Ok(Self { poll, waker, signals, alarm, clock, notifier, phase: Phase::Running, parts, outputs: Vec::new() })
    }

    pub fn run(mut self) -> Result<(), DaemonError> {
        let ended = self.serve();
        let Parts { config, socket, frontend, mut link, .. } = self.parts;
        let can_write_store = ended.is_ok() || socket.only_log_is_gone();
        drop(socket);
        let api = frontend.close(&config, &mut *link);
        link.close(can_write_store);
        drop(api);
        ended.inspect(|()| log::info!("stopped"))
    }

    fn serve(&mut self) -> Result<(), DaemonError> {
        let mut events = Events::with_capacity(1024);
        loop {
            self.turn(&events)?;
            if let Phase::Leaving(until) = self.phase
                && self.parts.link.leave(until <= self.clock.now())
            {
                return Ok(());
            }
            self.sleep(&mut events)?;
        }
    }

    fn turn(&mut self, events: &Events) -> Result<(), DaemonError> {
        for event in events {
            match event.token() {
                token @ (LISTENER | WATCH) => self.parts.socket.on_event(token),
                SIGNALS => self.on_signals(),
                ALARM => self.alarm.rearm(),
                WAKER => self.waker.reset(),
                _ => self.parts.frontend.on_event(event, &mut *self.parts.link),
            }
        }
        self.parts.link.receive().map_err(DaemonError)?;
        self.parts.executor.receive(self.clock.now());
        self.parts.reloader.receive(&mut *self.parts.link);
        self.exchange()?;
        self.phase.advance(&mut self.parts.executor, self.clock.now());
        let is_leaving = !self.is_reading();
        self.parts.frontend.receive(&self.parts.config, is_leaving, &mut *self.parts.link);
        if !is_leaving {
            self.read_requests()?;
        }
        self.tell_link();
        self.parts.link.advance();
        self.exchange()?;
        self.parts.frontend.write_replies(self.poll.registry(), &mut *self.parts.link);
        if self.parts.reloader.begin_next(&self.parts.config, &*self.parts.link) && self.phase == Phase::Running {
            self.notifier.reloading();
        }
        self.notifier.poll(self.clock.now(), || self.parts.link.summary());
        Ok(())
    }

    fn is_reading(&self) -> bool {
        !matches!(self.phase, Phase::Leaving(_))
    }

    fn on_signals(&mut self) {
        let Parts { config, executor, reloader, link, .. } = &mut self.parts;
        for signal in self.signals.pending() {
            if signal == SIGHUP {
                reloader.ask(Asker::Signal);
                continue;
            }
            if self.phase == Phase::Running {
                self.notifier.stopping(config.grace + ENDING.times(2));
                link.begin_stop();
            }
            self.phase.on_signal(executor, config.grace, self.clock.now());
        }
    }

    fn read_requests(&mut self) -> Result<(), DaemonError> {
        let Parts { config, socket, frontend, link, .. } = &mut self.parts;
        let registry = self.poll.registry();
        socket.accept(self.clock.now(), |stream| frontend.admit(stream, config, registry, &mut **link));
        socket.check_files(registry)?;
        frontend.read_requests(&mut **link);
        Ok(())
    }

    /// Carries out what the link wants, and tells it what the workers make of that.
    fn exchange(&mut self) -> Result<(), DaemonError> {
        let mut outputs = std::mem::take(&mut self.outputs);
        self.parts.link.take_outputs(&mut outputs);
        let now = self.clock.now();
        for output in outputs.drain(..) {
            let Parts { frontend, executor, reloader, link, .. } = &mut self.parts;
            match output {
                Output::Client(client, message) => frontend.deliver(client, message),
                Output::Disconnect(client) => frontend.disconnect(client, &mut **link),
                Output::Workers(message) => executor.handle(message, now),
                Output::Reap(left) => {
                    executor.reap(left).map_err(|it| DaemonError::of("cannot start the workers", it.0))?
                }
                Output::Interrupt => executor.interrupt_all(),
                Output::Shortage(start, cause) => executor.refuse(&start, cause, now),
                Output::Reload(asker) => reloader.ask(asker),
                Output::Reloaded(result) => self.on_reloaded(result),
                Output::Ready => self.notifier.ready(),
            }
        }
        self.outputs = outputs;
        self.tell_link();
        Ok(())
    }

    fn tell_link(&mut self) {
        for message in self.parts.executor.take_messages(self.clock.now()) {
            self.parts.link.send_workers(message);
        }
    }

    fn on_reloaded(&mut self, result: Result<Box<Config>, Problem>) {
        match result {
            Ok(config) => {
                self.parts.executor.configure(&config);
                self.parts.frontend.configure(&config, &mut *self.parts.link);
                self.parts.config = *config;
                log::info!("the config was reloaded");
            }
            Err(problem) => log::error!("the config was not reloaded, and the old one still runs: {problem}"),
        }
        self.parts.reloader.end();
        if self.phase == Phase::Running {
            self.notifier.ready();
        }
    }

    fn sleep(&mut self, events: &mut Events) -> io::Result<()> {
        let Parts { socket, frontend, executor, link, .. } = &self.parts;
        let now = self.clock.now();
        let clients = if frontend.has_requests() { now } else { socket.next_wake() };
        let clients = if self.is_reading() { clients } else { Instant::NEVER };
        let others = [link.next_wake(), executor.next_wake(), self.phase.next_wake(now), self.notifier.next_wake()];
        let wake = others.into_iter().fold(clients, Instant::min);
        let is_due = wake <= now;
        if !is_due {
            self.alarm.set(wake, link.is_idle(), now)?;
        }
        match self.poll.poll(events, is_due.then_some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }
}
