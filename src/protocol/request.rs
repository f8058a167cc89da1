//! Requests, and how a line becomes one.

use std::fmt;

use schemars::{Schema, SchemaGenerator};
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::fields::*;
use super::shape::{self, Word};
use crate::job::{Filter, JobId};
use crate::problem::{Code, Problem, explain};
use crate::text::{hint, shorten};
use crate::time::Span;

/// Declares [`Request`], and the name of each on the wire.
macro_rules! requests {
    ($($variant:ident($fields:ty) = $name:literal,)+) => {
        #[derive(Debug, Clone, Serialize)]
        #[serde(tag = "request")]
        pub enum Request {
            $(#[serde(rename = $name)] $variant($fields),)+
        }

        impl Request {
            pub const NAMES: &[&str] = &[$($name),+];

            pub fn fields_schema(name: &str, types: &mut SchemaGenerator) -> Option<Schema> {
                match name {
                    $($name => Some(types.subschema_for::<$fields>()),)+
                    _ => None,
                }
            }

            fn from_fields(name: &str, fields: &Fields<'_>) -> Result<Self, Problem> {
                match name {
                    $($name => fields.read(name).map(Self::$variant),)+
                    _ => Err(bad(format!("no request '{}'; {}", shorten(name, 64), hint(name, [$($name),+])))),
                }
            }

            fn from_rest<'de, A: MapAccess<'de>>(name: &str, rest: A) -> Result<Self, A::Error> {
                match name {
                    $($name => <$fields>::deserialize(MapAccessDeserializer::new(rest)).map(Self::$variant),)+
                    _ => Err(de::Error::custom("")),
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)+
                }
            }
        }
    };
}

requests! {
    Submit(Submit) = "submit",
    Show(Show) = "show",
    Wait(Wait) = "wait",
    List(Box<ListRequest>) = "list",
    Count(Box<Count>) = "count",
    Logs(Logs) = "logs",
    Follow(super::Follow) = "follow",
    Status(Nothing) = "status",
    Failures(Nothing) = "failures",
    Policies(Nothing) = "policies",
    Schedules(ScheduleRuns) = "schedules",
    RunSchedule(RunSchedule) = "run_schedule",
    SkipSchedule(OfName) = "skip_schedule",
    PauseSchedule(PauseSchedule) = "pause_schedule",
    ResumeSchedule(OfName) = "resume_schedule",
    Tries(OfJob) = "tries",
    Metrics(Nothing) = "metrics",
    Events(Nothing) = "events",
    Cancel(Box<Selection>) = "cancel",
    Retry(Box<Selection>) = "retry",
    Remove(Box<Selection>) = "remove",
    Update(Box<Update>) = "update",
    Pause(Pausable) = "pause",
    Resume(Pausable) = "resume",
    Probe(OfTarget) = "probe",
    Forget(OfNode) = "forget",
    PutQueue(PutQueue) = "put_queue",
    DeleteQueue(OfQueue) = "delete_queue",
    PutSchedule(PutSchedule) = "put_schedule",
    DeleteSchedule(OfName) = "delete_schedule",
    CheckConfig(Nothing) = "check_config",
    Secrets(Nothing) = "secrets",
    PutSecret(PutSecret) = "put_secret",
    DeleteSecret(OfSecret) = "delete_secret",
    Lease(LeaseOptions) = "lease",
    Heartbeat(Heartbeat) = "heartbeat",
    Finish(Finish) = "finish",
    FinishAll(FinishAll) = "finish_all",
    Release(Release) = "release",
    Reload(Nothing) = "reload",
    Compact(Nothing) = "compact",
    Backup(Download) = "backup",
    Export(Download) = "export",
    Import(Upload) = "import",
}

fn bad(message: impl Into<String>) -> Problem {
    Problem::new(Code::BadRequest, message)
}

/// The top level of a line, with its values still as text. Serde's own tagged enums would buffer
/// the whole line as a tree, round a task's numbers, and lose the place of an error.
struct Fields<'a> {
    request: Option<Word<'a>>,
    rest: Vec<(Word<'a>, &'a RawValue)>,
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self { request: None, rest: Vec::new() })
    }
}

impl<'de> de::Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Word<'_>>()? {
            match &*key.0 {
                "request" => self.request = Some(map.next_value()?),
                _ if self.rest.len() == 32 => return Err(de::Error::custom("too many keys")),
                _ => self.rest.push((key, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

impl<'a> Fields<'a> {
    fn read<T: Deserialize<'a>>(&self, name: &str) -> Result<T, Problem> {
        let pairs = self.rest.iter().map(|(key, value)| (&*key.0, *value));
        let map = || MapDeserializer::new(pairs.clone());
        // Keeping track of the place costs time, so only a line that has failed is read that way.
        let read = |()| T::deserialize(map()).or_else(|_| explain(Code::BadRequest, map()));
        shape::check(name, pairs.clone()).and_then(read).map_err(|mut problem| {
            if let [key, index, ..] = problem.path.as_slice() {
                problem.index = index.parse().ok().filter(|_| key == "jobs");
            }
            problem
        })
    }
}

/// Reads a line in one pass, if it names its request first and has no fault. With a name, it reads only fields.
struct Usual<'a>(Option<&'a str>);

impl<'de> de::Visitor<'de> for Usual<'_> {
    type Value = Request;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Request, A::Error> {
        if let Some(name) = self.0 {
            return Request::from_rest(name, map);
        }
        match map.next_key()? {
            Some("request") => Request::from_rest(map.next_value()?, map),
            _ => Err(de::Error::custom("")),
        }
    }
}

/// Only for messages between nodes. A client's line goes through [`Request::parse`], which explains its faults.
impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(<&RawValue>::deserialize(from)?.get().as_bytes()).map_err(de::Error::custom)
    }
}

