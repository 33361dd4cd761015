//! One of the user's files as the file tools see it: its text, apart from the mark that says how it is encoded.

use std::{
    fs,
    io::{self, ErrorKind},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail, ensure};
use cinnabar_os::{file, path};
use cinnabar_session::{Effect, Secrets, Sight, text};
use image::ImageFormat;
use tokio::runtime::Handle;

use super::read::{LINE_BYTES, LINE_CUT};
use crate::View;

/// A larger file is read as a stream, and cannot be edited.
pub const MAX_BYTES: u64 = 64 * 1024 * 1024;

const UTF8: &[u8] = b"\xef\xbb\xbf";
const UTF16_LE: &[u8] = b"\xff\xfe";
const UTF16_BE: &[u8] = b"\xfe\xff";

pub struct UserFile {
    /// With every link followed, so that saving never replaces one.
    path: PathBuf,
    mark: &'static [u8],
    /// UTF-8 if the file is UTF-16, and otherwise the file's own bytes, valid or not.
    pub body: Vec<u8>,
    digest: String,
    exists: bool,
    /// The first line that the model has not been shown, if there is one.
    pub first_unread: Option<usize>,
}

impl UserFile {
    pub fn new(path: &Path, mut bytes: Vec<u8>) -> Self {
        let digest = text::digest(&bytes);
        let mark = [UTF8, UTF16_LE, UTF16_BE].into_iter().find(|mark| bytes.starts_with(mark)).unwrap_or_default();
        if mark.len() == 2 {
            let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
            // Text that would not survive the way back stays as bytes.
            let (mark, body) =
                if malformed { (&[][..], bytes.clone()) } else { (mark, text.into_owned().into_bytes()) };
            return Self { path: path::resolve(path), mark, body, digest, exists: true, first_unread: None };
        }
        bytes.drain(..mark.len());
        Self { path: path::resolve(path), mark, body: bytes, digest, exists: true, first_unread: None }
    }

    /// A file that saving will create.
    pub fn absent(path: &Path) -> Self {
        Self { exists: false, ..Self::new(path, Vec::new()) }
    }

    /// Opens a file that is about to change, if the model knows it as it is. `None` if there is no such file.
    pub fn for_change(path: &Path, view: &View) -> Result<Option<Self>> {
        let bytes = file::absent_is_none(from_editor(path, view).unwrap_or_else(|| file::read(path, MAX_BYTES)))
            .map_err(|error| unreadable(path, &error, view))?;
        let Some(opened) = bytes.map(|bytes| Self::new(path, bytes)) else { return Ok(None) };
        let name = view.show(path);
        match view.seen.get(&*opened.path.to_string_lossy()) {
            Some(sight) if sight.digest == opened.digest => {
                Ok(Some(Self { first_unread: sight.unread.first().map(|lines| lines.start), ..opened }))
            }
            Some(_) => bail!("{name} has changed since you read it. Read it again, then redo the change."),
            None => bail!(
                "{name} exists and you have not read it. Read it first; for an Edit, the lines around the change will do."
            ),
        }
    }

    pub fn seen(&self, unread: impl IntoIterator<Item = Range<usize>>) -> Effect {
        saw(&self.path, self.digest.clone(), unread)
    }

    /// The bytes that the file would have with `body` for its text.
    pub fn encode(&self, body: &[u8], view: &View) -> Result<Vec<u8>> {
        // Read shows stand-ins for some things, and writing one back would destroy what it stands for.
        let stand_ins = [
            (Secrets::MASK, view.context.secrets.are_in(&self.body)),
            (LINE_CUT, self.body.split(|&byte| byte == b'\n').any(|line| line.len() > LINE_BYTES)),
            ("\u{fffd}", str::from_utf8(&self.body).is_err()),
        ];
        for (stand_in, _) in stand_ins.into_iter().filter(|(_, was_shown)| *was_shown) {
            let count = |bytes| memchr::memmem::find_iter(bytes, stand_in).count();
            ensure!(
                count(body) <= count(&self.body),
                "Not written: `{stand_in}` stands for something that Read could not show, and would replace it. Use Edit on the text around it."
            );
        }
        let mut bytes = self.mark.to_vec();
        match self.mark {
            UTF16_LE => bytes.extend(String::from_utf8_lossy(body).encode_utf16().flat_map(u16::to_le_bytes)),
            UTF16_BE => bytes.extend(String::from_utf8_lossy(body).encode_utf16().flat_map(u16::to_be_bytes)),
            mark => bytes.extend_from_slice(body.strip_prefix(mark).unwrap_or(body)),
        }
        Ok(bytes)
    }

    pub fn save(self, bytes: &[u8], view: &View) -> Result<Effect> {
        let to_disk = if self.exists { file::rewrite } else { file::create };
        let saved = to_editor(&self.path, bytes, view).unwrap_or_else(|| to_disk(&self.path, bytes));
        saved.map_err(|error| unwritable(&self.path, &error, view))?;
        // An edit moves lines, so it is no longer known which have been read.
        Ok(saw(&self.path, text::digest(bytes), self.first_unread.map(|_| 1..usize::MAX)))
    }
}

/// The text that the host's editor has for a file, if it serves files. An image is always read from the disk.
pub fn from_editor(path: &Path, view: &View) -> Option<io::Result<Vec<u8>>> {
    let editor =
        view.context.editor.as_ref().filter(|editor| editor.reads_files() && ImageFormat::from_path(path).is_err())?;
    let read = Handle::current().block_on(view.cancel.run_until_cancelled(editor.read(&path::resolve(path))));
    // A host has no one way to say that there is no such file.
    let kind = if path.exists() { ErrorKind::Other } else { ErrorKind::NotFound };
    Some(
        read.unwrap_or_else(|| Err(anyhow!("interrupted")))
            .map(String::into_bytes)
            .map_err(|error| io::Error::new(kind, error)),
    )
}

fn to_editor(path: &Path, bytes: &[u8], view: &View) -> Option<io::Result<()>> {
    let editor = view.context.editor.as_ref().filter(|editor| editor.writes_files())?;
    let text = str::from_utf8(bytes).map_err(|_| io::Error::other("the host's editor takes only UTF-8 text"));
    Some(text.and_then(|text| Handle::current().block_on(editor.write(path, text)).map_err(io::Error::other)))
}

fn saw(path: &Path, digest: String, unread: impl IntoIterator<Item = Range<usize>>) -> Effect {
    let unread = unread.into_iter().filter(|lines| !lines.is_empty()).collect();
    Effect::Saw { path: path.to_string_lossy().into_owned(), sight: Sight { digest, unread } }
}

fn unwritable(path: &Path, error: &io::Error, view: &View) -> anyhow::Error {
    anyhow!("Cannot write {}: {error}. Nothing has changed. Mend the cause, or tell the user.", view.show(path))
}

pub fn unreadable(path: &Path, error: &io::Error, view: &View) -> anyhow::Error {
    let name = view.show(path);
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            let entries = fs::read_dir(path.parent().unwrap_or(path)).into_iter().flatten().flatten().take(10_000);
            let siblings: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            let typed = path.file_name().unwrap_or_default().to_string_lossy();
            let mut hint = text::did_you_mean(&typed, siblings.iter().map(String::as_str));
            if hint.is_empty() {
                hint = "; search for it by name.".to_owned();
            }
            anyhow!("{name} does not exist (the current folder is {}){hint}", view.folder.display())
        }
        ErrorKind::IsADirectory => anyhow!("{name} is a folder. List it, then name a file in it."),
        _ => anyhow!("Cannot read {name}: {error}. If you need it, try a shell command."),
    }
}
