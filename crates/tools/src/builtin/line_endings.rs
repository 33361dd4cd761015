//! Keeping a file's own line endings, though the model only ever sees and writes `\n`.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag};

/// Text with each CRLF read as LF, and the way back to the offsets of the original.
pub struct Flat {
    pub bytes: Vec<u8>,
    /// The offset in `bytes` of each LF that lost its CR.
    returns: Vec<usize>,
}

impl Flat {
    pub fn of(text: &[u8]) -> Self {
        let (mut flat, mut from) = (Self { bytes: Vec::with_capacity(text.len()), returns: Vec::new() }, 0);
        for found in memchr::memmem::find_iter(text, b"\r\n") {
            flat.bytes.extend_from_slice(&text[from..found]);
            flat.returns.push(flat.bytes.len());
            from = found + 1;
        }
        flat.bytes.extend_from_slice(&text[from..]);
        flat
    }

    pub fn original(&self, span: &Range<usize>) -> Range<usize> {
        let back = |offset: usize| offset + self.returns.partition_point(|&lost| lost < offset);
        back(span.start)..back(span.end)
    }
}

/// A line's text and its ending.
fn split(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.len() - [&b"\r\n"[..], b"\n"].iter().find(|end| line.ends_with(end)).map_or(0, |end| end.len()))
}

fn lines(text: &[u8]) -> (Vec<&[u8]>, Vec<&[u8]>) {
    text.split_inclusive(|&byte| byte == b'\n').map(split).unzip()
}

/// `new`, to stand in place of `span` in `file`. Lines that stay keep their endings, and others take the nearest.
pub fn fit(file: &[u8], span: Range<usize>, new: &[u8]) -> Vec<u8> {
    if !new.contains(&b'\n') {
        return new.to_vec();
    }
    let next = memchr::memchr(b'\n', &file[span.end..]).map(|offset| span.end + offset);
    let around = next.or_else(|| memchr::memrchr(b'\n', file)).map_or(&b"\n"[..], |end| split(&file[..=end]).1);
    let ((old_texts, old_ends), (new_texts, new_ends)) = (lines(&file[span]), lines(new));
    let ending = |line: usize| old_ends[..old_ends.len().min(line + 1)].last().copied().filter(|end| !end.is_empty());
    let mut endings = vec![ending(0).unwrap_or(around); new_texts.len()];
    if old_ends.iter().any(|&end| end != old_ends[0]) {
        let deadline = Some(Instant::now() + Duration::from_secs(1));
        for change in similar::capture_diff_slices_deadline(Algorithm::Myers, &old_texts, &new_texts, deadline) {
            let (tag, old, new) = change.as_tag_tuple();
            for (step, line) in new.enumerate() {
                let like = if tag == DiffTag::Insert {
                    old.start.saturating_sub(1)
                } else {
                    (old.start + step).min(old.end - 1)
                };
                endings[line] = ending(like).unwrap_or(around);
            }
        }
    }
    let mut fitted = Vec::with_capacity(new.len() + new_texts.len());
    for ((text, end), local) in new_texts.into_iter().zip(new_ends).zip(endings) {
        fitted.extend_from_slice(text);
        fitted.extend_from_slice(if end == b"\n" { local } else { end });
    }
    fitted
}
