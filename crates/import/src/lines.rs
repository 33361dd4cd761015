//! Reading a transcript of JSON lines, whatever has happened to it.

use std::{
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use cinnabar_os::file;
use cinnabar_session::text;
use serde_json::Value;

const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

/// Gives `take` each line that is a JSON object. Returns a sentence on the others, if there are any.
pub fn each(path: &Path, mut take: impl FnMut(Value)) -> io::Result<Option<String>> {
    let source = file::open_regular(path)?;
    let mut input: Box<dyn BufRead> = match path.extension().is_some_and(|ending| ending == "zst") {
        true => Box::new(BufReader::new(zstd::Decoder::new(source)?)),
        false => Box::new(BufReader::new(source)),
    };
    let (mut bytes, mut first, mut damaged) = (Vec::new(), None, 0);
    for number in 1_u64.. {
        bytes.clear();
        let len = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64;
        if len == 0 {
            break;
        }
        let is_overlong = len == MAX_LINE_BYTES && !bytes.ends_with(b"\n");
        if is_overlong {
            input.skip_until(b'\n')?;
            bytes.clear();
        }
        text::mend_surrogates(&mut bytes);
        let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        match serde_json::from_slice(line) {
            Ok(object @ Value::Object(_)) if text::check_nesting(line).is_ok() => take(object),
            _ if line.is_empty() && !is_overlong => {}
            _ => {
                damaged += 1;
                first.get_or_insert((number, if is_overlong { "over 64 MiB" } else { "damaged" }));
            }
        }
    }
    Ok(first.map(|(number, fault)| match damaged {
        1 => format!("line {number} is {fault}"),
        _ => format!("line {number} is {fault}, and {} after it cannot be read", text::count(damaged - 1, "line")),
    }))
}

/// Anything but a string reads as empty.
pub fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Anything but an array reads as empty.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string that is not blank.
pub fn owned(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned)
}

/// Unix milliseconds, from those or from RFC 3339.
pub fn time(value: &Value) -> Option<i64> {
    let time = match value.as_i64() {
        Some(millis) => jiff::Timestamp::from_millisecond(millis),
        None => value.as_str()?.parse(),
    };
    Some(time.ok()?.as_millisecond())
}
