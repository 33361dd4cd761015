//! What is known about particular programs: which only read, which change files, and which reach far.

use super::parse::Word;

/// Programs that run the command in their later words.
const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "command", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup", "npx",
    "setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs",
];
/// These do so after `run` or `exec`.
const MANAGERS: &[&str] = &["bundle", "conda", "hatch", "mise", "pdm", "pipenv", "pixi", "pnpm", "poetry", "uv"];
const SHELLS: &[&str] = &["bash", "dash", "ksh", "sh", "zsh"];
const WRITERS: &[&str] = &["chmod", "chown", "dd", "mv", "rm", "rmdir", "shred", "tee", "touch", "truncate", "unlink"];
/// These change only their last operand.
const COPIERS: &[&str] = &["cp", "install", "ln", "rsync"];

/// Programs that only read, each with the options that would make it do more.
const READERS: &[(&str, &[&str])] = &[
    ("[", &["-v", "-R"]),
    ("basename", &[]),
    ("cat", &[]),
    ("cd", &["-P", "-L"]),
    ("cmp", &[]),
    ("comm", &[]),
    ("cut", &[]),
    ("df", &[]),
    ("diff", &["-r", "--recursive"]),
    ("dirname", &[]),
    ("du", &["-L", "--dereference"]),
    ("echo", &[]),
    ("false", &[]),
    ("grep", &["-R", "--dereference-recursive"]),
    ("head", &[]),
    ("id", &[]),
    ("ls", &["-L", "--dereference"]),
    ("nl", &[]),
    ("od", &[]),
    ("pwd", &[]),
    ("readlink", &[]),
    ("realpath", &[]),
    ("rg", &["-L", "-z", "--follow", "--hostname-bin", "--pre", "--search-zip"]),
    ("seq", &[]),
    ("sha256sum", &["-c", "--check"]),
    ("sleep", &[]),
    ("sort", &["-o", "-T", "--compress-program", "--output", "--temporary-directory"]),
    ("stat", &[]),
    ("tac", &[]),
    ("tail", &[]),
    ("test", &["-v", "-R"]),
    ("tr", &[]),
    ("true", &[]),
    ("uname", &[]),
    ("wc", &[]),
    ("which", &[]),
    ("whoami", &[]),
];
const FIND_ACTIONS: &[&str] = &["-L", "-delete", "-exec", "-files0-from", "-fls", "-follow", "-fprint", "-ok"];
const GIT_READERS: &[&str] =
    &["blame", "diff", "log", "ls-files", "merge-base", "rev-list", "rev-parse", "show", "status"];
const GIT_BRANCH_LISTING: &[&str] = &["--all", "--list", "--show-current", "-a", "-r", "-v", "-vv"];

const ESCALATES: &str = "it raises privileges";
const REWRITES: &str = "it publishes or rewrites git history, or discards work";
const CONFIGURES: &str = "it changes git's settings";
const PUBLISHES: &str = "it publishes or deploys";

