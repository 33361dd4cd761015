//! The few shapes that every screen is made of. All text passes through here, and so is cleaned and cut to fit.

use std::path::Path;

use cinnabar_composer::Composer;
use cinnabar_pager::{text, theme};
use cinnabar_protocol::{Effort, Mode, chat::Tone};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
    style::Style,
    text::{Line, Span},
};

/// Parts of one row, from left to right.
pub type Parts<'a> = [(&'a str, Style)];

/// Takes up to `rows` off the top of `area`.
pub fn top(area: &mut Rect, rows: usize) -> Rect {
    let height = usize::from(area.height).min(rows) as u16;
    (area.y, area.height) = (area.y + height, area.height - height);
    Rect { y: area.y - height, height, ..*area }
}

/// Takes up to `rows` off the bottom of `area`.
pub fn bottom(area: &mut Rect, rows: usize) -> Rect {
    let height = usize::from(area.height).min(rows) as u16;
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

/// Leaves a column free on each side, where there is room for that.
pub fn padded(area: Rect) -> Rect {
    if area.width < 20 { area } else { Rect { x: area.x + 1, width: area.width - 2, ..area } }
}

pub fn line(parts: &Parts<'_>, width: usize) -> Line<'static> {
    let mut room = width;
    let spans = parts.iter().map(|(words, style)| {
        let fitted = text::fit(words, room);
        room = room.saturating_sub(text::width(&fitted));
        Span::styled(fitted, *style)
    });
    spans.collect()
}

pub fn put(buf: &mut Buffer, area: Rect, parts: &Parts<'_>) {
    lines(buf, area, &[line(parts, area.width.into())]);
}

pub fn lines(buf: &mut Buffer, area: Rect, lines: &[Line<'_>]) {
    for (row, line) in area.rows().zip(lines).filter(|(row, _)| !row.is_empty()) {
        buf.set_line(row.x, row.y, line, row.width);
    }
}

pub fn width(parts: &Parts<'_>) -> usize {
    parts.iter().map(|(words, _)| text::width(words)).sum()
}

/// The left is cut to make room for the right, which is left out if it would take most of the row.
pub fn spread(buf: &mut Buffer, area: Rect, left: &Parts<'_>, right: &Parts<'_>) {
    let needed = width(right);
    let needed = if needed * 3 > usize::from(area.width) * 2 { 0 } else { needed as u16 };
    put(buf, Rect { width: area.width.saturating_sub(needed + u16::from(needed > 0) * 2), ..area }, left);
    put(buf, Rect { x: area.right() - needed, width: needed, ..area }, right);
}

/// A rule across the screen, with a caption in it.
pub fn rule(buf: &mut Buffer, area: Rect, caption: &str, style: Style) {
    for position in area.positions() {
        buf[position].set_symbol("─").set_style(theme::RULE);
    }
    if !caption.is_empty() && area.width > 8 {
        let caption = format!(" {} ", text::fit(caption, usize::from(area.width) - 6));
        put(buf, Rect { x: area.x + 2, width: area.width - 2, ..area }, &[(&caption, Style::reset().patch(style))]);
    }
}

pub fn wrapped(words: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    text::wrap(words, width.into()).into_iter().map(|row| Line::styled(row, style)).collect()
}

/// `words` cut or padded to a column's width.
pub fn column(words: &str, width: usize) -> String {
    let fitted = text::fit(words, width);
    format!("{fitted}{}", " ".repeat(width.saturating_sub(text::width(&fitted))))
}

/// The mark and the style of a row in a list.
pub fn pointer(is_selected: bool) -> ((&'static str, Style), Style) {
    if is_selected { (("> ", theme::ACCENT.bold()), theme::STRONG) } else { (("  ", theme::PLAIN), theme::PLAIN) }
}

/// Moves `first`, the first row shown, no more than it takes to show row `at`.
pub fn reveal(first: &mut usize, at: usize, rows: usize, len: usize) -> usize {
    *first = (*first).min(len.saturating_sub(rows)).min(at).max((at + 1).saturating_sub(rows.max(1)));
    *first
}

/// Draws a composer at the bottom of `area`, takes its rows from that, and returns where the cursor is.
pub fn composer(
    buf: &mut Buffer,
    area: &mut Rect,
    composer: &mut Composer,
    label: &Parts<'_>,
    ghost: &str,
) -> Option<Position> {
    let indent = Some(width(label) as u16).filter(|indent| indent * 2 <= area.width).unwrap_or(0);
    let layout = composer.layout(area.width - indent, (usize::from(area.height) / 3).max(1));
    let field = bottom(area, layout.rows.len());
    put(buf, Rect { width: indent, ..field }, label);
    let field = Rect { x: field.x + indent, width: field.width - indent, ..field };
    let piece = |(words, is_chip)| Span::styled(words, if is_chip { theme::LINK.bold() } else { theme::PLAIN });
    lines(buf, field, &layout.rows.into_iter().map(|row| row.into_iter().map(piece).collect()).collect::<Vec<_>>());
    if composer.is_empty() {
        put(buf, field, &[(ghost, theme::FAINT)]);
    }
    let (column, row) = layout.cursor;
    (!field.is_empty()).then(|| Position::new(field.x + column.min(field.width - 1), field.y + row))
}

pub fn tone(tone: Tone) -> Style {
    match tone {
        Tone::Info => theme::FAINT,
        Tone::Warning => theme::NEEDS,
        Tone::Error => theme::BAD,
    }
}

pub fn mode_style(mode: Mode) -> Style {
    match mode {
        Mode::Default | Mode::DontAsk => theme::FAINT,
        Mode::Implement => theme::GOOD,
        Mode::Flow => theme::NEEDS,
        Mode::Sovereign => theme::BAD.bold(),
        Mode::Apollo => theme::LINK,
    }
}

/// `opus-5-6 high`.
pub fn engine(model: &str, effort: Option<Effort>) -> String {
    let id = model.rsplit('/').next().unwrap_or(model).trim_start_matches("claude-");
    effort.map_or(id.to_owned(), |effort| format!("{id} {effort}"))
}

/// What marks a debug session, in its header and in the terminal's title.
pub fn debugging(target: cinnabar_protocol::SessionId) -> String {
    format!("DEBUG target {}", target.handle())
}

pub fn folder_name(path: &str) -> &str {
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(path)
}

/// With `~` for the user's home.
pub fn short_path(path: &str, home: Option<&Path>) -> String {
    match home.and_then(|home| Path::new(path).strip_prefix(home).ok()) {
        Some(rest) => Path::new("~").join(rest).display().to_string().trim_end_matches('/').to_owned(),
        None => path.to_owned(),
    }
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `2 need you`, or nothing.
pub fn needing(number: usize) -> String {
    match number {
        0 => String::new(),
        1 => "! 1 needs you".to_owned(),
        _ => format!("! {number} need you"),
    }
}

/// Those that are not empty, with dots between them.
pub fn dotted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" · ")
}

/// Empty for this host.
pub fn on_host(host: Option<&str>) -> String {
    host.map(|host| format!("on {host}")).unwrap_or_default()
}
