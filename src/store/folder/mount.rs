//! Whether a folder is on a file system that other machines can write to.
//!
//! The lock on the state folder and SQLite's shared memory hold only within one kernel. So two daemons could start on
//! such a folder, and each would overwrite jobs that the other has acknowledged.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The kernel's file systems for a network, a shared disk, or the host of a virtual machine.
const SHARED: [&str; 21] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "coda", "gfs2", "gpfs", "lustre", "ncpfs", "nfs", "nfs4", "ocfs2", "panfs",
    "prl_fs", "pvfs2", "smb3", "smbfs", "vboxsf", "virtiofs", "wekafs",
];
/// Most FUSE file systems are remote and many give no name, so only these count as local.
const LOCAL_FUSE: [&str; 10] =
    ["bindfs", "cryfs", "encfs", "ext4", "fuse-overlayfs", "gocryptfs", "mergerfs", "shfs", "unionfs", "zfs"];

/// `kind` is the type of a file system, as `/proc/self/mountinfo` has it.
fn is_network(kind: &str) -> bool {
    match kind.split_once('.') {
        Some(("fuse", name)) => !LOCAL_FUSE.contains(&name),
        _ => kind == "fuse" || SHARED.contains(&kind),
    }
}

fn kind_in<'a>(mountinfo: &'a str, mount_id: &str) -> Option<&'a str> {
    let line = mountinfo.lines().find(|line| line.split(' ').next() == Some(mount_id))?;
    line.split_once(" - ")?.1.split(' ').next()
}

/// The type of the file system that has this folder, or will have it once it is made.
fn kind_of(path: &Path) -> Option<String> {
    let folder = std::path::absolute(path).ok()?.ancestors().find(|folder| folder.is_dir()).map(File::open)?.ok()?;
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", folder.as_raw_fd())).ok()?;
    let mount_id = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mountinfo = fs::read("/proc/self/mountinfo").ok()?;
    kind_in(&String::from_utf8_lossy(&mountinfo), mount_id).map(str::to_owned)
}

/// A folder whose file system cannot be told passes.
pub fn check_local(path: &Path) -> io::Result<()> {
    let Some(kind) = kind_of(path).filter(|kind| is_network(kind)) else { return Ok(()) };
    Err(io::Error::other(format!(
        "it is on a network mount ({kind}), where a daemon on another machine could use it too, and jobs would be lost; \
         name a folder on a local disk, or set store.allow_network_mount = true if no other machine ever uses it"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_systems_are_classed_by_their_type() {
        for kind in ["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "fuse", "fuse.sshfs", "fuse.glusterfs", "fuse.new"] {
            assert!(is_network(kind), "{kind}");
        }
        for kind in ["ext4", "xfs", "btrfs", "zfs", "tmpfs", "overlay", "fuseblk", "fuse.fuse-overlayfs", "nfsd"] {
            assert!(!is_network(kind), "{kind}");
        }
    }

    #[test]
    fn the_type_is_that_of_the_folders_own_mount() {
        let mounts = "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n2 21 0:5 / /a\\040-\\040b rw - nfs4 nas:/b rw\n";
        assert_eq!(["21", "2", "1"].map(|id| kind_in(mounts, id)), [Some("ext4"), Some("nfs4"), None]);
        assert_eq!(kind_of(Path::new("/proc/not/made/yet")).as_deref(), Some("proc"));
    }
}