/// A program (or any, for `*`), words that its arguments must all include, and why that asks.
const FAR_REACHING: &[(&str, &[&str], &str)] = &[
    ("cinnabar", &["trust"], ESCALATES),
    ("doas", &[], ESCALATES),
    ("pkexec", &[], ESCALATES),
    ("run0", &[], ESCALATES),
    ("runuser", &[], ESCALATES),
    ("su", &[], ESCALATES),
    ("sudo", &[], ESCALATES),
    ("sudoedit", &[], ESCALATES),
    ("git", &["branch", "-D"], REWRITES),
    ("git", &["branch", "--force"], REWRITES),
    ("git", &["branch", "-f"], REWRITES),
    ("git", &["branch", "-M"], REWRITES),
    ("git", &["checkout", "-B"], REWRITES),
    ("git", &["checkout", "--force"], REWRITES),
    ("git", &["checkout", "--"], REWRITES),
    ("git", &["checkout", "."], REWRITES),
    ("git", &["checkout", "-f"], REWRITES),
    ("git", &["clean"], REWRITES),
    ("git", &["commit", "--amend"], REWRITES),
    ("git", &["filter-branch"], REWRITES),
    ("git", &["filter-repo"], REWRITES),
    ("git", &["lfs", "push"], REWRITES),
    ("git", &["push"], REWRITES),
    ("git", &["rebase"], REWRITES),
    ("git", &["reflog", "expire"], REWRITES),
    ("git", &["reset", "--hard"], REWRITES),
    ("git", &["reset", "--soft"], REWRITES),
    ("git", &["rm", "--force"], REWRITES),
    ("git", &["rm", "-f"], REWRITES),
    ("git", &["rm", "-fr"], REWRITES),
    ("git", &["rm", "-rf"], REWRITES),
    ("git", &["send-email"], REWRITES),
    ("git", &["stash", "clear"], REWRITES),
    ("git", &["stash", "drop"], REWRITES),
    ("git", &["subtree", "push"], REWRITES),
    ("git", &["switch", "--discard-changes"], REWRITES),
    ("git", &["switch", "--force"], REWRITES),
    ("git", &["switch", "-f"], REWRITES),
    ("git", &["switch", "-C"], REWRITES),
    ("git", &["update-ref"], REWRITES),
    ("git", &["worktree", "remove", "--force"], REWRITES),
    ("git", &["worktree", "remove", "-f"], REWRITES),
    ("git", &["config", "--remove-section"], CONFIGURES),
    ("git", &["config", "--unset"], CONFIGURES),
    ("git", &["config", "--unset-all"], CONFIGURES),
    ("git", &["remote", "remove"], CONFIGURES),
    ("git", &["remote", "rm"], CONFIGURES),
    ("git", &["remote", "set-url"], CONFIGURES),
    ("aws", &["s3", "rm"], PUBLISHES),
    ("aws", &["s3", "sync"], PUBLISHES),
    ("cargo", &["yank"], PUBLISHES),
    ("docker", &["--push"], PUBLISHES),
    ("dotnet", &["nuget", "push"], PUBLISHES),
    ("docker", &["push"], PUBLISHES),
    ("gem", &["push"], PUBLISHES),
    ("gh", &["pr", "create"], PUBLISHES),
    ("gh", &["pr", "merge"], PUBLISHES),
    ("gh", &["release", "create"], PUBLISHES),
    ("gh", &["release", "delete"], PUBLISHES),
    ("gh", &["release", "edit"], PUBLISHES),
    ("gh", &["release", "upload"], PUBLISHES),
    ("gh", &["repo", "create"], PUBLISHES),
    ("gh", &["repo", "delete"], PUBLISHES),
    ("helm", &["install"], PUBLISHES),
    ("helm", &["upgrade"], PUBLISHES),
    ("kubectl", &["apply"], PUBLISHES),
    ("kubectl", &["delete"], PUBLISHES),
    ("npm", &["unpublish"], PUBLISHES),
    ("podman", &["push"], PUBLISHES),
    ("pulumi", &["destroy"], PUBLISHES),
    ("pulumi", &["up"], PUBLISHES),
    ("terraform", &["apply"], PUBLISHES),
    ("terraform", &["destroy"], PUBLISHES),
    ("tofu", &["apply"], PUBLISHES),
    ("tofu", &["destroy"], PUBLISHES),
    ("twine", &["upload"], PUBLISHES),
    ("vercel", &["--prod"], PUBLISHES),
    ("*", &["deploy"], PUBLISHES),
    ("*", &["publish"], PUBLISHES),
];

pub fn program(word: &Word) -> &str {
    word.text.rsplit('/').next().unwrap_or_default()
}

/// The command, and each command that it may be a wrapper for.
pub fn unwrapped(words: &[Word]) -> impl Iterator<Item = &[Word]> {
    let wraps = match words {
        [name, verb, ..] if MANAGERS.contains(&program(name)) => ["exec", "run"].contains(&&verb.text[..]),
        _ => words.first().is_some_and(|name| WRAPPERS.contains(&program(name))),
    };
    let starts = if wraps { 32 } else { 1 };
    (0..words.len().min(starts)).map(|start| &words[start..])
}

/// The words that a shell would run as a command line. They are empty when it reads one from its input.
pub fn inner_line(words: &[Word]) -> Option<&[Word]> {
    let (name, arguments) = words.split_first()?;
    match program(name) {
        "eval" => Some(arguments),
        "trap" => arguments.get(..1),
        name if SHELLS.contains(&name) => {
            let flag = arguments.iter().position(|word| has_option(&[&word.text], &["-c"]));
            let operand = |from: usize| {
                arguments.iter().skip(from).position(|word| !word.text.starts_with('-')).map(|at| from + at)
            };
            match (flag, operand(flag.unwrap_or(0))) {
                (Some(_), Some(line)) => arguments.get(line..=line),
                (None, Some(_script)) => None,
                (_, None) => (!has_option(&texts(arguments), &["--version"])).then_some(&[]),
            }
        }
        _ => None,
    }
}

