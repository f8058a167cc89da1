//! A PostgreSQL connection string, as a URL or as `key=value` pairs, read by libpq's rules.
//!
//! tokio-postgres has a parser, but it refuses many of libpq's parameters, and does not say which were given.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::text::shorten;

const MALFORMED: &str = "must be a URL such as postgres://retryd@db.example.com/retryd";
/// These add to a list each time that they are given.
const LISTS: [&str; 3] = ["host", "hostaddr", "port"];

type Params = Vec<(String, String)>;

pub struct ConnectionString {
    params: BTreeMap<String, String>,
    /// The key that follows the password. It is a part of the password if that lacks its quotes.
    after_password: Option<String>,
}

fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}

fn split_port(server: &str) -> Option<(&str, &str)> {
    let Some(ipv6) = server.strip_prefix('[') else { return Some(server.split_once(':').unwrap_or((server, ""))) };
    match ipv6.split_once(']')? {
        (host, "") => Some((host, "")),
        (host, rest) => Some((host, rest.strip_prefix(':')?)),
    }
}

/// The parameters that a URL gives before its query, and those of its query.
fn url_params(url: &str) -> Option<(Params, Params)> {
    // A `?` or an `@` in the password does not end it.
    let authority = url.split('/').next()?;
    let (login, rest) = authority.rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    // A bare `/` in the password would put the rest of it into the database's name, which is logged.
    if login.is_empty() && servers.contains(':') && dbname.contains('@') {
        return None;
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).collect::<Option<_>>()?;
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let mut base = Params::new();
    for (key, value) in [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)]
    {
        base.push((key.to_owned(), decode(value)?));
    }
    let mut params = Params::new();
    for param in query.split('&').filter(|param| !param.is_empty()) {
        let (key, value) = if param == "ssl=true" { ("sslmode", "require") } else { param.split_once('=')? };
        params.push((decode(key)?, decode(value)?));
    }
    Some((base, params))
}

/// A value, and the text that follows it.
fn split_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let mut chars = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if is_quoted => break,
            Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
            None if is_quoted => return None,
            _ => break,
        }
    }
    Some((value, chars.as_str()))
}

fn pairs(mut text: &str) -> Option<Params> {
    let mut params = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (value, rest) = split_value(rest.trim_start())?;
        params.push((key.trim().to_owned(), value));
        text = rest;
    }
    Some(params)
}

impl ConnectionString {
    /// The text may hold a password, so no error repeats a value.
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        let (base, given) = url.map_or_else(|| Some((Params::new(), pairs(text)?)), url_params).ok_or(MALFORMED)?;
        let after_password = given.windows(2).find(|pair| pair[0].0 == "password").map(|pair| pair[1].0.clone());
        let mut params = BTreeMap::<String, String>::new();
        for (key, value) in given {
            if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(MALFORMED.to_owned());
            }
            match params.get_mut(&key) {
                None => {
                    params.insert(key, value);
                }
                Some(list) if LISTS.contains(&key.as_str()) => *list = format!("{list},{value}"),
                Some(first) if *first == value => {}
                Some(_) => return Err(format!("gives {} twice, with different values; keep one", shorten(&key, 64))),
            }
        }
        // The query outranks the rest of a URL, and an empty value is no value.
        for (key, value) in base {
            params.entry(key).or_insert(value);
        }
        params.retain(|_, value| !value.is_empty());
        Ok(Self { params, after_password })
    }

    /// Removes a parameter, and gives its value.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.params.remove(key)
    }

    /// Removes a parameter whose value is a list.
    pub fn take_list(&mut self, key: &str) -> Vec<String> {
        self.take(key).map_or_else(Vec::new, |list| list.split(',').map(|item| item.trim().to_owned()).collect())
    }

    /// Removes a parameter whose value must be one of `choices`.
    pub fn take_choice(&mut self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
        let Some(value) = self.take(key) else { return Ok(None) };
        match choices.iter().find(|choice| choice.eq_ignore_ascii_case(&value)) {
            Some(choice) => Ok(Some(choice)),
            None => Err(format!("has a value for {key} that retryd cannot use; give one of: {}", choices.join(", "))),
        }
    }

    /// Removes a parameter whose value is a whole number. As in libpq, a negative one counts as 0.
    pub fn take_number(&mut self, key: &str) -> Result<Option<u32>, String> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let number: i32 = value.trim().parse().map_err(|_| format!("has a value for {key} that is no whole number"))?;
        Ok(Some(number.try_into().unwrap_or(0)))
    }

    /// Refuses any parameter that has not been taken.
    pub fn finish(self) -> Result<(), String> {
        match self.params.keys().next() {
            None => Ok(()),
            Some(key) if self.after_password.as_ref() == Some(key) => Err(
                "has a parameter right after password that retryd does not support; remove it, or quote the password"
                    .to_owned(),
            ),
            Some(key) => {
                Err(format!("has the parameter {}, which retryd does not support; remove it", shorten(key, 64)))
            }
        }
    }
}
