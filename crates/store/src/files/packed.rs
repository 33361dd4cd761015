//! A log that is kept compressed while nobody writes it.
//!
//! Each stretch of the log is a zstd frame of its own, so any offset can be read at once, and damage costs one stretch.
//! A last frame, which zstd skips, has the size of each of the others, the length of the log, and a CRC-32 of those.
//!
//! Either form is whole and durable under its name before the other is removed, and the plain one counts while both exist.

use std::{
    cell::{Cell, Ref, RefCell},
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use cinnabar_os::file;

use super::log;

pub const NAME: &str = "session.jsonl.zst";
/// Either form has this name until it is whole.
const UNFINISHED: &str = "session.unfinished";

const STRETCH_BYTES: u64 = 256 * 1024;
const LEVEL: i32 = 6;
const SKIPPED_FRAME: u32 = 0x184d_2a50;
/// The length and the checksum.
const FOOT_BYTES: u64 = 12;

pub struct Packed {
    file: File,
    pub len: u64,
    /// Where each frame starts, and where the last one ends.
    bounds: Vec<u64>,
    /// The stretch that was read last, and its number.
    held: RefCell<(Option<u64>, Vec<u8>)>,
    met_damage: Cell<bool>,
}

impl Packed {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let Some((len, bounds)) = read_table(&file)? else {
            let advice = "`zstd -d` on it restores what is left of the log";
            return Err(io::Error::other(format!("the end of {} is damaged; {advice}", path.display())));
        };
        Ok(Self { file, len, bounds, held: RefCell::default(), met_damage: Cell::default() })
    }

    /// One that is damaged reads as a line of zeros, which the log reports as it would any other damage.
    fn stretch(&self, number: u64) -> io::Result<Ref<'_, [u8]>> {
        if self.held.borrow().0 != Some(number) {
            let (start, end) = (self.bounds[number as usize], self.bounds[number as usize + 1]);
            let (mut frame, len) =
                (vec![0; (end - start) as usize], STRETCH_BYTES.min(self.len - number * STRETCH_BYTES));
            file::read_at(&self.file, &mut frame, start)?;
            let whole = zstd::bulk::decompress(&frame, len as usize).ok().filter(|bytes| bytes.len() as u64 == len);
            self.met_damage.set(self.met_damage.get() || whole.is_none());
            let bytes = whole.unwrap_or_else(|| [vec![0; len as usize - 1], vec![b'\n']].concat());
            self.held.replace((Some(number), bytes));
        }
        Ok(Ref::map(self.held.borrow(), |(_, bytes)| &bytes[..]))
    }

    pub fn reader(&self, offset: u64) -> impl Read {
        Reader { packed: self, offset }
    }
}

struct Reader<'a> {
    packed: &'a Packed,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.packed.len {
            return Ok(0);
        }
        let stretch = self.packed.stretch(self.offset / STRETCH_BYTES)?;
        let len = (&stretch[(self.offset % STRETCH_BYTES) as usize..]).read(buffer)?;
        self.offset += len as u64;
        Ok(len)
    }
}

fn read_table(file: &File) -> io::Result<Option<(u64, Vec<u64>)>> {
    let (size, mut len, mut crc) = (file.metadata()?.len(), [0; 8], [0; 4]);
    let Some(foot) = size.checked_sub(FOOT_BYTES) else { return Ok(None) };
    file::read_at(file, &mut len, foot)?;
    file::read_at(file, &mut crc, size - 4)?;
    let len = u64::from_le_bytes(len);
    let Some(start) = foot.checked_sub(len.div_ceil(STRETCH_BYTES) * 4) else { return Ok(None) };
    let mut table = vec![0; (size - 4 - start) as usize];
    file::read_at(file, &mut table, start)?;
    let mut bounds = vec![0];
    for size in table[..table.len() - 8].as_chunks().0 {
        bounds.push(bounds[bounds.len() - 1] + u64::from(u32::from_le_bytes(*size)));
    }
    Ok((crc32fast::hash(&table) == u32::from_le_bytes(crc)).then_some((len, bounds)))
}

