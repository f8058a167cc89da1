//! The file of `-o`, which takes the place of stdout.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek};
use std::path::PathBuf;

use crate::cli::{Failure, Result};

pub struct OutputFile {
    file: File,
    path: PathBuf,
    is_new: bool,
}

impl OutputFile {
    /// The file is opened before any call is made, so that a wrong path is found in time. It keeps what it has until a
    /// body is written over that.
    pub fn replace_stdout(path: PathBuf) -> Result<Self> {
        let is_new = path.symlink_metadata().is_err();
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(Failure::at("write", &path))?;
        rustix::stdio::dup2_stdout(&file).map_err(io::Error::from).map_err(Failure::at("write", &path))?;
        Ok(Self { file, path, is_new })
    }

    /// Cuts off what is left of the old content. After a failure with no body, the path is left as it was found.
    pub fn finish(&self, has_succeeded: bool) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return Ok(());
        }
        match (&self.file).stream_position()? {
            0 if !has_succeeded && self.is_new => fs::remove_file(&self.path),
            0 if !has_succeeded => Ok(()),
            written => self.file.set_len(written),
        }
    }
}
