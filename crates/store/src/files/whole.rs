//! An append that no crash can cut short: a longer copy of the log takes its place.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use cinnabar_os::file;
use cinnabar_session::{
    Entry,
    store::{self, Lease},
};

use super::{
    Files,
    blobs::Blobs,
    line, locked,
    log::{self, Log},
    refuse,
};

const NEXT: &str = "session.next";

impl Files {
    pub(super) fn append_whole(&self, lease: Lease, entries: &[Entry]) -> io::Result<()> {
        let writer = self.writer(lease)?;
        let mut writer = locked(&writer);
        let fresh = store::unwritten(entries, writer.last_seq).or_else(refuse)?;
        let Some(last) = fresh.last() else { return Ok(()) };
        let folder = self.layout.session(lease.id);
        let (path, next_path, blobs) = (folder.join(log::NAME), folder.join(NEXT), Blobs::of(&folder));
        let (mut next, mut text) = (BufWriter::new(file::private().truncate(true).open(&next_path)?), Vec::new());
        io::copy(&mut File::open(&path)?, &mut next)?;
        for entry in fresh {
            text.clear();
            line::encode(&mut text, entry, &blobs)?;
            next.write_all(&text)?;
        }
        let next = next.into_inner()?;
        next.set_modified(SystemTime::now().min(UNIX_EPOCH + Duration::from_millis(last.at.max(0).unsigned_abs())))?;
        next.sync_all()?;
        fs::rename(next_path, path)?;
        (writer.log, writer.last_seq) = (Log::for_writing(&folder)?, last.seq);
        writer.unsynced.iter().chain([&folder]).try_for_each(|folder| file::sync_dir(folder))?;
        writer.unsynced.clear();
        Ok(())
    }
}
