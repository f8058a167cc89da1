//! The limits on how many values a request holds.
//!
//! A value can take a hundred times the room of its text, so values are counted before any is built. This is done for
//! requests alone, since a stored job must load whatever it holds.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::problem::{Code, Problem};
use crate::text::shorten;

/// For one field of a request or of a job, with all that is inside it.
const MAX_VALUES: usize = 1 << 16;
/// For a field that lists arguments or jobs. A command with more has no room on the usual stack, and the lists of jobs
/// have a lower limit of their own.
const MAX_LISTED: usize = 1 << 19;
/// For a job or a filter, which has far fewer that are valid.
const MAX_KEYS: usize = 256;
/// For all fields together. Objects are by far the largest values in memory.
const MAX_OBJECTS: usize = 500_000;

/// Whether the text could be past a limit. This is far quicker than [`check`].
pub fn may_be_too_large(json: &[u8]) -> bool {
    // Each value but the outermost follows one of these.
    json.len() > 2 * MAX_VALUES && json.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() >= MAX_VALUES
}

/// Any fault other than size is left for the parser to explain.
pub fn check<'k, 'v>(request: &str, fields: impl Iterator<Item = (&'k str, &'v RawValue)>) -> Result<(), Problem> {
    let mut tally = Tally::default();
    for (key, value) in fields {
        let place = match (request, key) {
            ("finish" | "heartbeat", "result" | "progress") => continue,
            ("submit", "job")
            | ("update", "set")
            | ("list" | "count" | "cancel" | "retry" | "remove" | "update", "filter") => Place::Fields,
            ("submit", "jobs") => Place::Batch,
            _ => tally.begin_field(key),
        };
        if (Walk { tally: &mut tally, place }).deserialize(value).is_err() {
            let Some((what, most)) = tally.passed else {
                tally.path.clear();
                continue;
            };
            let path: Vec<_> =
                [shorten(key, 64).into_owned()].into_iter().chain(tally.path.into_iter().rev()).collect();
            let message = match what {
                Passed::Values => format!("{} is limited to {most} values", path.join(".")),
                Passed::Keys => format!("{} is limited to {most} keys", path.join(".")),
                Passed::Objects => format!("one request is limited to {most} objects in its fields; send it in parts"),
            };
            return Err(Problem { path, ..Problem::new(Code::Limit, message) });
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Passed {
    Values,
    Keys,
    Objects,
}

#[derive(Default)]
struct Tally {
    /// The values so far of the field that is being read, and its limit.
    values: usize,
    most_values: usize,
    objects: usize,
    passed: Option<(Passed, usize)>,
    /// The way to that field, from the inside out.
    path: Vec<String>,
}

impl Tally {
    fn begin_field(&mut self, key: &str) -> Place {
        let is_list = ["command", "after", "after_any", "ids", "seen"].contains(&key);
        self.values = 0;
        self.most_values = if is_list { MAX_LISTED } else { MAX_VALUES };
        if key == "http" { Place::Call } else { Place::InField }
    }

    fn pass<T, E: de::Error>(&mut self, what: Passed, most: usize) -> Result<T, E> {
        self.passed = Some((what, most));
        Err(E::custom("past a limit"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Batch,
    /// A job or a filter.
    Fields,
    /// The `http` of a job.
    Call,
    InField,
}

struct Walk<'a> {
    tally: &'a mut Tally,
    place: Place,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        if matches!(self.place, Place::Call | Place::InField) {
            self.tally.values += 1;
            if self.tally.values > self.tally.most_values {
                return self.tally.pass(Passed::Values, self.tally.most_values);
            }
        }
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),+) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any valid JSON value")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self { tally, place: own } = self;
        let place = match own {
            Place::Batch => Place::Fields,
            Place::Fields => tally.begin_field(""),
            Place::Call | Place::InField => Place::InField,
        };
        for index in 0_usize.. {
            let item = list.next_element_seed(Walk { tally, place });
            if item.inspect_err(|_| tally.path.extend((own == Place::Batch).then(|| index.to_string())))?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self { tally, place } = self;
        if matches!(place, Place::Call | Place::InField) {
            tally.objects += 1;
            if tally.objects > MAX_OBJECTS {
                return tally.pass(Passed::Objects, MAX_OBJECTS);
            }
            while let Some(Word(key)) = entries.next_key()? {
                // It is kept as text.
                if place == Place::Call && key == "body" {
                    entries.next_value::<IgnoredAny>()?;
                } else {
                    entries.next_value_seed(Walk { tally, place: Place::InField })?;
                }
            }
            return Ok(());
        }
        let mut keys = 0;
        while let Some(Word(key)) = entries.next_key()? {
            keys += 1;
            if keys > MAX_KEYS {
                return tally.pass(Passed::Keys, MAX_KEYS);
            }
            // These are kept as text.
            if key == "task" || key == "meta" {
                entries.next_value::<IgnoredAny>()?;
                continue;
            }
            let place = tally.begin_field(&key);
            entries
                .next_value_seed(Walk { tally, place })
                .inspect_err(|_| tally.path.push(shorten(&key, 64).into()))?;
        }
        Ok(())
    }
}

/// A key, which is copied only if it has an escape.
#[derive(serde::Deserialize)]
pub struct Word<'a>(#[serde(borrow)] pub std::borrow::Cow<'a, str>);
