//! A session's large payloads, each in a file named by its hash.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cinnabar_os::file;
use cinnabar_session::BlobId;

pub struct Blobs {
    session: PathBuf,
}

impl Blobs {
    pub fn of(session: &Path) -> Self {
        Self { session: session.to_owned() }
    }

    pub fn put(&self, bytes: &[u8]) -> io::Result<BlobId> {
        let blob = BlobId::of(bytes);
        file::create_private_dir(&self.folder())?;
        file::put_private(&self.folder().join(blob.to_string()), bytes)?;
        file::sync_dir(&self.session)?;
        Ok(blob)
    }

    pub fn get(&self, blob: &BlobId) -> io::Result<Option<Vec<u8>>> {
        let bytes = file::absent_is_none(fs::read(self.folder().join(blob.to_string())))?;
        Ok(bytes.filter(|bytes| BlobId::of(bytes) == *blob))
    }

    fn folder(&self) -> PathBuf {
        self.session.join("blobs")
    }
}
