//! Small things done to text in many places.

/// The first line that is not blank, cut to `chars` characters, with `…` where there was more.
pub fn headline(text: &str, chars: usize) -> String {
    let text = text.trim();
    let line = text.lines().next().unwrap_or_default().trim_end();
    if line.len() == text.len() && line.chars().nth(chars).is_none() {
        return line.to_owned();
    }
    line.chars().take(chars.saturating_sub(1)).chain(['…']).collect()
}

/// The words of a text, with one space between them and no control characters.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// At most the last `bytes` of a text.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// The text, or else about `bytes` from its two ends and a line on what is left out between them.
pub fn abridge(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (start, end) = (&text[..text.floor_char_boundary(bytes / 2)], tail(text, bytes / 2));
    format!("{start}\n[{} left out]\n{end}", count(text.len() - start.len() - end.len(), "byte"))
}

/// 128 bits of a BLAKE3 hash, in hex.
pub fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}

/// A Markdown file's YAML front matter, which is empty if it has none, and its body.
pub fn front_matter(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let split = text.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    split.map_or(("", text), |(matter, body)| (matter, body.trim_start()))
}

/// Turns each escape of half a surrogate pair into `\ufffd`. Python and JavaScript write such JSON, and Rust cannot read it.
pub fn mend_surrogates(json: &mut [u8]) {
    let unit = |json: &[u8], at: usize| {
        u16::from_str_radix(str::from_utf8(json.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(offset) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        match (unit(json, at), unit(json, at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += 6,
            (Some(0xd800..=0xdfff), _) => json[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
}

/// For a message that quotes what was typed, which may be a URL in the wrong place.
pub fn without_passwords(message: &str) -> String {
    let hide = |word: &str| {
        let (start, rest) = word.split_once("://")?;
        // A message may also show the form of a URL.
        let login = rest
            .rsplit_once('@')
            .filter(|(login, _)| *login != "USER:PASSWORD")
            .and_then(|(login, place)| Some((login.split_once(':')?.0, place)));
        let rest = login.map_or(rest.to_owned(), |(user, place)| format!("{user}:…@{place}"));
        Some(format!(
            "{start}://{}",
            rest.split_once("password=").map_or(rest.clone(), |(kept, _)| format!("{kept}password=…"))
        ))
    };
    Vec::from_iter(message.split(' ').map(|word| hide(word).unwrap_or_else(|| word.to_owned()))).join(" ")
}

/// Refuses JSON that nests so deeply that a record which held it could not be read back.
pub fn check_nesting(json: &[u8]) -> Result<(), String> {
    const MAX_DEPTH: usize = 100;
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let (mut depth, mut is_quoted, mut bytes) = (0usize, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'[' | b'{' if depth == MAX_DEPTH => return Err(format!("nests more than {MAX_DEPTH} levels deep")),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `; did you mean X?` for the candidate nearest to a mistyped name, or nothing if none is near.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.chars().take(100).collect::<String>().to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    let nearest = scored.filter(|(score, _)| *score > 0.85).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::headline;

    #[test]
    fn only_lone_surrogates_are_mended() {
        let mut json = br#""\ud83e\udd80 \ud83d \udce9\udce9 \\ud83d \ud83d""#.to_vec();
        super::mend_surrogates(&mut json);
        assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), "🦀 \u{fffd} \u{fffd}\u{fffd} \\ud83d \u{fffd}");
    }

    #[test]
    fn brackets_in_text_and_side_by_side_are_no_nesting() {
        let nested = |depth, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
        let check = |json: String| super::check_nesting(json.as_bytes()).is_ok();
        assert!(check(nested(99, r#"{"\"[[":"\\"},[],[]"#)) && !check(nested(99, r#""\\",[[]]"#)));
    }

    #[test]
    fn a_headline_is_cut_between_characters_at_every_length() {
        for chars in 1..8 {
            assert_eq!(headline("語🦀語🦀語🦀語🦀", chars).chars().count(), chars);
        }
        assert_eq!(headline("\r\n first \r\nsecond", 20), "first…");
        assert_eq!(headline("whole\n", 5), "whole");
    }
}
