//! Paging, finding, picking and copying.

use cinnabar_pager::Pager;
use cinnabar_protocol::{
    chat::{Item, Logged, Page, Tone},
    row::ToolStatus,
};
use ratatui::style::Modifier;
use serde_json::json;

use crate::{kit::*, sample};

fn replies(numbers: std::ops::Range<u64>) -> Vec<Logged> {
    log(numbers.start, numbers.map(|n| reply(&format!("reply {n}."))))
}

#[test]
fn a_page_adds_to_what_it_overlaps_and_replaces_what_it_does_not() {
    let mut pager = Pager::default();
    pager.show(Page { items: replies(1..3), earlier: None });
    pager.delta(words("draft"));
    pager.show(Page { items: replies(2..4), earlier: Some(2) });
    pager.push(replies(3..5));
    assert_eq!((pager.plain().as_str(), pager.earlier()), ("reply 1.\n\nreply 2.\n\nreply 3.\n\nreply 4.\n", None));
    pager.show(Page { items: replies(9..10), earlier: Some(9) });
    assert_eq!((pager.plain().as_str(), pager.earlier()), ("reply 9.\n", Some(9)));
    pager.push(log(10, [Item::Cleared]));
    pager.prepend(Page { items: replies(5..9), earlier: Some(5) });
    assert!(pager.is_empty() && pager.earlier().is_none());
}

#[test]
fn a_long_chat_sheds_its_start_unless_that_is_being_read_and_paging_brings_all_of_it_back() {
    let round = |number: u64| {
        let id = number.to_string();
        let aside = Item::Notice { tone: Tone::Info, text: "meanwhile".to_owned() };
        [prompt(&id), call(&id, "Bash", json!({"command": "make"})), aside, ended(&id, ToolStatus::Ok, "built")]
    };
    let (items, mut pager, mut reader) = (log(1, (0..1500).flat_map(round)), Pager::default(), Pager::default());
    for some in items.chunks(61) {
        pager.push(some.to_vec());
        reader.push(some.to_vec());
        reader.to_top();
    }
    assert!(pager.plain().len() < reader.plain().len() / 2);
    assert_eq!((pager.earlier(), reader.earlier()), (Some(Page::END), None));
    for page in items.rchunks(97) {
        pager.prepend(Page { items: page.to_vec(), earlier: Some(page[0].seq).filter(|seq| *seq > 1) });
    }
    assert!(pager.plain() == reader.plain() && pager.earlier().is_none());
}

#[test]
fn an_ending_waits_for_its_call_on_an_older_page() {
    let mut pager = holding([ended("a", ToolStatus::Ok, "built")]);
    screen(&mut pager, 40, 5);
    assert!(pager.wants_earlier());
    pager.prepend(Page { items: log(20, [started("a")]), earlier: Some(20) });
    pager.prepend(Page { items: log(10, [call("a", "Bash", json!({"command": "make"}))]), earlier: None });
    assert_eq!(screen(&mut pager, 40, 5), "✓ Bash make\n    built");
    assert!(!pager.wants_earlier());
}

#[test]
fn a_scrolled_reader_sees_the_prompt_and_a_count_of_what_is_new() {
    let mut pager = holding([prompt("first\nprompt"), reply(&"line\n".repeat(30))]);
    screen(&mut pager, 20, 5);
    pager.scroll(-3);
    pager.push(replies(2000..2002));
    assert_eq!((rows(&mut pager, 20, 5)[0].as_str(), pager.unseen()), ("> first prompt ─────", 2));
    pager.scroll(100);
    assert!(pager.is_following() && pager.unseen() == 0);
}

#[test]
fn a_reader_in_a_draft_stays_put_as_it_becomes_a_reply() {
    let text: String = (0..40).map(|n| format!("line {n}\n\n")).collect();
    let mut pager = holding([prompt("go")]);
    pager.delta(words(&text));
    screen(&mut pager, 20, 6);
    pager.scroll(-20);
    let before = screen(&mut pager, 20, 6);
    pager.say(Tone::Info, "copied");
    pager.push(log(2000, [Item::Notice { tone: Tone::Info, text: "noted".into() }]));
    assert_eq!(screen(&mut pager, 20, 6), before);
    pager.end_draft();
    screen(&mut pager, 20, 6);
    pager.push(log(2001, [reply(&text)]));
    assert_eq!(screen(&mut pager, 20, 6), before);
}

