//! Durations, times, rates, outcomes, patterns, cron, and text for terminals.

use proptest::prelude::*;

use super::mutated;
use crate::config::Config;
use crate::outcome::{Outcome, Pattern};
use crate::rules::Rate;
use crate::tests::cases;
use crate::text::{decode, printable, steers};
use crate::time::{Span, Timestamp};

const DURATIONS: &[&str] = &["500ms", "1h30m", "2d", "1.5", "99y 51w", "1 hour, 2 mins", "01:02:03", "0.5h", "7µs"];
const TIMES: &[&str] = &[
    "2027-01-05T02:30:00Z",
    "2027-01-05 02:30:00.123456+05:45",
    "9999-12-30T21:59:59Z",
    "0001-01-01T00:00:00.5-01:00",
];
const RATES: &[&str] = &["10/s", "600 / min", "1/30s", "0.5/d", "3/1.5", "1/99y"];
const PATTERNS: &[&str] =
    &["ok", "exit", "exit:75", "exit:64-78", "signal:KILL", "signal:40", "http:503", "http:5xx", "error:Not.Found"];
const CRONS: &[&str] = &[
    "30 2 * * *",
    "*/15 1-3 * * mon-fri",
    "0 0 29 2 *",
    "5,35 */6 1,15 jan,oct 0",
    "@daily",
    "0 0 L * *",
    "0 9 * * 5#2",
];
/// Forward and back, by an hour at night, by half an hour, and at midnight.
const CLOCK_CHANGES: &[(&str, &str)] = &[
    ("Europe/Berlin", "2025-03-30T01:00:00Z"),
    ("Europe/Berlin", "2025-10-26T01:00:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30:00Z"),
    ("America/Santiago", "2025-04-06T03:00:00Z"),
    ("America/Santiago", "2025-09-07T04:00:00Z"),
];

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// Past 2^50 µs, some 35 years, seconds as a float no longer hold every microsecond.
fn is_same(a: Span, b: Span) -> bool {
    a.as_micros().abs_diff(b.as_micros()) <= u64::from(a.as_micros() > 1 << 50)
}

fn outcome() -> impl Strategy<Value = Outcome> {
    prop_oneof![
        (1..=255_u8).prop_map(Outcome::Exit),
        (1..128_u8).prop_map(Outcome::Signal),
        (300..1000_u16).prop_map(Outcome::Http),
        "[a-zé0-9_.:/$-]{1,9}".prop_map(|name| Outcome::Error(name.into())),
    ]
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn a_duration_that_is_read_is_in_range_and_can_be_stored(text in mutated(DURATIONS)) {
        if let Ok(span) = text.parse::<Span>() {
            prop_assert!(span <= Span::LONGEST && is_same(span, through_json(&span)));
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_units(d in 0..9999_i64, h in 0..99_i64, m in 0..99_i64, ms in 0..99_999_i64) {
        let expected = Span::from_millis(((d * 24 + h) * 60 + m) * 60_000 + ms);
        prop_assert_eq!(format!("{d}d{h}h {m}m{ms}ms").parse(), Ok(expected));
    }

    #[test]
    fn a_duration_that_is_shown_can_be_typed_back(micros in 0..=Span::LONGEST.as_micros(), shift in 0..52) {
        let span = Span::from_micros(micros >> shift);
        let typed: Span = span.to_string().parse().map_err(TestCaseError::fail)?;
        prop_assert!(typed.as_micros().abs_diff(span.as_micros()) <= 500.max(span.as_micros() as u64 / 40), "{span}");
    }

    #[test]
    fn a_time_is_stored_to_the_millisecond(text in mutated(TIMES)) {
        if let Ok(time) = text.parse::<Timestamp>() {
            prop_assert!(through_json(&time).as_micros().abs_diff(time.as_micros()) < 1000);
        }
    }

    #[test]
    fn any_time_that_is_written_can_be_read(micros: i64, shift in 0..20) {
        let written = Timestamp::from_micros(micros >> shift).to_string();
        prop_assert_eq!(written.parse::<Timestamp>().map(|time| time.to_string()), Ok(written));
    }

    #[test]
    fn a_rate_that_is_read_has_a_gap_and_can_be_stored(text in mutated(RATES)) {
        if let Ok(rate) = text.parse::<Rate>() {
            prop_assert!(Span::ZERO < rate.gap() && rate.gap() <= Span::LONGEST);
            prop_assert!(through_json(&rate).gap().as_secs_f64() / rate.gap().as_secs_f64() > 0.999_999);
        }
    }

    #[test]
    fn a_rate_is_never_passed(starts in 1..100_000_i64, secs in 1..100_000_i64) {
        let gap = format!("{starts}/{secs}s").parse::<Rate>().unwrap().gap().as_micros();
        prop_assert!((gap - 1) * starts < secs * 1_000_000 && secs * 1_000_000 <= gap * starts);
    }

    #[test]
    fn outcomes_and_patterns_have_one_spelling(text in mutated(PATTERNS)) {
        if let Ok(pattern) = text.parse::<Pattern>() {
            prop_assert_eq!(through_json(&pattern), pattern);
        }
        if let Ok(outcome) = text.parse::<Outcome>() {
            prop_assert!(text.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(&outcome)));
            prop_assert!(!outcome.to_string().contains(steers));
            prop_assert_eq!(through_json(&outcome), outcome);
        }
    }

    #[test]
    fn a_pattern_matches_what_it_names(outcome in outcome(), other in outcome(), low in 0..=255_u8, high in 0..=255_u8) {
        let matches = |pattern: String| pattern.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(&outcome));
        prop_assert!(matches(outcome.to_string()) && matches(outcome.class().to_string()));
        prop_assert_eq!(matches(other.to_string()), other == outcome);
        let is_within = matches!(outcome, Outcome::Exit(code) if low <= code && code <= high);
        prop_assert_eq!(matches(format!("exit:{low}-{high}")), is_within);
        prop_assert_eq!(matches("http:5xx".to_owned()), matches!(outcome, Outcome::Http(500..600)));
    }

    #[test]
    fn printable_text_has_nothing_that_steers(text in prop::collection::vec(any::<char>(), 0..20)) {
        let text = String::from_iter(text);
        prop_assert!(!printable(&text).contains(steers));
        prop_assert_eq!(printable(&text) == text, !text.contains(steers));
    }

    #[test]
    fn text_reads_the_same_in_each_encoding(text in "[^\0]{0,20}") {
        let marked = format!("\u{feff}{text}");
        let wide = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [marked.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            prop_assert_eq!(decode(&bytes).unwrap(), text.as_str());
        }
    }
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn a_schedule_moves_forward_and_skips_no_run(
        cron in mutated(CRONS),
        (zone, change) in prop::sample::select(CLOCK_CHANGES),
        before in prop_oneof![0..100_000_i64, 0..11_000_i64],
        share in 0.0..1.0,
    ) {
        let cron = serde_json::Value::from(cron);
        if let Ok(config) = Config::from_text(&format!("schedule.s = {{ cron = {cron}, timezone = '{zone}', task = 0 }}")) {
let schedule = &config.rules.schedules["s"];
let from = change.parse::<Timestamp>().unwrap() + Span::from_secs(3600) - Span::from_secs(before);
            let next = schedule.next_after(from).unwrap();
            prop_assert!(next > from && next.as_micros() % 60_000_000 == 0, "{next}");
            let between = from + Span::from_micros(((next - from).as_micros() as f64 * share) as i64);
            prop_assert_eq!(schedule.next_after(between), Some(next));
        }
    }
}
