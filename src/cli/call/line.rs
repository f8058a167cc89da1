//! Prepares a line in curl's style for clap, which would take its bare URL for the start of a command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

use crate::cli::{Failure, Result};
use crate::job::has_http_scheme;

/// The flags of curl that are not taken, each with what to do in its place.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["-L", "--location", "--location-trusted"], "redirects are not followed, so remove it and give the final URL"),
    (&["-k", "--insecure", "--cacert", "--capath"], "name the server's certificate as ca_file in the config"),
    (&["-E", "--cert", "--key"], "set cert_file and key_file for the target in the config"),
    (&["-x", "--proxy", "-U", "--proxy-user", "--noproxy"], "set proxy and no_proxy under [http] in the config"),
    (&["-i", "--include", "-D", "--dump-header"], "`retryd logs` prints the headers of a submitted call's reply"),
    (&["-v", "--verbose", "--trace", "--trace-ascii"], "`retryd show --reveal` prints what a submitted call sends"),
    (&["-I", "--head"], "write -X HEAD"),
    (&["-b", "--cookie", "-c", "--cookie-jar"], "write -H 'Cookie: NAME=VALUE'"),
    (&["--referer"], "write -H 'Referer: URL'"),
    (&["-r", "--range"], "write -H 'Range: bytes=FIRST-LAST'"),
    (&["--oauth2-bearer"], "write -H 'Authorization: Bearer TOKEN'"),
    (&["--basic", "--netrc", "--netrc-file"], "write -u USER:PASSWORD alone"),
    (&["--digest", "--ntlm", "--negotiate", "--aws-sigv4"], "retry curl itself, as in `retryd run -- curl --fail …`"),
    (&["-T", "--upload-file"], "write -X PUT --data-binary @FILE"),
    (&["--url-query"], "write -G --data-urlencode NAME=VALUE"),
    (&["-o", "--output"], "use `retryd run -o FILE`, or `retryd logs --body ID > FILE` once the job has ended"),
    (&["-O", "--remote-name"], "name the file, as in `retryd run -o FILE`"),
    (&["-w", "--write-out"], "remove it; the exit status says whether the reply was 2xx"),
    (&["--connect-timeout"], "write -m SECONDS, which limits the whole attempt"),
    (&["--retry"], "write --max-attempts N, which counts the first attempt too"),
    (&["--retry-delay"], "write --backoff fixed --sleep SECONDS"),
    (&["--retry-max-time"], "write --max-total-wait SECONDS"),
    (&["--retry-all-errors", "--retry-connrefused"], "name the outcomes with --retry-on"),
    (&["--compressed"], "remove it, and the server will not compress its reply"),
    (&["-g", "--globoff", "--fail-with-body", "--no-progress-meter"], "remove it, since retryd always acts so"),
    (&["-N", "--no-buffer", "-#", "--progress-bar", "--http1.1", "--http2"], "remove it"),
];

fn is_url(word: &OsStr) -> bool {
    has_http_scheme(word.as_bytes())
}

/// Whether a word is data for curl's `--json`, and not the name of a program.
fn is_json_data(word: &OsStr) -> bool {
    matches!(word.as_bytes().trim_ascii_start(), [b'{' | b'@' | b'"', ..] | [b'[', _, ..]) && word != "[["
        || word.to_str().is_some_and(|word| word == "null" || word.parse::<serde_json::Number>().is_ok())
}

/// Whether a word is one of curl's flags that can hold a credential.
fn can_hold_credential(word: &OsString) -> bool {
    ["-H", "--header", "-u", "--user", "-d", "--data", "-F", "--form"].iter().any(|flag| word == flag)
}

/// Whether a word that stands where a program should is a URL with no scheme, as curl takes it.
fn lacks_scheme(word: &str) -> bool {
    let host = word.trim_start().split('/').next().unwrap_or_default();
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_dotted = word.contains('/') && host.trim_matches('.').contains('.');
    (has_port || is_dotted || matches!(host, "localhost" | "http:" | "https:")) && !std::path::Path::new(host).exists()
}

/// Whether a word is a format for curl's `-w`, and not the name of a program.
fn is_write_out(word: &str) -> bool {
    word.contains("%{") || word.starts_with(['@', '\\', '\n'])
}

fn find<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| match flag.strip_prefix("--") {
        Some(long) => arg.get_long() == Some(long) || arg.get_all_aliases().is_some_and(|all| all.contains(&long)),
        None => arg.get_short().is_some_and(|letter| flag[1..].starts_with(letter)),
    })
}

