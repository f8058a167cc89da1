//! The state folder: private, held by one daemon, and with some room set aside.

mod mount;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FallocateFlags;
use rustix::process::{Resource, geteuid, getrlimit};

const RESERVE: u64 = 16 << 20;
const STICKY: u32 = 0o1000;

pub struct Folder {
    path: PathBuf,
    /// The folder itself, locked.
    handle: File,
}

pub(super) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub(super) fn room(volume: &rustix::fs::StatVfs) -> u64 {
    // Root may also use the blocks that the file system holds back.
    (if geteuid().is_root() { volume.f_bfree } else { volume.f_bavail }).saturating_mul(volume.f_frsize)
}

impl Folder {
    /// Like [`claim`](Self::claim), but first refuses a folder on a network mount.
    pub fn claim_local(path: &Path) -> io::Result<Self> {
        mount::check_local(path)?;
        Self::claim(path)
    }

    pub fn claim(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).filter_map(Path::parent).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        missing.into_iter().try_for_each(|parent| File::open(parent)?.sync_all())?;
        let handle = File::open(&path)?;
        let metadata = handle.metadata()?;
        if metadata.uid() != geteuid().as_raw() || metadata.mode() & STICKY != 0 {
            return Err(io::Error::other("it belongs to another user, or is shared; name a folder of this user's own"));
        }
        // A daemon that was killed a moment ago holds the lock until its last thread is gone.
        for patience in (0..100).rev() {
            match handle.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if patience > 0 => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other(
                        "another daemon is already running on it; stop that one, or name another folder",
                    ));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        if metadata.mode() & 0o777 != 0o700 {
            handle.set_permissions(Permissions::from_mode(0o700))?;
        }
        Ok(Self { path, handle })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    /// Sets room aside, if there is that much and as much again to work in.
    pub(super) fn fill_reserve(&self) -> io::Result<()> {
        let volume = rustix::fs::fstatvfs(&self.handle)?;
        let largest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let size = RESERVE.min(volume.f_blocks.saturating_mul(volume.f_frsize) / 16).min(largest / 2);
        let file = private().open(self.path.join("reserve"))?;
        if file.metadata()?.len() >= size {
            return Ok(());
        }
        if room(&volume) < size * 2 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let filled = match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size) {
            Err(rustix::io::Errno::OPNOTSUPP) => {
                io::copy(&mut io::Read::take(io::repeat(1), size), &mut &file).map(drop)
            }
            other => other.map_err(io::Error::from),
        };
        filled.inspect_err(|_| self.free_reserve())
    }

    /// Even opening the database takes a little room.
    pub(super) fn free_reserve_if_full(&self) {
        if rustix::fs::fstatvfs(&self.handle).is_ok_and(|volume| room(&volume) < 256 << 10) {
            self.free_reserve();
        }
    }

    pub(super) fn free_reserve(&self) {
        drop(fs::remove_file(self.path.join("reserve")));
    }
}
