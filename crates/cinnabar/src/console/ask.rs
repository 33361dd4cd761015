//! Asking the person at the terminal.

use std::io;

use cinnabar_os::terminal;
use cinnabar_runner::{Answer, Ask};
use serde_json::Value;

use super::to_stderr;

pub async fn on_terminal(ask: &Ask<'_>) -> Answer {
    let mut text = format!("\n{} asks, because {}:\n", ask.tool, ask.reason);
    for (key, value) in ask.input {
        let value = if let Value::String(text) = value { text.clone() } else { value.to_string() };
        // All of it is shown, since all of it is what gets approved.
        match &key[..] {
            "old_string" => text.extend(value.lines().map(|line| format!("  - {line}\n"))),
            "new_string" | "content" => text.extend(value.lines().map(|line| format!("  + {line}\n"))),
            "command" => text.extend(value.lines().map(|line| format!("  $ {line}\n"))),
            _ => text += &format!("  {key:?}: {value:?}\n").replacen('"', "", 2),
        }
    }
    text += "1 Allow once\n";
    if !ask.grants.is_empty() {
        text += &format!("2 Allow {} for this session\n", ask.grants.join(" and "));
    }
    text += "3 Deny (add a reason after the 3 if you like)\n> ";
    loop {
        let Some(line) = question(text).await else { return Answer::Unanswered };
        match line.split_at_checked(1) {
            Some(("1", "")) => return Answer::Once,
            Some(("2", "")) if !ask.grants.is_empty() => return Answer::Session,
            Some(("3", reason)) => return Answer::Deny(reason.trim().to_owned()),
            _ => text = "Type one of the numbers.\n> ".to_owned(),
        }
    }
}

/// The line typed in answer, or `None` at the end of input.
pub async fn question(text: String) -> Option<String> {
    terminal::discard_typed().ok()?;
    to_stderr(&terminal::inert(&text));
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await.ok()??;
    Some(line.ok()?.trim().to_owned())
}
