//! A job as it is submitted, and the checks that need no config.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Bytes, Cores, FieldValue, HttpSpec, JobId, Json, Kind, Memory, Parent, Umask};
use crate::policy::{List, PolicySpec, keys};
use crate::problem::Problem;
use crate::small_value::{Items, SmallValue};
use crate::text::{shorten, words};
use crate::time::{Span, Timestamp};

/// The most that a body, stdin, task or result may hold.
pub const MAX_BODY: usize = 1 << 20;
/// The kernel's limit on one argument or variable, less the NUL.
const MAX_ARGUMENT: usize = (128 << 10) - 1;
pub(super) const MAX_LABEL: usize = 1024;
const MAX_PARENTS: usize = 100_000;

words! {
    /// How long a job holds its `unique` key.
    pub enum UniqueUntil as "unique_until" {
        /// Until it is final.
        Finished = "finished",
        /// While it waits, but not while it runs.
        Started = "started",
    }
}

words! {
    /// What a submit does when another job holds its `unique` key.
    pub enum OnDuplicate as "on_duplicate" {
        /// That job stays as it is, and nothing is queued.
        Keep = "keep",
        /// A waiting job becomes the new one. Beside a running job, the new one is queued to follow it.
        Replace = "replace",
    }
}

keys! {
    /// A job to submit. It has one of `command`, `shell`, `http`, `task` and `template`.
    #[derive(JsonSchema)]
    pub struct JobSpec {
        /// The program and its arguments.
        #[serde(default, deserialize_with = "arguments")]
        pub command: Vec<Bytes>,
        /// A script for `/bin/sh`, in place of `command`.
        pub shell: Bytes,
        /// The command's directory.
        pub cwd: Bytes,
        /// The command's variables. A value can be made from [`FieldValue::Secret`].
        #[serde(default, with = "super::field::variables")]
        #[schemars(with = "Option<BTreeMap<String, super::Variable<'static>>>")]
        pub env: BTreeMap<String, Bytes>,
        /// What each attempt of the command reads.
        pub stdin: Bytes,
        /// The permissions that the command's new files do not get.
        pub umask: Umask,
        /// The command's niceness, from -20 to 19.
        pub nice: i32,
        /// The memory that an attempt's processes may use together.
        pub memory: Memory,
        /// The processor time that an attempt's processes may use together.
        pub cpu: Cores,
        /// The wait between `SIGTERM` and `SIGKILL` when an attempt is ended.
        pub kill_after: Span,
        /// A file of variables, which is read at each attempt.
        pub env_file: Bytes,
        /// In a cluster, the node that runs the command, in place of the one that takes it.
        pub node: String,
        /// The call to make.
        pub http: HttpSpec,
        /// What an outside worker is given.
        #[serde(default, deserialize_with = "Json::present")]
        pub task: Json,
        /// A job that the config names.
        pub template: String,
        /// The values for the template's placeholders.
        #[serde(default, deserialize_with = "params")]
        pub params: BTreeMap<String, Value>,
        /// A label for people and filters.
        pub name: String,
        /// A JSON object of up to 4 KiB, which is given back with the job, its leases and its events.
        pub meta: Json,
        /// The queue whose limits it shares.
        pub queue: String,
        /// The policy, in place of the queue's.
        pub policy: String,
        /// Keys that replace the policy's.
        pub retry: Box<PolicySpec>,
        /// Among due jobs of a queue, higher goes first.
        pub priority: i32,
        /// How long after the submit it may first run.
        pub delay: Span,
        /// When it may first run.
        pub at: Timestamp,
        /// The limit on one attempt.
        pub timeout: Span,
        /// What it depends on.
        pub target: String,
        /// Whom it is for.
        pub tenant: String,
        /// A key that one unfinished job of the queue holds.
        pub unique: String,
        /// Whether a running job holds its `unique` key.
        pub unique_until: UniqueUntil,
        /// How long the `unique` key is kept after success.
        pub unique_for: Span,
        /// What becomes of it if another job holds its `unique` key.
        pub on_duplicate: OnDuplicate,
        /// A key whose jobs run one at a time, by id.
        pub order: String,
        /// Jobs that must succeed first.
        #[serde(default, with = "super::parents")]
        #[schemars(with = "Option<List<super::parents::Written>>")]
        pub after: List<JobId>,
        /// Jobs that must end first, in any way.
        #[serde(default, with = "super::parents")]
        #[schemars(with = "Option<List<super::parents::Written>>")]
        pub after_any: List<JobId>,
        /// A template to queue if it fails or expires.
        pub on_failure: String,
        /// A template to queue if it succeeds.
        pub on_success: String,
        /// The schedule that queued it. Only the daemon sets this, and a submit that has it is refused.
        #[doc(hidden)]
        #[schemars(skip)]
        pub schedule: String,
        /// For a run that has been edited, the hash of its schedule's definition at that time. Only the daemon sets this.
        #[doc(hidden)]
        #[schemars(skip)]
        pub edited_from: String,
    }
}

