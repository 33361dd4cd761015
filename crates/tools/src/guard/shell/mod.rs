//! Judging a command line: every command in it is judged, and the strictest answer wins.

pub mod checks;
mod confined;
mod git;
mod known;
mod parse;
mod secrets;

use std::{
    cell::{Cell, RefCell},
    path::{Path, PathBuf},
};

use cinnabar_os::path;
use cinnabar_protocol::Mode;
use cinnabar_session::text;

use self::parse::{Command, Word};
use super::{Guard, Verdict, rules::Subject};

const TOOL: &str = "Bash";
const MAX_FOLDERS: usize = 16;
const MAX_GLOB_MATCHES: usize = 2000;
/// The levels of a glob that may have wildcards. The walk multiplies with each, and links can make it endless.
const MAX_GLOB_LEVELS: usize = 3;
const MAX_LINES: usize = 32;
const SINKS: [&str; 3] = ["/dev/null", "/dev/stderr", "/dev/stdout"];

/// A rule's command, written the way that commands are compared.
pub fn plain_words(text: &str) -> Option<String> {
    match &text.contains(['\'', '"', '\\']).then(|| parse::parse(text, ""))??.commands[..] {
        [command] => Some(command.text()),
        _ => None,
    }
}

impl Command {
    /// The rule that allows exactly this command, unless its text would mean more in a rule.
    fn grant(&self) -> Option<String> {
        Some(self.text())
            .filter(|text| !text.contains(['*', '\'', '"', '\\', '\n']))
            .map(|text| format!("{TOOL}({text})"))
    }

    fn text(&self) -> String {
        self.assignments.iter().map(String::as_str).chain(known::texts(&self.words)).collect::<Vec<_>>().join(" ")
    }
}

struct Judge<'a> {
    guard: &'a Guard,
    /// The guard's own, or `flow` for a line that is to be confined.
    mode: Mode,
    /// The sandbox is sure to stop something that the line does.
    must_leave: Cell<bool>,
    /// The secret files that the line is seen to read.
    secrets: RefCell<Vec<PathBuf>>,
    /// Something in the line could read a file that it does not name.
    opens_files: Cell<bool>,
    /// Whether what was granted to a command for the session counts.
    heeds_grants: bool,
    /// Every folder that the shell may be in by now, since any `cd` may fail. `None` once that cannot be told.
    folders: Option<Vec<PathBuf>>,
    /// How many lines have been judged, counting those handed to `eval` and to other shells.
    lines: usize,
}

fn all(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    verdicts.into_iter().fold(Verdict::Allow, Verdict::strictest)
}

impl<'a> Judge<'a> {
    fn new(guard: &'a Guard, mode: Mode, folder: &Path) -> Self {
        Self {
            guard,
            mode,
            must_leave: Cell::new(false),
            secrets: RefCell::default(),
            opens_files: Cell::new(false),
            heeds_grants: true,
            folders: Some(vec![folder.to_owned()]),
            lines: 0,
        }
    }

    fn line(&mut self, line: &str) -> Verdict {
        self.lines += 1;
        let home = self.guard.zones.home.as_deref().and_then(Path::to_str).unwrap_or_default();
        let Some(script) = (self.lines <= MAX_LINES).then(|| parse::parse(line, home)).flatten() else {
            return self.unseen("the line cannot be parsed");
        };
        let mut verdict = Verdict::Allow;
        self.opens_files.set(self.opens_files.get() || script.intricate);
        if script.intricate && !self.runs_anything() {
            verdict = self
                .unknown("the line has a function, arithmetic or an expansion that cannot be followed".into(), None);
        }
        for command in &script.commands {
            verdict = all([verdict, self.redirects(command), self.restrictions(command), self.leave(command)]);
            verdict = verdict.strictest(self.secret_reads(command, &script));
            self.follow(command);
        }
        verdict
    }

    /// Whether a command passes without being known.
    fn runs_anything(&self) -> bool {
        match self.mode {
            Mode::Flow | Mode::Sovereign => true,
            Mode::Apollo => false,
            _ => self.guard.allows(|rule| rule.covers_tool(TOOL)),
        }
    }

    /// The verdict on something that is not known to be harmless.
    fn unknown(&self, reason: String, grant: Option<String>) -> Verdict {
        match self.mode {
            Mode::Apollo => {
                Verdict::Deny { reason: format!("planning mode only runs commands that read, and {reason}") }
            }
            _ => Verdict::ask(reason, grant),
        }
    }

