//! A session's log file: reading it in pages, finding its live part, and appending to it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use cinnabar_os::file;
use cinnabar_session::{
    Entry,
    store::{Cursor, Page},
};

use super::{
    blobs::Blobs,
    line,
    packed::{self, Packed},
};
use crate::BACK_BYTES;

pub const NAME: &str = "session.jsonl";

const PAGE_BYTES: u64 = 512 * 1024;
const CHUNK_BYTES: usize = 64 * 1024;
/// No record is this long, so a longer line is damage, and is read in pieces.
const MAX_LINE_BYTES: u64 = 16 * 1024 * 1024;

pub struct Log {
    body: Body,
    folder: PathBuf,
    blobs: Blobs,
    len: u64,
}

enum Body {
    Plain(File),
    Packed(Packed),
}

/// What `look` finds under the name that a session's log has now. It may be changing from either form to the other.
pub fn in_any_form<T>(folder: &Path, look: impl Fn(&Path) -> io::Result<Option<T>>) -> io::Result<Option<T>> {
    let mut found = [NAME, packed::NAME, NAME].into_iter().map(|name| file::absent_is_none(look(&folder.join(name))));
    found.find_map(|found| found.map(Option::flatten).transpose()).transpose()
}

impl Log {
    pub fn for_reading(folder: &Path) -> io::Result<Self> {
        let found = in_any_form(folder, |path| {
            let body =
                if path.ends_with(NAME) { Body::Plain(File::open(path)?) } else { Body::Packed(Packed::open(path)?) };
            Ok(Some(Self::over(body, folder)?).filter(|log| !log.is_empty()))
        });
        found?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn for_writing(folder: &Path) -> io::Result<Self> {
        Self::over(Body::Plain(file::private().read(true).open(folder.join(NAME))?), folder)
    }

    fn over(body: Body, folder: &Path) -> io::Result<Self> {
        let len = match &body {
            Body::Plain(file) => file.metadata()?.len(),
            Body::Packed(packed) => packed.len,
        };
        Ok(Self { len, body, folder: folder.to_owned(), blobs: Blobs::of(folder) })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn read(&self, from: Cursor) -> io::Result<Page> {
        let (mut page, mut end) = (Page::default(), from);
        let has_more = self.walk(from.0, |line, decoded| {
            page.damage.extend(decoded.damaged.then(|| self.damage_at(line.start)));
            page.entries.extend(decoded.entry);
            end = Cursor(line.end);
            // A blob can be far longer than its line, so the bytes of lines alone do not bound a page.
            line.end - from.0 < PAGE_BYTES && page.entries.len() < 1024
        })?;
        Ok(Page { next: has_more.then_some(end), ..page })
    }

    /// Visits lines for as long as `visit` returns true. Returns false if they have run out first.
    pub fn walk(&self, mut offset: u64, mut visit: impl FnMut(Range<u64>, line::Decoded) -> bool) -> io::Result<bool> {
        let (mut lines, mut text) = (self.lines_from(offset)?, Vec::new());
        loop {
            let len = next_line(&mut lines, &mut text)?;
            // An unfinished last line is being written, or is for the next writer to mend.
            if !text.ends_with(b"\n") && len < MAX_LINE_BYTES {
                return Ok(false);
            } else if !visit(offset..offset + len, line::decode(&text, &self.blobs)?) {
                return Ok(true);
            }
            offset += len;
        }
    }

    /// The entry whose line starts at `offset`, and where that ends.
    pub fn entry_at(&self, offset: u64) -> io::Result<Option<(Entry, u64)>> {
        let mut found = None;
        self.walk(offset, |line, decoded| {
            found = decoded.entry.map(|entry| (entry, line.end));
            false
        })?;
        Ok(found)
    }

    pub fn read_back(&self, before: Option<Cursor>) -> io::Result<Page> {
        // As in `read`, an unfinished last line is left alone.
        let mut end = before.map_or_else(|| self.line_start(self.len), |before| Ok(before.0.min(self.len)))?;
        let start = self.line_start(end.saturating_sub(BACK_BYTES as u64))?.max(end.saturating_sub(MAX_LINE_BYTES));
        let mut run = vec![0; (end - start) as usize];
        self.read_at(&mut run, start)?;
        let (mut page, mut bytes) = (Page::default(), 0);
        for text in run.split_inclusive(|&byte| byte == b'\n').rev() {
            let decoded = line::decode(text, &self.blobs)?;
            end -= text.len() as u64;
            page.damage.extend(decoded.damaged.then(|| self.damage_at(end)));
            page.entries.extend(decoded.entry);
            bytes += decoded.bytes;
            if bytes >= BACK_BYTES {
                break;
            }
        }
        page.entries.reverse();
        page.damage.reverse();
        Ok(Page { next: (end > 0).then_some(Cursor(end)), ..page })
    }

    fn damage_at(&self, offset: u64) -> String {
        format!("a record at byte {offset} of {}", self.folder.join(NAME).display())
    }

    /// The offset of the last intact boundary, or 0. It reads nothing before that record.
    pub fn live(&self) -> io::Result<Cursor> {
        let mut end = self.len;
        while let Some(found) = self.find_before(line::BOUNDARY, end)? {
            end = self.line_start(found)?;
            if self.decode_at(end)?.entry.is_some_and(|entry| entry.record.is_boundary()) {
                return Ok(Cursor(end));
            }
        }
        Ok(Cursor(0))
    }

    /// The number of the last intact record, or 0.
    pub fn last_seq(&self) -> io::Result<u64> {
        let mut end = self.len;
        while end > 0 {
            end = self.line_start(end - 1)?;
            if let Some(seq) = self.decode_at(end)?.seq {
                return Ok(seq);
            }
        }
        Ok(0)
    }

    /// Makes the log end with a whole line. Torn bytes move to a file beside it, which the result names.
    pub fn mend(&mut self) -> io::Result<Option<String>> {
        let start = self.line_start(self.len)?;
        if start == self.len {
            return Ok(None);
        }
        if self.decode_at(start)?.seq.is_some() {
            return self.write(b"\n").map(|()| None);
        }
        let aside = self.folder.join(format!("torn-{start}.txt"));
        let mut copy = file::private().append(true).open(&aside)?;
        io::copy(&mut self.lines_from(start)?, &mut copy)?;
        copy.sync_all()?;
        self.writable()?.set_len(start)?;
        self.len = start;
        if start == 0 {
            // An empty log would mean that there is no such session.
            self.write(b"\n")?;
        }
        Ok(Some(format!(
            "the last record was cut off as it was written and is left out; it is kept in {}",
            aside.display()
        )))
    }

    pub fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for entry in entries {
            line::encode(&mut bytes, entry, &self.blobs)?;
        }
        self.write(&bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let log = self.writable()?;
        if let Err(error) = file::write_at(log, bytes, self.len).and_then(|()| log.sync_data()) {
            // None of it is acknowledged, and a second try must not follow half a line.
            log.set_len(self.len)?;
            return Err(error);
        }
        self.len += bytes.len() as u64;
        Ok(())
    }

    fn writable(&self) -> io::Result<&File> {
        match &self.body {
            Body::Plain(file) => Ok(file),
            Body::Packed(_) => Err(io::Error::other("a compressed log cannot be written")),
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match &self.body {
            Body::Plain(file) => file::read_at(file, buffer, offset),
            Body::Packed(packed) => packed.reader(offset).read_exact(buffer),
        }
    }

    fn lines_from(&self, offset: u64) -> io::Result<impl BufRead> {
        let source: Box<dyn Read> = match &self.body {
            Body::Plain(file) => {
                let mut file = file;
                file.seek(SeekFrom::Start(offset))?;
                Box::new(file)
            }
            Body::Packed(packed) => Box::new(packed.reader(offset)),
        };
        Ok(BufReader::with_capacity(CHUNK_BYTES, source))
    }

    fn decode_at(&self, offset: u64) -> io::Result<line::Decoded> {
        let mut text = Vec::new();
        next_line(&mut self.lines_from(offset)?, &mut text)?;
        line::decode(&text, &self.blobs)
    }

    fn line_start(&self, within: u64) -> io::Result<u64> {
        Ok(self.find_before(b"\n", within)?.map_or(0, |newline| newline + 1))
    }

    /// The offset of the last `needle` that ends by `end`.
    fn find_before(&self, needle: &[u8], mut end: u64) -> io::Result<Option<u64>> {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let start = end.saturating_sub(CHUNK_BYTES as u64);
            let chunk = &mut chunk[..(end - start) as usize];
            self.read_at(chunk, start)?;
            // Searching forwards is vectorised, and searching backwards is not.
            let found = memchr::memmem::find_iter(chunk, needle).last();
            if found.is_some() || start == 0 {
                return Ok(found.map(|place| start + place as u64));
            }
            end = start + needle.len() as u64 - 1;
        }
    }
}

fn next_line(lines: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<u64> {
    text.clear();
    Ok(lines.take(MAX_LINE_BYTES).read_until(b'\n', text)? as u64)
}