fn arguments<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Bytes>>, D::Error> {
    match Items::read(from, Bytes::from_value)? {
        Items::List(arguments) => Ok(Some(arguments)),
        Items::Other(Value::Null) => Ok(None),
        Items::Other(_) => Err(de::Error::custom(
            r#"expected a list, such as ["echo", "hello"], or ["sh", "-c", "…"]; a script can also go in shell"#,
        )),
    }
}

fn params<'de, D: Deserializer<'de>>(from: D) -> Result<Option<BTreeMap<String, Value>>, D::Error> {
    Ok(optional_map(from)?.map(|params| params.into_iter().map(|(name, SmallValue(value))| (name, value)).collect()))
}

/// A map that refuses a key that comes twice, where serde's own would keep only the last value.
struct StrictMap<V>(BTreeMap<String, V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for StrictMap<V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, V>()? {
            if self.0.contains_key(&key) {
                return Err(de::Error::custom(format!("'{}' is given twice; keep one", shorten(&key, 64))));
            }
            self.0.insert(key, value);
        }
        Ok(self)
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for StrictMap<V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(BTreeMap::new()))
    }
}

pub(super) fn strict_map<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    from: D,
) -> Result<BTreeMap<String, V>, D::Error> {
    Ok(StrictMap::deserialize(from)?.0)
}

pub(super) fn optional_map<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    from: D,
) -> Result<Option<BTreeMap<String, V>>, D::Error> {
    Ok(Option::<StrictMap<V>>::deserialize(from)?.map(|map| map.0))
}

/// Checks a name, a target, a tenant or a key.
pub fn check_label(key: &str, label: &str) -> Result<(), Problem> {
    match label.len() {
        0 => Err(Problem::invalid(key, format!("{key} is empty; give a value, or leave it out"))),
        1..=MAX_LABEL => Ok(()),
        _ => Err(Problem::too_large(key, format!("{key} is limited to {MAX_LABEL} bytes"))),
    }
}

impl JobSpec {
    /// The variables that the daemon sets for each attempt, whatever the job says.
    pub(crate) const DAEMON_VARIABLES: &[&str] = &["RETRYD_JOB_ID", "RETRYD_ATTEMPT", "RETRYD_SOCKET", "RETRYD_MARK"];

