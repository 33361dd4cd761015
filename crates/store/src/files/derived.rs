//! `meta.json` and `todos.json`, which are written for other programs and for listings, and rebuilt from the log.

use std::{fs, io, path::Path};

use cinnabar_os::file;
use cinnabar_protocol::SessionId;
use cinnabar_session::{Carry, Meta, Todo};

use super::log::Log;

const META: &str = "meta.json";
const TODOS: &str = "todos.json";

pub fn write(folder: &Path, meta: &Meta, todos: &[Todo]) -> io::Result<()> {
    put(&folder.join(META), serde_json::to_vec_pretty(meta)?)?;
    if todos.is_empty() {
        return file::absent_is_none(fs::remove_file(folder.join(TODOS))).map(drop);
    }
    put(&folder.join(TODOS), serde_json::to_vec_pretty(&serde_json::json!({ "items": todos }))?)
}

fn put(path: &Path, mut json: Vec<u8>) -> io::Result<()> {
    json.push(b'\n');
    if fs::read(path).is_ok_and(|old| old == json) {
        return Ok(());
    }
    file::put_derived(path, &json)
}

/// The saved summary, if it is whole and is this session's: a copied folder holds another's.
pub fn read_meta(folder: &Path, id: SessionId) -> Option<Meta> {
    serde_json::from_slice(&fs::read(folder.join(META)).ok()?).ok().filter(|meta: &Meta| meta.id == id)
}

pub fn fold(folder: &Path) -> io::Result<Carry> {
    let log = Log::for_reading(folder)?;
    let (mut carry, mut cursor) = (Carry::default(), Some(log.live()?));
    while let Some(from) = cursor {
        let page = log.read(from)?;
        page.entries.iter().for_each(|entry| carry.apply(&entry.record));
        cursor = page.next;
    }
    Ok(carry)
}
