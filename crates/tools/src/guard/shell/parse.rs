//! A command line taken apart, on a real shell's parser, into every command that it could run.

use brush_parser::{
    ParserOptions, Token,
    ast::{self, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect},
    word::{self, Parameter, ParameterExpr, TildeExpr, WordPiece, WordPieceWithSource},
};

/// The parser recurses and backtracks, so deeper input is not given to it.
const MAX_NESTING: usize = 8;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Word {
    /// Without its quotes. An expansion stands as it was written.
    pub text: String,
    /// It has an expansion, so only the first this many bytes of `text` are sure.
    pub sure: Option<usize>,
    /// The word as a glob, if it has an unquoted `*`, `?` or `[`.
    pub glob: Option<String>,
}

#[derive(Debug, Default)]
pub struct Command {
    /// `NAME=value`, before the command or alone.
    pub assignments: Vec<String>,
    pub words: Vec<Word>,
    pub reads: Vec<Word>,
    pub writes: Vec<Word>,
    /// It is in a loop or a function, so it may run many times.
    pub repeats: bool,
}

#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Command>,
    /// It has syntax that can change what a later command means, such as a function or arithmetic.
    pub intricate: bool,
}

struct Walker<'a> {
    script: Script,
    home: &'a str,
    depth: usize,
    loops: usize,
}

/// `None` if any part of the line cannot be parsed.
pub fn parse(line: &str, home: &str) -> Option<Script> {
    let mut walker = Walker { script: Script::default(), home, depth: 0, loops: 0 };
    walker.line(line)?;
    Some(walker.script)
}

/// Whether running a count over `steps` ever passes the limit.
fn nests_too_deep(steps: impl Iterator<Item = isize>, limit: usize) -> bool {
    let mut depth = 0usize;
    steps.into_iter().any(|step| {
        depth = depth.saturating_add_signed(step);
        depth > limit
    })
}

fn expansions_nest_too_deep(text: &str) -> bool {
    let mut open = Vec::new();
    let mut before = 0;
    text.bytes().any(|byte| {
        match byte {
            b'(' | b'{' | b'[' if before == b'$' || !open.is_empty() => open.push(byte),
            b')' | b'}' | b']' => drop(open.pop()),
            _ => {}
        }
        before = byte;
        open.len() > MAX_NESTING
    })
}

