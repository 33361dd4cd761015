//! The secret files that a command would read: by name, by glob, or in a folder that it searches.

use std::path::{Path, PathBuf};

use cinnabar_os::path;
use cinnabar_protocol::Mode;
use ignore::{WalkBuilder, overrides::OverrideBuilder, types::TypesBuilder};

use super::{
    Judge, all, known,
    parse::{Command, Script, Word},
};
use crate::{
    guard::{Guard, NOT_THE_USERS, Verdict, rules::Subject, secrets::has_secret_name},
    sandbox::More,
};

const MAX_ENTRIES: usize = 200_000;
const MAX_NAMED: usize = 5;
/// Programs that do nothing with what is in the files that they name.
const BLIND: &[&str] = &[
    "[", "basename", "cd", "chmod", "chown", "dirname", "du", "echo", "find", "ls", "mkdir", "printf", "readlink",
    "realpath", "rm", "stat", "tee", "test", "touch", "wc",
];
const BLIND_GIT: [&str; 6] = ["check-ignore", "commit", "ls-files", "rm", "status", "tag"];
const SEARCHERS: [&str; 6] = ["ack", "ag", "egrep", "fgrep", "grep", "rg"];
/// A search's options whose value is the next word.
const TAKE_A_VALUE: &str = "-A -B -C -M -T -d -e -f -g -j -m -t --exclude --exclude-dir --file --glob --iglob --include \
                            --max-count --max-depth --regexp --type --type-not";

fn is_blind(words: &[Word]) -> bool {
    let (name, texts) = (known::program(&words[0]), known::texts(&words[1..]));
    match name {
        "git" => known::subcommand(name, &texts).first().is_some_and(|verb| BLIND_GIT.contains(verb)),
        _ => BLIND.contains(&name),
    }
}

/// Whether a command reads files whose names another one gives it, as `xargs cat` and `cat $f` do.
fn is_fed(command: &Command) -> bool {
    let words = &command.words[..];
    let is_relay = |word: &Word| ["xargs", "-exec", "-execdir"].contains(&known::program(word));
    match words.iter().position(is_relay) {
        Some(relay) => {
            let program = words[relay + 1..].iter().position(|word| word.text.starts_with(char::is_alphabetic));
            program.is_some_and(|program| !is_blind(&words[relay + 1 + program..]))
        }
        None if command.reads.iter().any(|word| word.sure.is_some()) => true,
        None => words.iter().any(|word| word.sure.is_some()) && !is_blind(words),
    }
}

/// What a command looks through.
#[derive(Default)]
struct Search<'a> {
    paths: Vec<&'a Word>,
    is_recursive: bool,
    skips_hidden: bool,
    skips_ignored: bool,
    follows_links: bool,
    /// As ripgrep takes them: `!` leaves out.
    globs: Vec<String>,
    types: Vec<&'a str>,
}

impl<'a> Search<'a> {
    fn of(words: &'a [Word]) -> Option<Self> {
        let (name, texts) = (known::program(&words[0]), known::texts(&words[1..]));
        let rest = known::subcommand(name, &texts);
        let has = |options| known::has_option(rest, options);
        let (search, arguments) = match name {
            "find" => return Some(Self::of_find(&words[1..])),
            "tar" | "bsdtar" | "gtar" | "zip" | "7z" | "7za" => return Self::of_packer(name, &words[1..]),
            "diff" => {
                let paths = words[1..].iter().filter(|word| !word.text.starts_with('-')).collect();
                return Some(Self { paths, is_recursive: true, follows_links: true, ..Self::default() });
            }
            "git" if rest.first() == Some(&"grep") => {
                let skips_ignored = !has(&["--no-index", "--no-exclude-standard"]);
                (Self { is_recursive: true, skips_ignored, ..Self::default() }, &words[words.len() - rest.len() + 1..])
            }
            "ag" | "rg" => {
                let is_unrestricted = has(&["-u", "--unrestricted"]);
                let search = Self {
                    is_recursive: !rest.contains(&"--files"),
                    skips_hidden: !is_unrestricted && !has(&["-.", "--hidden"]),
                    skips_ignored: !is_unrestricted && !rest.iter().any(|text| text.starts_with("--no-ignore")),
                    follows_links: has(&["-L", "--follow"]),
                    ..Self::default()
                };
                (search, &words[1..])
            }
            _ if SEARCHERS.contains(&name) => {
                let follows_links = has(&["-R", "--dereference-recursive"]);
                let is_recursive = follows_links || name == "ack" || known::reads_trees("grep", rest);
                (Self { is_recursive, follows_links, ..Self::default() }, &words[1..])
            }
            _ => return None,
        };
        Some(search.with(arguments))
    }

