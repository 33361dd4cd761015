//! Read: numbered lines of a text file, or an image.

use std::{
    fmt::Write,
    io::{BufRead, BufReader, Read},
    ops::Range,
};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use cinnabar_os::file;
use cinnabar_session::text;
use serde::Deserialize;

use super::{
    image,
    user_file::{self, UserFile},
};
use crate::{Access, Action, Output, View, action::blocking, capture::RESULT_BYTES, crew::SEAT};

const DEFAULT_LINES: usize = 2000;
pub const LINE_BYTES: usize = 2000;
pub const LINE_CUT: &str = "[line cut:";
/// Leaves room for one more line and the closing note.
const PAGE_BYTES: usize = RESULT_BYTES - 4 * LINE_BYTES;

#[derive(Deserialize)]
pub struct Input {
    file_path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

#[async_trait]
impl Action for Input {
    fn access(&self, view: &View) -> Result<Access> {
        if self.is_seat() { Ok(Access::Session) } else { view.path(&self.file_path).map(Access::Read) }
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        if self.is_seat() {
            return Ok(Output::ok(view.context.crew.get()?.seat()));
        }
        blocking(move || self.read(&view)).await
    }
}

impl Input {
    fn is_seat(&self) -> bool {
        [SEAT, "mercury://seat"].iter().any(|seat| seat.eq_ignore_ascii_case(self.file_path.trim()))
    }

    fn read(&self, view: &View) -> Result<Output> {
        let path = view.path(&self.file_path)?;
        let failed = |error| user_file::unreadable(&path, &error, view);
        let bytes = match user_file::from_editor(&path, view) {
            Some(text) => text.map_err(failed)?,
            None => {
                let opened = file::open_regular(&path).map_err(failed)?;
                if opened.metadata()?.len() > user_file::MAX_BYTES {
                    return self.page(BufReader::new(opened), None, view).map(|(page, _)| Output::ok(page));
                }
                file::read_capped(opened, user_file::MAX_BYTES).map_err(failed)?
            }
        };
        if let Some(output) = image::show(&view.show(&path).to_string(), &bytes)? {
            return Ok(output.with(UserFile::new(&path, bytes).seen(None)));
        }
        let opened = UserFile::new(&path, bytes);
        let body = &opened.body[..];
        let lines =
            memchr::memchr_iter(b'\n', body).count() + usize::from(body.last().is_some_and(|&end| end != b'\n'));
        let (page, shown) = self.page(body, Some(lines), view)?;
        Ok(Output::ok(page).with(opened.seen([1..shown.start, shown.end..lines + 1])))
    }

    /// Also returns the numbers of its lines.
    fn page(&self, mut source: impl BufRead, total: Option<usize>, view: &View) -> Result<(String, Range<usize>)> {
        let name = &self.file_path;
        let start = source.fill_buf()?;
        ensure!(
            !start[..start.len().min(8192)].contains(&0),
            "{name} is a binary file. Inspect it with a shell command."
        );
        let first = self.offset.unwrap_or(1).max(1);
        let mut number = 0;
        while number + 1 < first && !view.cancel.is_cancelled() && source.skip_until(b'\n')? > 0 {
            number += 1;
        }
        let last = number.saturating_add(self.limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_LINES));
        let (mut page, mut line) = (String::new(), Vec::new());
        // Read past the cut, so that a key across it is still whole when it is masked.
        while number < last
            && page.len() < PAGE_BYTES
            && (&mut source).take(2 * LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0
        {
            number += 1;
            let unread = if line.ends_with(b"\n") { 0 } else { source.skip_until(b'\n')? };
            let text = String::from_utf8_lossy(&line);
            let text = view.context.secrets.mask(text.trim_end_matches(['\r', '\n']));
            let cut = text.floor_char_boundary(LINE_BYTES);
            write!(page, "{number}\t{}", &text[..cut])?;
            if cut < text.len() {
                write!(page, "{LINE_CUT} {} more bytes]", text.len() - cut + unread)?;
            }
            page.push('\n');
            line.clear();
        }
        match number {
            0 => page.push_str("[the file is empty]"),
            _ if page.is_empty() => bail!("{name} has only {}. Give a smaller offset.", text::count(number, "line")),
            _ if source.fill_buf()?.is_empty() => drop(page.pop()),
            _ => {
                let of = total.map(|total| format!(" of {total}")).unwrap_or_default();
                write!(page, "[lines {first}-{number}{of}; for more, use offset {}]", number + 1)?;
            }
        }
        Ok((page, first.min(number + 1)..number + 1))
    }
}