impl Request {
    fn parse_usual(json: &[u8], name: Option<&str>) -> Option<Self> {
        if shape::may_be_too_large(json) {
            return None;
        }
        let mut text = serde_json::Deserializer::from_str(std::str::from_utf8(json).ok()?);
        text.deserialize_map(Usual(name)).ok().filter(|_| text.end().is_ok())
    }

    /// Reads the body of an HTTP request, whose path has given the name.
    pub fn parse_fields(name: &str, body: &[u8]) -> Result<Self, Problem> {
        if let Some(request) = Self::parse_usual(body, Some(name)) {
            return Ok(request);
        }
        let fields: Fields<'_> = serde_json::from_slice(body)
            .map_err(|error| bad(format!("the body is not a JSON object: {}", shorten(&error.to_string(), 200))))?;
        if fields.request.as_ref().is_some_and(|named| named.0 != name) {
            return Err(bad("the body names another request than the path; leave out the key 'request'"));
        }
        Self::from_fields(name, &fields)
    }

    pub fn parse(line: &[u8]) -> Result<Self, Problem> {
        if let Some(request) = Self::parse_usual(line, None) {
            return Ok(request);
        }
        let example = r#"send one object a line, such as {"request":"status"}"#;
        let fields: Fields<'_> = serde_json::from_slice(line).map_err(|error| {
            bad(format!("the line is not a request: {}; {example}", shorten(&error.to_string(), 200)))
        })?;
        let name = fields.request.as_ref().ok_or_else(|| bad(format!("the key 'request' is missing; {example}")))?;
        Self::from_fields(&name.0, &fields).or_else(|problem| match name.0.to_ascii_lowercase() {
            lower if lower != name.0 => Self::from_fields(&lower, &fields),
            _ => Err(problem),
        })
    }

    pub fn show(id: JobId) -> Self {
        Self::Show(Show { id, reveal: None })
    }

    pub fn reveal(id: JobId) -> Self {
        Self::Show(Show { id, reveal: Some(true) })
    }

    pub fn wait(id: JobId, timeout: Option<Span>) -> Self {
        Self::Wait(Wait { id, timeout })
    }

    pub fn count(filter: Filter) -> Self {
        Self::Count(Box::new(Count { filter: Some(filter) }))
    }

    pub fn pause(queue: Option<&str>, tenant: Option<&str>, paused: bool) -> Self {
        let what = Pausable { queue: queue.map(str::to_owned), tenant: tenant.map(str::to_owned) };
        if paused { Self::Pause(what) } else { Self::Resume(what) }
    }

    pub fn probe(target: &str) -> Self {
        Self::Probe(OfTarget { target: target.to_owned() })
    }

    pub fn forget(node: &str) -> Self {
        Self::Forget(OfNode { node: node.to_owned() })
    }

    pub const STATUS: Self = Self::Status(Nothing {});
    pub const METRICS: Self = Self::Metrics(Nothing {});
    pub const SECRETS: Self = Self::Secrets(Nothing {});
    pub const EVENTS: Self = Self::Events(Nothing {});
    pub const COMPACT: Self = Self::Compact(Nothing {});
    pub const CHECK_CONFIG: Self = Self::CheckConfig(Nothing {});
    pub const RELOAD: Self = Self::Reload(Nothing {});
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_names_the_place_and_the_fix() {
        let cases = [
            ("[1]", "one object a line"),
            ("{}", "'request' is missing"),
            (r#"{"request":"sumbit"}"#, "did you mean 'submit'"),
            (r#"{"request":"show"}"#, "missing field `id`"),
            (r#"{"request":"status","x":1}"#, "unknown key 'x'"),
            (r#"{"request":"submit","job":{"comand":["a"]}}"#, "did you mean 'command'"),
            (r#"{"request":"submit","jobs":[{},{"delay":"soon"}]}"#, "jobs.1.delay: 'soon' is not a duration"),
        ];
        for (line, message) in cases {
            let problem = Request::parse(line.as_bytes()).unwrap_err();
            assert!(problem.message.contains(message), "{line}: {problem}");
        }
    }

    #[test]
    fn a_request_reads_back_as_it_was_written() {
        let line = br#"{"job":{"task":[1.10,null]},"request":"SUBMIT"}"#;
        let written = serde_json::to_vec(&Request::parse(line).unwrap()).unwrap();
        let Request::Submit(submit) = Request::parse(&written).unwrap() else { panic!() };
        assert_eq!(submit.job.unwrap().task.unwrap().as_str(), "[1.10,null]");
    }
}
