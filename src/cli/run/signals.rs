//! A signal ends the attempt with all that it started, and then ends `run` by that signal.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::low_level::emulate_default_handler;

use crate::outcome::Outcome;
use crate::time::Span;
use crate::worker::Stop;

#[derive(Default)]
struct State {
    caught: Option<i32>,
    stop: Arc<Stop>,
    /// Whether a signal ends `run` at once, because there is nothing to clean up and no way to interrupt.
    at_once: bool,
}

#[derive(Clone, Default)]
pub struct Signals(Arc<(Mutex<State>, Condvar)>);

impl Signals {
    /// A command that `shares_terminal` gets Ctrl-C itself, and has until a second one to act on it.
    pub fn watch(shares_terminal: bool) -> io::Result<Self> {
        // Under `nohup`, or in a shell's background, what is ignored stays ignored.
        let ignored = crate::daemon::ignored_signals()?;
        if ignored.contains(&libc::SIGCHLD) {
            signal_hook::flag::register(libc::SIGCHLD, Arc::default())?;
        }
        // A write past the limit on file size must fail, rather than kill us and leave the attempt running.
        if !ignored.contains(&libc::SIGXFSZ) {
            signal_hook::flag::register(libc::SIGXFSZ, Arc::default())?;
        }
        let mut caught = signal_hook::iterator::SignalsInfo::<signal_hook::iterator::exfiltrator::WithRawSiginfo>::new(
            [SIGHUP, SIGINT, SIGQUIT, SIGTERM].iter().filter(|signal| !ignored.contains(signal)),
        )?;
        let signals = Self::default();
        let shared = signals.clone();
        std::thread::Builder::new().spawn(move || {
            for info in &mut caught {
                let mut state = shared.lock();
                let is_typed = shares_terminal && info.si_code == libc::SI_KERNEL && info.si_signo == SIGINT;
                if state.at_once {
                    die_of(info.si_signo);
                } else if state.caught.replace(info.si_signo).is_some() || !is_typed {
                    state.stop.ask(Outcome::Interrupted);
                }
                shared.0.1.notify_all();
            }
        })?;
        Ok(signals)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn new_stop(&self) -> Arc<Stop> {
        let mut state = self.lock();
        state.stop = Arc::default();
        if state.caught.is_some() {
            state.stop.ask(Outcome::Interrupted);
        }
        Arc::clone(&state.stop)
    }

    pub fn at_once<T>(&self, blocking: impl FnOnce() -> T) -> T {
        self.lock().at_once = true;
        let result = blocking();
        self.lock().at_once = false;
        result
    }

    pub fn sleep(&self, span: Span) {
        drop(self.0.1.wait_timeout_while(self.lock(), span.into(), |state| state.caught.is_none()));
    }

    pub fn is_caught(&self) -> bool {
        self.lock().caught.is_some()
    }

    /// Ends the process with the signal that it has received, so that a calling shell stops too.
    pub fn exit_if_signalled(&self) {
        if let Some(signal) = self.lock().caught {
            die_of(signal);
        }
    }
}

fn die_of(signal: i32) -> ! {
    // A container's first process cannot signal itself.
    if std::process::id() != 1 {
        drop(emulate_default_handler(signal));
    }
    std::process::exit(128 + signal)
}
