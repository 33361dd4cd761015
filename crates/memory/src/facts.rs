//! `MEMORY.md`. It is the user's file, so Cinnabar only ever adds a line to its end.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use cinnabar_os::file;
use cinnabar_session::text;

use crate::Memory;

const FACT_BYTES: usize = 600;
/// Retain stops here, which leaves the user room to go on by hand.
const FULL_BYTES: usize = 64 * 1024;
const READ_BYTES: u64 = 256 * 1024;

impl Memory {
    pub fn facts_file(&self) -> PathBuf {
        self.folder.join("MEMORY.md")
    }

    /// The file's text, however it was saved.
    pub fn facts(&self) -> Result<String> {
        Ok(decode(&self.saved_facts()?).trim().to_owned())
    }

    fn saved_facts(&self) -> Result<Vec<u8>> {
        let path = self.facts_file();
        let read = file::absent_is_none(file::read(&path, READ_BYTES));
        Ok(read.with_context(|| format!("cannot read {}", path.display()))?.unwrap_or_default())
    }

    /// Durably adds a fact as one list item, and returns whether it is new.
    pub fn retain(&self, fact: &str) -> Result<bool> {
        let (path, fact) = (self.facts_file(), item(fact));
        ensure!(!fact.is_empty(), "The fact is empty. Give one sentence.");
        ensure!(fact.len() <= FACT_BYTES, "The fact is over {FACT_BYTES} bytes. Shorten it, or split it.");
        let unwritable = || format!("cannot write {}", path.display());
        let _lock = self.lock().with_context(unwritable)?;
        let saved = self.saved_facts()?;
        if decode(&saved).lines().any(|line| item(line).to_lowercase() == fact.to_lowercase()) {
            return Ok(false);
        }
        let most = file::size(FULL_BYTES as u64);
        ensure!(saved.len() < FULL_BYTES, "The memory is full, at {most}. Ask the user to shorten {}.", path.display());
        let append = || {
            let mut file = file::private().append(true).open(&path)?;
            let before = file.metadata()?.len();
            // Half a fact could mean something else.
            file.write_all(&addition(&saved, &fact)).or_else(|error| file.set_len(before).and(Err(error)))?;
            file.sync_data()?;
            if before == 0 { file::sync_dir(&self.folder) } else { Ok(()) }
        };
        append().with_context(unwritable).map(|()| true)
    }
}

fn decode(saved: &[u8]) -> String {
    file::decode(saved).replace('\r', "\n")
}

/// The words of a line, without its bullet.
fn item(line: &str) -> String {
    let line = text::one_line(line);
    ["- ", "* ", "+ "].iter().find_map(|bullet| line.strip_prefix(bullet)).unwrap_or(&line).to_owned()
}

/// A new last line, in the encoding and with the line ending that the file has.
fn addition(saved: &[u8], fact: &str) -> Vec<u8> {
    let encode = |text: &str| -> Vec<u8> {
        match saved {
            [0xff, 0xfe, ..] => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            [0xfe, 0xff, ..] => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into(),
        }
    };
    let (crlf, text) = (encode("\r\n"), decode(saved));
    let ending = if saved.windows(crlf.len()).any(|bytes| bytes == crlf) { "\r\n" } else { "\n" };
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { ending };
    encode(&format!("{gap}- {fact}{ending}"))
}
