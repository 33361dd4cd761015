//! What a command line with a check in it checks, and what it does afterwards.

use cinnabar_tools::memory::check_line;

const READERS: [&str; 12] = ["cat", "cd", "echo", "exit", "grep", "head", "ls", "printf", "pwd", "tail", "true", "wc"];

/// The line's commands, without the operators between them.
fn commands(line: &str) -> Vec<&str> {
    let (mut commands, mut start, mut quote, mut is_escaped) = (Vec::new(), 0, None, false);
    for (at, c) in line.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' if quote != Some('\'') => is_escaped = true,
            _ if quote.is_some() => quote = quote.filter(|open| *open != c),
            '\'' | '"' => quote = Some(c),
            '&' if line[..at].ends_with('>') || line[at..].starts_with("&>") => {}
            '&' | '|' | ';' | '\n' | '(' | ')' => {
                commands.push(line[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    commands.push(line[start..].trim());
    commands.retain(|command| !command.is_empty());
    commands
}

/// The program and the task of each check, and after a tab any words that narrow it, as a test's name does.
pub fn kinds(line: &str) -> Vec<String> {
    commands(line).into_iter().filter(|command| check_line(command).is_some()).map(kind).collect()
}

fn kind(command: &str) -> String {
    let is_option = |word: &str| {
        word.contains(['=', '<', '>']) || word.starts_with(|c: char| "-+".contains(c) || c.is_ascii_digit())
    };
    let words =
        command.split_whitespace().take_while(|word| !word.trim_start_matches(['1', '2', '&']).starts_with('>'));
    let words: Vec<&str> = words.filter(|word| !is_option(word)).collect();
    let is_check = |words: &[&str]| check_line(&words.join(" ")).is_some();
    // A bare `make` is a check too, so it is only its targets that tell one from another.
    let end = (1..words.len()).find(|end| !words[end - 1].ends_with("make") && is_check(&words[..*end]));
    let (words, narrowing) = words.split_at(end.unwrap_or(words.len()));
    let narrowing = Vec::from_iter(narrowing.iter().copied().filter(|word| *word != ".")).join(" ");
    let start = (0..words.len()).rfind(|start| is_check(&words[*start..])).unwrap_or(0);
    format!("{}\t{narrowing}", words[start..].join(" ").trim_start_matches("./")).trim_end().to_owned()
}

/// Whether anything that may write follows the first check.
pub fn is_followed(line: &str) -> bool {
    let only_reads = |command: &str| {
        let bare = command.replace("2>&1", "").replace(">&2", "");
        READERS.contains(&bare.split_whitespace().next().unwrap_or("true"))
            && !bare.contains(['>', '`'])
            && !bare.contains("$(")
    };
    let mut rest = commands(line).into_iter().skip_while(|command| check_line(command).is_none());
    rest.any(|command| check_line(command).is_none() && !only_reads(command))
}
