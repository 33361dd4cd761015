//! The one table of keys, from which help, the palette and the hints come.

use cinnabar_composer::Key::{self, *};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Chat,
    /// In the chat, with nothing typed.
    Empty,
    /// In the chat, after Ctrl+X.
    Chord,
    Transcript,
    Rail,
    /// The Crew view and the runs board.
    Work,
    Board,
    Sessions,
    Everywhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Act {
    Send,
    /// The composer takes it.
    Type,
    Stop,
    NextMode,
    Detail,
    Editor,
    SearchHistory,
    Palette,
    Stash,
    SendNow,
    Background,
    Copy,
    PasteImage,
    Pick(i32),
    Scroll(i32),
    Page(i32),
    Top,
    End,
    Board,
    Help,
    Exit,
    Find,
    Next,
    Previous,
    Print,
    Back,
    Open,
    Compose,
    Rename,
    Model,
    Close,
    Projects,
    Widen,
    Switch,
    Fork,
    Optimize,
    CleanUp,
    Crew,
    Target,
    Clear,
    Resume,
    Pause,
    Diff,
    Quit,
    Suspend,
    Repaint,
}

pub struct Binding {
    pub scope: Scope,
    pub keys: &'static [Key],
    pub act: Act,
    pub help: &'static str,
}

macro_rules! bindings {
    ($($scope:ident { $([$($key:expr),+] $act:expr, $help:literal;)+ })+) => {
        pub const BINDINGS: &[Binding] = &[$($(Binding { scope: Scope::$scope, keys: &[$($key),+], act: $act, help: $help },)+)+];
    };
}