    /// A job that runs this program with these arguments.
    pub fn command<A: Into<Bytes>>(command: impl IntoIterator<Item = A>) -> Self {
        Self { command: Some(command.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    /// A job for an outside worker.
    pub fn task(task: Json) -> Self {
        Self { task: Some(task), ..Self::default() }
    }

    /// A task in the form that the client libraries share, `{"task": NAME, "args": …}`, so that a worker in any of
    /// their languages can do it. With `&()`, it has no `args`.
    pub fn named_task(name: &str, args: &impl serde::Serialize) -> serde_json::Result<Self> {
        let name = Json::of(&name)?;
        let task = match Json::of(args)?.as_str() {
            "null" => format!(r#"{{"task":{}}}"#, name.as_str()),
            args => format!(r#"{{"task":{},"args":{args}}}"#, name.as_str()),
        };
        task.parse().map(Self::task)
    }

    pub(crate) fn kind(&self) -> Kind {
        match (&self.command, &self.shell, &self.http) {
            (Some(_), _, _) | (_, Some(_), _) => Kind::Command,
            (_, _, Some(_)) => Kind::Http,
            _ => Kind::Task,
        }
    }

    /// Whether it is a command, or a template that could turn out to be one.
    pub(crate) fn may_be_command(&self) -> bool {
        self.kind() == Kind::Command || self.template.is_some()
    }

    /// Replaces `shell` with the command that runs it. A job that is admitted or stored has only that command.
    pub(crate) fn shell_to_command(&mut self) -> Result<(), Problem> {
        let Some(script) = self.shell.take() else { return Ok(()) };
        if let Some(key) = self.given().find(|key| ["command", "http", "task", "template"].contains(key)) {
            return Err(Problem::invalid("shell", format!("give shell or {key}, not both")));
        }
        if script.0.trim_ascii().is_empty() {
            return Err(Problem::invalid("shell", "shell needs a script, as in \"date >> log\""));
        }
        check_argument("shell", &script.0, 0)?;
        self.command = Some(vec!["/bin/sh".into(), "-c".into(), script]);
        Ok(())
    }

    /// Refuses a value for any of `replaced`. This is for variables that a person wrote: a program
    /// that passes its whole environment on has these without meaning anything by them.
    pub(crate) fn check_variables(&self, replaced: &[&str]) -> Result<(), Problem> {
        match replaced.iter().find(|name| self.env.as_ref().is_some_and(|env| env.contains_key(**name))) {
            Some(name) => Err(Problem::invalid(
                "env",
                format!("{name} has no effect, since retryd sets it for each attempt; remove it"),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn parents(&self) -> impl Iterator<Item = Parent> {
        [(&self.after, false), (&self.after_any, true)]
            .into_iter()
            .flat_map(|(ids, any)| ids.iter().flat_map(|ids| &ids.0).map(move |id| Parent { id: *id, any }))
    }

    /// A job that replaces another keeps the parents of that one.
    pub(crate) fn with_parents_of(self, replaced: Self) -> Self {
        Self { after: replaced.after, after_any: replaced.after_any, ..self }
    }

    /// The target that is named, or else a call's `host:port`.
    pub(crate) fn effective_target(&self) -> Option<String> {
        self.target.clone().or_else(|| self.http.as_ref()?.authority())
    }

    /// Checks a job whose template, if it had one, has been filled in.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        match (&self.command, &self.http, &self.task) {
            (Some(command), None, None) => self.check_command(command)?,
            (None, Some(http), None) => http.check().map_err(|problem| problem.under("http"))?,
            (None, None, Some(task)) => check_body("task", task.as_str().len())?,
            _ => {
                return Err(Problem::invalid(
                    "command",
                    "a job needs exactly one of command, shell, http, task and template",
                ));
            }
        }
        let needs = [
            ("cwd", self.cwd.is_some(), "command", self.command.is_some()),
            ("env", self.env.is_some(), "command", self.command.is_some()),
            ("stdin", self.stdin.is_some(), "command", self.command.is_some()),
            ("umask", self.umask.is_some(), "command", self.command.is_some()),
            ("nice", self.nice.is_some(), "command", self.command.is_some()),
            ("memory", self.memory.is_some(), "command", self.command.is_some()),
            ("cpu", self.cpu.is_some(), "command", self.command.is_some()),
            ("kill_after", self.kill_after.is_some(), "command", self.command.is_some()),
            ("env_file", self.env_file.is_some(), "command", self.command.is_some()),
            ("node", self.node.is_some(), "command", self.command.is_some()),
            ("params", self.params.is_some(), "template", false),
            ("unique_until", self.unique_until.is_some(), "unique", self.unique.is_some()),
            ("unique_for", self.unique_for.is_some(), "unique", self.unique.is_some()),
            ("on_duplicate", self.on_duplicate.is_some(), "unique", self.unique.is_some()),
        ];
        if let Some((key, _, other, _)) = needs.into_iter().find(|(_, given, _, met)| *given && !met) {
            return Err(Problem::invalid(
                key,
                format!("{key} has no effect without {other}; give one, or remove {key}"),
            ));
        }
        let labels = [
            ("name", &self.name),
            ("target", &self.target),
            ("tenant", &self.tenant),
            ("unique", &self.unique),
            ("order", &self.order),
        ];
        for (key, label) in labels {
            label.as_deref().map_or(Ok(()), |label| check_label(key, label))?;
        }
        self.check_parent_count()?;
        if self.at.is_some() && self.delay.is_some() {
            return Err(Problem::invalid("at", "give at or delay, not both"));
        }
        if self.timeout == Some(Span::ZERO) {
            return Err(Problem::invalid(
                "timeout",
                "a timeout of 0 would end every attempt at once; give more, or none",
            ));
        }
        Ok(())
    }

    pub(crate) fn check_parent_count(&self) -> Result<(), Problem> {
        if self.parents().nth(MAX_PARENTS).is_some() {
            return Err(Problem::limit("after", format!("a job is limited to {MAX_PARENTS} others to run after")));
        }
        Ok(())
    }

    fn check_command(&self, command: &[Bytes]) -> Result<(), Problem> {
        if command.first().is_none_or(|program| program.0.is_empty()) {
            return Err(Problem::invalid("command", "command needs a program, as in [\"echo\", \"hello\"]"));
        }
        for argument in command {
            check_argument("command", &argument.0, 0)?;
        }
        for (name, value) in self.env.iter().flatten() {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(Problem::invalid(
                    "env",
                    format!("'{}' cannot be the name of a variable", shorten(name, 64)),
                ));
            }
            if FieldValue::secret_in(value).is_none() {
                check_argument("env", &value.0, name.len() + 1)?;
            }
        }
        for (key, path) in [("cwd", &self.cwd), ("env_file", &self.env_file)] {
            let Some(path) = path else { continue };
            check_argument(key, &path.0, 0)?;
            if !path.0.starts_with(b"/") {
                return Err(Problem::invalid(key, format!("{key} must be an absolute path")));
            }
        }
        if self.nice.is_some_and(|nice| !(-20..=19).contains(&nice)) {
            return Err(Problem::invalid("nice", "nice goes from -20 to 19"));
        }
        check_body("stdin", self.stdin.as_ref().map_or(0, |stdin| stdin.0.len()))
    }
}

fn check_argument(key: &str, value: &[u8], prefix: usize) -> Result<(), Problem> {
    if value.contains(&0) {
        Err(Problem::invalid(key, format!("{key} holds a NUL byte, which no program can be given")))
    } else if prefix + value.len() > MAX_ARGUMENT {
        Err(Problem::too_large(key, format!("each value of {key} is limited to 128 KiB; pass more as stdin")))
    } else {
        Ok(())
    }
}

pub(super) fn check_body(key: &str, len: usize) -> Result<(), Problem> {
    if len > MAX_BODY {
        Err(Problem::too_large(
            key,
            format!("{key} is limited to 1 MiB; keep more elsewhere, and give the job its name"),
        ))
    } else {
        Ok(())
    }
}