impl Walker<'_> {
    fn line(&mut self, line: &str) -> Option<()> {
        // The count of openings bounds the tokenizer's recursion even where quoted brackets mislead the other count.
        if self.depth > MAX_NESTING
            || expansions_nest_too_deep(line)
            || line.matches("$(").chain(line.matches("${")).count() > 200
        {
            return None;
        }
        let tokens = brush_parser::uncached_tokenize_str(line, &ParserOptions::default().tokenizer_options()).ok()?;
        let step = |token: &Token| match token.to_str() {
            "(" | "{" | "if" | "case" | "do" | "while" | "until" | "[[" | "coproc" => 1,
            ")" | "}" | "fi" | "esac" | "done" | "]]" => -1,
            _ => 0,
        };
        if nests_too_deep(tokens.iter().map(step), MAX_NESTING) || tokens.len() > 20_000 {
            return None;
        }
        let program = brush_parser::parse_tokens(&tokens, &ParserOptions::default()).ok()?;
        self.depth += 1;
        program.complete_commands.iter().try_for_each(|list| self.list(list))?;
        self.depth -= 1;
        Some(())
    }

    fn list(&mut self, list: &ast::CompoundList) -> Option<()> {
        let mut commands = list.0.iter().flat_map(|item| item.0.iter()).flat_map(|(_, pipeline)| &pipeline.seq);
        commands.try_for_each(|command| self.command(command))
    }

    fn command(&mut self, command: &ast::Command) -> Option<()> {
        let mut found = Command { repeats: self.loops > 0, ..Command::default() };
        let redirects = match command {
            ast::Command::Simple(simple) => {
                simple.prefix.iter().flat_map(|prefix| &prefix.0).try_for_each(|item| self.item(item, &mut found))?;
                if let Some(name) = &simple.word_or_name {
                    found.words.push(self.word(&name.value)?);
                }
                simple.suffix.iter().flat_map(|suffix| &suffix.0).try_for_each(|item| self.item(item, &mut found))?;
                &None
            }
            ast::Command::Compound(compound, redirects) => self.compound(compound).map(|()| redirects)?,
            ast::Command::Function(function) => {
                self.script.intricate = true;
                self.repeated(|walker| walker.compound(&function.body.0)).map(|()| &function.body.1)?
            }
            ast::Command::ExtendedTest(test, redirects) => self.embedded(&test.expr.to_string()).map(|()| redirects)?,
        };
        redirects.iter().flat_map(|list| &list.0).try_for_each(|redirect| self.redirect(redirect, &mut found))?;
        self.script.commands.push(found);
        Some(())
    }

    fn compound(&mut self, compound: &ast::CompoundCommand) -> Option<()> {
        use ast::CompoundCommand as Kind;
        match compound {
            Kind::BraceGroup(group) => self.list(&group.list),
            Kind::Subshell(subshell) => self.list(&subshell.list),
            Kind::IfClause(clause) => {
                let elses = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(elses).try_for_each(|list| self.list(list))
            }
            Kind::WhileClause(clause) | Kind::UntilClause(clause) => {
                self.repeated(|walker| walker.list(&clause.0).and_then(|()| walker.list(&clause.1.list)))
            }
            Kind::ForClause(clause) => {
                // Variables that steer the shell, such as PATH, are in capitals.
                self.script.intricate |= clause.variable_name.contains(|c: char| c.is_ascii_uppercase());
                clause.values.iter().flatten().try_for_each(|value| self.word(&value.value).map(drop))?;
                self.repeated(|walker| walker.list(&clause.body.list))
            }
            Kind::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                patterns.chain([&clause.value]).try_for_each(|word| self.word(&word.value).map(drop))?;
                clause.cases.iter().filter_map(|case| case.cmd.as_ref()).try_for_each(|list| self.list(list))
            }
            // The parser also takes `( (command) )` for arithmetic, so it is judged both ways.
            Kind::Arithmetic(command) => {
                self.embedded(&command.expr.value).and_then(|()| self.line(&command.expr.value))
            }
            Kind::ArithmeticForClause(clause) => {
                let parts = [&clause.initializer, &clause.condition, &clause.updater];
                parts.into_iter().flatten().try_for_each(|part| self.embedded(&part.value))?;
                self.repeated(|walker| walker.list(&clause.body.list))
            }
            Kind::Coprocess(coprocess) => {
                self.script.intricate = true;
                self.command(&coprocess.body)
            }
        }
    }

    fn repeated(&mut self, body: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.loops += 1;
        body(self)?;
        self.loops -= 1;
        Some(())
    }

    fn item(&mut self, item: &Item, found: &mut Command) -> Option<()> {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect, found)?,
            Item::AssignmentWord(_, word) if found.words.is_empty() => {
                found.assignments.push(self.word(&word.value)?.text)
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => found.words.push(self.word(&word.value)?),
            Item::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list)?;
                found.words.push(Word { text: "/dev/null".to_owned(), ..Word::default() });
            }
        }
        Some(())
    }

    fn redirect(&mut self, redirect: &IoRedirect, found: &mut Command) -> Option<()> {
        match redirect {
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => {}
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                self.list(&subshell.list)?
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(word))
                if word.value.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit()) => {}
            IoRedirect::File(_, IoFileRedirectKind::Read, IoFileRedirectTarget::Filename(word)) => {
                found.reads.push(self.word(&word.value)?)
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word))
            | IoRedirect::OutputAndError(word, _) => found.writes.push(self.word(&word.value)?),
            IoRedirect::HereDocument(_, document) if document.requires_expansion => {
                self.expanded(&document.doc.value)?
            }
            IoRedirect::HereDocument(..) => {}
            IoRedirect::HereString(_, word) => drop(self.word(&word.value)?),
        }
        Some(())
    }

    /// Text that the shell evaluates, where even a variable's value can run a command.
    fn embedded(&mut self, text: &str) -> Option<()> {
        self.script.intricate |= text.contains(|c: char| !c.is_ascii_digit() && !" +-*/%()".contains(c));
        self.expanded(text)
    }

    /// Finds the substitutions in text whose quotes mean nothing.
    fn expanded(&mut self, text: &str) -> Option<()> {
        if !text.contains(['$', '`']) {
            return Some(());
        }
        self.pieces(
            &word::parse_heredoc(text, &ParserOptions::default()).ok()?,
            text,
            true,
            &mut Word::default(),
            &mut String::new(),
        )
    }

    fn word(&mut self, source: &str) -> Option<Word> {
        let (mut word, mut glob) = (Word::default(), String::new());
        self.pieces(&word::parse(source, &ParserOptions::default()).ok()?, source, false, &mut word, &mut glob)?;
        word.glob = word.glob.map(|_| glob);
        Some(word)
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        source: &str,
        quoted: bool,
        word: &mut Word,
        glob: &mut String,
    ) -> Option<()> {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let written = source.get(*start_index..*end_index)?;
            let literal = match piece {
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(inner, source, true, word, glob)?;
                    continue;
                }
                WordPiece::Text(text) if !quoted => {
                    // Braces and extended globs make words that are not worked out here.
                    let is_list = source.contains(',') || source.contains("..");
                    let unsure = text.find(|c| c == '(' || (c == '{' && is_list));
                    word.sure = word.sure.or(unsure.map(|place| word.text.len() + place));
                    if text.contains(['*', '?']) || (text.contains('[') && source.contains(']')) {
                        word.glob = Some(String::new());
                    }
                    word.text.push_str(text);
                    glob.push_str(text);
                    continue;
                }
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => Some(&text[..]),
                WordPiece::AnsiCQuotedText(text) => Some(&text[..]).filter(|text| !text.contains('\\')),
                WordPiece::EscapeSequence(text) => Some(text.strip_prefix('\\')?.trim_start_matches('\n')),
                WordPiece::TildeExpansion(TildeExpr::Home) => Some(self.home).filter(|home| !home.is_empty()),
                WordPiece::TildeExpansion(_) => None,
                WordPiece::CommandSubstitution(line) => self.line(line).map(|()| None)?,
                // Inside backquotes a backslash hides one more level, which is not followed.
                WordPiece::BackquotedCommandSubstitution(_) if written.contains('\\') => return None,
                WordPiece::BackquotedCommandSubstitution(line) => self.line(line).map(|()| None)?,
                // What cannot be arithmetic, bash may run as a subshell.
                WordPiece::ArithmeticExpression(_) if written.contains([';', '\n']) => return None,
                WordPiece::ArithmeticExpression(expression) => self.embedded(&expression.value).map(|()| None)?,
                WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                    parameter: Parameter::Named(_) | Parameter::Positional(_) | Parameter::Special(_),
                    indirect: false,
                }) => None,
                WordPiece::ParameterExpansion(_) => self.embedded(written.get(1..)?).map(|()| None)?,
            };
            word.sure = word.sure.or(literal.is_none().then_some(word.text.len()));
            word.text.push_str(literal.unwrap_or(written));
            glob.push_str(&glob::Pattern::escape(literal.unwrap_or(written)));
        }
        Some(())
    }
}
