//! The timer and the backoffs.

use proptest::prelude::*;
use proptest::sample::select;

use crate::backoff::{Backoff, BackoffBase, Builtin};
use crate::outcome::Outcome;
use crate::tests::cases;
use crate::time::{Instant, Span};
use crate::timer::{ExponentialTimer, Tick};

/// Spans of every size, with the edges among them.
fn span() -> impl Strategy<Value = Span> {
    let sized = (0..=Span::LONGEST.as_micros(), 0..52).prop_map(|(micros, shift)| Span::from_micros(micros >> shift));
    prop_oneof![8 => sized, 1 => Just(Span::ZERO), 1 => Just(Span::LONGEST)]
}

fn limit() -> impl Strategy<Value = Span> {
    prop_oneof![3 => span(), 1 => Just(Span::FOREVER)]
}

fn failures() -> impl Strategy<Value = u32> {
    prop_oneof![1..80_u32, 1..u32::MAX]
}

fn wait(backoff: Builtin, n: u32, base: &BackoffBase, previous: Span, jitter_sample: f64) -> f64 {
    backoff.wait(n, &base.clone().with_failure(Outcome::Exit(1), previous, Span::ZERO, jitter_sample)).unwrap()
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn the_timer_agrees_with_arithmetic_that_cannot_overflow(
        (first, cap, delay, total) in (span(), limit(), span(), limit()),
        steps in prop::collection::vec((0..3, span()), 0..100),
    ) {
        let wide = |span: Span| i128::from(span.as_micros());
        let mut timer = ExponentialTimer::new(Instant::ZERO, first, cap, delay, total);
let mut now = Instant::ZERO;
let mut next = wide(delay);
let mut interval = wide(first.min(cap));
let mut events = 0;
        for (how, step) in steps {
            let ready = timer.next_ready();
            now = now.max([ready, Instant::from_micros(ready.as_micros() - 1), now + step][how as usize]);
let before = timer;
let at = i128::from(now.as_micros());
            let expected = if at >= wide(total) { Tick::Expired } else if at < next { Tick::NotReady } else { Tick::Ready };
            prop_assert_eq!(timer.tick(now), expected);
            prop_assert_eq!(expected == Tick::NotReady, now < ready);
            if expected == Tick::Ready {
next = at + interval;
interval = (interval * 2).min(wide(cap));
events += 1;
                prop_assert_eq!((wide(timer.interval()), timer.num_events()), (interval, events));
            } else {
                prop_assert_eq!(timer, before);
            }
        }
    }

    #[test]
    fn a_resumed_timer_is_the_one_that_was_stored(first in span(), cap in limit(), events in 0..100) {
        let fresh = ExponentialTimer::new(Instant::ZERO, first, cap, Span::ZERO, Span::FOREVER);
        let mut timer = fresh;
        for _ in 0..events {
            timer.rearm(Instant::ZERO);
            timer.tick(Instant::ZERO);
        }
        let resumed = fresh.resume(timer.num_events(), timer.next_event(), timer.horizon());
        // No wait is longer than this, so intervals above it need not agree.
        prop_assert_eq!(resumed.interval().min(Span::LONGEST), timer.interval().min(Span::LONGEST));
        prop_assert_eq!((resumed.num_events(), resumed.next_ready()), (timer.num_events(), timer.next_ready()));
    }

    #[test]
    fn no_wait_is_negative_or_passes_the_cap(
        backoff in select(Builtin::ALL), n in failures(), (sleep, cap, previous) in (span(), limit(), span()),
        jrc in 0.0..=1.0, jitter_sample in 0.0..=1.0,
    ) {
        let secs = wait(backoff, n, &BackoffBase::new(sleep).with_max_sleep(cap).with_jrc(jrc), previous, jitter_sample);
        prop_assert!(secs >= 0.0 && Span::from_secs_f64(secs) <= cap, "{secs}");
    }

    #[test]
    fn waits_never_shrink(backoff in select(Builtin::ALL), n in failures(), sleep in span(), cap in limit(), jitter_sample in 0.0..=1.0) {
        let base = BackoffBase::new(sleep).with_max_sleep(cap);
        prop_assert!(wait(backoff, n, &base, sleep, jitter_sample) <= wait(backoff, n + 1, &base, sleep, jitter_sample));
    }

    #[test]
    fn jitter_spans_its_range_also_at_the_cap(
        name in select(&["", "linear", "exponential", "polynomial"][..]), n in failures(), sleep in span(), cap in span(),
        jrc in 0.0..3.0, jitter_sample in 0.0..=1.0,
    ) {
        let base = BackoffBase::new(sleep).with_max_sleep(cap).with_jrc(jrc);
        let plain = wait(name.parse().unwrap_or(Builtin::Fixed), n, &base, Span::ZERO, jitter_sample);
        let jittered = wait(format!("{name}jitter").parse().unwrap(), n, &base, Span::ZERO, jitter_sample);
        let expected = plain * (f64::min(jrc, 1.0) + (jrc - 1.0).abs() * jitter_sample);
        prop_assert!((jittered - expected).abs() <= plain * 1e-9, "{jittered} for {expected}");
    }

    #[test]
    fn a_decorrelated_wait_lies_between_sleep_and_thrice_the_last(sleep in span(), previous in span(), jitter_sample in 0.0..=1.0) {
        let secs = wait(Builtin::Decorrelated, 2, &BackoffBase::new(sleep), previous, jitter_sample);
        prop_assert!(sleep.as_secs_f64() <= secs && secs <= 3.000_001 * sleep.max(previous).as_secs_f64());
    }
}
