use std::time::Duration;

use cinnabar_composer::{Composer, Decoder, Input, Key};

use crate::pick;

fn decode<T: AsRef<[u8]>>(reads: impl IntoIterator<Item = T>) -> Vec<Input> {
    let mut decoder = Decoder::default();
    let mut inputs: Vec<_> = reads.into_iter().flat_map(|read| decoder.feed(read.as_ref())).collect();
    if decoder.patience().is_some() {
        inputs.extend(decoder.flush());
    }
    assert_eq!((decoder.patience(), decoder.flush()), (None, vec![]));
    inputs
}

fn typed(text: &str) -> Vec<Input> {
    text.chars().map(|c| Input::Key(if c == '\r' { Key::Enter } else { Key::Char(c) })).collect()
}

fn split<'a>(rng: &mut fastrand::Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    std::iter::from_fn(|| bytes.split_off(..rng.usize(1..9).min(bytes.len().max(1)))).collect()
}

#[test]
fn every_encoding_of_a_key_gives_one_value() {
    let keys: &[(Key, &[&str])] = &[
        (Key::Char('中'), &["中"]),
        (Key::Char('A'), &["A", "\x1b[97;2u", "\x1b[97:65;2u"]),
        (Key::Enter, &["\r", "\r\n", "\x1b[13u", "\x1bOM", "\x1b[57414u"]),
        (Key::ShiftEnter, &["\n", "\x1b\r", "\x1b[13;2u", "\x1b[13;3u", "\x1b[106;5u", "\x1b[27;2;13~"]),
        (Key::Esc, &["\x1b", "\x1b[27u", "\x1b[91;5u"]),
        (Key::Backspace, &["\x7f", "\x08", "\x1b[104;5u"]),
        (Key::AltBackspace, &["\x1b\x7f", "\x1b\x08", "\x1b[127;3u"]),
        (Key::Ctrl('c'), &["\x03", "\x1b[99;5u", "\x1b[99;69u", "\x1b[99;5:2u"]),
        (Key::Ctrl('_'), &["\x1f", "\x1b[45;6u", "\x1b[45:95;6u", "\x1b[47;5u", "\x1b[27;6;95~"]),
        (Key::Alt('b'), &["\x1bb", "\x1b[98;3u"]),
        (Key::Alt('é'), &["\x1bé"]),
        (Key::Alt('['), &["\x1b["]),
        (Key::Alt('O'), &["\x1bO"]),
        (Key::Tab, &["\t"]),
        (Key::BackTab, &["\x1b[Z", "\x1b[9;2u"]),
        (Key::Up, &["\x1b[A", "\x1bOA"]),
        (Key::ShiftUp, &["\x1b[1;2A"]),
        (Key::WordLeft, &["\x1b[1;5D", "\x1b[1;3D"]),
        (Key::Home, &["\x1b[H", "\x1b[1~"]),
        (Key::CtrlEnd, &["\x1b[1;5F"]),
        (Key::Delete, &["\x1b[3~"]),
        (Key::PageDown, &["\x1b[6~"]),
    ];
    for (key, encodings) in keys {
        for bytes in *encodings {
            assert_eq!(decode([bytes]), [Input::Key(*key)], "{bytes:?}");
            assert_eq!(decode(bytes.as_bytes().chunks(1)), [Input::Key(*key)], "{bytes:?}");
        }
    }
    let names = [Key::Ctrl('x'), Key::Enter, Key::ShiftUp, Key::Esc].map(|key| key.to_string());
    assert_eq!(names, ["ctrl+x", "↵", "shift+↑", "esc"]);
}

#[test]
fn the_mouse_and_the_focus_decode() {
    let inputs = decode(["\x1b[<64;1;1M\x1b[<65;1;1M\x1b[<0;3;2M\x1b[<32;4;2M\x1b[<0;4;2m\x1b[M !\"\x1b[I\x1b[O"]);
    use Input::{Drag, Focus, Press, Release, Wheel};
    assert_eq!(inputs, [Wheel(-1), Wheel(1), Press(2, 1), Drag(3, 1), Release, Press(0, 1), Focus(true), Focus(false)]);
}

#[test]
fn releases_replies_and_unknown_sequences_leave_no_text() {
    let noise =
        ["\x1b[97;1:3u", "\x1b[0;0R", "\x1b[?62;c", "\x1b[;5x", "\x1b]11;rgb:é/0/0\x07", "\x1bP1$r0m\x1b\\", "\x1b[[A"];
    for bytes in noise {
        assert_eq!(decode([bytes, "a"]), typed("a"), "{bytes:?}");
    }
}

#[test]
fn typing_is_never_held_and_esc_only_briefly() {
    let mut decoder = Decoder::default();
    for key in ["a", "é", "\t", "\x7f", "\x1b[A"].repeat(10) {
        assert_eq!((decoder.feed(key.as_bytes()).len(), decoder.patience()), (1, None));
    }
    assert_eq!(decoder.feed(b"\x1b\x1b"), [Input::Key(Key::Esc)]);
    assert!(decoder.patience().unwrap() < Duration::from_millis(50));
    assert_eq!(decoder.flush(), [Input::Key(Key::Esc)]);
}

