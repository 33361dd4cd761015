//! One page of a view. However long the log is, it holds no more than its room.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use cinnabar_session::{Secrets, text};
use cinnabar_tools::conversation::Inspection;
use serde_json::{Value, json};

/// The bytes of a text and the items of a list that a line keeps: the first pair under which it fits.
const MEASURES: [(usize, usize); 3] = [(1500, 40), (300, 20), (60, 4)];
const MAX_ROWS: usize = 100;

pub struct Sheet<'a> {
    from: Option<u64>,
    before: Option<u64>,
    /// The one row that is wanted whole, and from which byte.
    whole: Option<(u64, usize)>,
    room: usize,
    secrets: &'a Secrets,
    rows: VecDeque<(u64, String)>,
    bytes: usize,
    total: u64,
    has_earlier: bool,
    /// The first row after the page.
    later: Option<u64>,
}

impl<'a> Sheet<'a> {
    /// Some models fill in every field, and no row has the number 0.
    pub fn new(asked: &Inspection, room: usize, secrets: &'a Secrets) -> Self {
        let [from, before, number] = [asked.from, asked.before, asked.number].map(|given| given.filter(|it| *it > 0));
        let whole = number.map(|number| (number, asked.offset.unwrap_or(0)));
        let (rows, bytes, total, has_earlier, later) = Default::default();
        Self { from, before, whole, room, secrets, rows, bytes, total, has_earlier, later }
    }

    /// Rows come in the order of their numbers.
    pub fn offer(&mut self, number: u64, row: Value) {
        self.total += 1;
        let row = joined(json!({ "number": number }), row);
        if let Some((wanted, _)) = self.whole {
            return self.rows.extend((number == wanted).then(|| (number, self.line(row, (usize::MAX, usize::MAX)))));
        } else if self.from.is_some_and(|from| number < from) {
            return self.has_earlier = true;
        } else if self.later.is_some() || self.before.is_some_and(|before| number >= before) {
            return self.later = self.later.or(Some(number));
        }
        let line = self.fitted(row);
        while !self.rows.is_empty() && (self.rows.len() == MAX_ROWS || self.bytes + line.len() > self.room) {
            if self.from.is_some() {
                return self.later = Some(number);
            }
            self.bytes -= self.rows.pop_front().map_or(0, |(_, dropped)| dropped.len());
            self.has_earlier = true;
        }
        self.bytes += line.len();
        self.rows.push_back((number, line));
    }

    /// The heading, with the way to the pages on either side, and then the rows.
    pub fn finish(mut self, heading: Value) -> Result<String> {
        if let Some((number, offset)) = self.whole {
            let row = self.rows.pop_front().with_context(|| format!("This view has no row {number}."))?.1;
            ensure!(offset < row.len(), "Row {number} has only {} bytes.", row.len());
            let start = row.floor_char_boundary(offset);
            let end = row.floor_char_boundary(start + self.room);
            let place = json!({ "row": number, "bytes": row.len(), "next_offset": (end < row.len()).then_some(end) });
            return Ok(format!("{}\n{}", self.fitted(place), &row[start..end]));
        }
        let earlier = self.rows.front().map(|(first, _)| *first).or(self.from).filter(|_| self.has_earlier);
        let paging = json!({
            "rows_in_view": self.total,
            "rows_here": self.rows.len(),
            "earlier_page": earlier.map(|before| json!({ "before": before })),
            "later_page": self.later.map(|from| json!({ "from": from })),
        });
        let heading = self.fitted(joined(heading, paging));
        Ok(self.rows.iter().fold(heading, |page, (_, row)| page + "\n" + row))
    }

    pub fn fitted(&self, value: Value) -> String {
        let [wider @ .., narrowest] = MEASURES;
        let mut lines = wider.into_iter().map(|measure| self.line(value.clone(), measure));
        lines.find(|line| line.len() <= self.room / 2).unwrap_or_else(|| self.line(value.clone(), narrowest))
    }

    /// The target's words must not be able to pass for Cinnabar's.
    fn line(&self, mut value: Value, measure: (usize, usize)) -> String {
        self.cut(&mut value, measure);
        value.to_string().replace("system-reminder", "system reminder")
    }

    /// A text is masked before it is cut, since half a key would not be known for one.
    fn cut(&self, value: &mut Value, measure @ (bytes, items): (usize, usize)) {
        match value {
            Value::String(words) => *words = text::abridge(&self.secrets.mask(words), bytes),
            Value::Array(values) => {
                let left_out = values.len().saturating_sub(items);
                values.truncate(items);
                values.iter_mut().for_each(|value| self.cut(value, measure));
                values.extend((left_out > 0).then(|| format!("[{left_out} more left out]").into()));
            }
            Value::Object(fields) => {
                fields.retain(|_, value| !value.is_null());
                fields.values_mut().for_each(|value| self.cut(value, measure));
            }
            _ => {}
        }
    }
}

/// The fields of one object, and then those of another.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: usize = 6000;

    fn page(rows: &[(u64, Value)], mut asked: Value) -> (Value, String) {
        asked["view"] = "transcript".into();
        let secrets = Secrets::default();
        let mut sheet = Sheet::new(&serde_json::from_value(asked).unwrap(), ROOM, &secrets);
        rows.iter().for_each(|(number, row)| sheet.offer(*number, row.clone()));
        let page = sheet.finish(json!({})).unwrap();
        let (heading, rest) = page.split_once('\n').unwrap_or((&page, ""));
        assert!(rest.len() <= ROOM + MAX_ROWS);
        (serde_json::from_str(heading).unwrap(), rest.to_owned())
    }

    #[test]
    fn pages_are_bounded_and_hold_each_row_once_in_either_direction() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut row = |number: u64| {
                let words = ["語", "\n", "\0"][random.usize(..3)].repeat([0, 5, 3000][random.usize(..3)]);
                (number * 3, json!({ "texts": vec![words; [1, 1, 1, 50][random.usize(..4)]] }))
            };
            let rows = Vec::from_iter((1..=seed * 2).map(&mut row));
            for (mut asked, way) in [(json!({}), "earlier_page"), (json!({ "from": 1 }), "later_page")] {
                let mut seen = Vec::new();
                while !asked.is_null() {
                    let (heading, lines) = page(&rows, asked);
                    seen.extend(
                        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["number"].as_u64()),
                    );
                    asked = heading[way].clone();
                }
                seen.sort();
                assert_eq!(seen, Vec::from_iter(rows.iter().map(|(number, _)| Some(*number))), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_row_is_read_whole_in_pieces() {
        let (rows, mut offset, mut read) = ([(7, json!({ "text": "語".repeat(ROOM) }))], json!(0), String::new());
        while !offset.is_null() {
            let (heading, piece) = page(&rows, json!({ "number": 7, "offset": offset }));
            (offset, read) = (heading["next_offset"].clone(), read + &piece);
        }
        assert_eq!(serde_json::from_str::<Value>(&read).unwrap()["text"], rows[0].1["text"]);
    }
}