    /// The verdict on something that could be any command at all.
    fn unseen(&self, reason: &str) -> Verdict {
        self.opens_files.set(true);
        let is_restricted = self.guard.deny.iter().chain(&self.guard.ask).any(|rule| rule.may_cover_command(""));
        match self.mode {
            Mode::Sovereign if is_restricted => {
                Verdict::Deny { reason: format!("{reason}, so the deny rules cannot be checked") }
            }
            Mode::Sovereign => Verdict::Allow,
            mode if mode != Mode::Apollo && !is_restricted && self.guard.allows(|rule| rule.covers_tool(TOOL)) => {
                Verdict::Allow
            }
            _ => self.unknown(reason.to_owned(), None),
        }
    }

    /// The words that a word becomes in `folder`.
    fn expand(word: &Word, folder: &Path) -> Option<Vec<String>> {
        let Some(pattern) = word.glob.as_ref().filter(|_| word.sure.is_none()) else {
            return word.sure.is_none().then(|| vec![word.text.clone()]);
        };
        let base = if pattern.starts_with('/') { String::new() } else { format!("{}/", folder.to_str()?) };
        // To bash `**` is `*`, and `[^a]` is `[!a]`. Character classes are not followed.
        let pattern = Some(pattern)
            .filter(|pattern| {
                !pattern.contains("[:")
                    && pattern.split('/').filter(|level| level.contains(['*', '?', '['])).count() <= MAX_GLOB_LEVELS
            })?
            .replace("**", "*")
            .replace("[^", "[!");
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let whole = glob::Pattern::escape(&base) + &pattern;
        let levels = Path::new(&whole).components().map(|level| glob::Pattern::new(level.as_os_str().to_str()?).ok());
        let levels = levels.collect::<Option<Vec<_>>>()?;
        // Given that option, the crate's own walk panics on a name that is not UTF-8.
        let is_hidden = |path: &PathBuf| {
            let names = path.components().map(|name| name.as_os_str().to_string_lossy());
            path.components().count() == levels.len()
                && names.zip(&levels).any(|(name, level)| name.starts_with('.') && !level.matches_with(&name, options))
        };
        let matches = glob::glob(&whole).ok()?.flatten().filter(|path| !is_hidden(path));
        let named = matches.take(MAX_GLOB_MATCHES).map(|path| Some(path.to_str()?.strip_prefix(&base)?.to_owned()));
        let words = named.collect::<Option<Vec<_>>>().filter(|words| words.len() < MAX_GLOB_MATCHES)?;
        Some(if words.is_empty() { vec![word.text.clone()] } else { words })
    }

    /// Every path that a word could name, as in `path` or `--option=path`.
    fn paths(&self, word: &Word) -> Option<Vec<PathBuf>> {
        let root = [PathBuf::from("/")];
        let mut paths = Vec::new();
        for folder in if word.text.starts_with('/') { &root[..] } else { self.folders.as_deref()? } {
            for text in Self::expand(word, folder)? {
                paths.extend(text.split_once('=').map(|(_, value)| folder.join(value)));
                paths.push(folder.join(text));
            }
        }
        Some(paths)
    }

    fn redirects(&self, command: &Command) -> Verdict {
        let named = |word: &&Word| !SINKS.contains(&&word.text[..]);
        let each = |word: &Word, judge: &dyn Fn(&Path) -> Verdict| match self.paths(word) {
            // To bash, these paths are connections.
            Some(paths) if !word.text.starts_with("/dev/tcp/") && !word.text.starts_with("/dev/udp/") => {
                all(paths.iter().map(|path| judge(path)))
            }
            _ if self.runs_anything() => Verdict::Allow,
            _ => self.unknown(format!("it cannot be told what `{}` names", word.text), None),
        };
        let read = |path: &Path| match self.runs_anything() {
            true => self.guard.path_restriction(path, |path| Subject::Read(path)),
            false => self.guard.read(TOOL, path),
        };
        let write = |word| {
            if self.runs_anything() { self.changes(word) } else { each(word, &|path| self.guard.write(TOOL, path)) }
        };
        let reads = command.reads.iter().filter(named).map(|word| each(word, &read));
        all(reads.chain(command.writes.iter().filter(named).map(write)))
    }

    /// What holds for whatever `word` names, which an otherwise allowed command changes.
    fn changes(&self, word: &Word) -> Verdict {
        if let Some(paths) = self.paths(word) {
            return all(paths.iter().map(|path| self.change(path)));
        }
        // `out/$name` is taken to stay in `out`.
        let sure = &word.text[..word.sure.unwrap_or(0)];
        let start = self.paths(&Word { text: format!("{sure}_"), ..Word::default() }).filter(|_| !sure.is_empty());
        match start.filter(|paths| paths.iter().all(|path| self.guard.zones.is_own(&path::resolve(path)))) {
            Some(paths) => all(paths.iter().map(|path| self.guard.write_restriction(path))),
            // A sandbox keeps it to the project, but knows nothing of rules.
            None if self.mode == Mode::Flow && (self.guard.mode == Mode::Flow || self.guard.restricts_writing()) => {
                Verdict::ask(format!("it cannot be told what `{}` changes", word.text), None)
            }
            None => Verdict::Allow,
        }
    }

