//! One line of a log: `{"crc":"1a2b3c4d","seq":7,"at":1798896705000,"record":{…}}`.
//!
//! The checksum is the CRC-32 of all that follows its comma. A large record is a blob, and its line has
//! `"blob":"<hash>"` in place of `"record"`. The line of a boundary has `"boundary":true` before either.

use std::io::{self, Write};

use cinnabar_session::{BlobId, Entry, Record, store::StoreError};
use serde::Deserialize;

use super::blobs::Blobs;

const START: &[u8] = b"{\"crc\":\"";
/// `START`, eight digits, a quote and a comma.
const HEAD_BYTES: usize = START.len() + 10;
const INLINE_BYTES: usize = 256 * 1024;

/// Shows where a boundary may be. Quotes in text are escaped, so text cannot hold it.
pub const BOUNDARY: &[u8] = b"\"boundary\":true,";

#[derive(Deserialize)]
struct Line {
    seq: u64,
    at: i64,
    record: Option<Record>,
    blob: Option<BlobId>,
}

/// What a line yields.
pub struct Decoded {
    pub entry: Option<Entry>,
    /// The record's number, which a line keeps even when its blob is lost.
    pub seq: Option<u64>,
    pub damaged: bool,
    /// The size of the line and of its blob.
    pub bytes: usize,
}

pub fn encode(out: &mut Vec<u8>, entry: &Entry, blobs: &Blobs) -> io::Result<()> {
    let line = out.len();
    out.extend_from_slice(START);
    write!(out, "00000000\",\"seq\":{},\"at\":{},", entry.seq, entry.at)?;
    if entry.record.is_boundary() {
        out.extend_from_slice(BOUNDARY);
    }
    let payload = out.len();
    out.extend_from_slice(b"\"record\":");
    let record = out.len();
    serde_json::to_writer(&mut *out, &entry.record)?;
    if out.len() - record > INLINE_BYTES {
        let blob = blobs.put(&out[record..])?;
        out.truncate(payload);
        write!(out, "\"blob\":\"{blob}\"")?;
    }
    out.push(b'}');
    let crc = crc32fast::hash(&out[line + HEAD_BYTES..]);
    write!(&mut out[line + START.len()..], "{crc:08x}")?;
    out.push(b'\n');
    Ok(())
}

pub fn decode(text: &[u8], blobs: &Blobs) -> io::Result<Decoded> {
    let (mut bytes, text) = (text.len(), text.trim_ascii());
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // Damage that takes a line's end must not take the record after it.
    let intact = checked(text).or_else(|| checked(&text[memchr::memmem::rfind(text, START)?..]));
    let Some(intact) = intact else { return Ok(Decoded { entry: None, seq: None, damaged: !text.is_empty(), bytes }) };
    // A line that is whole and yet unreadable is no damage, and must not be passed over.
    let newer = |_| io::Error::other(StoreError::Newer);
    let Line { seq, at, mut record, blob } = serde_json::from_slice(intact).map_err(newer)?;
    if let Some(blob) = blob {
        let json = blobs.get(&blob)?;
        bytes += json.as_ref().map_or(0, Vec::len);
        record = json.map(|json| serde_json::from_slice(&json)).transpose().map_err(newer)?;
    }
    if record.as_ref().is_some_and(Record::is_too_new) {
        return Err(io::Error::other(StoreError::Newer));
    }
    let damaged = intact.len() < text.len() || record.is_none();
    Ok(Decoded { entry: record.map(|record| Entry { seq, at, record }), seq: Some(seq), damaged, bytes })
}

fn checked(line: &[u8]) -> Option<&[u8]> {
    let (head, body) = line.split_at_checked(HEAD_BYTES)?;
    let digits = str::from_utf8(head.strip_prefix(START)?.strip_suffix(b"\",")?).ok()?;
    (u32::from_str_radix(digits, 16).ok()? == crc32fast::hash(body)).then_some(line)
}
