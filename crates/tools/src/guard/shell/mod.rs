//! Judging a command line: every command in it is judged, and the strictest answer wins.

mod git;
mod known;
mod parse;

use std::path::{Path, PathBuf};

use cinnabar_os::path;
use cinnabar_protocol::Mode;
use cinnabar_session::text;

use self::parse::{Command, Word};
use super::{Guard, Verdict, rules::Subject};

const TOOL: &str = "Bash";
const MAX_FOLDERS: usize = 16;
const MAX_GLOB_MATCHES: usize = 2000;
const MAX_INNER_LINES: usize = 4;
const SINKS: [&str; 3] = ["/dev/null", "/dev/stderr", "/dev/stdout"];

/// A rule's command, written the way that commands are compared.
pub fn plain_words(text: &str) -> Option<String> {
    match &text.contains(['\'', '"', '\\']).then(|| parse::parse(text, ""))??.commands[..] {
        [command] => Some(command.text()),
        _ => None,
    }
}

impl Command {
    fn text(&self) -> String {
        self.assignments.iter().map(String::as_str).chain(known::texts(&self.words)).collect::<Vec<_>>().join(" ")
    }
}

impl Guard {
    pub(super) fn shell(&self, line: &str, folder: &Path) -> Verdict {
        if self.mode == Mode::Sovereign && self.deny.is_empty() {
            return Verdict::Allow;
        }
        Judge { guard: self, folders: Some(vec![folder.to_owned()]) }.line(line, 0)
    }
}

struct Judge<'a> {
    guard: &'a Guard,
    /// Every folder that the shell may be in by now, since any `cd` may fail. `None` once that cannot be told.
    folders: Option<Vec<PathBuf>>,
}

fn all(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    verdicts.into_iter().fold(Verdict::Allow, Verdict::strictest)
}