/// Why a flag would not do what it does in curl. `next` is its value, or else the word after it.
fn objection(flag: &str, is_ours: bool, next: &str) -> Option<String> {
    let (meaning, fix) = match flag {
        _ if !is_ours => {
            let (_, fix) = UNSUPPORTED.iter().find(|(names, _)| names.contains(&flag))?;
            return Some(format!("curl's {flag} is not supported here; {fix}"));
        }
        "-e" => ("--env", "for curl's --referer, write -H 'Referer: URL'"),
        "-n" if next.parse::<u32>().is_err() => ("--max-attempts", "for curl's --netrc, write -u USER:PASSWORD"),
        "-w" if is_write_out(next) => ("--wait", "curl's --write-out is not supported, so remove it"),
        _ => return None,
    };
    Some(format!("{flag} means {meaning} here; {fix}"))
}

/// What has been found among the flags of `run` or `submit`.
#[derive(Default)]
struct Scan {
    has_url: bool,
    first_objection: Option<String>,
    /// Whether a flag is not ours, so that the words after it cannot be told apart.
    has_unknown_flag: bool,
    /// Whether the job is a script, a task or a template, whose arguments may be URLs.
    is_other_kind: bool,
}

impl Scan {
    /// Returns whether the flag takes a value.
    fn note_flag(&mut self, command: &Command, flag: &str, next: &str) -> bool {
        let arg = find(command, flag);
        // curl's -n takes no value, so the word that ours would take can be the URL.
        self.has_url |= flag == "--url" || (flag == "-n" && has_http_scheme(next.as_bytes()));
        self.is_other_kind |= matches!(flag, "--shell" | "--task" | "--template");
        self.has_unknown_flag |= arg.is_none();
        if self.first_objection.is_none() {
            self.first_objection = objection(flag, arg.is_some(), next);
        }
        arg.is_some_and(|arg| arg.get_action().takes_values())
    }

    /// Notes a long flag or a run of letters, and returns whether the next word is its value.
    fn note_word(&mut self, command: &Command, word: &str, next: &str) -> bool {
        if word.starts_with("--") {
            let (flag, value) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            return self.note_flag(command, flag, value.unwrap_or(next)) && value.is_none();
        }
        for (at, letter) in word.char_indices().skip(1) {
            let rest = word[at + letter.len_utf8()..].trim_start_matches('=');
            if self.note_flag(command, &format!("-{letter}"), if rest.is_empty() { next } else { rest }) {
                return rest.is_empty();
            }
        }
        false
    }
}

/// The index of the word that names the subcommand.
fn subcommand_index(cli: &Command, words: &[OsString]) -> Option<usize> {
    let mut at = 1;
    while let Some(flag) = words.get(at)?.to_str().filter(|word| word.starts_with("--")) {
        at += 1 + usize::from(find(cli, flag).is_some_and(|arg| arg.get_action().takes_values()));
    }
    Some(at)
}

/// Puts `--url` before a bare URL, and gives curl's `--json` its other name. Refuses a call with a flag that would not
/// do what it does in curl. Any other line is returned as it is.
pub fn rewrite_curl_line(cli: fn() -> Command, mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let may_be_call =
        words.iter().any(|word| is_url(word) || word.as_bytes().starts_with(b"--url") || can_hold_credential(word));
    if !may_be_call {
        return Ok(words);
    }
    let mut cli = cli();
    let Some(mut at) = subcommand_index(&cli, &words).filter(|at| words[*at] == "run" || words[*at] == "submit") else {
        return Ok(words);
    };
    let places: Vec<_> = cli.get_arguments().cloned().collect();
    let Some(command) = cli.find_subcommand_mut(&words[at]) else { return Ok(words) };
    let mut command = std::mem::take(command).args(places);
    command.build();
    let has_own_json = find(&command, "--json").is_some();
    let mut scan = Scan::default();
    at += 1;
    while at < words.len() && !scan.is_other_kind {
        let next = words.get(at + 1).cloned().unwrap_or_default();
        if words[at] == "--" && is_url(&next) {
            words.remove(at);
        }
        let is_curls_json = words[at].as_bytes().starts_with(b"--json=")
            || (words[at] == "--json" && (!has_own_json || is_json_data(&next)));
        if is_curls_json {
            words[at] = OsStr::from_bytes(&[b"--data-", &words[at].as_bytes()[2..]].concat()).to_owned();
        }
        let word = words[at].to_string_lossy().into_owned();
        if is_url(&words[at]) && scan.has_url {
            scan.first_objection.get_or_insert_with(|| "a job makes one call; give one URL".to_owned());
        } else if is_url(&words[at]) {
            words.insert(at, "--url".into());
            continue;
        } else if word.starts_with('-') && word != "--" && word != "-" {
            at += usize::from(scan.note_word(&command, &word, &next.to_string_lossy()));
        } else if lacks_scheme(&word) && words[at..].iter().any(can_hold_credential) {
            return Err(Failure::usage("begin a URL with http:// or https://, or put -- before a program"));
        } else if word == "--" || !(scan.has_unknown_flag || is_write_out(&word)) {
            break;
        }
        at += 1;
    }
    match scan.first_objection {
        Some(objection) if scan.has_url => Err(Failure::usage(objection)),
        _ => Ok(words),
    }
}
