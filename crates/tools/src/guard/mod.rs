//! The permission guard: from a mode, rules and what a call would touch, to allow, ask or deny.

mod crew;
mod network;
mod rules;
mod secrets;
mod shell;
#[cfg(test)]
mod tests;
mod zones;

use std::path::Path;

use anyhow::Result;
use cinnabar_os::path;
use cinnabar_protocol::Mode;
use cinnabar_session::Rule;
pub(crate) use network::plain_addresses;
pub use rules::wildcard;
pub(crate) use secrets::{NOT_THE_USERS, SECRET_NAMES, SECRETS_AT_HOME, holds_secrets, may_hold_secrets};
pub use shell::checks::{CheckLine, check_line};
pub use zones::Zones;
pub(crate) use zones::{AGENT_FOLDERS, HOOK_HOLDERS};

use self::rules::{Compiled, Subject};
use crate::{Access, Move};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// `grants` are rules that would allow the call from now on. Some asks have none.
    Ask {
        reason: String,
        grants: Vec<String>,
    },
    Deny {
        reason: String,
    },
}

impl Verdict {
    fn ask(reason: impl Into<String>, grant: Option<String>) -> Self {
        Self::Ask { reason: reason.into(), grants: Vec::from_iter(grant) }
    }

    /// As [`strictest`](Self::strictest), but of two asks the user reads both reasons.
    fn and(self, other: Self) -> Self {
        let both = match (&self, &other) {
            (Self::Ask { reason: one, .. }, Self::Ask { reason: two, .. }) if one != two => {
                Some(format!("{one}, and {two}"))
            }
            _ => None,
        };
        match (self.strictest(other), both) {
            (Self::Ask { grants, .. }, Some(reason)) => Self::Ask { reason, grants },
            (verdict, _) => verdict,
        }
    }

    fn strictest(self, other: Self) -> Self {
        match (self, other) {
            (deny @ Self::Deny { .. }, _) | (_, deny @ Self::Deny { .. }) => deny,
            (Self::Allow, verdict) | (verdict, Self::Allow) => verdict,
            // An ask that no rule can settle outranks one that a rule can.
            (Self::Ask { reason, grants }, Self::Ask { .. }) | (Self::Ask { .. }, Self::Ask { reason, grants })
                if grants.is_empty() =>
            {
                Self::Ask { reason, grants }
            }
            (Self::Ask { reason, mut grants }, Self::Ask { grants: mut more, .. }) => {
                more.retain(|grant| !grants.contains(grant));
                grants.extend(more);
                Self::Ask { reason, grants }
            }
        }
    }
}

pub struct Guard {
    mode: Mode,
    zones: Zones,
    allow: Vec<Compiled>,
    ask: Vec<Compiled>,
    deny: Vec<Compiled>,
    /// For a crewmate in a mode of its own: how the session's mode judges. The stricter verdict holds.
    ceiling: Option<Box<Self>>,
}

impl Guard {
    pub fn new(mode: Mode, zones: Zones, allow: &[Rule], ask: &[Rule], deny: &[Rule]) -> Result<Self> {
        let compile = |rules: &[Rule], zones: &[&Zones]| {
            let each = zones.iter().flat_map(|zones| rules.iter().map(|rule| Compiled::new(rule.clone(), zones)));
            each.collect::<Result<Vec<_>>>()
        };
        // Moving to a worktree must not lift a restriction on the checkout's own files.
        let main = zones.checkout.as_ref().map(|_| zones.moved_to(None));
        let both: Vec<&Zones> = [&zones].into_iter().chain(&main).collect();
        let ask = if mode == Mode::Sovereign { &[] } else { ask };
        Ok(Self {
            mode,
            allow: compile(allow, &[&zones])?,
            ask: compile(ask, &both)?,
            deny: compile(deny, &both)?,
            zones,
            ceiling: None,
        })
    }

