//! What a session's own folder says of it.

use std::{io, time::UNIX_EPOCH};

use cinnabar_os::lock::Lock;
use cinnabar_protocol::SessionId;
use cinnabar_session::{Carry, Meta, store::Summary};

use super::{derived, layout::Layout};

pub struct Survey {
    /// The summary and when the log was written, in Unix nanoseconds, if there is such a session.
    pub found: Option<(Summary, i64)>,
    pub live: bool,
    /// Keeps the session's next writer waiting.
    _lock: io::Result<Option<Lock>>,
}

impl Survey {
    pub fn of(layout: &Layout, id: SessionId) -> Self {
        // Where no lock can be had, as in a read-only copy, there is no writer either.
        let lock = Lock::share(&layout.lock(id));
        let live = matches!(lock, Ok(None));
        let found = layout.stat(id).ok().flatten().map(|log| {
            let modified =
                log.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
            let (meta, modified_at) = (meta(layout, id, live), modified.as_millis() as i64);
            (Summary { meta, modified_at, bytes: log.len(), live, lead: None }, modified.as_nanos() as i64)
        });
        Self { found, live, _lock: lock }
    }
}

/// The log is read only when `meta.json` is gone, or a crash may have left it behind the log.
fn meta(layout: &Layout, id: SessionId, live: bool) -> Meta {
    let folder = layout.session(id);
    let saved = derived::read_meta(&folder, id);
    if let Some(meta) = saved.as_ref().filter(|_| live || !layout.was_cut_off(id)) {
        return meta.clone();
    }
    let Ok(carry) = derived::fold(&folder) else { return saved.unwrap_or_else(|| Meta::of(id, &Carry::default())) };
    let meta = Meta::of(id, &carry);
    if !live && let Err(error) = derived::write(&folder, &meta, &carry.todos) {
        tracing::warn!(%error, %id, "could not rebuild meta.json");
    }
    meta
}
