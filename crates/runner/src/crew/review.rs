//! Filing a frozen review. The reviewer itself can write nothing, so no more of the receipt than its section can change.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cinnabar_config::Role;
use cinnabar_os::file;
use cinnabar_session::Record;
use tokio_util::sync::CancellationToken;

use crate::{Runner, Session, turn::Turn};

const HEADING: &str = "## Review";
const MAX_RECEIPT_BYTES: u64 = 16 * 1024 * 1024;

/// Returns a sentence on what came of it.
pub async fn file(lead: &Session, receipt: &Path, review: &str) -> String {
    let filed = async {
        ensure!(has_verdict(review), "it does not end with `REVIEW: CLEAN` or `REVIEW: FINDINGS <count>`");
        let writing = lead.before_write(receipt.to_owned(), &CancellationToken::new()).await.context("interrupted")?;
        let (path, review) = (receipt.to_owned(), review.to_owned());
        let written = tokio::task::spawn_blocking(move || write(&path, &review)).await;
        lead.after_call(writing).await;
        written?
    };
    match filed.await {
        Ok(()) => format!("This is now the Review section of {}.", receipt.display()),
        Err(why) => format!("The review is not filed in {}: {why:#}.", receipt.display()),
    }
}

fn write(receipt: &Path, review: &str) -> Result<()> {
    Ok(match file::absent_is_none(file::read(receipt, MAX_RECEIPT_BYTES))? {
        Some(old) => file::rewrite(receipt, with_review(str::from_utf8(&old)?, review).as_bytes()),
        None => file::create(receipt, with_review("", review).as_bytes()),
    }?)
}

impl Runner {
    /// A reviewer or a verifier whose report lacks its last line is asked for that, once. Returns whether it is.
    pub(crate) fn asks_for_verdict(&self, turn: &mut Turn, misses: &mut u32) -> bool {
        let Some(mate) = self.session.mate().filter(|_| *misses == 0 && turn.shape.is_none()) else { return false };
        let report = turn.outcome.answer.get_or_insert_default();
        let is_judged = || matches!(last_line(report), "VERDICT: PASS" | "VERDICT: FAIL" | "VERDICT: PARTIAL");
        let lines = match mate.review_receipt {
            Some(_) if !has_verdict(report) => "`REVIEW: CLEAN`, or `REVIEW: FINDINGS` and their number",
            None if mate.descent.role == Role::VERIFIER && !is_judged() => {
                "`VERDICT: PASS`, `VERDICT: FAIL` or `VERDICT: PARTIAL`"
            }
            _ => return false,
        };
        report.push_str("\n\n");
        *misses += 1;
        self.session
            .journal
            .stage(Record::Note(format!("Your report lacks its last line. Reply with that alone: {lines}.")));
        true
    }
}

fn last_line(report: &str) -> &str {
    report.trim_end().lines().next_back().unwrap_or_default().trim_matches(['*', '`', ' ', '.'])
}

fn has_verdict(review: &str) -> bool {
    let last = last_line(review);
    last == "REVIEW: CLEAN" || last.strip_prefix("REVIEW: FINDINGS ").is_some_and(|count| count.parse::<u32>().is_ok())
}

/// Each line with whether it is a heading that would end a section, which none inside a code block is.
fn sections(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.split_inclusive('\n').scan(false, |is_in_code, line| {
        let bare = line.trim_start_matches('\u{feff}');
        *is_in_code ^= bare.starts_with("```");
        Some((line, !*is_in_code && (bare.starts_with("# ") || bare.starts_with("## "))))
    })
}

fn with_review(old: &str, review: &str) -> String {
    let newline = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let is_heading = |line: &str| line.trim_start_matches('\u{feff}').trim().eq_ignore_ascii_case(HEADING);
    let demoted = |(line, ends): (&str, bool)| {
        if ends { format!("###{}", line.trim_start_matches('#')) } else { line.to_owned() }
    };
    let body: String = sections(review.trim()).filter(|(line, _)| !is_heading(line)).map(demoted).collect();
    let body = format!("\n{}\n", body.trim()).replace("\r\n", "\n").replace('\n', newline);
    let lines = Vec::from_iter(sections(old));
    let text = |lines: &[(&str, bool)]| String::from_iter(lines.iter().map(|(line, _)| *line));
    let Some(start) = lines.iter().position(|(line, ends)| *ends && is_heading(line)) else {
        let gap = newline.repeat(if old.is_empty() { 0 } else { 2 - usize::from(old.ends_with('\n')) });
        return format!("{old}{gap}{HEADING}{newline}{body}");
    };
    let (before, after) = lines.split_at(start + 1);
    let rest = text(&after[after.iter().position(|(_, ends)| *ends).unwrap_or(after.len())..]);
    let gap = if rest.is_empty() { "" } else { newline };
    format!("{}{newline}{body}{gap}{rest}", text(before).trim_end_matches(['\r', '\n']))
}

#[cfg(test)]
mod tests {
    use super::with_review;

    #[test]
    fn only_the_review_section_changes() {
        for (old, new) in [
            ("", "## Review\n\n### Bugs\nnone\n"),
            ("# Job\ndone", "# Job\ndone\n\n## Review\n\n### Bugs\nnone\n"),
            (
                "\u{feff}## review\r\nold\r\n```\r\n# code\r\n```\r\n## Next\r\nkept",
                "\u{feff}## review\r\n\r\n### Bugs\r\nnone\r\n\r\n## Next\r\nkept",
            ),
        ] {
            assert_eq!(with_review(old, "## Review\n## Bugs\nnone"), new);
            assert_eq!(with_review(new, "## Bugs\nnone"), new);
        }
    }
}