    pub fn zones(&self) -> &Zones {
        &self.zones
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The deny rule that covers every call of `tool`, which is then not offered at all.
    pub fn withholds(&self, tool: &str) -> Option<&Rule> {
        self.deny.iter().find(|rule| rule.covers_tool(tool)).map(|rule| &rule.rule)
    }

    pub fn judge(&self, tool: &str, access: &Access) -> Verdict {
        // Whatever tool runs a command, the rules for Bash hold.
        let is_command = matches!(access, Access::Shell { .. });
        let verdict = self
            .restriction(|rule| rule.covers_tool(tool) || (is_command && rule.covers_tool("Bash")))
            .strictest(match access {
                Access::Session | Access::Wait | Access::Crew(None) => Verdict::Allow,
                Access::Crew(Some(sites)) => self.launch(tool, sites),
                Access::Schedule { adds } => self.schedule(tool, *adds),
                Access::Question => Verdict::ask("it is a question for the user", None),
                Access::Server { read_only } => self.server(tool, *read_only),
                Access::Plan if self.mode == Mode::Apollo => Verdict::ask("approving it ends planning", None),
                Access::Plan => {
                    Verdict::Deny { reason: "the user has left planning mode without approving it".to_owned() }
                }
                Access::Read(path) => self.secret(path).strictest(self.read(tool, path)),
                // Its errors and its diff quote the file.
                Access::Write(path) => self.secret(path).strictest(self.write(tool, path)),
                Access::Shell { command, folder, more } => self
                    .beyond_bash(tool, more.outlives)
                    .and(self.shell(command, folder, more))
                    .and(self.secrets_wanted(more)),
                Access::Fetch(url) => self.fetch(tool, url.host_str().unwrap_or_default()),
                Access::Reach { host, addresses } => self.reach(host, addresses),
                Access::Worktree(step) => self.worktree(tool, *step),
                Access::Skill(name) => self.restriction(|rule| rule.covers(Subject::Skill(name))),
            });
        match self.ceiling.iter().fold(verdict, |own, ceiling| own.strictest(ceiling.judge(tool, access))) {
            Verdict::Ask { reason, .. } if self.mode == Mode::DontAsk => {
                Verdict::Deny { reason: format!("{reason}, and dontAsk mode refuses whatever would ask") }
            }
            verdict => verdict,
        }
    }

    /// Whether a deny or an ask rule covers `tool`, or the file that it would read or write.
    pub fn restricts(&self, tool: &str, access: &Access) -> bool {
        self.restriction(|rule| rule.covers_tool(tool)) != Verdict::Allow || self.restricts_file(access)
    }

    fn restricts_file(&self, access: &Access) -> bool {
        match access {
            Access::Read(path) => self.path_restriction(path, |path| Subject::Read(path)) != Verdict::Allow,
            Access::Write(path) => self.path_restriction(path, |path| Subject::Write(path)) != Verdict::Allow,
            _ => false,
        }
    }

    /// What to judge for a file that Cinnabar keeps for the model, such as the project's memory. It counts as the
    /// session's own state, unless a rule names it or planning mode forbids the change.
    pub(crate) fn own_file(&self, access: Access) -> Access {
        let is_barred = self.mode == Mode::Apollo && !access.is_read_only();
        if is_barred || self.restricts_file(&access) { access } else { Access::Session }
    }

    /// Whether rules keep a file that a search of `root` meets from the model.
    pub(crate) fn hides_below(&self, root: &Path) -> impl Fn(&Path) -> bool + Sync {
        let (root, resolved) = (root.to_owned(), path::resolve(root));
        // An ask about the root itself has been answered by now.
        let asks = self.ask.iter().filter(|rule| !rule.covers(Subject::Read(&resolved)));
        let rules: Vec<&Compiled> = self.deny.iter().chain(asks).filter(|rule| rule.is_about_reading()).collect();
        move |file| {
            let forms = || [path::tidy(file), resolved.join(file.strip_prefix(&root).unwrap_or(file))];
            !rules.is_empty() && forms().iter().any(|file| rules.iter().any(|rule| rule.covers(Subject::Read(file))))
        }
    }

    /// What the deny and ask rules make of something.
    fn restriction(&self, covers: impl Fn(&Compiled) -> bool) -> Verdict {
        let named = |rules: &[Compiled]| {
            rules.iter().find(|rule| covers(rule)).map(|c| format!("the rule {} in {}", c.rule, c.rule.source))
        };
        match named(&self.deny) {
            Some(rule) => Verdict::Deny { reason: format!("{rule} denies it") },
            None => named(&self.ask).map_or(Verdict::Allow, |rule| Verdict::ask(format!("{rule} asks first"), None)),
        }
    }

    /// A restriction holds for a path as it is written and for where it leads.
    fn path_restriction(&self, typed: &Path, subject: fn(&Path) -> Subject<'_>) -> Verdict {
        if self.deny.is_empty() && self.ask.is_empty() {
            return Verdict::Allow;
        }
        let forms = [path::tidy(typed), path::resolve(typed)];
        self.restriction(|rule| forms.iter().any(|path| rule.covers(subject(path))))
    }

    fn allows(&self, covers: impl Fn(&Compiled) -> bool) -> bool {
        self.allow.iter().any(covers)
    }

    fn read(&self, tool: &str, typed: &Path) -> Verdict {
        let target = path::resolve(typed);
        let passes = !matches!(self.mode, Mode::Default | Mode::DontAsk)
            || self.zones.is_readable(&target)
            || self.allows(|rule| rule.covers_tool(tool) || rule.covers(Subject::Read(&target)));
        let outside =
            || Verdict::ask(format!("{} is outside the project", target.display()), path_grant("Read", &target));
        self.path_restriction(typed, |path| Subject::Read(path)).strictest(if passes {
            Verdict::Allow
        } else {
            outside()
        })
    }

    fn write(&self, tool: &str, typed: &Path) -> Verdict {
        let target = path::resolve(typed);
        let inside = target.starts_with(&self.zones.project);
        let by_mode = match self.mode {
            Mode::Sovereign => Verdict::Allow,
            Mode::Apollo if self.zones.plan.as_os_str().is_empty() => {
                Verdict::Deny { reason: crew::READ_ONLY.to_owned() }
            }
            Mode::Apollo if target == self.zones.plan => Verdict::Allow,
            Mode::Apollo => {
                Verdict::Deny { reason: format!("planning mode may only write {}", self.zones.plan.display()) }
            }
            _ if target.starts_with(&self.zones.scratch) => Verdict::Allow,
            Mode::Implement | Mode::Flow if inside => Verdict::Allow,
            _ if self.allows(|rule| rule.covers_tool(tool) || rule.covers(Subject::Write(&target))) => Verdict::Allow,
            mode if inside => Verdict::ask(
                format!("{mode} mode asks before it changes {}", target.display()),
                Some("Edit(./**)".into()),
            ),
            _ => Verdict::ask(format!("{} is outside the project", target.display()), path_grant("Edit", &target)),
        };
        self.write_restriction(typed).strictest(by_mode)
    }

    /// What holds for a change to a file whatever the allow rules say.
    fn write_restriction(&self, typed: &Path) -> Verdict {
        self.path_restriction(typed, |path| Subject::Write(path))
            .strictest(self.protection(typed))
            .strictest(self.isolation(typed))
    }

    fn protection(&self, typed: &Path) -> Verdict {
        let target = path::resolve(typed);
        let is_protected = [&path::tidy(typed), &target].into_iter().any(|path| self.zones.is_protected(path));
        if self.mode == Mode::Sovereign || !is_protected || target.starts_with(&self.zones.scratch) {
            return Verdict::Allow;
        }
        Verdict::ask(format!("{} belongs to git or to an agent's settings", target.display()), None)
    }

    /// A server's word that a tool only reads is not enough to run it unasked, but is enough to ask in planning mode.
    fn server(&self, tool: &str, read_only: bool) -> Verdict {
        match self.mode {
            Mode::Apollo if !read_only => {
                Verdict::Deny { reason: "planning mode only runs tools that read".to_owned() }
            }
            Mode::Flow | Mode::Sovereign => Verdict::Allow,
            _ if self.allows(|rule| rule.covers_tool(tool)) => Verdict::Allow,
            _ => Verdict::ask("it is a tool of an MCP server", Some(tool.to_owned())),
        }
    }

    /// What holds for a command apart from its words. A rule against all of Bash holds for any tool that runs one.
    fn beyond_bash(&self, tool: &str, outlives: bool) -> Verdict {
        self.restriction(|rule| rule.covers_tool("Bash")).strictest(match self.mode {
            _ if !outlives => Verdict::Allow,
            Mode::Sovereign => Verdict::Allow,
            Mode::Apollo => Verdict::Deny { reason: "planning mode leaves nothing running".to_owned() },
            _ if self.allows(|rule| rule.covers_tool(tool)) => Verdict::Allow,
            _ => Verdict::ask("it goes on running, unwatched, after this session ends", Some(tool.to_owned())),
        })
    }

    fn worktree(&self, tool: &str, step: Move) -> Verdict {
        let ask = |reason: &str| Verdict::ask(reason, Some(tool.to_owned()));
        match (self.mode, step) {
            (Mode::Apollo, Move::Leave) => Verdict::Allow,
            (Mode::Apollo, _) => Verdict::Deny { reason: "planning mode makes and removes no worktree".to_owned() },
            // Only the user can give their work up, so no mode and no rule does it for them.
            (_, Move::Discard) => {
                Verdict::ask("it deletes the worktree's uncommitted changes and unmerged commits", None)
            }
            (Mode::Flow | Mode::Sovereign, _) => Verdict::Allow,
            _ if self.allows(|rule| rule.covers_tool(tool)) => Verdict::Allow,
            (_, Move::Fetch) => ask("it fetches a pull request from origin, and makes a worktree of it"),
            // The model can have changed what that command runs.
            (_, Move::Prepare) => ask("it makes a worktree, and runs workspace.worktree.prepare there with no sandbox"),
            (Mode::Implement, _) => Verdict::Allow,
            (_, Move::Enter) => ask("it moves the session to a worktree, and may make one and its branch"),
            (_, Move::Leave) => ask("it moves the session back to the main checkout"),
            (_, Move::Remove) => ask("it removes the worktree and its branch"),
        }
    }

    fn schedule(&self, tool: &str, adds: bool) -> Verdict {
        match self.mode {
            Mode::Apollo => Verdict::Deny { reason: "planning mode changes no schedule".to_owned() },
            mode if !adds || mode == Mode::Sovereign || self.allows(|rule| rule.covers_tool(tool)) => Verdict::Allow,
            mode => Verdict::ask(format!("it runs later in {mode} mode, with no one watching"), Some(tool.to_owned())),
        }
    }

    fn fetch(&self, tool: &str, host: &str) -> Verdict {
        let covers = |rule: &Compiled| rule.covers(Subject::Host(host));
        let passes = matches!(self.mode, Mode::Flow | Mode::Sovereign)
            || self.allows(|rule| rule.covers_tool(tool) || covers(rule));
        let ask = || Verdict::ask(format!("it reaches {host}"), Some(format!("WebFetch(domain:{host})")));
        let by_address = plain_addresses(host).map_or(Verdict::Allow, |addresses| self.reach(host, &addresses));
        self.restriction(covers).strictest(by_address).strictest(if passes { Verdict::Allow } else { ask() })
    }
}

fn path_grant(tool: &str, target: &Path) -> Option<String> {
    Some(format!("{tool}({})", globset::escape(target.to_str()?)))
}
