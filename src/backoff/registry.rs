//! Finds a custom backoff by its name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use super::guarded::Guarded;
use super::script::Script;
use super::{Backoff, Builtin};
use crate::problem::{Code, Problem};
use crate::text;

type Named = BTreeMap<String, Arc<dyn Backoff>>;

/// A program's own backoffs, for policies to name.
#[derive(Clone, Default)]
pub struct Backoffs(Named);

impl Backoffs {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a backoff. It hides a script of the same name, but not a built-in strategy.
    ///
    /// If a call panics, or takes more than 250 ms, the timer's doubling is used instead.
    pub fn with(mut self, name: &str, backoff: impl Backoff + 'static) -> Self {
        self.0.insert(name.to_owned(), Arc::new(Guarded::new(backoff)));
        self
    }
}

/// The registered backoffs, and the scripts that have been loaded so far.
#[derive(Default)]
pub struct Catalog {
    registered: Backoffs,
    folders: Vec<PathBuf>,
    scripts: RwLock<Named>,
}

impl Catalog {
    pub fn new(registered: Backoffs, folders: Vec<PathBuf>) -> Self {
        Self { registered, folders, scripts: RwLock::default() }
    }

    /// A custom backoff that is registered or already loaded. This reads no file.
    pub fn get(&self, name: &str) -> Option<Arc<dyn Backoff>> {
        let scripts = self.scripts.read().unwrap_or_else(PoisonError::into_inner);
        self.registered.0.get(name).or_else(|| scripts.get(name)).cloned()
    }

    pub fn has(&self, name: &str) -> bool {
        name.parse::<Builtin>().is_ok() || self.get(name).is_some()
    }

    /// Reads the script that `name` stands for, unless the backoff is registered or already loaded.
    pub fn load(&self, name: &str) -> Result<(), Problem> {
        if !self.has(name) {
            let script =
                self.read(name).map_err(|message| Problem::new(Code::UnknownBackoff, message).under("backoff"))?;
            self.keep(name, Arc::new(script));
        }
        Ok(())
    }

    /// Takes over a script from the catalog that this one replaces, unless it has its own.
    pub fn inherit(&self, name: &str, earlier: &Self) {
        if let Some(script) = earlier.get(name).filter(|_| !self.has(name)) {
            self.keep(name, script);
        }
    }

    fn keep(&self, name: &str, script: Arc<dyn Backoff>) {
        self.scripts.write().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), script);
    }

    fn read(&self, name: &str) -> Result<Script, String> {
        let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let dotted = name.rsplit_once('.').filter(|_| name.len() < 256 && name.split('.').all(is_word));
        let Some((module, function)) = dotted else {
            let known = Builtin::ALL.iter().map(|b| b.as_str()).chain(self.registered.0.keys().map(String::as_str));
            let hint = text::hint(name, known);
            return Err(format!(
                "no backoff '{}' (a script's is named file.function); {hint}",
                text::shorten(name, 64)
            ));
        };
        let file = format!("{}.rhai", module.replace('.', "/"));
        let Some(path) = self.folders.iter().map(|folder| folder.join(&file)).find(|path| path.is_file()) else {
            let folders: Vec<_> = self.folders.iter().map(|folder| folder.display().to_string()).collect();
            return Err(format!("no backoff '{name}': found no {file} in {}", folders.join(", ")));
        };
        let source = text::read_file(&path).map_err(|error| error.to_string());
        source
            .and_then(|source| Script::compile(&source, function))
            .map_err(|cause| format!("backoff '{name}': {}: {cause}", path.display()))
    }
}
