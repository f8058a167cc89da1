//! The secrets that the config names a file for. A file that cannot be read holds up only the jobs that need it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::sections::SigningSpec;
use crate::job::{SecretState, SecretStates, SecretUse, SecretValue, check_secret_name};
use crate::problem::Problem;
use crate::text;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a file")]
pub(super) struct SecretSpec {
    file: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Secret,
    /// It is only for signing, and keeps its last good keys while its file is missing or broken.
    Signing,
}

#[derive(Clone)]
struct SecretFile {
    section: Section,
    path: PathBuf,
    /// What the last read gave.
    value: Result<SecretValue, String>,
}

impl SecretFile {
    fn new(section: Section, path: PathBuf) -> Self {
        let mut file = Self { section, path, value: Err(String::new()) };
        file.read();
        file
    }

    fn try_read(&self) -> Result<SecretValue, String> {
        // Opening a named pipe would block, and a device would give another value each time.
        if !self.path.metadata().map_err(|error| error.to_string())?.is_file() {
            return Err("it is not a regular file".to_owned());
        }
        let value = SecretValue::from_file_text(&text::read_file(&self.path).map_err(|error| error.to_string())?)?;
        match self.section {
            Section::Secret => Ok(value),
            Section::Signing => value.fault(SecretUse::Signing).map_or(Ok(value), Err),
        }
    }

    fn read(&mut self) {
        let fresh = self.try_read().map_err(|cause| format!("{}: {cause}", self.path.display()));
        if fresh.is_ok() || self.value.is_err() || self.section == Section::Secret {
            self.value = fresh;
        }
    }

    fn value_for(&self, purpose: SecretUse) -> Result<SecretValue, String> {
        let value = self.value.clone()?;
        if self.section == Section::Signing && purpose != SecretUse::Signing {
            return Err("a [signing] section is only for sign; define it under [secret] instead".to_owned());
        }
        value.fault(purpose).map_or(Ok(value), Err)
    }
}

/// The `[secret.NAME]` and `[signing.NAME]` sections, which share one set of names.
#[derive(Clone, Default)]
pub struct SecretFiles(BTreeMap<String, SecretFile>);

impl SecretFiles {
    pub(super) fn load(
        secret: BTreeMap<String, SecretSpec>,
        signing: BTreeMap<String, SigningSpec>,
    ) -> Result<Self, Problem> {
        let mut files = BTreeMap::new();
        for (name, spec) in signing {
            files.insert(name, SecretFile::new(Section::Signing, spec.secret_file));
        }
        for (name, spec) in secret {
            check_secret_name(&name, &name).map_err(|problem| problem.under("secret"))?;
            if files.contains_key(&name) {
                let message = format!("[signing.{name}] defines a secret of this name too; keep one");
                return Err(Problem::invalid(&name, message).under("secret"));
            }
            files.insert(name, SecretFile::new(Section::Secret, spec.file));
        }
        Ok(Self(files))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads a secret's file now. Gives `None` if the config has no such secret.
    pub fn read(&mut self, name: &str, purpose: SecretUse) -> Option<Result<SecretValue, String>> {
        let file = self.0.get_mut(name)?;
        file.read();
        Some(file.value_for(purpose))
    }

    pub fn read_all(&mut self) {
        for file in self.0.values_mut() {
            file.read();
        }
    }

    /// How each stood when it was last read.
    pub fn states(&self) -> SecretStates {
        let state = |file: &SecretFile| SecretState::new(|purpose| file.value_for(purpose).err());
        self.0.iter().map(|(name, file)| (name.clone(), state(file))).collect()
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(name, file)| {
            Some(format!("secret '{name}' cannot be read, so its jobs wait: {}", file.value.as_ref().err()?))
        })
    }
}
