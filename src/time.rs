//! Lengths of time, points on the steady clock, and points on the wall clock.
//!
//! All three count microseconds, and their arithmetic saturates.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::text::{hint, serde_as_text, shorten};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
const YEAR: i64 = 365 * DAY + DAY / 4;

/// A length of time, never negative. It reads as `"500ms"`, `"1h30m"`, `"2d"` or seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(i64);

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The longest span that can be given, and where a computed wait stays: 100 years.
    pub const LONGEST: Self = Self(100 * YEAR);
    /// A span that never runs out.
    pub const FOREVER: Self = Self(i64::MAX);

    /// So many microseconds, or zero if negative.
    pub const fn from_micros(micros: i64) -> Self {
        Self(if micros < 0 { 0 } else { micros })
    }

    /// So many milliseconds, or zero if negative.
    pub const fn from_millis(millis: i64) -> Self {
        Self::from_micros(millis.saturating_mul(1000))
    }

    /// So many seconds, or zero if negative.
    pub const fn from_secs(secs: i64) -> Self {
        Self::from_micros(secs.saturating_mul(SECOND))
    }

    /// So many seconds, held between zero and [`Span::LONGEST`].
    pub fn from_secs_f64(secs: f64) -> Self {
        Self::from_micros((secs * 1e6).round() as i64).min(Self::LONGEST)
    }

    /// The length in microseconds.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// The length to the nearest millisecond.
    pub const fn as_millis(self) -> i64 {
        self.0.saturating_add(500) / 1000
    }

    /// The length in seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// This span, `factor` times over.
    pub const fn times(self, factor: i64) -> Self {
        Self::from_micros(self.0.saturating_mul(factor))
    }

    fn given(secs: f64) -> Result<Self, String> {
        if secs.is_nan() || secs < 0.0 {
            Err("a duration cannot be negative, and must be a number".to_owned())
        } else if secs > Self::LONGEST.as_secs_f64() {
            Err("a duration is limited to 100 years".to_owned())
        } else {
            Ok(Self::from_secs_f64(secs))
        }
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(span.0.unsigned_abs())
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(secs) = text.parse() {
            return Self::given(secs);
        }
        let wrong = |cause: &str| {
            format!("'{}' {cause}; write it like 500ms, 90s, 1h30m or 2d, up to 100 years", shorten(text, 40))
        };
        if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
            return Err(wrong("could be minutes or months"));
        }
        let parsed = jiff::fmt::friendly::SpanParser::new().parse_span(text.to_lowercase());
        let span = parsed.map_err(|_| wrong("is not a duration"))?;
        if span.get_months() != 0 {
            return Err(wrong("counts months, which differ in length"));
        }
        let rest = span.years(0).total((jiff::Unit::Second, jiff::SpanRelativeTo::days_are_24_hours()));
        let years = f64::from(span.get_years()) * (YEAR / SECOND) as f64;
        Self::given(years + rest.map_err(|_| wrong("is not a duration"))?)
    }
}

/// A person's units, the two largest: `250ms`, `1.5s`, `2m 30s`, `3d 4h`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(i64, &str); 5] =
            [(YEAR, "y"), (DAY, "d"), (3600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s")];
        let rounded = |step: i64| self.0.saturating_add(step / 2) / step * step;
        let text = match self.0 {
            0 => "0s".to_owned(),
            1..1000 => format!("{}µs", self.0),
            1000..999_500 => format!("{}ms", self.as_millis()),
            999_500..9_995_000 => format!("{}s", Self(rounded(SECOND / 100)).as_secs_f64()),
            9_995_000..59_950_000 => format!("{}s", Self(rounded(SECOND / 10)).as_secs_f64()),
            _ => {
                let fits = |pair: &&[(i64, &str)]| self.0 >= pair[0].0 - pair[1].0 / 2;
                let pair = UNITS.windows(2).find(fits).unwrap_or(&UNITS[3..]);
                let ((large, large_name), (small, small_name)) = (pair[0], pair[1]);
                let total = self.0.saturating_add(small / 2);
                match (total / large, total % large / small) {
                    (whole, 0) => format!("{whole}{large_name}"),
                    (whole, rest) => format!("{whole}{large_name} {rest}{small_name}"),
                }
            }
        };
        f.pad(&text)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 % SECOND {
            0 => to.serialize_i64(self.0 / SECOND),
            _ => to.serialize_f64(self.as_secs_f64()),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(text) => text.parse(),
            serde_json::Value::Number(secs) => Self::given(secs.as_f64().unwrap_or(f64::NAN)),
            _ => Err("expected a duration, such as \"90s\" or a number of seconds".to_owned()),
        }
        .map_err(de::Error::custom)
    }
}