pub fn texts(words: &[Word]) -> Vec<&str> {
    words.iter().map(|word| &word.text[..]).collect()
}

/// The arguments from the subcommand on, for git; all of them otherwise.
pub fn subcommand<'a, 'b>(name: &str, mut arguments: &'a [&'b str]) -> &'a [&'b str] {
    while name == "git"
        && let [option, rest @ ..] = arguments
        && option.starts_with('-')
    {
        let takes_value = ["-C", "-c", "--git-dir", "--namespace", "--work-tree"].contains(option);
        arguments = &rest[usize::from(takes_value).min(rest.len())..];
    }
    arguments
}

/// Short options may be run together, and long ones shortened.
pub fn has_option(arguments: &[&str], options: &[&str]) -> bool {
    arguments.iter().any(|argument| {
        let name = argument.split('=').next().unwrap_or_default();
        options.iter().any(|option| match (argument.starts_with("--"), option.starts_with("--")) {
            (true, true) => name.len() > 2 && option.starts_with(name),
            (false, false) => argument.starts_with('-') && argument.contains(&option[1..]),
            _ => false,
        })
    })
}

pub fn only_reads(name: &str, arguments: &[&str]) -> bool {
    // A path glued to a short option is not told from the option's letters.
    let hides_path =
        |argument: &&str| argument.starts_with('-') && !argument.starts_with("--") && argument.contains('/');
    if arguments.iter().any(hides_path) || has_option(arguments, &["--files0-from"]) {
        return false;
    }
    let is_range = |script: &str| {
        script.strip_suffix('p').is_some_and(|lines| lines.chars().all(|c| c.is_ascii_digit() || ",$".contains(c)))
    };
    match (name, arguments) {
        ("cd", [] | ["-"]) => false,
        ("find", _) => !arguments.iter().any(|argument| FIND_ACTIONS.iter().any(|action| argument.starts_with(action))),
        ("sed", ["-n", script, files @ ..]) => is_range(script) && !files.iter().any(|file| file.starts_with('-')),
        ("uniq", _) => {
            arguments.iter().filter(|argument| !argument.starts_with('-') || matches!(**argument, "-" | "--")).count()
                < 2
        }
        ("git", ["--no-pager", rest @ ..]) => only_reads(name, rest),
        ("git", ["branch", rest @ ..]) => rest.iter().all(|option| GIT_BRANCH_LISTING.contains(option)),
        ("git", [verb, rest @ ..]) => {
            GIT_READERS.contains(verb) && !has_option(rest, &["--output", "--ext-diff", "--show-signature"])
        }
        _ => READERS.iter().any(|(reader, options)| *reader == name && !has_option(arguments, options)),
    }
}

/// Whether a reader prints files that its arguments do not name.
pub fn reads_trees(name: &str, arguments: &[&str]) -> bool {
    match name {
        "grep" => has_option(arguments, &["-r", "-d", "--recursive", "--directories"]),
        "git" => !matches!(arguments.first(), Some(&("status" | "branch" | "rev-parse"))),
        _ => name == "rg" || name == "diff",
    }
}

/// The arguments that name what a command changes.
pub fn written(words: &[Word]) -> Vec<Word> {
    let Some((name, arguments)) = words.split_first() else { return Vec::new() };
    let (name, texts) = (program(name), texts(arguments));
    let mut operands: Vec<Word> = arguments.iter().filter(|word| !word.text.starts_with('-')).cloned().collect();
    match name {
        "xargs" if texts.iter().any(|text| WRITERS.contains(text)) => {
            operands = vec![Word { text: "xargs".to_owned(), sure: Some(0), glob: None }];
        }
        "dd" => operands.retain(|word| word.text.starts_with("of=")),
        "perl" | "sed" if has_option(&texts, &["-i", "--in-place"]) => drop(operands.drain(..operands.len().min(1))),
        "sort" => {
            operands = arguments.windows(2).filter(|pair| pair[0].text == "-o").map(|pair| pair[1].clone()).collect()
        }
        "find" if texts.contains(&"-delete") || texts.contains(&"rm") => {
            operands.truncate(texts.iter().take_while(|text| !text.starts_with('-')).count());
            if operands.is_empty() {
                operands.push(Word { text: ".".to_owned(), ..Word::default() });
            }
        }
        _ if COPIERS.contains(&name) && !has_option(&texts, &["-t"]) => {
            drop(operands.drain(..operands.len().saturating_sub(1)))
        }
        _ if WRITERS.contains(&name) || COPIERS.contains(&name) => {}
        _ => operands.clear(),
    }
    operands
}

