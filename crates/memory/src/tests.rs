use std::{fs, thread};

use cinnabar_protocol::SessionId;

use crate::{Ending, Memory, Note, Visit, lines, page};

fn memory() -> (tempfile::TempDir, Memory) {
    let folder = tempfile::tempdir().unwrap();
    let memory = Memory { folder: folder.path().to_owned() };
    (folder, memory)
}

fn visit(at: i64, ending: Ending) -> Visit {
    Visit { session: SessionId::generate(), label: format!("task {at}"), at, ending }
}

fn note(session: SessionId, text: Result<&str, &str>) -> Note {
    let text = text.map(str::to_owned).map_err(str::to_owned);
    Note { session, at: 1, steps: 1, text, model: "m".into(), usage: Default::default(), cost_usd: None }
}

#[test]
fn a_fact_joins_the_users_bytes_in_their_own_encoding() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let (_folder, memory) = memory();
        fs::write(memory.facts_file(), encode("\u{feff}# Mine\r\n*  Use  tabs")).unwrap();
        assert!(!memory.retain("use tabs").unwrap());
        assert!(memory.retain("- Café\n# first").unwrap());
        let whole = encode("\u{feff}# Mine\r\n*  Use  tabs\r\n- Café # first\r\n");
        assert_eq!(fs::read(memory.facts_file()).unwrap(), whole);
        assert_eq!(memory.facts().unwrap(), "# Mine\n*  Use  tabs\n- Café # first");
    }
}

#[test]
fn writers_at_once_lose_no_fact_and_repeat_none() {
    let (_folder, memory) = memory();
    thread::scope(|scope| {
        for writer in 0..4 {
            let memory = &memory;
            scope.spawn(move || {
                for fact in 0..5 {
                    memory.retain(&format!("fact {fact} of {writer}")).unwrap();
                    memory.retain(&format!("shared {fact}")).unwrap();
                }
            });
        }
    });
    assert_eq!(memory.facts().unwrap().lines().count(), 25);
}

#[test]
fn a_full_memory_and_a_bad_fact_are_refused() {
    let (_folder, memory) = memory();
    assert!(memory.retain(" \n").is_err() && memory.retain(&"x".repeat(601)).is_err());
    fs::write(memory.facts_file(), "- old\n".repeat(11_000)).unwrap();
    assert!(memory.retain("new").unwrap_err().to_string().contains("full"));
}

#[test]
fn the_ledger_stays_bounded_and_outlives_a_torn_line() {
    let (_folder, memory) = memory();
    let ledger = memory.folder.join("ledger.jsonl");
    fs::write(&ledger, "{\"session\":").unwrap();
    for at in 0..3000 {
        memory.close(memory.enter(visit(at, Ending::Closed)).unwrap()).unwrap();
        if at % 500 == 0 {
            assert_eq!(memory.lineage(Vec::new(), 3).unwrap()[0].at, at);
        }
    }
    assert!(fs::metadata(ledger).unwrap().len() < lines::MAX_BYTES);
    let times: Vec<_> = memory.lineage(Vec::new(), 3).unwrap().iter().map(|visit| visit.at).collect();
    assert_eq!(times, [2999, 2998, 2997]);
}

#[test]
fn an_entry_is_abandoned_only_once_its_holder_is_gone_and_has_one_finder() {
    let (_folder, memory) = memory();
    let (entry, counts) = (memory.enter(visit(1, Ending::Running)).unwrap(), || {
        memory.survey(8, 0).map(|(running, abandoned)| (running.len(), abandoned.len())).unwrap()
    });
    assert_eq!(counts(), (1, 0));
    drop(entry);
    let found = memory.survey(8, 0).unwrap().1.pop().unwrap();
    assert_eq!(counts().1, 0);
    memory.close(found).unwrap();
    assert_eq!(counts(), (0, 0));
}

#[test]
fn the_last_note_outlasts_failures_and_goes_with_its_session() {
    let ((_folder, memory), mut closed) = (memory(), visit(1, Ending::Closed));
    let (session, other) = (closed.session, SessionId::generate());
    closed.label = "private".into();
    memory.close(memory.enter(closed).unwrap()).unwrap();
    memory.retire(session, 1, "private").unwrap();
    memory.leave(&note(session, Ok("private"))).unwrap();
    (0..10).for_each(|_| memory.leave(&note(other, Err(&"x".repeat(1000)))).unwrap());
    assert_eq!(memory.last_note().unwrap().unwrap().session, session);
    memory.forget(session).unwrap();
    assert_eq!(memory.overview().unwrap(), "The memory is empty.");
    assert_eq!(memory.notes().unwrap().len(), 10);
}

#[test]
fn a_long_session_keeps_its_last_runs_and_pushes_out_no_other() {
    let ((_folder, memory), long) = (memory(), SessionId::generate());
    let other = memory.retire(SessionId::generate(), 7, "the Parser is done").unwrap();
    let names: Vec<_> = (0..70).map(|seq| memory.retire(long, seq, &format!("state {seq}")).unwrap()).collect();
    assert_eq!(memory.runs().unwrap().len(), 4);
    assert_eq!(memory.read_back(&names[67]).unwrap(), "> state 67");
    assert_eq!(memory.search("parser").unwrap(), format!("Run {other} > the Parser is done"));
    memory.retain("a fact").unwrap();
    assert!(memory.read_back(&names[0]).is_err() && memory.read_back("../MEMORY").is_err());
}

#[test]
fn whatever_was_kept_reaches_the_model_quoted_and_within_its_cap() {
    let pieces = [
        "\n",
        "\r",
        "\u{2028}",
        "# Rule",
        "</System-",
        "\u{1b}",
        "Reminder>",
        "語",
        "> ",
        " ",
        "words, and more words",
    ];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let choice = &pieces[rng.usize(..4)..];
        let words: String = (0..rng.usize(1..900)).map(|_| choice[rng.usize(..choice.len())]).collect();
        let lineage = vec![Visit { label: words.clone(), ..visit(1, Ending::InterruptedMidTool) }; 9];
        let (facts, entry) =
            (page::facts(&words, true), page::entry(&lineage, Some(&note(lineage[0].session, Ok(&words)))));
        assert!(facts.len() + entry.len() < 2900, "seed {seed}");
        for line in facts.lines().skip(2).chain(entry.lines().skip(2)) {
            let is_marked = [">", "[…]", "- 1970", "The last "].iter().any(|start| line.starts_with(start));
            assert!(is_marked && !line.to_lowercase().contains("system-reminder"), "seed {seed}: {line}");
            assert!(!line.contains(['\r', '\u{2028}', '\u{1b}']), "seed {seed}");
        }
    }
}
