//! `retryd backup`, `export` and `import`.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::print::{self, Format, PLAIN, paint};
use super::{Context, Failure, Result};
use crate::client::Client;
use crate::job::Bytes;
use crate::protocol::{Chunk, Done, Download, Imported, Request, Upload};
use crate::store::PacedFile;
use crate::text::count;

const PIECE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which only its owner can read; - is stdout
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// What `export` wrote; - is stdin
    file: PathBuf,
    /// Add the jobs to a store that has had others, under new ids
    #[arg(long)]
    renumber: bool,
    #[command(flatten)]
    format: Format,
}

pub fn import(ImportArgs { file, renumber, format }: &ImportArgs, context: &Context) -> Result {
    let cannot = Failure::at("read", file);
    let source: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file).map_err(&cannot)?) };
    let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut client = context.client()?;
    let mut offset = 0;
    let imported: Imported = loop {
        let mut data = Vec::new();
        let len = text.by_ref().take(PIECE).read_to_end(&mut data).map_err(&cannot)? as u64;
        if offset == 0 && !data.trim_ascii_start().starts_with(b"{") {
            let cause = match data.as_slice() {
                [] => "it is empty",
                [0, b'{', ..] => "it holds NUL bytes; save the file as UTF-8",
                backup if backup.starts_with(b"SQLite format") => {
                    "it is a backup; import reads what `retryd export` writes"
                }
                _ => "it is not what `retryd export` writes",
            };
            return Err(cannot(std::io::Error::other(cause)));
        }
        let request =
            Request::Import(Upload { offset, data: Bytes(data), done: Some(len < PIECE), renumber: Some(*renumber) });
        if len < PIECE {
            break client.call(&request)?;
        }
        client.call::<Done>(&request)?;
        offset += len;
    };
    let moved =
        if imported.offset > 0 { format!(", with {} added to each id", imported.offset) } else { String::new() };
    Ok(if format.json {
        print::json(&imported)
    } else {
        print::line(format_args!("imported {}{moved}", count(imported.count, "job")))
    }?)
}

fn copy(client: &mut Client, request: fn(Download) -> Request, mut write: impl FnMut(&[u8]) -> Result) -> Result<u64> {
    let mut offset = 0;
    loop {
        let Chunk { data, size, damaged } = client.call(&request(Download { offset: Some(offset) }))?;
        for id in damaged {
            print::note(&format!("job {id} is damaged, so the export has only its id"));
        }
        write(&data.0)?;
        offset += data.0.len() as u64;
        if offset >= size {
            return Ok(size);
        }
    }
}

/// The file gets its name only once it is whole and on disk, so an older one is never half replaced.
pub fn download(Args { file, format }: &Args, context: &Context, request: fn(Download) -> Request) -> Result {
    if file == "-" && format.json {
        return Err(Failure::usage("--json has no effect when the file goes to stdout; remove it"));
    }
    let mut client = context.client()?;
    if file == "-" {
        return copy(&mut client, request, |data| Ok(std::io::stdout().write_all(data)?)).map(drop);
    }
    let cannot = Failure::at("write", file);
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if file.symlink_metadata().is_ok_and(|old| !old.is_file()) {
        return Err(cannot(std::io::Error::other("it is not a plain file")));
    }
    if file.file_name().is_some_and(|name| name == "retryd.db")
        && std::fs::File::open(folder).is_ok_and(|folder| folder.try_lock().is_err())
    {
        return Err(cannot(std::io::Error::other("it is the store of a running daemon")));
    }
    let (out, draft) = tempfile::NamedTempFile::new_in(folder).map_err(&cannot)?.into_parts();
    let mut out = PacedFile::new(out);
    let bytes = copy(&mut client, request, |data| out.write_all(data).map_err(&cannot))?;
    out.file.sync_all().map_err(&cannot)?;
    draft.persist(file).map_err(|failed| cannot(failed.error))?;
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(&cannot)?;
    let text = format!("wrote {} to {}", bytesize::ByteSize(bytes), file.display());
    Ok(if format.json {
        print::json(&json!({"file": file.to_string_lossy(), "bytes": bytes}))
    } else {
        print::line(paint(PLAIN, text))
    }?)
}