bindings! {
    Chat {
        [Enter] Act::Send, "Send, or queue during a turn";
        [ShiftEnter, Ctrl('j')] Act::Type, "New line";
        [Esc] Act::Stop, "Stop the turn; twice when idle, rewind";
        [BackTab] Act::NextMode, "Next permission mode";
        [Ctrl('o')] Act::Detail, "Full transcript, with search";
        [Ctrl('g')] Act::Editor, "Write in $EDITOR";
        [Ctrl('r')] Act::SearchHistory, "Search what you have sent";
        [Ctrl('p')] Act::Palette, "Every command and key";
        [Ctrl('s')] Act::Stash, "Stash the draft; twice sends now";
        [Ctrl('v')] Act::PasteImage, "Paste an image";
        [ShiftUp] Act::Pick(-1), "Pick an earlier message";
        [ShiftDown] Act::Pick(1), "Pick a later message";
        [PageUp] Act::Page(-1), "Scroll up";
        [PageDown] Act::Page(1), "Scroll down";
        [CtrlHome] Act::Top, "Go to the start";
        [CtrlEnd] Act::End, "Go to the end";
    }
    Empty {
        [Left] Act::Board, "Session Concourse";
        [Down] Act::Crew, "The crew, once there is one";
        [Char('?')] Act::Help, "These keys";
        [Ctrl('d')] Act::Exit, "Close the window";
    }
    Chord {
        [Char('y')] Act::Copy, "Copy the reply";
        [Char('e'), Ctrl('e')] Act::Editor, "Editor";
        [Char('s'), Ctrl('s')] Act::SendNow, "Send now";
        [Char('b')] Act::Background, "Background the command";
    }
    Transcript {
        [Char('/')] Act::Find, "Find, folded output included";
        [Char('n')] Act::Next, "Next match, going back";
        [Char('N')] Act::Previous, "Previous match";
        [Up, Char('k')] Act::Scroll(-1), "A line up";
        [Down, Char('j')] Act::Scroll(1), "A line down";
        [PageUp, Char('b')] Act::Page(-1), "A page up";
        [PageDown, Char(' ')] Act::Page(1), "A page down";
        [Char('g'), Home, CtrlHome] Act::Top, "Go to the start";
        [Char('G'), End, CtrlEnd] Act::End, "Go to the end";
        [Char('[')] Act::Print, "Print to the terminal's scrollback";
        [Char('v')] Act::Editor, "Open in $EDITOR";
        [Char('?')] Act::Help, "These keys";
        [Esc, Char('q'), Ctrl('o')] Act::Back, "Back to the chat";
    }
    Rail {
        [Up, Left] Act::Pick(-1), "The one before";
        [Down, Right] Act::Pick(1), "The next";
        [Enter] Act::Open, "View its conversation";
        [Char('m')] Act::Target, "Write to it";
        [Char('c')] Act::Clear, "Clear one that has ended";
        [Esc] Act::Back, "Back to the composer";
    }
    Work {
        [Enter] Act::Open, "Open its card";
        [Char('m')] Act::Target, "Make its chat the main one";
        [Char('x')] Act::Close, "Twice: stop it";
        [Char('r')] Act::Resume, "Resume it";
        [Char('c')] Act::Clear, "Clear one that has ended";
        [Char('p')] Act::Pause, "Pause all or a workflow, or go on";
        [Char('d')] Act::Diff, "Its worktree against its base";
        [Char('?')] Act::Help, "These keys";
        [Esc] Act::Back, "Back";
    }
    Board {
        [Enter] Act::Open, "Open";
        [Tab] Act::Compose, "Write to a new session; again, to this one";
        [Char('r')] Act::Rename, "Rename";
        [Char('m')] Act::Model, "Model and effort of new sessions";
        [Ctrl('x')] Act::Close, "Twice: stop, then park, then remove the row";
        [Ctrl('g')] Act::Projects, "Another project";
        [Char('/')] Act::Find, "Find";
        [Char('?')] Act::Help, "These keys";
        [Esc, Right] Act::Back, "Back";
    }
    Sessions {
        [Enter] Act::Open, "Continue a chat; inspect any other";
        [Char('c')] Act::Resume, "Continue";
        [Char('i')] Act::Detail, "Inspect";
        [Char('f')] Act::Fork, "Fork into a new chat";
        [Char('y')] Act::Copy, "Copy the id";
        [Char('r')] Act::Rename, "Rename";
        [Char('d')] Act::Close, "Delete";
        [Char('/')] Act::Find, "Search the text";
        [Left] Act::Pick(-1), "The tab before";
        [Right] Act::Pick(1), "The next tab";
        [Char('a')] Act::Widen, "All projects, or this one";
        [Tab, BackTab] Act::Switch, "Sessions or projects";
        [Char('o')] Act::Optimize, "Optimize storage";
        [Char('x')] Act::CleanUp, "Clean up sessions";
        [Char('?')] Act::Help, "These keys";
        [Esc] Act::Back, "Back";
    }
    Everywhere {
        [Ctrl('c')] Act::Quit, "Clear the draft; again, quit";
        [Ctrl('z')] Act::Suspend, "Suspend";
        [Ctrl('l')] Act::Repaint, "Repaint";
    }
}

pub fn act(scope: Scope, key: Key) -> Option<Act> {
    BINDINGS.iter().find(|binding| binding.scope == scope && binding.keys.contains(&key)).map(|binding| binding.act)
}

pub fn within(scopes: &[Scope]) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(|binding| scopes.contains(&binding.scope))
}

impl Binding {
    pub fn label(&self) -> String {
        let name = |key: &Key| if *key == Char(' ') { "space".to_owned() } else { key.to_string() };
        match self.scope {
            Scope::Chord => format!("ctrl+x {}", self.keys[0]),
            _ => self.keys.iter().take(2).map(name).collect::<Vec<_>>().join(", "),
        }
    }
}

/// Where a key moves the selection in a list, if it is one that does.
pub fn step(key: Key, at: usize, len: usize) -> Option<usize> {
    const PAGE: usize = 10;
    let to = match key {
        Up | Ctrl('p') => at.saturating_sub(1),
        Down | Ctrl('n') => at + 1,
        PageUp => at.saturating_sub(PAGE),
        PageDown => at + PAGE,
        Home | CtrlHome => 0,
        End | CtrlEnd => len,
        _ => return None,
    };
    Some(to.min(len.saturating_sub(1)))
}
