//! libpq's password file, whose lines are `host:port:database:user:password`.

/// The fields of a line. A backslash escapes the next character, and `None` stands for a bare `*`.
fn fields(line: &str) -> Vec<Option<String>> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut has_escape = false;
    let mut chars = line.chars();
    loop {
        match chars.next() {
            Some('\\') => {
                has_escape = true;
                field.push(chars.next().unwrap_or('\\'));
            }
            end @ (Some(':') | None) => {
                let is_wildcard = field == "*" && !has_escape && end.is_some();
                fields.push(Some(std::mem::take(&mut field)).filter(|_| !is_wildcard));
                has_escape = false;
                if end.is_none() {
                    return fields;
                }
            }
            Some(c) => field.push(c),
        }
    }
}

/// The password of the first line that matches this host, port, database and user.
pub fn look_up(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field.as_ref().is_none_or(|it| it == wanted));
        fields.get(wanted.len()).filter(|_| matches)?.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text =
            "#db:*:*:*:comment\nshort:line\n\\*:*:*:*:star\ndb:5432:x:u:a\\:b\\\\c\r\n\\:\\:1:*:*:u:six\n*:*:*:u:any";
        assert_eq!(look_up(text, ["db", "5432", "x", "u"]).unwrap(), r"a:b\c");
        assert_eq!(look_up(text, ["::1", "5432", "x", "u"]).unwrap(), "six");
        assert_eq!(look_up(text, ["db", "5433", "x", "u"]).unwrap(), "any");
        assert_eq!(look_up(text, ["db", "5432", "x", "v"]), None);
    }
}
