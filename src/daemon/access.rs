//! Who may do what. Whoever may submit a command can run code as the daemon's user.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::config::Config;
use crate::job::JobSpec;
use crate::problem::{Code, Problem};
use crate::protocol::Request;
use crate::rules::{Peer, Rules};

/// All that a stranger may give of a job.
const STRANGERS_KEYS: [&str; 6] = ["template", "params", "name", "delay", "at", "unique"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Admin,
    /// Someone who may only use templates, and sees only their own jobs.
    Stranger(u32),
}

impl Role {
    pub fn of(peer: &Peer, config: &Config) -> Self {
        if peer.uid == 0 || peer.uid == rustix::process::geteuid().as_raw() || config.admins.include(peer) {
            Self::Admin
        } else {
            Self::Stranger(peer.uid)
        }
    }

    /// The user whose jobs alone this role sees.
    pub fn owner(self) -> Option<u32> {
        match self {
            Self::Admin => None,
            Self::Stranger(uid) => Some(uid),
        }
    }

    pub fn sees(self, owner: Option<u32>) -> bool {
        self == Self::Admin || self.owner() == owner
    }

    pub fn check(self, request: &Request) -> Result<(), Problem> {
        use Request::{Cancel, List, Logs, Show, Submit, Wait};
        match (self, request) {
            (Self::Admin, _) | (_, Submit(_) | Show(_) | Wait(_) | List(_) | Logs(_) | Cancel(_)) => Ok(()),
            (Self::Stranger(uid), _) => {
                Err(forbidden(format!("'{}' is for admins, and user {uid} is not in access.admins", request.name())))
            }
        }
    }
}

fn forbidden(message: String) -> Problem {
    Problem::new(Code::Forbidden, message)
}

pub fn check_strangers_job(job: &JobSpec, peer: &Peer, rules: &Rules) -> Result<(), Problem> {
    let uid = peer.uid;
    let Some(name) = &job.template else {
        return Err(forbidden(format!(
            "user {uid} is not in access.admins, and so may submit only the templates that allow them"
        )));
    };
    // The same answer whether or not the template exists, so that nobody can list them.
    let template = rules.template(name).ok().filter(|template| template.allow.include(peer));
    let template = template
        .ok_or_else(|| forbidden(format!("no template '{}' allows user {uid}", crate::text::shorten(name, 64))))?;
    match job.given().find(|key| !STRANGERS_KEYS.contains(key) || (*key == "unique" && template.has_unique())) {
        Some("unique") => Err(forbidden(format!("template '{name}' sets unique itself")).under("unique")),
        Some(key) => {
            Err(forbidden(format!("only admins may give {key}; others may give params, name, delay, at and unique"))
                .under(key))
        }
        None => job.name.as_ref().map_or(Ok(()), |label| template.check_name(label, rules)),
    }
}

/// The credentials that the peer had when it connected.
pub fn peer_of(socket: impl AsFd) -> io::Result<Peer> {
    let credentials = rustix::net::sockopt::socket_peercred(&socket)?;
    let mut groups: Vec<libc::gid_t> = vec![0; 64];
    loop {
        let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: the buffer is valid for `bytes` bytes, and the kernel writes no more than that.
        let status = unsafe {
            libc::getsockopt(
                socket.as_fd().as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &raw mut bytes,
            )
        };
        let error = io::Error::last_os_error();
        groups.resize(bytes as usize / size_of::<libc::gid_t>(), 0);
        match (status, error.raw_os_error()) {
            (0, _) => break,
            (_, Some(libc::ERANGE)) => {}
            _ => return Err(error),
        }
    }
    groups.push(credentials.gid.as_raw());
    Ok(Peer { uid: credentials.uid.as_raw(), groups })
}