#[test]
fn what_never_ends_swallows_no_typing() {
    for (opener, text) in [(']', "hi"), (']', "1 hi"), ('P', "hi"), ('P', "0\r"), (']', &"1".repeat(600))] {
        let expected = [vec![Input::Key(Key::Alt(opener))], typed(text)].concat();
        assert_eq!(decode([format!("\x1b{opener}{text}")]), expected);
    }
    let mut decoder = Decoder::default();
    assert_eq!(decoder.feed(b"\x1b[200~one\rtwo"), []);
    assert_eq!(decoder.flush(), [Input::Paste("one\rtwo".into())]);
    assert_eq!(decoder.feed(b"a"), typed("a"));
    assert_eq!(decoder.feed(b"late\r\x1b[201~"), [Input::Paste("late\r".into())]);
}

#[test]
fn lines_in_one_burst_are_one_paste() {
    for end in ["\r", "\n", "\r\n"] {
        let text = ["one", "\ttwo 中", "", "thr\x0cee", ""].join(end);
        for cut in "one\r".len()..text.len() {
            let (first, rest) = text.as_bytes().split_at(cut);
            assert_eq!(decode([first].into_iter().chain(rest.chunks(1))), [Input::Paste(text.clone())]);
        }
    }
    assert_eq!(decode(["a first line that is ", "cut\rb"]), [Input::Paste("a first line that is cut\rb".into())]);
    for line in ["hello\r", "a whole sentence, sent by a script\r", "\r\r"] {
        assert_eq!(decode([line]), typed(line));
    }
}

#[test]
fn a_large_paste_is_whole_and_an_endless_one_is_refused() {
    let text = "a line of a log, with \x1b[1mbold\r".repeat(170_000);
    assert!(decode(format!("\x1b[200~{text}\x1b[201~").as_bytes().chunks(1000)) == [Input::Paste(text.clone())]);
    let text = text.replace('\x1b', "");
    assert!(decode(text.as_bytes().chunks(1000)) == [Input::Paste(text)]);

    let endless = "x".repeat(40 << 20);
    let inputs = decode(["\x1b[200~", &endless, "\x1b[201~a"]);
    let [Input::Paste(kept), Input::Key(Key::Char('a'))] = &inputs[..] else { panic!("not a paste and a key") };
    assert!(kept.len() < endless.len() && Composer::default().paste(kept).is_err());
}

/// Unmarked line ends are left out: keys that came in an earlier read cannot join their paste.
#[test]
fn any_split_of_any_bytes_decodes_the_same() {
    let pieces: Vec<_> =
        "\x1b|\x1b|\x1b[|\x1b[|\x1b]|\x1bP|\x1bO|\x1b[200~|\x1b[201~|\x1b[27;|\x1b\\|\x07|0|1|13|255|99999999999|\
        ;|;|:|<|?|>|$| |[|~|u|M|m|R|A|y|c|q|中|👍|\t"
            .split('|')
            .collect();
    for seed in 0..20_000 {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..rng.usize(..24) {
            if rng.u8(..8) == 0 { bytes.push(rng.u8(..)) } else { bytes.extend(pick(&mut rng, &pieces).bytes()) }
        }
        decode(split(&mut rng, &bytes));
        bytes.retain(|byte| !b"\r\n".contains(byte));
        // An end marker with no start likewise gathers only what is still held.
        if let Some(end) = bytes.windows(6).position(|window| window == b"\x1b[201~") {
            bytes = [b"\x1b[200~", &bytes[..end], b"\x1b[201~a"].concat();
        }
        assert_eq!(decode(split(&mut rng, &bytes)), decode([&bytes]), "seed {seed}");
    }
}

#[test]
fn mangled_input_leaves_a_draft_that_cannot_act_on_the_terminal() {
    let samples = [
        "word 語\x1b[13;2u\x1b[97:65;2u\x1b[27;6;95~\x1bb\x7f\x1b[1;5D\x1bOH\x17\x19",
        "\x1b[200~one\r\ntwo\t🦀\x1b[201~\x1b[<0;12;7M\x1b[<64;1;1m\x1b[M !!\x1b[I",
        "\x1b]11;rgb:ffff/0000/0000\x07\x1bP1$r0m\x1b\\\x1b[?1;2c\x1b[12;40R\x1b[?2026;2$y\x1b[?1u",
    ];
    for bytes in cinnabar_testkit::fuzz::bytes(2000, &samples) {
        let mut composer = Composer::default();
        for input in [decode([&*bytes]), decode(bytes.chunks(3))].into_iter().flatten() {
            match input {
                Input::Key(key) => _ = composer.key(key),
                Input::Paste(text) => composer.paste(&text).unwrap(),
                _ => {}
            }
        }
        assert!(composer.layout(40, 40).rows.iter().flatten().all(|(text, _)| !text.contains(char::is_control)));
    }
}