    fn with(mut self, arguments: &'a [Word]) -> Self {
        let (mut words, mut has_pattern, mut operands) = (arguments.iter(), false, Vec::new());
        while let Some(word) = words.next() {
            let (option, value) = match word.text.split_once('=') {
                _ if !word.text.starts_with('-') => {
                    operands.push(word);
                    continue;
                }
                Some(pair) => pair,
                None if TAKE_A_VALUE.split_whitespace().any(|option| option == word.text) => {
                    (&word.text[..], words.next().map_or("", |value| &value.text[..]))
                }
                None => continue,
            };
            match option {
                "-e" | "--regexp" | "-f" | "--file" => has_pattern = true,
                "-g" | "--glob" | "--iglob" | "--include" => self.globs.push(value.to_owned()),
                "--exclude" => self.globs.push(format!("!{value}")),
                "--exclude-dir" => self.globs.push(format!("!{value}/")),
                "-t" | "--type" => self.types.push(value),
                _ => {}
            }
        }
        self.paths = operands.into_iter().skip(usize::from(!has_pattern)).collect();
        self
    }

    /// An archive holds the files' contents under a name that is no secret's.
    fn of_packer(name: &str, arguments: &'a [Word]) -> Option<Self> {
        let texts = known::texts(arguments);
        let has = |options| known::has_option(&texts, options);
        let verb = texts.first().filter(|first| !first.starts_with('-')).unwrap_or(&"");
        let packs = match name {
            "zip" => true,
            "7z" | "7za" => ["a", "u"].contains(verb),
            _ => verb.contains(['c', 'r', 'u']) || has(&["-c", "-r", "-u", "--create", "--append", "--update"]),
        };
        let is_placed = !texts.iter().any(|text| text.starts_with("--directory="));
        packs.then(|| Self {
            paths: arguments.iter().filter(|word| is_placed && !word.text.starts_with('-')).collect(),
            is_recursive: true,
            follows_links: !name.ends_with("tar") || verb.contains('h') || has(&["-h", "--dereference"]),
            globs: texts.iter().filter_map(|text| Some(format!("!{}", text.strip_prefix("--exclude=")?))).collect(),
            ..Self::default()
        })
    }

    fn of_find(arguments: &'a [Word]) -> Self {
        let texts = known::texts(arguments);
        let is_narrowed = !texts.iter().any(|text| ["!", "-not", "-prune"].contains(text));
        let names = texts.windows(2).filter(|pair| is_narrowed && ["-name", "-iname"].contains(&pair[0]));
        Self {
            paths: arguments.iter().take_while(|word| !word.text.starts_with(['-', '(', '!'])).collect(),
            is_recursive: true,
            follows_links: texts.contains(&"-L"),
            globs: names.map(|pair| pair[1].to_owned()).collect(),
            ..Self::default()
        }
    }

    /// A filter that cannot be understood narrows nothing.
    fn walk(&self, root: &Path) -> ignore::Walk {
        let (mut walk, mut globs, mut types) =
            (WalkBuilder::new(root), OverrideBuilder::new(root), TypesBuilder::new());
        walk.standard_filters(self.skips_ignored).hidden(self.skips_hidden).follow_links(self.follows_links);
        if self.globs.iter().all(|glob| globs.add(glob).is_ok())
            && let Ok(globs) = globs.build()
        {
            walk.overrides(globs);
        }
        if !self.types.is_empty()
            && let Ok(types) = self.types.iter().fold(types.add_defaults(), |types, name| types.select(name)).build()
        {
            walk.types(types);
        }
        walk.filter_entry(|entry| !NOT_THE_USERS.iter().any(|name| entry.file_name() == *name)).build()
    }
}

impl Guard {
    /// The secret files that an allowed line may read, since it was judged by them, and whether it could open others.
    pub(in crate::guard) fn secrets_named(&self, line: &str, folder: &Path) -> (Vec<PathBuf>, bool) {
        let mut judge = Judge::new(self, Mode::Flow, folder);
        judge.line(line);
        (judge.secrets.into_inner(), judge.opens_files.get())
    }

    /// The verdict on the secret files that a command asks to have shown to it.
    pub(in crate::guard) fn secrets_wanted(&self, more: &More) -> Verdict {
        let by_rule = |file: &PathBuf| self.path_restriction(file, |path| Subject::Read(path));
        let each = more.read.iter().map(|file| self.secret(file).strictest(by_rule(file)));
        match each.fold(Verdict::Allow, Verdict::and) {
            Verdict::Ask { reason, grants } => Verdict::Ask { reason: more.explained(&reason), grants },
            verdict => verdict,
        }
    }
}

