//! Output of any length in fixed memory: its start and end for the model, and the whole in a file. Keys are masked.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use cinnabar_os::file;
use cinnabar_session::Secrets;

use crate::Context;

const HEAD_BYTES: usize = 10_000;
const TAIL_BYTES: usize = 20_000;
const FILE_BYTES: u64 = 64 * 1024 * 1024;
const GLIMPSE_LINES: usize = 5;
const GLIMPSE_LINE_BYTES: usize = 400;

/// The most that one result may hold. Tools that page stay below it.
pub const RESULT_BYTES: usize = 64_000;

pub struct Capture {
    context: Arc<Context>,
    secrets: Secrets,
    /// What may be the start of a key.
    held: Vec<u8>,
    kept: Kept,
}

#[derive(Default)]
struct Kept {
    /// The head, and then at least the tail.
    bytes: Vec<u8>,
    total: u64,
    file: Option<io::Result<(PathBuf, File)>>,
}

impl Capture {
    pub fn new(context: &Arc<Context>, secrets: Secrets) -> Self {
        Self { context: Arc::clone(context), secrets, held: Vec::new(), kept: Kept::default() }
    }

    /// Writes all the output to a file from now on, so that it can be read while it grows.
    pub fn file(&mut self) -> io::Result<&Path> {
        self.kept.spill(&self.context);
        match &self.kept.file {
            Some(Ok((path, _))) => Ok(path),
            failed => Err(io::Error::other(
                failed.iter().flat_map(|file| file.as_ref().err()).map(ToString::to_string).collect::<String>(),
            )),
        }
    }

    /// How much there has been, and its last line.
    pub fn so_far(&self) -> (u64, Option<String>) {
        let last =
            self.kept.bytes.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().filter(|line| !line.is_empty());
        (
            self.kept.total,
            last.map(|line| String::from_utf8_lossy(&line[line.len().saturating_sub(200)..]).into_owned()),
        )
    }

    pub fn glimpse(&self) -> String {
        // Before the tail, there may be a seam.
        last_lines(&self.kept.bytes[self.kept.bytes.len().saturating_sub(TAIL_BYTES)..])
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
        self.secrets.mask_stream(&mut self.held, &mut |bytes| self.kept.push(bytes, &self.context));
    }

    pub fn finish(mut self) -> String {
        self.kept.push(&self.held, &self.context);
        let Kept { bytes, total, file } = self.kept;
        if total <= (HEAD_BYTES + TAIL_BYTES) as u64 {
            return String::from_utf8_lossy(&bytes).into_owned();
        }
        // Cut between lines, where a line ends near enough.
        let (head, tail) = (&bytes[..HEAD_BYTES], &bytes[bytes.len() - TAIL_BYTES..]);
        let head = &head[..memchr::memrchr(b'\n', head).filter(|&end| end > HEAD_BYTES / 2).unwrap_or(HEAD_BYTES)];
        let tail = &tail[memchr::memchr(b'\n', tail).filter(|&end| end < TAIL_BYTES / 2).map_or(0, |end| end + 1)..];
        let rest = match file {
            Some(Ok((path, _))) if total <= FILE_BYTES => format!("Read or search {} for all of it", path.display()),
            Some(Ok((path, _))) => format!("{} has the first {}", path.display(), file::size(FILE_BYTES)),
            Some(Err(error)) => format!("They could not be saved ({error}), so ask for less"),
            None => String::new(),
        };
        let left_out = total - (head.len() + tail.len()) as u64;
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        format!("{head}\n[{left_out} bytes left out. {rest}]\n{tail}")
    }

    /// The last step of every call.
    pub fn cap(context: &Arc<Context>, secrets: Secrets, text: String) -> String {
        if text.len() <= RESULT_BYTES {
            return secrets.mask(&text).into_owned();
        }
        let mut capture = Self::new(context, secrets);
        capture.push(text.as_bytes());
        capture.finish()
    }
}

fn last_lines(output: &[u8]) -> String {
    let shown = |line: &[u8]| {
        // A progress bar draws over itself, so only its last state counts.
        let line = line.trim_ascii_end().rsplit(|&byte| byte == b'\r').next().unwrap_or_default();
        let line = String::from_utf8_lossy(line);
        line[..line.floor_char_boundary(GLIMPSE_LINE_BYTES)].to_owned()
    };
    let mut lines: Vec<String> =
        output.trim_ascii_end().rsplit(|&byte| byte == b'\n').take(GLIMPSE_LINES).map(shown).collect();
    lines.reverse();
    lines.join("\n")
}

impl Kept {
    fn spill(&mut self, context: &Context) {
        let start = |(path, mut file): (PathBuf, File)| file.write_all(&self.bytes).map(|()| (path, file));
        self.file.get_or_insert_with(|| context.spill.create().and_then(start));
    }

    fn push(&mut self, bytes: &[u8], context: &Context) {
        if self.bytes.len() + bytes.len() > HEAD_BYTES + TAIL_BYTES {
            self.spill(context);
        }
        let room = FILE_BYTES.saturating_sub(self.total).min(bytes.len() as u64) as usize;
        if let Some(Ok((_, file))) = &mut self.file
            && let Err(error) = file.write_all(&bytes[..room])
        {
            self.file = Some(Err(error));
        }
        self.total += bytes.len() as u64;
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > HEAD_BYTES + 2 * TAIL_BYTES {
            self.bytes.drain(HEAD_BYTES..self.bytes.len() - TAIL_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::last_lines;

    #[test]
    fn a_glimpse_is_five_short_lines_as_a_terminal_would_leave_them() {
        assert_eq!(last_lines(b"1\n2\n3\r\n\n5\n10%\r50%\r\n\n"), "2\n3\n\n5\n50%");
        assert_eq!(last_lines("語".repeat(1000).as_bytes()), "語".repeat(133));
    }
}