/// Whether a command removes all that is in the folders that it changes, hidden ones too.
pub fn empties_folders(words: &[Word]) -> bool {
    const BY_NAME: [&str; 6] = ["-name", "-iname", "-path", "-ipath", "-regex", "-iregex"];
    let texts = texts(&words[1..]);
    match program(&words[0]) {
        "rm" => has_option(&texts, &["-r", "-R", "--recursive"]),
        "find" => {
            let is_negated = texts.contains(&"!") || texts.contains(&"-not");
            let narrows = |pair: &[&str]| BY_NAME.contains(&pair[0]) && pair[1] != "*";
            is_negated || !texts.windows(2).any(narrows)
        }
        _ => false,
    }
}

/// Why a command asks even in flow mode.
pub fn far_reaching(name: &str, arguments: &[&str]) -> Option<&'static str> {
    let arguments = subcommand(name, arguments);
    if name == "git"
        && arguments.first() == Some(&"config")
        && arguments.iter().filter(|word| !word.starts_with('-')).count() > 2
    {
        return Some(CONFIGURES);
    }
    let only_unstages = arguments.contains(&"--staged") && !has_option(arguments, &["-W", "--worktree"]);
    if name == "git" && arguments.first() == Some(&"restore") && !only_unstages {
        return Some(REWRITES);
    }
    if name == "git" && arguments.first() == Some(&"reset") && arguments.iter().any(|word| word.contains(['~', '^'])) {
        return Some(REWRITES);
    }
    if name == "cinnabar" && arguments.iter().any(|word| word.trim_start().to_lowercase().starts_with("/config ")) {
        return Some("it changes Cinnabar's settings");
    }
    if arguments.windows(2).any(|pair| pair == ["twine", "upload"]) {
        return Some(PUBLISHES);
    }
    let runs_tasks = !["git", "find", "mkdir", "printf"].contains(&name)
        && !READERS.iter().any(|(reader, _)| *reader == name)
        && ![WRITERS, COPIERS].concat().contains(&name);
    // Their options take values, which come before the task's name.
    let early = if ["bun", "npm", "pnpm", "yarn"].contains(&name) { 5 } else { 2 };
    let applies = |(program, words, _): &&(&str, &[&str], &str)| match *program {
        "*" => {
            runs_tasks
                && [&name]
                    .into_iter()
                    .chain(arguments.iter().filter(|word| !word.starts_with('-')).take(early))
                    .any(|word| words.contains(&task(word)))
        }
        "git" if arguments.first() != words.first() => false,
        program => program == name && words.iter().all(|word| arguments.contains(word)),
    };
    FAR_REACHING.iter().find(applies).map(|(_, _, why)| *why)
}

/// Why `git checkout` asks, if it would overwrite files and not change the branch.
pub fn checks_out_files(words: &[Word], is_file: impl Fn(&Word) -> bool) -> Option<&'static str> {
    let (name, texts) = (program(&words[0]), texts(&words[1..]));
    let ["checkout", rest @ ..] = subcommand(name, &texts) else { return None };
    let mut operands = words[words.len() - rest.len()..].iter().filter(|word| !word.text.starts_with('-'));
    (name == "git" && !rest.contains(&"-b") && operands.any(is_file)).then_some(REWRITES)
}

/// Whether a command that is [`far_reaching`] needs more than the project's own files.
pub fn leaves_the_project(why: &str, words: &[&str]) -> bool {
    why != REWRITES || words.contains(&"push")
}

/// The task that a word stands for: `deploy`, of `deploy:prod` and of `scripts/deploy.sh`.
fn task(word: &str) -> &str {
    match word.strip_suffix(".sh") {
        Some(script) => script.rsplit('/').next().unwrap_or(script),
        None => word.split(':').next().unwrap_or(word),
    }
}
