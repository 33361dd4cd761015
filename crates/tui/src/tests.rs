//! Properties of every screen. How they look and what they do is tested through the binary.

use cinnabar_composer::{Input, Key};
use cinnabar_protocol::{
    SessionId, Standing,
    board::{Board, Card, Project, Rows, State},
    chat::{Event, Item, Logged},
    crew::{Crewmate, MateState},
    facts::{TodoStatus, WorkItem, WorkKind},
    inventory::{Found, Row, Sheet, Tab},
    standing::{Ask, Choice, Question, Waiting},
};
use ratatui::{buffer::Buffer, layout::Rect};
use serde_json::json;

use crate::{
    app::{App, Overlay, Screen},
    crew::Subject,
    keys::BINDINGS,
    picker::Picker,
};

fn words(random: &mut fastrand::Rng) -> String {
    let pieces = ["語", "👨‍👩‍👧", "\t", "\n", "\x1b[2J", "word ", "é", "\u{202e}", "**", "שלום", "/"];
    (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

fn ask(random: &mut fastrand::Rng) -> Ask {
    let choice =
        |random: &mut fastrand::Rng| Choice { label: words(random), description: random.bool().then(|| words(random)) };
    let question = |_| Question {
        question: words(random),
        options: vec![choice(random), choice(random)],
        takes_several: random.bool(),
    };
    let questions = (0..2).map(question).collect::<Vec<_>>();
    Ask {
        asker: None,
        call_id: "call".to_owned(),
        tool: "Bash".to_owned(),
        input: json!({ "command": words(random) }).as_object().unwrap().clone(),
        reason: words(random),
        grants: vec![words(random)],
        patch: None,
        questions: questions.into_iter().take(random.usize(..3)).collect(),
    }
}

fn card(random: &mut fastrand::Rng) -> Card {
    let state = [State::Asking, State::Crashed, State::Running, State::Stopped, State::Parked][random.usize(..5)];
    let (id, label, now, last_words) = (SessionId::generate(), words(random), words(random), words(random));
    let ask = (state == State::Asking).then(|| ask(random));
    let card = json!({
        "id": id, "project": "", "label": label, "state": state, "kind": "oculus", "now": now, "since": 0, "ask": ask,
        "last_words": last_words, "lines_added": 1, "lines_removed": 0, "has_messages": true, "is_recorded": true,
    });
    serde_json::from_value(card).unwrap()
}

fn mate(id: SessionId, random: &mut fastrand::Rng) -> Crewmate {
    let state = ["running", "finished", "failed"][random.usize(..3)];
    let mate = json!({
        "id": id, "label": words(random), "description": words(random), "role": "", "depth": 1, "model": words(random),
        "state": state, "doing": words(random), "spent": {}, "started_at": 0,
    });
    serde_json::from_value(mate).unwrap()
}

fn news(app: &mut App, random: &mut fastrand::Rng) {
    let cards = |random: &mut fastrand::Rng| (0..random.usize(..4)).map(|_| card(random)).collect::<Vec<_>>();
    let elsewhere: Vec<_> =
        (0..random.usize(..6)).map(|_| Project { path: words(random), ..Project::default() }).collect();
    let rows =
        Rows { live: cards(random), parked: cards(random), older: 2, elsewhere: elsewhere.clone(), ..Rows::default() };
    app.take_board(Board { needs: cards(random), rows: Some(rows), ..Board::default() });
    if let Some(asked) = app.inventory.wanted() {
        let hit = random.bool().then(|| Found { excerpt: words(random), after: 1 });
        let row = |card| Row { card, tab: Tab::Other, lead: None, modified_at: 0, hit: hit.clone() };
        let rows = cards(random).into_iter().map(row).collect();
        app.inventory.take(asked, Ok(Sheet { counts: Some([1; 4]), rows, ..Sheet::default() }));
    }
    if app.inventory.projects.is_empty() {
        app.inventory.projects = elsewhere;
    }
    let Some(chat) = &mut app.chat else { return };
    let mut mates = Vec::from_iter(chat.standing.crew.iter().map(|mate| mate.id).skip(random.usize(..2)));
    mates.extend((0..random.usize(..4)).map(|_| SessionId::generate()));
    let standing = Standing {
        label: Some(words(random)),
        doing: Some(words(random)),
        is_running: random.bool(),
        asks: random.bool().then(|| ask(random)).into_iter().collect(),
        todos: (0..random.usize(..8)).map(|_| (words(random), TodoStatus::Pending)).collect(),
        queue: (0..random.usize(..6))
            .map(|_| Waiting { id: cinnabar_protocol::InputId::generate(), text: words(random), is_shell: false })
            .collect(),
        crew: mates.iter().map(|id| mate(*id, random)).collect(),
        ..Standing::default()
    };
    chat.take(Event::Standing(Box::new(standing)), app.now);
    let item = |id: &SessionId| WorkItem {
        id: id.to_string(),
        kind: [WorkKind::Agent, WorkKind::Shell][random.usize(..2)],
        name: words(random),
        command: Some(words(random)),
        error: random.bool().then(|| words(random)),
        ..WorkItem::default()
    };
    let work = mates.iter().map(item).collect();
    if let Some(panel) = &mut chat.crew.panel {
        panel.fill(work);
    }
    chat.take(
        Event::Items(vec![Logged { seq: app.now as u64, at: 0, item: Item::Text { text: words(random) } }]),
        app.now,
    );
}

#[test]
fn any_keys_and_any_text_draw_at_any_size_and_no_control_reaches_a_cell() {
    let mut keys: Vec<Key> = BINDINGS.iter().flat_map(|binding| binding.keys).copied().collect();
    keys.extend("123/@!語".chars().map(Key::Char).chain([Key::Backspace, Key::Ctrl('u')]));
    for seed in 0..40 {
        let (mut random, mut app) = (fastrand::Rng::with_seed(seed), App::default());
        for _ in 0..150 {
            app.now += random.i64(1..900);
            match random.u8(..20) {
                0..3 => news(&mut app, &mut random),
                3 => app.show([Screen::Home, Screen::Chat, Screen::Board, Screen::Inventory][random.usize(..4)]),
                4 => app.input(Input::Paste(words(&mut random))),
                5 if app.overlays.is_empty() => app
                    .overlays
                    .push(Overlay::Picker(Picker::new("", vec![(words(&mut random), words(&mut random))], 0).0)),
                6 => app.open_panel([Subject::Crewmates, Subject::Runs][random.usize(..2)]),
                7 => app.input(Input::Press(random.u16(..30), random.u16(..30))),
                _ => app.input(Input::Key(keys[random.usize(..keys.len())])),
            }
            let (columns, rows) = if random.bool() { (6, 6) } else { (120, 40) };
            let area = Rect::new(0, 0, random.u16(..columns), random.u16(..rows));
            let mut buf = Buffer::empty(area);
            let cursor = app.draw(area, &mut buf);
            assert!(cursor.is_none_or(|cursor| area.contains(cursor)), "seed {seed}");
            assert!(
                buf.content.iter().all(|cell| !cell.symbol().contains(|c: char| c.is_control() || c == '\u{202e}')),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn only_a_crew_at_work_sets_a_timer() {
    let mut app = App::default();
    app.new_chat();
    for (state, is_timed) in [(MateState::Running, true), (MateState::Finished, false)] {
        let crew = vec![Crewmate { state, ..mate(SessionId::generate(), &mut fastrand::Rng::with_seed(0)) }];
        app.chat.as_mut().unwrap().take(Event::Standing(Box::new(Standing { crew, ..Standing::default() })), 0);
        assert_eq!(app.next_tick().is_some(), is_timed);
    }
}

#[test]
fn the_manual_has_every_key() {
    let manual = concat!(
        include_str!("../../../docs/chat.md"),
        include_str!("../../../docs/board.md"),
        include_str!("../../../docs/inventory.md")
    )
    .to_lowercase();
    for binding in BINDINGS {
        let label = binding.label().to_lowercase();
        assert!(label.split(", ").all(|key| manual.contains(&format!("`{key}`"))), "{label}");
    }
}