/// The caller owns the session. Returns how many bytes have been freed.
pub fn pack(folder: &Path) -> io::Result<u64> {
    let Some(plain) = file::absent_is_none(File::open(folder.join(log::NAME)))? else { return Ok(0) };
    retire_packed(folder, false)?;
    let (old, mut compressor) = (plain.metadata()?, zstd::bulk::Compressor::new(LEVEL)?);
    compressor.include_checksum(true)?;
    let is_smaller = put(folder, NAME, &old, |packed| {
        let mut table = Vec::new();
        for start in (0..old.len()).step_by(STRETCH_BYTES as usize) {
            let mut stretch = vec![0; STRETCH_BYTES.min(old.len() - start) as usize];
            file::read_at(&plain, &mut stretch, start)?;
            let frame = compressor.compress(&stretch)?;
            if zstd::bulk::decompress(&frame, stretch.len())? != stretch {
                return Err(io::Error::other("a compressed log did not read back the same"));
            }
            packed.write_all(&frame)?;
            table.extend((frame.len() as u32).to_le_bytes());
        }
        table.extend(old.len().to_le_bytes());
        table.extend(crc32fast::hash(&table).to_le_bytes());
        packed.write_all(&[&SKIPPED_FRAME.to_le_bytes()[..], &(table.len() as u32).to_le_bytes(), &table].concat())?;
        Ok(packed.metadata()?.len() < old.len())
    })?;
    if !is_smaller {
        return Ok(0);
    }
    fs::remove_file(folder.join(log::NAME))?;
    Ok(old.len() - fs::metadata(folder.join(NAME))?.len())
}

/// The caller owns the session. Afterwards its log is plain, whatever a kill had left.
pub fn unpack(folder: &Path) -> io::Result<()> {
    let mut is_damaged = false;
    if !fs::metadata(folder.join(log::NAME)).is_ok_and(|plain| plain.len() > 0) {
        let packed = Packed::open(&folder.join(NAME))?;
        put(folder, log::NAME, &packed.file.metadata()?, |plain| io::copy(&mut packed.reader(0), plain).map(|_| true))?;
        is_damaged = packed.met_damage.get();
    }
    retire_packed(folder, is_damaged)
}

/// Takes away a packed log that lies beside a plain one. If it may hold something more, it is only put aside.
fn retire_packed(folder: &Path, is_damaged: bool) -> io::Result<()> {
    file::absent_is_none(fs::remove_file(folder.join(UNFINISHED)))?;
    let path = folder.join(NAME);
    let Some(packed) = file::absent_is_none(fs::metadata(&path))? else { return Ok(()) };
    // A kill may have come before the plain one's name was durable.
    file::sync_dir(folder)?;
    let plain = fs::metadata(folder.join(log::NAME))?;
    if !is_damaged && Packed::open(&path).is_ok_and(|packed| packed.len <= plain.len()) {
        return fs::remove_file(path);
    }
    fs::rename(path, folder.join(format!("damaged-{}.jsonl.zst", packed.len())))
}

/// Gives `name` what `fill` writes and the time of `old`, unless `fill` returns false.
fn put(
    folder: &Path,
    name: &str,
    old: &fs::Metadata,
    fill: impl FnOnce(&mut File) -> io::Result<bool>,
) -> io::Result<bool> {
    let unfinished = folder.join(UNFINISHED);
    let mut new = file::private().truncate(true).open(&unfinished)?;
    let put = fill(&mut new).and_then(|is_wanted| {
        if is_wanted {
            new.set_modified(old.modified()?)?;
            new.sync_all()?;
            fs::rename(&unfinished, folder.join(name))?;
            file::sync_dir(folder)?;
        }
        Ok(is_wanted)
    });
    file::absent_is_none(fs::remove_file(unfinished))?;
    put
}
