//! One call of a tool, and what its failure tells the model.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use cinnabar_session::{mcp::ServerSpec, text};
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    Hub, McpOutput, OnProgress, ServerState,
    board::{Phase, Slot},
    catalogue::{Action, Offer},
    connection,
    link::{Fault, Link},
};

const REASON_PATIENCE: Duration = Duration::from_secs(1);

impl Hub {
    /// Waits for a server that is still connecting, and first restarts one that was lost. The server is told to stop
    /// on `cancel`, at the deadline, and if this future is dropped.
    pub async fn call(
        &self,
        registered_as: &str,
        input: Map<String, Value>,
        progress: OnProgress,
        cancel: CancellationToken,
    ) -> Result<McpOutput> {
        let called = async {
            let (link, offer) = self.find(registered_as).await?;
            match perform(&link, &offer, input, progress).await {
                Ok(output) => Ok(output),
                Err(fault) => Err(self.advise(&offer.tool.server, &link, fault).await),
            }
        };
        cancel.run_until_cancelled(called).await.context("The call was cancelled, and may have partly run.")?
    }

    async fn find(&self, registered_as: &str) -> Result<(Arc<Link>, Offer)> {
        let shared = &self.shared;
        let server = shared.owner(registered_as).with_context(|| {
            format!("No MCP server offers {registered_as}. Use one of the tools that you were given.")
        })?;
        let was_lost = {
            let slot = &shared.board.borrow().slots[server];
            matches!(slot.state(), ServerState::Failed | ServerState::NeedsAuth) && !slot.catalogue.offers.is_empty()
        };
        if was_lost {
            connection::start(shared, server);
        }
        let link = shared
            .link(server)
            .await
            .map_err(|why| anyhow!("Nothing was run: {why}. Go on without it, or tell the user."))?;
        let catalogue = shared.board.borrow().slots[server].catalogue.clone();
        let Some(offer) = catalogue.offers.get(registered_as) else {
            let hint = text::did_you_mean(registered_as, catalogue.offers.keys().map(String::as_str));
            bail!("Use another tool, since the MCP server {server} does not offer {registered_as} now{hint}");
        };
        Ok((link, offer.clone()))
    }

    async fn advise(&self, server: &str, link: &Arc<Link>, fault: Fault) -> anyhow::Error {
        let advice = match fault {
            Fault::Refused(_) => "Mend the input if that is the cause; otherwise go on without this tool.",
            Fault::Unauthorized(_) => {
                &format!("Ask the user to run `cinnabar mcp login {server}`, or to mend its key.")
            }
            Fault::Silent(_) => "It was told to stop, and may have partly run. Check that, then ask for less at once.",
            Fault::Unreachable(_) => "Nothing was run. Tell the user if it stays down; the next call tries it again.",
            Fault::Closed | Fault::Broken(_) => {
                "The call may have partly run, so check before you repeat it. The next call tries the server again."
            }
            Fault::Other(_) => "Ask for less at once, or go on without this tool.",
        };
        let (shared, mut why) = (&self.shared, fault.to_string());
        let is_current = |slot: &Slot| matches!(&slot.phase, Phase::Connected(current) if Arc::ptr_eq(current, link));
        match (&fault, &shared.specs[server]) {
            (Fault::Unauthorized(_) | Fault::Unreachable(_), spec) => shared.change(server, |slot| {
                if is_current(slot) {
                    slot.stop.cancel();
                    slot.phase = fault.phase(spec);
                }
            }),
            // The connection's task is about to learn how the process ended.
            (Fault::Closed | Fault::Broken(_), ServerSpec::Stdio { .. }) => {
                let ended = timeout(REASON_PATIENCE, shared.until(|board| !is_current(&board.slots[server]))).await;
                if let (Ok(()), Phase::Failed(reason)) = (ended, &shared.board.borrow().slots[server].phase) {
                    why.clone_from(reason);
                }
            }
            _ => {}
        }
        anyhow!("The MCP server {server} failed the call: {why}. {advice}")
    }
}

async fn perform(
    link: &Link,
    offer: &Offer,
    input: Map<String, Value>,
    progress: OnProgress,
) -> Result<McpOutput, Fault> {
    match offer.action {
        Action::CallTool => {
            let params = json!({ "name": offer.tool.name, "arguments": input });
            Ok(McpOutput::of_call(&link.request("tools/call", params, Some(progress)).await?))
        }
        Action::ReadResource => {
            let Some(uri) = input.get("uri").filter(|uri| uri.is_string()) else {
                return Ok(McpOutput {
                    text: "Give `uri`, as a string.".to_owned(),
                    images: Vec::new(),
                    is_error: true,
                });
            };
            Ok(McpOutput::of_contents(&link.request("resources/read", json!({ "uri": uri }), Some(progress)).await?))
        }
        Action::ListResources => {
            let mut resources = link.list("resources/list", "resources").await?;
            match link.list("resources/templates/list", "resourceTemplates").await {
                // Templates are optional, and no capability announces them.
                Err(Fault::Refused(_)) => {}
                templates => resources.extend(templates?),
            }
            Ok(McpOutput::of_listing(&resources))
        }
    }
}
