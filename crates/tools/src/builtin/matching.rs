//! Finding what an edit means when its text is not in the file exactly.

use std::{collections::HashMap, ops::Range};

/// How much of a line, and how many lines, are compared for likeness.
const COMPARED_BYTES: usize = 200;
const COMPARED_LINES: usize = 100_000;

fn indent(line: &[u8]) -> &[u8] {
    &line[..line.iter().take_while(|&&byte| byte == b' ' || byte == b'\t').count()]
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split(|&byte| byte == b'\n').collect()
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

/// The runs of whole lines in `file` that are `old` but for the space at their ends.
pub fn loose(file: &[u8], old: &[u8]) -> Vec<Range<usize>> {
    let whole = old.strip_suffix(b"\n");
    let wanted = lines(whole.unwrap_or(old));
    if wanted.iter().all(|line| is_blank(line)) {
        return Vec::new();
    }
    let (have, mut offset, mut spans) = (lines(file), 0, Vec::new());
    for window in have.windows(wanted.len()) {
        if window.iter().zip(&wanted).all(|(have, wanted)| have.trim_ascii() == wanted.trim_ascii()) {
            let len = window.iter().map(|line| line.len() + 1).sum::<usize>() - usize::from(whole.is_none());
            spans.push(offset..(offset + len).min(file.len()));
        }
        offset += window[0].len() + 1;
    }
    spans
}

/// `new` in the file's own indentation, where the model wrote `old` for `span`. `None` if the two differ in shape.
pub fn reindent(file: &[u8], span: Range<usize>, old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let pairs: Vec<(&[u8], &[u8])> =
        lines(old).into_iter().zip(lines(&file[span])).filter(|(old, _)| !is_blank(old)).collect();
    let mut known: Vec<(usize, &[u8])> = pairs.iter().map(|(old, have)| (indent(old).len(), indent(have))).collect();
    known.sort_unstable();
    known.dedup();
    if known.windows(2).any(|pair| pair[0].0 == pair[1].0 || pair[0].1.len() >= pair[1].1.len()) {
        return None;
    }
    let their_step = step(&[old, new].join(&b'\n')).map_or_else(|| default_step(&known), <[u8]>::len);
    let our_step = step(file).unwrap_or(b"    ");
    let fitted = lines(new).into_iter().map(|line| {
        // A line that the edit only repeats stays exactly as the file has it.
        if let Some((_, have)) = pairs.iter().find(|(old, _)| *old == line) {
            return Some(have.to_vec());
        }
        let width = indent(line).len();
        let &(base_width, base) = known.iter().rfind(|(known, _)| *known <= width).or(known.first())?;
        let (steps, rest) = (width.abs_diff(base_width) / their_step, width.abs_diff(base_width) % their_step);
        let lead = match width < base_width {
            _ if is_blank(line) => Vec::new(),
            true => base[..base.len().checked_sub(steps * our_step.len() + rest)?].to_vec(),
            false => [base, &our_step.repeat(steps), &b" ".repeat(rest)].concat(),
        };
        Some([&lead, &line[width..]].concat())
    });
    Some(fitted.collect::<Option<Vec<_>>>()?.join(&b'\n'))
}

/// With every line at one depth, a file's tabs still show how wide the model took a level to be.
fn default_step(known: &[(usize, &[u8])]) -> usize {
    let tabs = known.iter().find(|(width, have)| *width > 0 && have.starts_with(b"\t"));
    tabs.map_or(4, |(width, have)| (width / have.len()).max(1))
}

/// The commonest change of indentation from one line to the next.
fn step<'a>(text: &'a [u8]) -> Option<&'a [u8]> {
    let indents: Vec<&[u8]> = lines(text).into_iter().filter(|line| !is_blank(line)).map(indent).collect();
    let change = |pair: &[&'a [u8]]| pair[1].strip_prefix(pair[0]).or_else(|| pair[0].strip_prefix(pair[1]));
    let mut counts = HashMap::<&[u8], usize>::new();
    for growth in indents.windows(2).filter_map(change).filter(|more| !more.is_empty()) {
        *counts.entry(growth).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(growth, count)| (count, std::cmp::Reverse(growth))).map(|(growth, _)| growth)
}

/// The lines of `file`, counted from 0, that are most like `old`.
pub fn nearest(file: &[u8], old: &[u8]) -> Option<Range<usize>> {
    let (have, wanted) = (lines(file), lines(old.trim_ascii()));
    let mut places = HashMap::<&[u8], Vec<usize>>::new();
    for (place, line) in wanted.iter().enumerate().filter(|(_, line)| line.trim_ascii().len() > 3).take(200) {
        places.entry(line.trim_ascii()).or_default().push(place);
    }
    // Each line that is in both votes for where `old` would start.
    let mut votes = HashMap::<usize, usize>::new();
    for (number, line) in have.iter().enumerate() {
        for place in places.get(line.trim_ascii()).into_iter().flatten() {
            *votes.entry(number.saturating_sub(*place)).or_default() += line.trim_ascii().len();
        }
    }
    let short = |line: &[u8]| String::from_utf8_lossy(&line[..line.len().min(COMPARED_BYTES)]).into_owned();
    let mut starts: Vec<(usize, usize)> = votes.into_iter().collect();
    starts.sort_unstable_by_key(|&(start, votes)| (std::cmp::Reverse(votes), start));
    // A common line ties many places, so the lines that differ decide.
    let likeness = |start: usize| {
        let pairs = have[start..].iter().zip(&wanted).take(20);
        pairs.map(|(have, wanted)| strsim::sorensen_dice(&short(have), &short(wanted))).sum::<f64>()
    };
    let voted =
        starts.iter().take(200).rev().map(|&(start, _)| (likeness(start), start)).max_by(|a, b| a.0.total_cmp(&b.0));
    let start = voted.map(|(_, start)| start).or_else(|| {
        let (place, longest) = wanted.iter().enumerate().max_by_key(|(_, line)| line.trim_ascii().len())?;
        let longest = short(longest);
        let scores = have.iter().take(COMPARED_LINES).map(|line| strsim::sorensen_dice(&short(line), &longest));
        let (number, _) = scores.enumerate().filter(|(_, score)| *score > 0.4).max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(number.saturating_sub(place))
    })?;
    Some(start..start + wanted.len())
}