    fn change(&self, typed: &Path) -> Verdict {
        let (guard, target) = (self.guard, path::resolve(typed));
        let is_temporary = || guard.zones.sandbox.iter().any(|sandbox| sandbox.is_temporary(&target, &guard.zones));
        let is_sink = SINKS.iter().any(|sink| typed == Path::new(sink));
        if guard.mode == Mode::Apollo && !is_sink && !is_temporary() {
            self.must_leave.set(true);
            return Verdict::Allow;
        }
        let within =
            guard.restriction(|rule| target != guard.zones.project && rule.covers_within(Subject::Write(&target)));
        let verdict = guard.write_restriction(typed).strictest(within);
        let destroys = self.mode == Mode::Flow && !guard.zones.is_own(&target) && target.exists() && !is_sink;
        if guard.mode == Mode::Implement && guard.protection(typed) != Verdict::Allow {
            self.must_leave.set(true);
        }
        if destroys && !guard.allows(|rule| rule.covers(Subject::Write(&target))) {
            self.must_leave.set(self.must_leave.get() || (guard.mode == Mode::Implement && !guard.can_write(&target)));
            let ask = Verdict::ask(
                format!("it changes {}, outside the project", target.display()),
                super::path_grant("Edit", &target),
            );
            return verdict.strictest(ask);
        }
        verdict
    }

    /// What no allow rule lifts: deny and ask rules, on the command and on whatever it wraps, and protected files.
    fn restrictions(&mut self, command: &Command) -> Verdict {
        let guard = self.guard;
        let mut verdict = Verdict::Allow;
        if command.words.first().is_some_and(|name| name.sure.is_some() || name.glob.is_some()) {
            verdict = self.unseen("the name of a command is only known when it runs");
        }
        for words in known::unwrapped(&command.words) {
            let (name, texts) = (known::program(&words[0]), known::texts(words));
            let forms = [texts.join(" "), [&[name], known::subcommand(name, &texts[1..])].concat().join(" ")];
            let by_rule = guard.restriction(|rule| forms.iter().any(|form| rule.covers(Subject::Command(form))));
            let changes = known::written(words).into_iter().map(|word| self.changes(&word));
            verdict = all([verdict, by_rule, all(changes), self.takes_history(words), self.could_be_restricted(words)]);
            verdict = verdict.strictest(match known::inner_line(words) {
                Some(line) if line.is_empty() || line.iter().any(|word| word.sure.is_some()) => {
                    self.unseen("it hands a shell a line that is only known when it runs")
                }
                Some(line) => self.line(&known::texts(line).join(" ")),
                None => Verdict::Allow,
            });
        }
        verdict.strictest(self.restricted_reads(&command.words))
    }

    /// A command that empties the project changes `.git` without naming it.
    fn takes_history(&self, words: &[Word]) -> Verdict {
        let history = self.guard.zones.project.join(".git");
        let mut folders = known::written(words).into_iter().filter_map(|word| self.paths(&word)).flatten();
        let is_taken = known::empties_folders(words)
            && folders.any(|folder| history.starts_with(path::resolve(&folder)))
            && history.exists();
        if is_taken { self.change(&history) } else { Verdict::Allow }
    }

    /// What the rules on reading make of a command's operands.
    fn restricted_reads(&self, words: &[Word]) -> Verdict {
        let (guard, texts) = (self.guard, known::texts(words));
        if words.is_empty() || !guard.deny.iter().chain(&guard.ask).any(|rule| rule.is_about_reading()) {
            return Verdict::Allow;
        }
        // Of `$dir/.env`, the name is still known.
        let by_name = |word: &Word| self.paths(&Word { text: known::program(word).to_owned(), ..Word::default() });
        let operands = words[1..].iter().filter_map(|word| self.paths(word).or_else(|| by_name(word))).flatten();
        let named = all(operands
            .filter(|path| path.exists())
            .map(|path| guard.path_restriction(&path, |path| Subject::Read(path))));
        let name = known::program(&words[0]);
        if !["grep", "rg"].contains(&name) || !known::reads_trees(name, &texts[1..]) {
            return named;
        }
        let reason =
            "it searches whole folders, and rules restrict some files (the Grep tool leaves those out)".to_owned();
        named.strictest(if self.mode == Mode::Sovereign {
            Verdict::Deny { reason }
        } else {
            self.unknown(reason, None)
        })
    }

