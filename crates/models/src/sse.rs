//! Splitting server-sent events. The crates for this fail on an unknown field, and put no cap on an event.

use crate::{Fault, ModelError};

const MAX_EVENT_BYTES: usize = 64 * 1024 * 1024;

#[derive(Default)]
pub struct Events {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// The data lines of the event so far.
    data: Vec<u8>,
}

type Sink<'a> = dyn FnMut(&str) -> Result<(), ModelError> + 'a;

impl Events {
    /// Hands `sink` the data of each event that `chunk` completes.
    pub fn feed(&mut self, mut chunk: &[u8], sink: &mut Sink<'_>) -> Result<(), ModelError> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.partial.is_empty() {
                self.line(&chunk[..end], sink)?;
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(&chunk[..end]);
                self.line(&line, sink)?;
            }
            chunk = &chunk[end + 1..];
        }
        self.partial.extend_from_slice(chunk);
        if self.partial.len() + self.data.len() > MAX_EVENT_BYTES {
            return Err(ModelError::new(Fault::Invalid, "one event of the reply is over the limit of 64 MiB"));
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], sink: &mut Sink<'_>) -> Result<(), ModelError> {
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
        } else if matches!(line, b"" | b"\r") && !self.data.trim_ascii().is_empty() {
            cinnabar_session::text::mend_surrogates(&mut self.data);
            cinnabar_session::text::check_nesting(&self.data)
                .map_err(|why| ModelError::new(Fault::Invalid, format!("one event of the reply {why}")))?;
            let data = str::from_utf8(self.data.trim_ascii());
            sink(data.map_err(|_| ModelError::new(Fault::Cut, "the reply is not UTF-8"))?)?;
            self.data.clear();
        }
        Ok(())
    }
}
