//! The values of `-F`, in curl's syntax, and the `multipart/form-data` body that they make.

use crate::cli::{Failure, Result};
use crate::text::shorten;

/// The types that curl knows by a file's name.
const TYPES: [(&str, &str); 10] = [
    (".gif", "image/gif"),
    (".jpg", "image/jpeg"),
    (".jpeg", "image/jpeg"),
    (".png", "image/png"),
    (".svg", "image/svg+xml"),
    (".txt", "text/plain"),
    (".htm", "text/html"),
    (".html", "text/html"),
    (".pdf", "application/pdf"),
    (".xml", "application/xml"),
];

enum Content {
    Text(Vec<u8>),
    /// The path of a file, from `@FILE`.
    Upload(Vec<u8>),
    /// The path of a file that holds a plain field's value, from `<FILE`.
    TextFile(Vec<u8>),
}

pub struct Part {
    name: Vec<u8>,
    content: Content,
    filename: Option<Vec<u8>>,
    content_type: Option<Vec<u8>>,
}

/// The text between an opening quote and its closing one, and what follows that.
fn unquote(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut word = Vec::new();
    loop {
        match rest {
            [b'"', after @ ..] => return Some((word, after.trim_ascii_start())),
            [b'\\', byte @ (b'"' | b'\\'), after @ ..] | [byte, after @ ..] => {
                word.push(*byte);
                rest = after;
            }
            [] => return None,
        }
    }
}

/// Takes a word that is quoted, or that ends at a semicolon.
fn take_word(text: &[u8]) -> (Vec<u8>, &[u8]) {
    let text = text.trim_ascii_start();
    unquote(text).unwrap_or_else(|| {
        let (word, rest) = text.split_at(text.iter().position(|byte| *byte == b';').unwrap_or(text.len()));
        (word.trim_ascii_end().to_vec(), rest)
    })
}

fn type_of(filename: &[u8]) -> Option<&'static str> {
    let filename = filename.to_ascii_lowercase();
    TYPES.iter().find(|(ending, _)| filename.ends_with(ending.as_bytes())).map(|(_, label)| *label)
}

/// Escapes a name as browsers do, so that it stays inside its quotes.
fn quote(name: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for byte in name {
        match byte {
            b'"' | b'\r' | b'\n' => quoted.extend(format!("%{byte:02X}").bytes()),
            _ => quoted.push(*byte),
        }
    }
    quoted.push(b'"');
    quoted
}

fn split_name(value: &[u8]) -> Result<(&[u8], &[u8])> {
    let at = value.iter().position(|byte| *byte == b'=').filter(|at| *at > 0);
    let at = at.ok_or_else(|| Failure::usage("each value of -F needs a name, then '=', then its value"))?;
    Ok((&value[..at], &value[at + 1..]))
}

impl Part {
    /// A value of `--form-string`.
    pub fn literal(value: &[u8]) -> Result<Self> {
        let (name, text) = split_name(value)?;
        Ok(Self { name: name.to_vec(), content: Content::Text(text.to_vec()), filename: None, content_type: None })
    }

    /// A value of `-F`.
    pub fn parse(value: &[u8]) -> Result<Self> {
        let (name, text) = split_name(value)?;
        let wrong =
            |cause: &str| Failure::usage(format!("-F {}: {cause}", shorten(&String::from_utf8_lossy(name), 64)));
        let (make, text): (fn(Vec<u8>) -> Content, _) = match text {
            [b'@', path @ ..] => (Content::Upload, path),
            [b'<', path @ ..] => (Content::TextFile, path),
            [b'(', ..] => return Err(wrong("nested parts are not supported; for plain text, use --form-string")),
            _ => (Content::Text, text),
        };
        let (word, mut rest) = take_word(text);
        let mut part = Self { name: name.to_vec(), content: make(word), filename: None, content_type: None };
        while !rest.is_empty() {
            let unknown =
                || wrong("only ;type= and ;filename= may follow the value; for plain text, use --form-string");
            let option = rest.strip_prefix(b";").ok_or_else(unknown)?.trim_ascii_start();
            let is_unsupported = option.starts_with(b"headers=") || option.starts_with(b"encoder=");
            let (word, after) = take_word(option.strip_prefix(b"filename=").unwrap_or(option));
            rest = after;
            if option.starts_with(b"filename=") {
                part.filename = Some(word);
            } else if let Some(label) = word.strip_prefix(b"type=") {
                part.content_type = Some(label.to_vec());
            } else if let Some(label) = part.content_type.as_mut().filter(|_| !is_unsupported) {
                // This is a parameter of the type, such as its charset.
                label.push(b';');
                label.extend(word);
            } else {
                return Err(unknown());
            }
        }
        if part.content_type.iter().flatten().any(u8::is_ascii_control) {
            return Err(wrong("its type holds a line break or another control character"));
        }
        Ok(part)
    }

    pub fn reads_stdin(&self) -> bool {
        matches!(&self.content, Content::Upload(path) | Content::TextFile(path) if path == b"-")
    }

    fn head(&self) -> Vec<u8> {
        let path = if let Content::Upload(path) = &self.content { Some(path.as_slice()) } else { None };
        let filename = self.filename.as_deref().or(path.and_then(|path| path.rsplit(|byte| *byte == b'/').next()));
        let guessed =
            filename.and_then(type_of).or(path.map(|path| type_of(path).unwrap_or("application/octet-stream")));
        let mut head = b"Content-Disposition: form-data; name=".to_vec();
        head.extend(quote(&self.name));
        if let Some(filename) = filename {
            head.extend(b"; filename=");
            head.extend(quote(filename));
        }
        if let Some(label) = self.content_type.as_deref().or(guessed.map(str::as_bytes)) {
            head.extend(b"\r\nContent-Type: ");
            head.extend(label);
        }
        head
    }
}

/// It is random, so that no part holds it.
pub fn new_boundary() -> String {
    format!("--------{:032x}", rand::random::<u128>())
}

pub fn encode(parts: &[Part], boundary: &str, read: fn(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    for part in parts {
        body.extend(format!("--{boundary}\r\n").bytes());
        body.extend(part.head());
        body.extend(b"\r\n\r\n");
        match &part.content {
            Content::Text(text) => body.extend(text),
            Content::Upload(path) | Content::TextFile(path) => body.extend(read(path)?),
        }
        body.extend(b"\r\n");
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Ok(body)
}
