//! ToolSearch: definitions of tools, given as a result so that the request's prefix stays as it is.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde::Deserialize;

use crate::{Access, Action, Output, View, roster::definition};

const MAX_TOOLS: usize = 5;

#[derive(Deserialize)]
pub struct Input {
    query: String,
}

#[async_trait]
impl Action for Input {
    fn access(&self, _: &View) -> Result<Access> {
        Ok(Access::Session)
    }

    async fn run(self: Box<Self>, view: View) -> Result<Output> {
        let (roster, query) = (&view.context.roster, self.query.to_lowercase());
        let words: Vec<&str> =
            query.trim_start_matches("select:").split([' ', ',', '+']).filter(|word| word.len() > 2).collect();
        roster.servers_settled().await;
        let (mut scored, offered) = (Vec::new(), roster.offered(&view.context.guard.get()));
        for (tool, _) in &offered {
            let (name, description) = (tool.name.to_lowercase(), tool.description.to_lowercase());
            let score = |word: &&str| 10 * usize::from(name.contains(word)) + usize::from(description.contains(word));
            scored.push((words.iter().map(score).sum::<usize>(), tool));
        }
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let best = scored.first().map_or(0, |(score, _)| *score);
        ensure!(best > 0, "No tool matches. The tools are: {}.", roster.names(&view.context.guard.get()).join(", "));
        let near = scored.iter().take(MAX_TOOLS).filter(|(score, _)| score * 3 > best);
        let definitions: Vec<String> = near.map(|(_, tool)| definition(tool)).collect();
        Ok(Output::ok(format!("{}\n\nTo call one, use ToolSearch with tool and input.", definitions.join("\n\n"))))
    }
}
