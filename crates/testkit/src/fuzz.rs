//! Seeded changes to good input. `CINNABAR_TEST_FUZZ=100` tries a hundred times as many.

use std::{fmt::Debug, ops::Deref};

use fastrand::Rng;
use serde_json::{Value, json};

/// What has a meaning in one of the formats that are read, or sits on an edge of UTF-8.
const SCRAPS: &str = "\n \r \r\n \n\n \t \0 \u{1b} \u{1b}[ \u{feff} \u{a0} \u{2028} \u{301} İ 語 🦀 \" ' ` \\ \\u \\ud83d { } \
    [ ] ( ) $( ${ $(( << < > | & ; : , . - --- # * ** ? ~ ! = / // /* &a *a >- null 0 -1 1e999 99999999999999999999";

/// An input, which is printed if the test fails on it.
pub struct Case<T: Debug> {
    seed: u64,
    input: T,
}

impl<T: Debug> Deref for Case<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.input
    }
}

impl<T: Debug> Drop for Case<T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} made {:.3000}", self.seed, format!("{:?}", self.input));
        }
    }
}

fn cases<T: Debug>(count: u64, mut make: impl FnMut(&mut Rng) -> T) -> impl Iterator<Item = Case<T>> {
    let factor = std::env::var("CINNABAR_TEST_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    (0..count * factor).map(move |seed| Case { seed, input: make(&mut Rng::with_seed(seed)) })
}

/// For a test that makes its own changes.
pub fn seeds(count: u64) -> impl Iterator<Item = Case<u64>> {
    cases(count, |rng| rng.u64(..))
}

pub fn bytes(count: u64, samples: &[impl AsRef<[u8]>]) -> impl Iterator<Item = Case<Vec<u8>>> {
    cases(count, move |rng| mangle(rng, samples))
}

pub fn text(count: u64, samples: &[impl AsRef<[u8]>]) -> impl Iterator<Item = Case<String>> {
    cases(count, move |rng| String::from_utf8_lossy(&mangle(rng, samples)).into_owned())
}

/// Valid JSON of the wrong shape.
pub fn json(count: u64, samples: &[Value]) -> impl Iterator<Item = Case<Value>> {
    cases(count, move |rng| {
        let mut value = rng.choice(samples).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| bend(rng, &mut value));
        value
    })
}

fn mangle(rng: &mut Rng, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let span = |rng: &mut Rng, len: usize| {
        let (start, most) = (rng.usize(..=len), rng.choice([0, 1, 8, 200]).unwrap());
        start..(start + rng.usize(..=most)).min(len)
    };
    let (mut bytes, scraps) = (rng.choice(samples).unwrap().as_ref().to_vec(), Vec::from_iter(SCRAPS.split(' ')));
    for _ in 0..rng.u8(1..5) {
        let (place, other) = (span(rng, bytes.len()), rng.choice(samples).unwrap().as_ref());
        let scrap = rng.choice(&scraps).unwrap().as_bytes();
        let new = match rng.u8(..10) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 | 3 => other[span(rng, other.len())].to_vec(),
            4 => bytes[place.clone()].repeat(rng.usize(2..5)),
            5 => scrap.repeat(rng.usize(2..400)),
            _ => scrap.to_vec(),
        };
        bytes.splice(place, new);
    }
    bytes
}

fn bend(rng: &mut Rng, value: &mut Value) {
    let goes_deeper = rng.u8(..8) > 0;
    match value {
        Value::Array(items) if !items.is_empty() && goes_deeper => {
            let (one, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
            match rng.u8(..8) {
                0 => drop(items.remove(one)),
                1 => items.insert(other, items[one].clone()),
                2 => items.swap(one, other),
                _ => bend(rng, &mut items[one]),
            }
        }
        Value::Object(fields) if !fields.is_empty() && goes_deeper => {
            let key = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            if rng.u8(..6) == 0 { drop(fields.shift_remove(&key)) } else { bend(rng, &mut fields[&key]) }
        }
        _ => {
            // Just within what a reader of JSON takes, so that it fails once it is put inside something else.
            let deep = (0..rng.u8(110..127)).fold(json!(1), |inner, _| Value::from_iter([("a", inner)]));
            let long = format!("{}{}", "x".repeat(rng.usize(..4)), "語🦀".repeat(rng.usize(..400)));
            let odd = json!([null, true, 0, 1, -1, 0.5, 1e308, 1u64 << 32, u64::MAX, "", " ", "\0\u{1b}[2J", [], {}]);
            let odd = odd.as_array().unwrap().iter().cloned().chain([deep, long.into(), json!([value])]);
            *value = rng.choice(Vec::from_iter(odd)).unwrap();
        }
    }
}
