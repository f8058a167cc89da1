//! Rides out a full disk.
//!
//! A commit that finds no room is dropped, with all that came after it. Those requests are refused,
//! and the scheduler is read anew from the store. The reserve that the store has freed lets running
//! attempts be recorded and jobs be removed. Nothing starts, and no job is taken, until the reserve
//! can be set aside again.

use super::context::DISK_FULL;
use crate::time::{Instant, Span};

/// A disk that stays full must not make the daemon spin.
const PAUSE: Span = Span::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    HasSpace,
    /// The scheduler is ahead of the store, and is read anew at that time.
    Ahead(Instant),
    Loading,
    /// The store is asked for its reserve at that time.
    Low(Instant),
    Probing,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Load,
    Probe,
}

#[derive(Default)]
pub struct Disk {
    state: State,
    next_load: Option<Instant>,
}

impl Disk {
    pub fn has_space(&self) -> bool {
        self.state == State::HasSpace
    }

    /// Whether the scheduler is of no use until it has been read anew.
    pub fn is_recovering(&self) -> bool {
        matches!(self.state, State::Ahead(_) | State::Loading)
    }

    pub fn on_full(&mut self, cause: &str, now: Instant) {
        if self.has_space() {
            log::error!("{DISK_FULL} ({cause}); no job is taken or started until there is room");
        }
        self.state = State::Ahead(self.next_load.unwrap_or(now));
    }

    /// The scheduler agrees with the store, which lacks its reserve.
    pub fn on_low(&mut self, now: Instant) {
        self.state = State::Low(now + PAUSE);
    }

    pub fn on_reserve(&mut self) {
        log::info!("the disk has room again");
        self.state = State::HasSpace;
    }

    /// What the store has to be asked now.
    pub fn take_due(&mut self, now: Instant) -> Option<Due> {
        match self.state {
            State::Ahead(at) if at <= now => {
                self.state = State::Loading;
                self.next_load = Some(now + PAUSE);
                Some(Due::Load)
            }
            State::Low(at) if at <= now => {
                self.state = State::Probing;
                Some(Due::Probe)
            }
            _ => None,
        }
    }

    pub fn next_wake(&self) -> Instant {
        match self.state {
            State::Ahead(at) | State::Low(at) => at,
            State::HasSpace | State::Loading | State::Probing => Instant::NEVER,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_stays_full_is_tried_once_a_second() {
        let at = |millis| Instant::ZERO + Span::from_millis(millis);
        let mut disk = Disk::default();
        disk.on_full("no room", at(0));
        assert_eq!([disk.take_due(at(0)), disk.take_due(at(0))], [Some(Due::Load), None]);
        disk.on_full("no room", at(5));
        assert!(disk.is_recovering() && disk.take_due(at(999)).is_none());
        assert_eq!(disk.take_due(at(1000)), Some(Due::Load));
        disk.on_low(at(1000));
        assert!(!disk.is_recovering() && !disk.has_space());
        assert_eq!((disk.next_wake(), disk.take_due(at(2000))), (at(2000), Some(Due::Probe)));
        disk.on_reserve();
        assert!(disk.has_space() && disk.next_wake() == Instant::NEVER);
    }
}