impl Judge<'_> {
    fn line(&mut self, line: &str, depth: usize) -> Verdict {
        let home = self.guard.zones.home.as_deref().and_then(Path::to_str).unwrap_or_default();
        let Some(script) = parse::parse(line, home).filter(|_| depth <= MAX_INNER_LINES) else {
            return self.unseen("the line cannot be parsed");
        };
        let mut verdict = Verdict::Allow;
        if script.intricate && !self.runs_anything() {
            verdict = self
                .unknown("the line has a function, arithmetic or an expansion that cannot be followed".into(), None);
        }
        for command in &script.commands {
            verdict = all([verdict, self.redirects(command), self.restrictions(command, depth), self.leave(command)]);
            self.follow(command);
        }
        verdict
    }

    /// Whether a command passes without being known.
    fn runs_anything(&self) -> bool {
        match self.guard.mode {
            Mode::Flow | Mode::Sovereign => true,
            Mode::Apollo => false,
            _ => self.guard.allows(|rule| rule.covers_tool(TOOL)),
        }
    }

    /// The verdict on something that is not known to be harmless.
    fn unknown(&self, reason: String, grant: Option<String>) -> Verdict {
        match self.guard.mode {
            Mode::Apollo => {
                Verdict::Deny { reason: format!("planning mode only runs commands that read, and {reason}") }
            }
            _ => Verdict::ask(reason, grant),
        }
    }

    /// The verdict on something that could be any command at all.
    fn unseen(&self, reason: &str) -> Verdict {
        let is_restricted = self.guard.deny.iter().chain(&self.guard.ask).any(|rule| rule.may_cover_command(""));
        match self.guard.mode {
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
        let pattern = Some(pattern).filter(|pattern| !pattern.contains("[:"))?.replace("**", "*").replace("[^", "[!");
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&(glob::Pattern::escape(&base) + &pattern), options).ok()?.flatten();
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
        let write = |path: &Path| if self.runs_anything() { self.change(path) } else { self.guard.write(TOOL, path) };
        let reads = command.reads.iter().filter(named).map(|word| each(word, &read));
        all(reads.chain(command.writes.iter().filter(named).map(|word| each(word, &write))))
    }

    /// What holds for a file that an otherwise allowed command changes.
    fn change(&self, typed: &Path) -> Verdict {
        let (guard, target) = (self.guard, path::resolve(typed));
        let destroys = guard.mode == Mode::Flow
            && !guard.zones.is_own(&target)
            && target.exists()
            && !SINKS.iter().any(|sink| typed == Path::new(sink));
        if destroys && !guard.allows(|rule| rule.covers(Subject::Write(&target))) {
            let ask = Verdict::ask(
                format!("it changes {}, outside the project", target.display()),
                super::path_grant("Edit", &target),
            );
            return guard.write_restriction(typed).strictest(ask);
        }
        guard.write_restriction(typed)
    }

    /// What no allow rule lifts: deny and ask rules, on the command and on whatever it wraps, and protected files.
    fn restrictions(&mut self, command: &Command, depth: usize) -> Verdict {
        let guard = self.guard;
        let mut verdict = Verdict::Allow;
        if command.words.first().is_some_and(|name| name.sure.is_some() || name.glob.is_some()) {
            verdict = self.unseen("the name of a command is only known when it runs");
        }
        for words in known::unwrapped(&command.words) {
            let (name, texts) = (known::program(&words[0]), known::texts(words));
            let forms = [texts.join(" "), [&[name], known::subcommand(name, &texts[1..])].concat().join(" ")];
            let by_rule = guard.restriction(|rule| forms.iter().any(|form| rule.covers(Subject::Command(form))));
            let changes = known::written(words).into_iter().map(|word| match self.paths(word) {
                Some(paths) => all(paths.iter().map(|path| self.change(path))),
                None if guard.mode == Mode::Flow => {
                    Verdict::ask(format!("it cannot be told what `{}` names", word.text), None)
                }
                None => Verdict::Allow,
            });
            verdict = all([verdict, by_rule, all(changes), self.could_be_restricted(words)]);
            verdict = verdict.strictest(match known::inner_line(words) {
                Some(line) if line.is_empty() || line.iter().any(|word| word.sure.is_some()) => {
                    self.unseen("it hands a shell a line that is only known when it runs")
                }
                Some(line) => self.line(&known::texts(line).join(" "), depth + 1),
                None => Verdict::Allow,
            });
        }
        if !guard.deny.iter().chain(&guard.ask).any(|rule| rule.is_about_reading()) {
            return verdict;
        }
        let operands =
            command.words.iter().skip(1).filter_map(|word| self.paths(word)).flatten().filter(|path| path.exists());
        verdict.strictest(all(operands.map(|path| guard.path_restriction(&path, |path| Subject::Read(path)))))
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
        let is_allowed = || guard.allows(|rule| rule.covers_tool(TOOL) || rule.covers(Subject::Command(&text)));
        // A `*` in the command would be a wildcard in the rule.
        let grant = || {
            (!text.contains('*'))
                .then(|| format!("{TOOL}({text})"))
                .filter(|_| !command.words.iter().any(|word| word.text.contains(['\'', '"', '\\', '\n'])))
        };
        let reaches = |words: &[Word]| known::far_reaching(known::program(&words[0]), &known::texts(&words[1..]));
        match guard.mode {
            Mode::Sovereign => Verdict::Allow,
            mode if text.is_empty() || (mode != Mode::Apollo && is_allowed()) => Verdict::Allow,
            Mode::Flow => known::unwrapped(&command.words)
                .find_map(reaches)
                .map_or(Verdict::Allow, |why| Verdict::ask(why, grant())),
            _ => self.reading(command).unwrap_or_else(|| {
                self.unknown(format!("`{}` is not known to only read", text::headline(&text, 80)), grant())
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
            let is_safe = known::only_reads(&name.text, &expanded)
                && !(is_restricted && known::reads_trees(&name.text, &expanded))
                && (name.text != "git" || git::is_inert(folder));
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
