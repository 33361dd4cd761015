//! Taking the terminal over, drawing on it, and giving it back as it was.

use std::io::{self, Write};

use cinnabar_os::terminal::write_out;
use cinnabar_pager::text;
use ratatui::{
    backend::{Backend, CrosstermBackend},
    buffer::Buffer,
    crossterm::terminal,
    layout::Rect,
    style::Color,
};

use crate::{Alert, app::App};

/// Saves the title, then: the alternate screen, no wrapping at the edge, marked pastes, focus reports, and keys such as
/// Shift+Enter told apart where the terminal can.
const ENTER: &str = "\x1b[22;0t\x1b[?1049h\x1b[?7l\x1b[?2004h\x1b[?1004h\x1b[>1u";
const LEAVE: &str = "\x1b[<u\x1b[?1004l\x1b[?2004l\x1b[?7h\x1b[0m\x1b[?25h\x1b[?1049l\x1b[23;0t";
/// Presses, drags and the wheel. Plain movement would only wake the window up.
const TAKE_MOUSE: &str = "\x1b[?1002h\x1b[?1006h";
const LEAVE_MOUSE: &str = "\x1b[?1006l\x1b[?1002l";
const TITLE_WIDTH: usize = 80;

pub struct Terminal {
    shown: Buffer,
    /// Blank between frames.
    next: Buffer,
    /// A frame reaches the terminal in one write, so that the cursor is never seen on its way.
    out: Vec<u8>,
    has_colour: bool,
    title: String,
}

impl Terminal {
    pub fn enter(has_colour: bool, takes_mouse: bool) -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let out = [ENTER, if takes_mouse { TAKE_MOUSE } else { "" }].concat().into_bytes();
        let (shown, next, title) = Default::default();
        let mut terminal = Self { shown, next, out, has_colour, title };
        terminal.measure()?;
        Ok(terminal)
    }

    fn measure(&mut self) -> io::Result<()> {
        let (columns, rows) = terminal::size()?;
        self.shown = Buffer::empty(Rect::new(0, 0, columns, rows));
        self.next = self.shown.clone();
        Ok(())
    }

    /// Most frames change a row or two, and telling that a row is the same costs less than a diff of it.
    fn send_changes(&mut self) -> io::Result<()> {
        let (area, width) = (self.next.area, usize::from(self.next.area.width).max(1));
        let rows = area.rows().zip(self.shown.content.chunks(width).zip(self.next.content.chunks(width)));
        let changed = rows.filter(|(_, (old, new))| old != new);
        let pairs = Vec::from_iter(
            changed.map(|(area, (old, new))| [old, new].map(|cells| Buffer { area, content: cells.to_vec() })),
        );
        CrosstermBackend::new(&mut self.out).draw(pairs.iter().flat_map(|[old, new]| old.diff_iter(new)))
    }

    pub fn draw(&mut self, app: &mut App) -> io::Result<()> {
        if std::mem::take(&mut app.wants_repaint) {
            self.measure()?;
            CrosstermBackend::new(&mut self.out).clear()?;
        }
        let cursor = app.draw(self.next.area, &mut self.next);
        if !self.has_colour {
            self.next.content.iter_mut().for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
        }
        self.send_changes()?;
        let mut backend = CrosstermBackend::new(&mut self.out);
        match cursor {
            Some(cursor) => backend.show_cursor().and_then(|()| backend.set_cursor_position(cursor))?,
            None => backend.hide_cursor()?,
        }
        let (title, out) = (text::fit(&app.title(), TITLE_WIDTH), &mut self.out);
        if title != self.title {
            write!(out, "\x1b]2;{title}\x07")?;
            self.title = title;
        }
        match (app.alert.take(), app.survey.alert) {
            (Some(_), Alert::Bell) => out.write_all(b"\x07")?,
            (Some(words), Alert::Desktop) => write!(out, "\x1b]9;Cinnabar: {}\x07", text::fit(&words, TITLE_WIDTH))?,
            _ => {}
        }
        out.write_all(std::mem::take(&mut app.for_terminal).as_bytes())?;
        write_out(&std::mem::take(out), None)?;
        // Only now, since nobody waits for it.
        std::mem::swap(&mut self.shown, &mut self.next);
        self.next.reset();
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// Also for a panic, after which nothing is dropped.
pub fn restore() {
    let left = write_out([LEAVE_MOUSE, LEAVE].concat().as_bytes(), None);
    if let Err(error) = terminal::disable_raw_mode().and(left) {
        tracing::debug!(%error, "could not restore the terminal");
    }
}