#[test]
fn a_search_unfolds_its_match_and_goes_on_into_older_pages() {
    let output = format!("Ärger one\n{}", "filler\n".repeat(50));
    let mut pager = holding([
        call("a", "Bash", json!({"command": "make"})),
        ended("a", ToolStatus::Ok, &output),
        reply("ärger two"),
    ]);
    assert!(!screen(&mut pager, 30, 8).contains("one"));
    assert!(pager.find("ÄRGER", true) && pager.find("ÄRGER", true));
    let cell = cell_of(&rows(&mut pager, 30, 8), "Ärger one");
    assert!(buffer(&mut pager, 30, 8)[cell].modifier.contains(Modifier::REVERSED));
    assert!(!pager.find("ÄRGER", true));
    pager.prepend(Page { items: log(1, [reply("ärger zero"), reply(&"more\n".repeat(20))]), earlier: None });
    assert!(pager.find("ÄRGER", true) && screen(&mut pager, 30, 8).contains("zero"));
    assert!(pager.find("ÄRGER", false) && pager.find("ÄRGER", false) && !pager.find("ÄRGER", false));
    assert!(screen(&mut pager, 30, 8).contains("two"));
}

#[test]
fn a_click_unfolds_and_another_folds() {
    let mut pager = sample::conversation();
    let folded = rows(&mut pager, 80, 200);
    let cell = cell_of(&folded, "client.rs");
    assert_eq!(drag(&mut pager, cell, cell), None);
    assert!(screen(&mut pager, 80, 200).contains("use crate::retry;"));
    assert_eq!(drag(&mut pager, cell, cell), None);
    assert_eq!(rows(&mut pager, 80, 200), folded);
}

#[test]
fn a_drag_copies_source_without_gutters_or_what_is_folded_away() {
    let mut pager = sample::conversation();
    let shown = rows(&mut pager, 80, 200);
    for (first, last, copied) in [
        ("client.rs", "client.rs", "client.rs"),
        ("let ms = 100 <<", "from_millis(ms)", "let ms = 100 << n.min(8);\n    Duration::from_millis(ms)"),
        ("cargo build", "Compiling d", "cargo build\nCompiling d"),
        ("without bound", "so delay", "**without bound**, so `delay`"),
        ("the guide", "com/retry", "[the guide](https://example.com/retry)"),
        ("Jitter is", "a budget.", "Jitter is still to do.\n>\n> So is a budget."),
    ] {
        let (from, to) = (cell_of(&shown, first), cell_of(&shown, last));
        let to = (to.0 + last.len() as u16 - 1, to.1);
        assert_eq!(drag(&mut pager, from, to).as_deref(), Some(copied));
        assert_eq!(drag(&mut pager, to, from).as_deref(), Some(copied));
    }
}

#[test]
fn a_drag_past_the_edge_scrolls() {
    let mut pager = holding([reply("a\nb\nc\nd\ne")]);
    screen(&mut pager, 20, 2);
    pager.press(10, 1);
    (0..5).for_each(|_| pager.drag(0, 0));
    assert_eq!(pager.release().as_deref(), Some("a\nb\nc\nd\ne"));
}

#[test]
fn messages_are_picked_and_copied_as_they_were_written() {
    let mut pager = holding([prompt("ask"), reply("```\n\tcode \n\n```")]);
    pager.push(["**a**", "b "].map(|text| Logged { seq: 2000, at: 0, item: reply(text) }).into());
    assert_eq!([0, 1, 3].map(|back| pager.reply(back)), [None, Some("**a**\n\nb ".into()), None]);
    assert_eq!(pager.last_code().as_deref(), Some("\tcode \n"));
    pager.pick(-9);
    assert_eq!(pager.picked().as_deref(), Some("ask"));
    pager.pick(2);
    assert!(pager.picked().as_deref() == Some("**a**") && screen(&mut pager, 20, 9).contains("▌ a"));
    pager.pick(2);
    assert_eq!(pager.picked(), None);
}

#[test]
fn a_rewind_hides_what_it_took_back_on_older_pages_too() {
    let mut pager = Pager::default();
    pager.show(Page { items: replies(5..7), earlier: Some(5) });
    pager.push(log(7, [Item::Rewound { from: 3, text: "Rewound.".into() }]));
    pager.prepend(Page { items: replies(1..5), earlier: None });
    let shown = pager.plain();
    assert!(shown.starts_with("reply 1.\n\nreply 2.\n") && shown.contains("Rewound."), "{shown}");
    assert_eq!(shown.matches("reply").count(), 2);
}