    /// An expansion could complete a command that a rule restricts.
    fn could_be_restricted(&self, words: &[Word]) -> Verdict {
        let Some(place) = words.iter().position(|word| word.sure.is_some()).filter(|&place| place > 0) else {
            return Verdict::Allow;
        };
        let sure = &words[place].text[..words[place].sure.unwrap_or_default()];
        let start = [&[known::program(&words[0])], &known::texts(&words[1..place])[..], &[sure]].concat().join(" ");
        if self.guard.deny.iter().chain(&self.guard.ask).any(|rule| rule.may_cover_command(&start)) {
            return self.unseen("an argument is only known when it runs");
        }
        Verdict::Allow
    }

    /// Whether the mode or an allow rule gives the command leave to run.
    fn leave(&self, command: &Command) -> Verdict {
        let (guard, text) = (self.guard, command.text());
        let is_allowed = || {
            guard.allows(|rule| {
                let counts = self.heeds_grants || rule.rule.source != cinnabar_session::Rule::SESSION;
                rule.covers_tool(TOOL) || (counts && rule.covers(Subject::Command(&text)))
            })
        };
        let is_file = |word: &Word| self.paths(word).is_none_or(|paths| paths.iter().any(|path| path.exists()));
        let reaches = |words: &[Word]| {
            known::far_reaching(known::program(&words[0]), &known::texts(&words[1..]))
                .or_else(|| known::checks_out_files(words, is_file))
        };
        let is_stopped = |words: &[Word]| match reaches(words) {
            Some(why) => guard.mode == Mode::Apollo || known::leaves_the_project(why, &known::texts(words)),
            None => false,
        };
        if self.mode != guard.mode && known::unwrapped(&command.words).any(is_stopped) {
            self.must_leave.set(true);
        }
        match self.mode {
            Mode::Sovereign => Verdict::Allow,
            mode if text.is_empty() || (mode != Mode::Apollo && is_allowed()) => Verdict::Allow,
            Mode::Flow => known::unwrapped(&command.words)
                .find_map(reaches)
                .map_or(Verdict::Allow, |why| Verdict::ask(why, command.grant())),
            _ => self.reading(command).unwrap_or_else(|| {
                self.unknown(format!("`{}` is not known to only read", text::headline(&text, 80)), command.grant())
            }),
        }
    }

    /// The verdict on the files that a command reads, if reading is all that it does.
    fn reading(&self, command: &Command) -> Option<Verdict> {
        let (name, arguments) = command.words.split_first().filter(|_| command.assignments.is_empty())?;
        let is_restricted = self.guard.deny.iter().chain(&self.guard.ask).any(|rule| rule.is_about_reading());
        let mut verdict = Verdict::Allow;
        for folder in self.folders.as_ref()? {
            // Expanded first, since a glob can match a file whose name is an option.
            let expanded =
                arguments.iter().map(|word| Self::expand(word, folder)).collect::<Option<Vec<_>>>()?.concat();
            let expanded: Vec<&str> = expanded.iter().map(String::as_str).collect();
            // diff follows the links in a folder that it is given.
            let is_safe = known::only_reads(&name.text, &expanded)
                && !(name.text == "diff" && expanded.iter().any(|operand| folder.join(operand).is_dir()))
                && !(is_restricted && known::reads_trees(&name.text, &expanded));
            if is_safe && name.text == "git" && !git::is_inert(folder) {
                let reason = "this repository's config or submodules could make git run other programs";
                return Some(self.unknown(reason.to_owned(), command.grant()));
            }
            verdict = is_safe.then(|| verdict.strictest(self.guard.read(TOOL, folder)))?;
        }
        let paths = arguments.iter().map(|word| self.paths(word)).collect::<Option<Vec<_>>>()?.concat();
        Some(verdict.strictest(all(paths.iter().filter(|path| path.exists()).map(|path| self.guard.read(TOOL, path)))))
    }

    fn follow(&mut self, command: &Command) {
        let Some(words) =
            known::unwrapped(&command.words).find(|words| ["cd", "pushd", "popd"].contains(&&words[0].text[..]))
        else {
            return;
        };
        let entered = match words {
            [_, target] if !command.repeats && !target.text.starts_with('-') => self.paths(target),
            _ => None,
        };
        self.folders = self.folders.take().zip(entered).and_then(|(mut folders, entered)| {
            // bash takes `..` as written, and the kernel follows links first.
            folders.extend(entered.iter().flat_map(|folder| [path::tidy(folder), path::resolve(folder)]));
            folders.sort();
            folders.dedup();
            (folders.len() <= MAX_FOLDERS).then_some(folders)
        });
    }
}
