//! One entry of a folder as it is, with no link followed.

use std::{
    ffi::OsString,
    fs::{self, File, Metadata, OpenOptions, Permissions},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::{
        ffi::OsStringExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::fs::OFlags;

/// The longest tick of a kernel's clock for files, with room to spare.
pub const TICK: Duration = Duration::from_millis(20);
/// The tick of a file system that keeps whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

pub fn mode(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o7777
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn entry_inode(entry: &std::fs::DirEntry) -> u64 {
    std::os::unix::fs::DirEntryExt::ino(entry)
}

pub fn inode(metadata: &Metadata) -> u64 {
    metadata.ino()
}

/// How many names the file has.
pub fn names(metadata: &Metadata) -> u64 {
    metadata.nlink()
}

/// A number that changes whenever the file does, once it [`is_settled`].
pub fn stamp(metadata: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    (metadata.ino(), metadata.len(), metadata.mode()).hash(&mut hasher);
    [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()].hash(&mut hasher);
    hasher.finish()
}

/// Whether its last change is so long ago that another would get a later time.
pub fn is_settled(metadata: &Metadata) -> bool {
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let tick = if metadata.ctime_nsec() == 0 { COARSE_TICK } else { TICK };
    SystemTime::UNIX_EPOCH + changed + tick < SystemTime::now()
}

/// Opens for reading what was a regular file a moment ago. It neither follows a link nor waits for a pipe.
pub fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOFOLLOW).bits() as i32).open(path)
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

/// The inverse of `as_encoded_bytes`.
pub fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// Renames, unless something is at `to`.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    use rustix::{
        fs::{CWD, RenameFlags, renameat_with},
        io::Errno,
    };
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Not every file system can do both in one step.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if to.symlink_metadata().is_err() => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

/// Gives `new` the owner and the extended attributes of the file that it is to replace.
pub fn inherit(old: &Path, new: &File) -> io::Result<()> {
    let old = open(old)?;
    crate::file::copy_attributes(&old, &old.metadata()?, new)
}
