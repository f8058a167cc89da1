//! Puts values in the place of placeholders, so that each stays data wherever it lands.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{Bytes, HttpSpec, JobSpec};
use crate::problem::Problem;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"];
/// Programs that hand the argument after `-c` to a shell.
const SHELL_CALLERS: &[&str] = &["su", "runuser", "flock", "script"];
/// Above any limit on a field, so that a small job cannot swell without bound.
const MAX_FILLED: usize = 8 << 20;

/// The value for `{name}`.
pub struct Param<'a> {
    pub name: &'a str,
    pub value: Vec<u8>,
    /// A number or boolean, which JSON takes without quotes.
    pub bare: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Plain,
    Shell,
    Url,
    Form,
    Header,
    Json,
}

struct Filler<'a> {
    params: &'a [Param<'a>],
    used: Vec<bool>,
    filled: usize,
}

/// Fills in every field that takes placeholders, and says which of `params` were used.
pub fn fill(job: &mut JobSpec, params: &[Param<'_>]) -> Result<Vec<bool>, Problem> {
    let mut filler = Filler { params, used: vec![false; params.len()], filled: 0 };
    if let Some(command) = &mut job.command {
        let script = shell_text(command);
        let reads_script =
            is_one_of(command.first(), SHELLS) && command[1..].iter().all(|arg| is_flag(arg) && !takes_script(arg));
        for (i, argument) in command.iter_mut().enumerate() {
            filler.bytes("command", argument, if script == Some(i) { Place::Shell } else { Place::Plain })?;
        }
        if let Some(stdin) = &mut job.stdin {
            filler.bytes("stdin", stdin, if reads_script { Place::Shell } else { Place::Plain })?;
        }
    }
    for value in job.env.iter_mut().flat_map(|env| env.values_mut()) {
        filler.bytes("env", value, Place::Plain)?;
    }
    if let Some(cwd) = &mut job.cwd {
        filler.bytes("cwd", cwd, Place::Plain)?;
    }
    if let Some(http) = &mut job.http {
        filler.http(http).map_err(|problem| problem.under("http"))?;
    }
    if let Some(task) = &mut job.task {
        let mut text = task.as_str().to_owned();
        filler.text("task", &mut text, Place::Json)?;
        *task = text
            .parse()
            .map_err(|error| Problem::invalid("task", format!("task is not JSON once filled in: {error}")))?;
    }
    for (key, label) in
        [("name", &mut job.name), ("target", &mut job.target), ("unique", &mut job.unique), ("order", &mut job.order)]
    {
        if let Some(label) = label {
            filler.text(key, label, Place::Plain)?;
        }
    }
    Ok(filler.used)
}

fn is_one_of(program: Option<&Bytes>, names: &[&str]) -> bool {
    let name = program.and_then(|program| program.0.rsplit(|byte| *byte == b'/').next());
    names.iter().any(|known| Some(known.as_bytes()) == name)
}

fn is_flag(argument: &Bytes) -> bool {
    matches!(argument.0.as_slice(), [b'-' | b'+', ..])
}

fn takes_script(flag: &Bytes) -> bool {
    match flag.0.as_slice() {
        [b'-', b'-', long @ ..] => long == b"command",
        [b'-', letters @ ..] => letters.contains(&b'c'),
        _ => false,
    }
}

/// The argument that a shell will read as a script, also behind `sudo`, `env` and the like.
fn shell_text(command: &[Bytes]) -> Option<usize> {
    (0..command.len()).find_map(|at| {
        if is_one_of(command.get(at), SHELL_CALLERS) {
            return (at + 1..command.len()).find(|i| takes_script(&command[*i])).map(|flag| flag + 1);
        }
        is_one_of(command.get(at), SHELLS).then_some(())?;
        let is_option_name =
            |i: usize| is_flag(&command[i - 1]) && matches!(command[i - 1].0.last(), Some(b'o' | b'O'));
        let operand = (at + 1..command.len()).find(|i| !is_flag(&command[*i]) && !is_option_name(*i))?;
        command[at + 1..operand].iter().any(takes_script).then_some(operand)
    })
}

impl Filler<'_> {
    fn http(&mut self, http: &mut HttpSpec) -> Result<(), Problem> {
        let whole = self.param_at(http.url.as_bytes()).is_some_and(|i| self.params[i].name.len() + 2 == http.url.len());
        self.text("url", &mut http.url, if whole { Place::Plain } else { Place::Url })?;
        let label = http.header("content-type").unwrap_or_default().to_ascii_lowercase();
        let place = match () {
            () if http.is_json() => Place::Json,
            () if label.contains("urlencoded") => Place::Form,
            () => Place::Plain,
        };
        if let Some(body) = &mut http.body {
            self.bytes("body", &mut body.0, place)?;
        }
        http.headers.values_mut().try_for_each(|value| self.text("headers", value, Place::Header))
    }

    fn text(&mut self, key: &str, text: &mut String, place: Place) -> Result<(), Problem> {
        let mut bytes = Bytes::from(text.as_str());
        self.bytes(key, &mut bytes, place)?;
        *text = match String::from_utf8(bytes.0) {
            Ok(filled) => filled,
            // Keys that differ must stay different.
            Err(error) => error.as_bytes().escape_ascii().to_string(),
        };
        Ok(())
    }

    fn param_at(&self, text: &[u8]) -> Option<usize> {
        let inner = text.strip_prefix(b"{")?;
        self.params
            .iter()
            .position(|param| inner.strip_prefix(param.name.as_bytes()).is_some_and(|rest| rest.starts_with(b"}")))
    }

    fn bytes(&mut self, key: &str, field: &mut Bytes, place: Place) -> Result<(), Problem> {
        let text = field.0.as_slice();
        let mut out = Vec::with_capacity(text.len());
        let (mut at, mut quoted, mut escaped) = (0, false, false);
        while let Some(&byte) = text.get(at) {
            let is_variable = place == Place::Shell && out.last() == Some(&b'$');
            let Some(i) = self.param_at(&text[at..]).filter(|_| !(is_variable || place == Place::Json && escaped))
            else {
                quoted ^= byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                out.push(byte);
                at += 1;
                continue;
            };
            let param = &self.params[i];
            let value = encode(param, place, quoted)
                .map_err(|cause| Problem::invalid(key, format!("{{{}}} {cause}", param.name)))?;
            self.filled += value.len();
            if self.filled > MAX_FILLED {
                return Err(Problem::limit(key, "a job is limited to 8 MiB once its placeholders are filled in"));
            }
            out.extend(value);
            self.used[i] = true;
            escaped = false;
            at += param.name.len() + 2;
        }
        field.0 = out;
        Ok(())
    }
}

