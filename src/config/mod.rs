//! From TOML files to checked settings.

mod access;
mod api;
mod connection_string;
mod http;
mod passfile;
mod places;
mod postgres;
mod postgres_tls;
mod secrets;
mod sections;
mod shell_syntax;
mod source;
mod tls;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::backoff::{Backoffs, Catalog};
use crate::job::{DEFAULT, KeyHash};
use crate::policy::GivesUp;
use crate::problem::{Code, Problem, explain};
use crate::rules::{Added, Definitions, Rules, RulesSpec, SharedEnv, Table};
use crate::time::Span;
use sections::Sections;
use source::Source;

pub use access::Access;
pub use api::Api;
pub use http::{Http, TargetTls};
pub use places::{ConfigFile, Places, SERVICE_USER, SYSTEM_SOCKET};
pub use postgres::{Postgres, Server};
pub use postgres_tls::Tls;
pub use secrets::SecretFiles;
pub use sections::{Bounds, Retention, certificates};
pub use tls::{Verifier, provider};

const GRACE: Span = Span::from_secs(30);

/// A config that cannot be used. The text names the file, the line, the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

#[derive(Clone)]
pub struct Config {
    pub rules: Arc<Rules>,
    /// How long running attempts get to finish when the daemon stops.
    pub grace: Span,
    pub retention: Retention,
    pub bounds: Bounds,
    pub http: Http,
    /// With none, the HTTP API is off.
    pub api: Option<Api>,
    pub secrets: SecretFiles,
    pub access: Access,
    /// With none, the store is SQLite.
    pub postgres: Option<Postgres>,
    /// Whether the state folder may be on a network mount.
    pub allows_network_mount: bool,
    /// A hash of the sections that should be the same on all nodes of a cluster.
    pub digest: String,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// The warnings about shell syntax that no shell will read.
    pub shell_warnings: Vec<String>,
    /// With none, no file was looked for.
    pub origin: Option<Arc<Origin>>,
}

/// Where a config came from, and what it said then.
pub struct Origin {
    file: ConfigFile,
    backoffs: Backoffs,
    contents: Table,
}

impl Origin {
    /// Says so if the files are now bad, or say something else. Comments and layout do not count.
    pub fn trouble(&self) -> Option<String> {
        let contents = read_sources(&self.file).and_then(|(_, sources)| source::merge(&sources));
        if contents.is_ok_and(|contents| contents == self.contents) {
            return None;
        }
        Some(match Config::load(&self.file, &self.backoffs) {
            Ok(_) => "the config on disk differs from the one that runs; `retryd reload` takes it up".to_owned(),
            Err(error) => format!("the config on disk is bad, so a reload or a restart would fail: {error}"),
        })
    }
}

/// The file's folder, and the file with `conf.d/*.toml` beside it.
fn read_sources(file: &ConfigFile) -> Result<(PathBuf, Vec<Source>), ConfigError> {
    let path =
        std::path::absolute(&file.path).map_err(|error| ConfigError(format!("{}: {error}", file.path.display())))?;
    let folder = path.parent().unwrap_or(Path::new("/"));
    let mut sources = Vec::new();
    if file.named || path.symlink_metadata().is_ok() || path.try_exists().is_err() {
        sources.push(Source::read(&path)?);
    }
    for path in source::drop_ins(&folder.join("conf.d"))? {
        sources.push(Source::read(&path)?);
    }
    Ok((folder.to_owned(), sources))
}

impl Config {
    /// Reads the file and `conf.d/*.toml` beside it, with the scripts and secrets that they name.
    pub fn load(file: &ConfigFile, backoffs: &Backoffs) -> Result<Self, ConfigError> {
        let (folder, sources) = read_sources(file)?;
        let beside = sources.iter().filter_map(|source| source.path.parent());
        let mut folders: Vec<PathBuf> = std::iter::once(&*folder).chain(beside).map(Path::to_owned).collect();
        folders.dedup();
        folders.extend(places::data_folders());
        let contents = source::merge(&sources)?;
        let config = Self::from_sources(&sources, contents.clone(), Catalog::new(backoffs.clone(), folders))?;
        let origin = Origin { file: file.clone(), backoffs: backoffs.clone(), contents };
        Ok(Self { origin: Some(Arc::new(origin)), ..config })
    }

    /// The settings that hold with no file at all.
    pub fn built_in(backoffs: &Backoffs) -> Result<Self, ConfigError> {
        Self::from_sources(&[], Table::new(), Catalog::new(backoffs.clone(), places::data_folders()))
    }

