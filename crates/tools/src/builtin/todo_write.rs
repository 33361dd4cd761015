//! TodoWrite: replaces the session's task list.

use anyhow::Result;
use async_trait::async_trait;
use cinnabar_protocol::facts::TodoStatus;
use cinnabar_session::{Effect, Todo};
use serde::Deserialize;

use crate::{Access, Action, Output, View};

#[derive(Deserialize)]
pub struct Input {
    todos: Vec<Todo>,
}

#[async_trait]
impl Action for Input {
    fn access(&self, _: &View) -> Result<Access> {
        Ok(Access::Session)
    }

    async fn run(self: Box<Self>, _: View) -> Result<Output> {
        let done = self.todos.iter().filter(|todo| todo.status == TodoStatus::Completed).count();
        Ok(Output::ok(format!("Saved: {done} of {} completed.", self.todos.len())).with(Effect::Todos(self.todos)))
    }
}