/// A point on a steady clock, which no change of the wall clock moves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instant(i64);

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);
    /// The instant that never comes.
    pub const NEVER: Self = Self(i64::MAX);

    /// So many microseconds after the origin.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Microseconds since the origin.
    pub const fn as_micros(self) -> i64 {
        self.0
    }
}

impl Add<Span> for Instant {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        if span == Span::FOREVER { Self::NEVER } else { Self(self.0.saturating_add(span.0)) }
    }
}

/// The time since `earlier`, or zero if that is in fact later.
impl Sub for Instant {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// A point in UTC, written as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// What the wall clock reads.
    pub fn now() -> Self {
        jiff::Timestamp::now().into()
    }

    /// So many microseconds after the Unix epoch.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Microseconds since the Unix epoch.
    pub const fn as_micros(self) -> i64 {
        self.0
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self::from_microsecond(time.0).unwrap_or(if time.0 < 0 { Self::MIN } else { Self::MAX })
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

/// The time since `earlier`, or zero if that is in fact later.
impl Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from(*self))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = text.trim().parse::<jiff::Timestamp>().map(Self::from);
        time.map_err(|_| format!("'{}' is not a time with an offset, such as 2027-01-05T02:30:00Z", shorten(text, 40)))
    }
}

serde_as_text!(Timestamp);

/// The zone with this name in the IANA database.
pub fn named_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).map_err(|_| format!("no time zone {}", with_hint(name)))
}

/// This machine's zone. A `TZ` that names none is an error, where the C library would use UTC.
pub fn local_zone() -> Result<TimeZone, String> {
    TimeZone::try_system().or_else(|_| match std::env::var_os("TZ") {
        Some(name) => {
            Err(format!("the variable TZ names the unknown time zone {}", with_hint(&name.to_string_lossy())))
        }
        // A machine with no /etc/localtime, as many containers are, keeps UTC.
        None => Ok(TimeZone::system()),
    })
}

fn with_hint(zone: &str) -> String {
    let known: Vec<_> = jiff::tz::db().available().collect();
    format!("'{}'; {}", shorten(zone, 64), hint(zone, known.iter().map(|name| name.as_str())))
}

/// The distance from the steady clock to UTC. A step of the wall clock changes it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor(i64);

impl Anchor {
    pub fn between(steady: Instant, wall: Timestamp) -> Self {
        Self(wall.0.saturating_sub(steady.0))
    }

    pub fn wall(self, steady: Instant) -> Timestamp {
        Timestamp(steady.0.saturating_add(self.0))
    }

    pub fn steady(self, wall: Timestamp) -> Instant {
        Instant(wall.0.saturating_sub(self.0))
    }

    pub fn distance(self, other: Self) -> Span {
        Span(self.0.saturating_sub(other.0).saturating_abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        let cases = [
            ("500ms", 0.5),
            ("1h30m", 5400.0),
            ("1H 30M", 5400.0),
            ("2d", 172_800.0),
            ("1.5", 1.5),
            (" 1w ", 604_800.0),
        ];
        for (text, secs) in cases {
            assert_eq!(text.parse(), Ok(Span::from_secs_f64(secs)), "{text}");
        }
        assert_eq!("100y".parse(), Ok(Span::LONGEST));
    }

    #[test]
    fn wrong_durations_name_the_cause() {
        let cases = [
            ("-5s", "negative"),
            ("5s ago", "negative"),
            ("nan", "number"),
            ("101y", "100 years"),
            ("inf", "100 years"),
            ("1M", "months"),
            ("2mo", "months"),
            ("", "not a duration"),
        ];
        for (text, cause) in cases {
            assert!(text.parse::<Span>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn durations_are_shown_in_two_units() {
        let cases = [
            (0.25, "250ms"),
            (1.5, "1.5s"),
            (59.99, "1m"),
            (150.0, "2m 30s"),
            (3569.0, "59m 29s"),
            (3599.9, "1h"),
            (5400.0, "1h 30m"),
            (273_600.0, "3d 4h"),
            (4e9, "100y"),
        ];
        for (secs, text) in cases {
            assert_eq!(Span::from_secs_f64(secs).to_string(), text);
        }
    }
}
