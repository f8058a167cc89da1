//! `retryd service`.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process;

use nix::unistd::{User, geteuid};

use super::print::{self, PLAIN, paint};
use super::{Context, Failure, Result};
use crate::config::{Config, ConfigFile, Places, SERVICE_USER, SYSTEM_SOCKET};
use crate::store::Db;

const UNITS: [&str; 2] = ["retryd.socket", "retryd.service"];
const FOR_SYSTEM: [&str; 2] =
    [include_str!("../../systemd/retryd.socket"), include_str!("../../systemd/retryd.service")];
const FOR_USER: [&str; 2] =
    [include_str!("../../systemd/user/retryd.socket"), include_str!("../../systemd/user/retryd.service")];
const SYSUSERS: (&str, &str) = ("/etc/sysusers.d/retryd.conf", include_str!("../../systemd/retryd.sysusers"));
/// Where the shipped units expect the binary.
const PACKAGED: &str = "/usr/bin/retryd";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the units for this binary, and enable them; with --system, for the whole machine
    Install,
    /// Stop the daemon and remove its units; jobs and config stay
    Uninstall,
}

struct Manager {
    system: bool,
    folder: PathBuf,
}

fn call(command: &mut process::Command) -> Result {
    let name = format!(
        "{} {}",
        command.get_program().display(),
        command.get_args().map(|arg| arg.to_string_lossy()).collect::<Vec<_>>().join(" ")
    );
    let output = command.output().map_err(|error| {
        Failure::Refused(format!("cannot run `{name}`: {error}; without systemd, run `retryd serve`"))
    })?;
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| Failure::Refused(format!("`{name}` failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

impl Manager {
    fn ask(&self, args: &[&str]) -> Result {
        call(process::Command::new("systemctl").args((!self.system).then_some("--user")).args(args))
    }
}

/// A path as one word of a unit's command line.
fn word(path: &Path) -> Result<String> {
    let text = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    let text = text.filter(|text| !text.contains(|c: char| c.is_control() || "\"'\\$".contains(c)));
    let text = text.ok_or_else(|| {
        Failure::Refused(format!(
            "systemd cannot take the path {}; use one without quotes, backslashes and $",
            path.display()
        ))
    })?;
    Ok(text.replace('%', "%%"))
}

pub fn run(command: &Command, context: &Context) -> Result {
    let system = context.flags.system;
    if system && !geteuid().is_root() {
        return Err(Failure::Refused(
            "only root can change the system service; use sudo, or leave out --system".to_owned(),
        ));
    }
    let folder = if system {
        "/etc/systemd/system".into()
    } else {
        Places::user()?.config.ancestors().nth(2).unwrap_or(Path::new("/")).join("systemd/user")
    };
    let manager = Manager { system, folder };
    match command {
        Command::Install => install(&manager, context),
        Command::Uninstall => uninstall(&manager, context),
    }
}

/// The texts of [`UNITS`], for this binary and the places that were named.
fn units(context: &Context, places: &Places, binary: &Path) -> Result<[String; 2]> {
    let flags = &context.flags;
    let [mut socket, mut service] = if flags.system { FOR_SYSTEM } else { FOR_USER }.map(str::to_owned);
    // systemd does not see what a shell's profile exports, and would start on an empty store.
    let is_moved = !flags.system && std::env::var_os("XDG_STATE_HOME").is_some();
    let mut serve = format!("{PACKAGED} serve");
    for (name, path, is_named) in [
        ("config", &places.config, flags.config.is_some()),
        ("state-dir", &places.state_dir, flags.state_dir.is_some() || is_moved),
    ] {
        if is_named {
            serve += &format!(" --{name} \"{}\"", word(path)?);
        }
    }
    service = service.replace(&format!("{PACKAGED} serve"), &serve);
    if let Some(path) = flags.socket.as_deref().map(word).transpose()? {
        let default = if flags.system { SYSTEM_SOCKET } else { "%t/retryd/retryd.sock" };
        socket = socket.replace(default, &path);
        service = service.replace(&format!("--socket {default}"), &format!("--socket \"{path}\""));
    }
    Ok([socket, service.replace(&format!("={PACKAGED} "), &format!("=\"{}\" ", word(binary)?))])
}

fn check_open_to_all(binary: &Path) -> Result {
    let Some(closed) = binary.ancestors().find(|path| path.metadata().is_ok_and(|file| file.mode() & 0o001 == 0))
    else {
        return Ok(());
    };
    let fix = format!("copy it with `install {} /usr/local/bin/`, and run that one", binary.display());
    Err(Failure::Refused(format!(
        "the user {SERVICE_USER} cannot run this binary, since {} is closed to others; {fix}",
        closed.display()
    )))
}

fn install(manager: &Manager, context: &Context) -> Result {
    let places = context.own_places()?;
    let binary = std::env::current_exe()?;
    let file = ConfigFile { path: places.config.clone(), named: context.flags.config.is_some() };
    let config = Config::load(&file, &context.backoffs)?;
    let texts = units(context, &places, &binary)?;
    let paths = UNITS.map(|name| manager.folder.join(name));
    if manager.system {
        check_open_to_all(&binary)?;
    }
    if let Some(link) = paths.iter().find(|path| path.is_symlink()) {
        return Err(Failure::Refused(format!("{} is masked, or a link to another file; remove it", link.display())));
    }
    // This comes first, so that nothing is written where there is no systemd to read it.
    manager.ask(&["daemon-reload"])?;
    let was_active = manager.ask(&["is-active", "--quiet", UNITS[0]]).is_ok();
    if !was_active && UnixStream::connect(&places.socket).is_ok() {
        return Err(Failure::Refused(format!(
            "a daemon that was started by hand is listening on {}; stop it first",
            places.socket.display()
        )));
    }
    if !manager.system {
        // With this folder there, a shell that has no runtime folder is never sent to the system's daemon.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&places.state_dir);
        made.map_err(Failure::at("create", &places.state_dir))?;
    } else if !User::from_name(SERVICE_USER).is_ok_and(|user| user.is_some()) {
        write(Path::new(SYSUSERS.0), SYSUSERS.1)?;
        call(process::Command::new("systemd-sysusers").arg(SYSUSERS.0))?;
    }
    // systemd leaves a changed socket unit active, but without its socket.
    if was_active && !fs::read_to_string(&paths[0]).is_ok_and(|old| old == texts[0]) {
        manager.ask(&["stop", UNITS[0], UNITS[1]])?;
    }
    for (path, text) in paths.iter().zip(&texts) {
        write(path, text)?;
    }
    manager.ask(&["daemon-reload"])?;
    manager.ask(&["enable", UNITS[0], UNITS[1]])?;
    // This fails only for units that are not loaded, and those have no failure to forget.
    drop(manager.ask(&["reset-failed", UNITS[0], UNITS[1]]));
    manager.ask(&["start", UNITS[0]])?;
    // Stored jobs and schedules must not wait for a client. The system's daemon runs as another
    // user, so only a start shows that it can read its config and use its folder.
    let starts = manager.system || Db::file(&places.state_dir).exists() || !config.rules.schedules.is_empty();
    manager.ask(&[if starts { "restart" } else { "try-restart" }, UNITS[1]])?;
    print::line(paint(
        PLAIN,
        format_args!(
            "installed retryd.socket and retryd.service in {}; listening on {}",
            manager.folder.display(),
            places.socket.display()
        ),
    ))?;
    let user = User::from_uid(geteuid()).ok().flatten().map_or_else(|| geteuid().to_string(), |user| user.name);
    if !manager.system && !Path::new("/var/lib/systemd/linger").join(&user).exists() {
        print::note(&format!(
            "linger is off, so the daemon stops when you log out; to keep it running, run `loginctl enable-linger {user}`"
        ));
    }
    Ok(())
}

fn write(path: &Path, text: &str) -> Result {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, text))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
        .map_err(Failure::at("write", path))
}

fn uninstall(manager: &Manager, context: &Context) -> Result {
    if UNITS.iter().all(|name| !manager.folder.join(name).exists()) {
        return Ok(print::line(paint(
            PLAIN,
            format_args!("there are no retryd units in {}", manager.folder.display()),
        ))?);
    }
    manager.ask(&["disable", "--now", UNITS[0], UNITS[1]])?;
    for path in UNITS.map(|name| manager.folder.join(name)) {
        fs::remove_file(&path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
            .map_err(Failure::at("remove", &path))?;
    }
    manager.ask(&["daemon-reload"])?;
    Ok(print::line(paint(
        PLAIN,
        format_args!("removed the units; the jobs stay in {}", context.own_places()?.state_dir.display()),
    ))?)
}