impl Judge<'_> {
    fn secret(&self, path: &Path) -> Verdict {
        let verdict = self.guard.secret(path);
        self.secrets.borrow_mut().extend((verdict != Verdict::Allow).then(|| path.to_owned()));
        verdict
    }

    pub(super) fn secret_reads(&self, command: &Command, script: &Script) -> Verdict {
        if self.guard.mode == Mode::Sovereign {
            return Verdict::Allow;
        }
        let mut verdict = all(command.reads.iter().map(|word| self.named_secrets(word, command)));
        // Any name in the line may then end up being read.
        let feeds = script.commands.iter().any(is_fed);
        // Git runs hooks.
        if feeds || command.words.first().is_some_and(|first| !BLIND.contains(&&first.text[..])) {
            self.opens_files.set(true);
        }
        if feeds {
            let assigned = command.assignments.iter().map(|text| Word { text: text.clone(), ..Word::default() });
            let listed = script.listed.iter().filter(|_| is_fed(command)).cloned();
            verdict = verdict.strictest(all(assigned.chain(listed).map(|word| self.named_secrets(&word, command))));
        }
        if command.words.is_empty() || (is_blind(&command.words) && !feeds) {
            return verdict;
        }
        let search = known::unwrapped(&command.words).find_map(Search::of);
        let operands: Vec<&Word> = match (&search, known::program(&command.words[0])) {
            // Its pattern and its filters name no file.
            (Some(search), name) if SEARCHERS.contains(&name) && !known::texts(&command.words).contains(&"-f") => {
                search.paths.clone()
            }
            (_, "cp") => {
                command.words[1..].iter().filter(|word| !known::written(&command.words).contains(word)).collect()
            }
            _ => command.words[1..].iter().collect(),
        };
        let named = all(operands.into_iter().map(|word| self.named_secrets(word, command)));
        let below = search.filter(|search| search.is_recursive).map(|search| self.secrets_below(&search));
        all([verdict, named].into_iter().chain(below))
    }

    fn named_secrets(&self, word: &Word, command: &Command) -> Verdict {
        let (guard, whole) = (self.guard, self.paths(word));
        let home = guard.zones.home.as_deref().and_then(Path::to_str).unwrap_or_default();
        let text = word.text.replace("${HOME}", home).replace("$HOME", home).replace("$PWD/", "./");
        // `$dir/.env`, wherever that is.
        let is_unplaced =
            whole.is_none() && text.contains('/') && text.contains('$') && !text.contains(char::is_whitespace);
        if is_unplaced && has_secret_name(Path::new(&text)) {
            let name = known::program(word);
            if !guard.allows(|rule| rule.names_file(&guard.zones.project.join(name))) {
                return Verdict::ask(format!("{} may hold secrets, which the model would see", word.text), None);
            }
        }
        // A name can be part of a word: `@.env`, `HEAD:.env`, `{a,.env}` or `open('.env')`.
        let parts = text.split(|c: char| c.is_whitespace() || "'\"`(){},;:=@<>|&".contains(c));
        let parts = parts.filter(|part| *part != word.text || whole.is_none());
        let parts = parts.filter(|part| part.starts_with(['/', '~']) || has_secret_name(Path::new(part)));
        let placed = parts.flat_map(|part| {
            self.places().into_iter().map(move |folder| path::expand(part, &folder, guard.zones.home.as_deref()))
        });
        let is_spelled_out = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            guard.allows(|rule| {
                rule.rule
                    .pattern
                    .as_ref()
                    .is_some_and(|pattern| pattern.split([' ', '/', '=']).any(|part| part == name))
                    && rule.covers(Subject::Command(&command.text()))
            })
        };
        let paths = whole.iter().flatten().cloned().chain(placed);
        let judged = paths.map(|path| (self.secret(&path), path));
        all(judged.filter(|(_, path)| !is_spelled_out(path)).map(|(verdict, _)| verdict))
    }

    /// Where the shell may be. If that cannot be told, the project is the likeliest place.
    fn places(&self) -> Vec<PathBuf> {
        self.folders.clone().unwrap_or_else(|| vec![self.guard.zones.project.clone()])
    }

    fn secrets_below(&self, search: &Search<'_>) -> Verdict {
        let named = search.paths.iter().flat_map(|word| self.paths(word).unwrap_or_else(|| self.places()));
        let roots = if search.paths.is_empty() { self.places() } else { named.collect() };
        let folders = roots.iter().filter(|root| root.is_dir());
        let mut entries = folders.flat_map(|root| search.walk(&path::resolve(root)).flatten());
        let is_secret = |entry: &ignore::DirEntry| {
            entry.file_type().is_some_and(|kind| kind.is_file())
                && (search.follows_links || self.guard.keeps_secret(entry.path()))
        };
        let found = entries.by_ref().take(MAX_ENTRIES).filter(is_secret).map(|entry| self.secret(entry.path()));
        let asks = Vec::from_iter(found.filter(|verdict| *verdict != Verdict::Allow));
        match all(asks.into_iter().take(MAX_NAMED)) {
            Verdict::Ask { reason, grants } => Verdict::Ask {
                reason: format!("it reads whole folders, and {reason} (the Grep tool leaves such files out)"),
                grants,
            },
            _ if entries.next().is_some() => Verdict::ask(
                "it searches more files than can be checked for secrets (the Grep tool has no limit)",
                None,
            ),
            verdict => verdict,
        }
    }
}
