//! A server's tools, as a model may be offered them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    link::{Fault, Link},
    names, schema,
};

const DESCRIPTION_CHARS: usize = 8192;
/// How many of the tools that are left out a status names.
const MAX_NAMED: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct McpTool {
    pub server: String,
    /// The server's own name for it.
    pub name: String,
    /// The name that the model calls.
    pub registered_as: String,
    pub description: String,
    pub schema: Value,
    /// The server's own claim.
    pub read_only: bool,
    /// The server lists it. The others stand for its resources.
    pub is_direct: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Action {
    CallTool,
    ListResources,
    ReadResource,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Offer {
    pub tool: McpTool,
    pub action: Action,
}

#[derive(Default)]
pub(crate) struct Catalogue {
    /// By `registered_as`.
    pub offers: BTreeMap<String, Offer>,
    /// Why, by the tool's own name.
    left_out: BTreeMap<String, String>,
}

impl Catalogue {
    pub async fn read(server: &str, link: &Link) -> Result<Self, Fault> {
        let (mut catalogue, capabilities) = (Self::default(), link.capabilities());
        let listed = match link.list("tools/list", "tools").await {
            // Some servers have tools and do not say so, so all are asked.
            Err(Fault::Refused(_)) if capabilities.tools.is_none() => Vec::new(),
            listed => listed?,
        };
        listed.iter().for_each(|tool| catalogue.add(server, tool, Action::CallTool));
        if capabilities.resources.is_some() {
            for (tool, action) in resource_tools(server) {
                catalogue.add(server, &tool, action);
            }
        }
        Ok(catalogue)
    }

    /// Of two tools with one name, the first stays.
    fn add(&mut self, server: &str, listed: &Value, action: Action) {
        let Some(name) = listed["name"].as_str() else {
            self.left_out.insert("a tool".to_owned(), "it has no name".to_owned());
            return;
        };
        let schema = match schema::adapt(&listed["inputSchema"]) {
            Ok(schema) => schema,
            Err(why) => return drop(self.left_out.insert(name.to_owned(), why.to_string())),
        };
        let description = listed["description"].as_str().or(listed["title"].as_str()).unwrap_or(name);
        let tool = McpTool {
            server: server.to_owned(),
            name: name.to_owned(),
            registered_as: names::registered(server, name),
            description: description.trim().chars().take(DESCRIPTION_CHARS).collect(),
            schema,
            read_only: listed["annotations"]["readOnlyHint"] == true,
            is_direct: action == Action::CallTool,
        };
        let holder = self.offers.entry(tool.registered_as.clone()).or_insert(Offer { tool, action });
        if holder.tool.name != name {
            self.left_out.insert(name.to_owned(), format!("its name is taken by {}", holder.tool.name));
        }
    }

    pub fn complaint(&self) -> Option<String> {
        let mut reasons: Vec<_> = self
            .left_out
            .iter()
            .take(MAX_NAMED)
            .map(|(name, why)| format!("{name:.100} is left out: {why:.200}"))
            .collect();
        if self.left_out.len() > MAX_NAMED {
            reasons.push(format!("so are {} more", self.left_out.len() - MAX_NAMED));
        }
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }
}

fn resource_tools(server: &str) -> [(Value, Action); 2] {
    let list = json!({
        "name": "list_resources",
        "description": format!("List the resources and URI templates of the MCP server {server}."),
        "annotations": { "readOnlyHint": true },
    });
    let read = json!({
        "name": "read_resource",
        "description": format!("Read a resource of the MCP server {server}."),
        "inputSchema": { "type": "object", "properties": { "uri": { "type": "string" } }, "required": ["uri"] },
        "annotations": { "readOnlyHint": true },
    });
    [(list, Action::ListResources), (read, Action::ReadResource)]
}