fn encode(param: &Param<'_>, place: Place, quoted: bool) -> Result<Vec<u8>, &'static str> {
    let value = param.value.as_slice();
    match place {
        Place::Plain => Ok(value.to_vec()),
        Place::Shell => Err(
            "cannot stand in shell text, where its value would run as code; put it after the script, and read it as \"$1\"",
        ),
        Place::Url if value == b"." || value == b".." => Err("cannot be . or .. in a URL"),
        Place::Url | Place::Form => Ok(percent_encode(value, RESERVED).to_string().into_bytes()),
        Place::Header if value.iter().any(u8::is_ascii_control) => {
            Err("holds a line break or the like, which a header cannot")
        }
        Place::Header => Ok(value.to_vec()),
        Place::Json if param.bare => Ok(value.to_vec()),
        Place::Json => {
            let text = std::str::from_utf8(value).map_err(|_| "is not UTF-8, which JSON must be")?;
            let string = serde_json::Value::from(text).to_string().into_bytes();
            Ok(if quoted { string[1..string.len() - 1].to_vec() } else { string })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn filled(job: Value, value: &str) -> Result<Value, Problem> {
        let mut job: JobSpec = serde_json::from_value(job).unwrap();
        fill(&mut job, &[Param { name: "x", value: value.into(), bare: false }])?;
        Ok(serde_json::to_value(job).unwrap())
    }

    #[test]
    fn a_value_stays_in_its_argument_and_is_not_read_again() {
        let job = filled(json!({"command": ["echo", "a{x}b", "{y}"]}), "1 {x};2").unwrap();
        assert_eq!(job["command"], json!(["echo", "a1 {x};2b", "{y}"]));
    }

    #[test]
    fn shell_text_takes_no_placeholder() {
        for command in [
            json!(["sh", "-c", "echo {x}"]),
            json!(["sudo", "/bin/bash", "-eo", "pipefail", "-c", "--", "{x}"]),
            json!(["su", "me", "-c", "{x}"]),
        ] {
            assert!(filled(json!({"command": command}), "v").unwrap_err().message.contains("$1"), "{command}");
        }
        assert!(filled(json!({"command": ["sh"], "stdin": "echo {x}"}), "v").is_err());
        let job = filled(json!({"command": ["sh", "-c", "echo ${x} \"$1\"", "sh", "{x}"]}), "v").unwrap();
        assert_eq!(job["command"], json!(["sh", "-c", "echo ${x} \"$1\"", "sh", "v"]));
    }

    #[test]
    fn urls_and_json_get_their_own_encoding() {
        let job = json!({"http": {"url": "http://h/{x}?q={x}", "body": r#"{"a": {x}, "b": "\"is {x}"}"#}});
        let job = filled(job, "a/\"b&").unwrap();
        assert_eq!(job["http"]["url"], "http://h/a%2F%22b%26?q=a%2F%22b%26");
        let body: Value = serde_json::from_str(job["http"]["body"].as_str().unwrap()).unwrap();
        assert_eq!(body, json!({"a": "a/\"b&", "b": "\"is a/\"b&"}));
        assert!(filled(json!({"http": {"url": "http://h/a/{x}"}}), "..").is_err());
    }
}
