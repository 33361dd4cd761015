//! InspectSession: a debug session's one way to its target.

use anyhow::Result;
use async_trait::async_trait;

pub use crate::conversation::Inspection as Input;
use crate::{Access, Action, Output, View};

#[async_trait]
impl Action for Input {
    fn access(&self, _: &View) -> Result<Access> {
        Ok(Access::Session)
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        view.context.conversation.get()?.inspect(*self).await.map(Output::ok)
    }
}
