//! A tool call as an editor shows it: its kind, its title, its file and its diff.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{Diff, ToolCall, ToolCallContent, ToolCallLocation, ToolKind};
use cinnabar_os::path;
use cinnabar_protocol::{
    chat::{self, Patch},
    standing::PLAN_TOOL,
};
use cinnabar_session::text;
use serde_json::{Map, Value};

const TITLE_CHARS: usize = 200;

/// `folder` is what relative paths start from.
pub fn describe(id: &str, tool: &str, input: &Map<String, Value>, folder: &Path) -> ToolCall {
    // A deferred tool is called through ToolSearch.
    if let ("ToolSearch", Some(Value::String(tool)), Some(Value::Object(input))) =
        (tool, input.get("tool"), input.get("input"))
    {
        return describe(id, tool, input, folder);
    }
    let kind = match tool {
        "Read" => ToolKind::Read,
        "Edit" | "Write" => ToolKind::Edit,
        "Grep" | "Glob" | "SearchHistory" | "Recall" | "ToolSearch" => ToolKind::Search,
        "Bash" | "Monitor" | "Service" => ToolKind::Execute,
        "WebFetch" => ToolKind::Fetch,
        "TodoWrite" | "Agent" | "Workflow" => ToolKind::Think,
        PLAN_TOOL => ToolKind::SwitchMode,
        _ => ToolKind::Other,
    };
    let subject = text::headline(chat::subject(input), TITLE_CHARS);
    let title = if tool == "Bash" && !subject.is_empty() { subject } else { format!("{tool} {subject}") };
    let line = input.get("offset").and_then(Value::as_u64).and_then(|line| u32::try_from(line).ok());
    let file = input.get("file_path").and_then(Value::as_str).filter(|file| !file.starts_with('~'));
    let location = file.map(|file| ToolCallLocation::new(path::tidy(&folder.join(file))).line(line));
    ToolCall::new(id.to_owned(), title.trim_end())
        .kind(kind)
        .locations(Vec::from_iter(location))
        .raw_input(Value::Object(input.clone()))
}

/// A diff for each hunk, and where the first one starts. `named` is the file that the call named.
pub fn diffs(patch: &Patch, named: Option<PathBuf>, folder: &Path) -> (Vec<ToolCallContent>, ToolCallLocation) {
    let file = named.unwrap_or_else(|| folder.join(&patch.path));
    let (mut hunks, mut start, mut sign) = (Vec::<(Option<String>, String)>::new(), None, "");
    for line in patch.hunks.split_terminator('\n') {
        if let Some(spans) = line.strip_prefix("@@ -") {
            start = start.or_else(|| spans.split_once('+')?.1.split_once(',')?.0.parse::<u32>().ok());
            hunks.push(((!spans.starts_with("0,0")).then(String::new), String::new()));
        } else if let Some(((old, new), (own, words))) = hunks.last_mut().zip(line.split_at_checked(1)) {
            // A backslash says that the line before it has no end.
            sign = if own == "\\" { sign } else { own };
            for side in old.iter_mut().filter(|_| sign != "+").chain((sign != "-").then_some(new)) {
                match own {
                    "\\" => drop(side.pop()),
                    _ => side.extend([words, "\n"]),
                }
            }
        }
    }
    let diffs = hunks.into_iter().map(|(old, new)| Diff::new(&file, new).old_text(old).into());
    let rest = patch.cut.then(|| ToolCallContent::from("The change is too long to show whole."));
    (diffs.chain(rest).collect(), ToolCallLocation::new(&file).line(start))
}

/// Text that Markdown shows as it is.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n'))
}