    /// Reads `text` as if it were the only file.
    #[cfg(test)]
    pub fn from_text(text: &str) -> Result<Self, ConfigError> {
        let sources = [Source { path: "retryd.toml".into(), text: text.to_owned() }];
        Self::from_sources(&sources, source::merge(&sources)?, Catalog::default())
    }

    fn from_sources(sources: &[Source], merged: Table, catalog: Catalog) -> Result<Self, ConfigError> {
        let config =
            Self::check(Value::Object(merged), catalog).map_err(|problem| source::locate(sources, &problem))?;
        Ok(Self { files: sources.iter().map(|source| source.path.clone()).collect(), ..config })
    }

    fn check(merged: Value, catalog: Catalog) -> Result<Self, Problem> {
        let shared =
            ["policy", "queue", "target", "template", "schedule", "limits", "env"].map(|section| &merged[section]);
        let shared = serde_json::json!([shared, merged["store"]["keep_succeeded"], merged["store"]["keep_failed"]]);
        let shell_warnings = shell_syntax::warnings(&merged);
        let sections: Sections = explain(Code::Invalid, merged)?;
        sections.check_targets()?;
        let slots = sections.workers.slots()?;
        let bounds = Bounds::check(&sections.limits).map_err(|problem| problem.under("limits"))?;
        let http = Http::load(sections.http, &sections.target, bounds.total_output)?;
        let secrets = SecretFiles::load(sections.secret, sections.signing)?;
        let postgres = sections.store.postgres().map_err(|problem| problem.under("store"))?;
        let access = Access::load(sections.access, sections.role)?;
        let digest = KeyHash::of(&[serde_json::json!([shared, access.roles()]).to_string().as_bytes()]).to_string();
        let rules = RulesSpec {
            roles: access.roles(),
            is_cluster: postgres.is_some(),
            named: Definitions {
                policy: sections.policy,
                queue: sections.queue.into_iter().collect(),
                template: sections.template,
                added: Arc::default(),
            },
            target: sections.target,
            schedule: sections.schedule,
            signing: secrets.names().cloned().collect(),
            env: SharedEnv::new(sections.env)?,
            slots,
        };
        Ok(Self {
            rules: Arc::new(Rules::new(rules, catalog)?),
            grace: sections.workers.grace.unwrap_or(GRACE),
            allows_network_mount: sections.store.allow_network_mount.unwrap_or(false),
            retention: sections.store.into(),
            bounds,
            http,
            api: Api::load(&sections.api).map_err(|problem| problem.under("api"))?,
            secrets,
            access,
            postgres,
            digest,
            files: Vec::new(),
            shell_warnings,
            origin: None,
        })
    }

    /// Keeps what `earlier` defined and this config does not, for the jobs that still name it.
    pub fn remembering(self, earlier: &Definitions) -> Self {
        Self { rules: Arc::new(Arc::unwrap_or_clone(self.rules).remembering(earlier)), ..self }
    }

    /// Lays the queues and schedules that requests have defined over it, unless it has these very ones.
    pub fn with_added(self, added: &Arc<Added>) -> Self {
        if self.rules.added() == added {
            return self;
        }
        Self { rules: Arc::new(Arc::unwrap_or_clone(self.rules).with_added(Arc::clone(added))), ..self }
    }

    /// Warnings about settings that are valid, but are probably mistakes.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.secrets.warnings().chain(self.rules.unusable().iter().cloned()).collect();
        warnings.extend_from_slice(&self.shell_warnings);
        warnings.extend_from_slice(self.access.warnings());
        warnings.extend(self.rules.role_warnings());
        for name in self.rules.current().policy.keys() {
            let Ok(preview) = self.rules.named_policy(name).map(|policy| policy.preview(Some(3))) else { continue };
            if preview.gives_up == GivesUp::Never {
                let whose = if name == DEFAULT { ", so neither does a job that names none" } else { "" };
                warnings.push(format!(
                    "policy '{name}' never gives up{whose}; to limit it, set max_attempts or max_total_wait"
                ));
            }
            warnings.extend(
                preview.steps.into_iter().find_map(|step| step.note).map(|note| format!("policy '{name}': {note}")),
            );
        }
        for (name, _) in self.rules.schedules.iter().filter(|(_, schedule)| schedule.may_move_with_the_lead()) {
            warnings.push(format!(
                "schedule '{name}' can move with the lead, since this node's time zone has no name; give it a timezone"
            ));
        }
        warnings
    }
}

#[cfg(test)]
mod tests;
