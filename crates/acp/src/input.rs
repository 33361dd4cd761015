//! What an editor sends, in a runner's terms.

use std::path::Path;

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource, McpServer};
use cinnabar_config::Inline;
use cinnabar_protocol::{input::InputBlock, rpc::RpcError};
use serde_json::{Map, Value, json};

use crate::calls::fenced;

fn invalid(field: &str, why: impl Into<String>) -> RpcError {
    RpcError::invalid(vec![field.to_owned()], why.into())
}

pub fn folder(cwd: &Path) -> Result<String, RpcError> {
    let folder = cwd.to_str().filter(|_| cwd.is_absolute() && cwd.is_dir());
    let why = || format!("{:.500} is not the absolute path of a folder", cwd.display().to_string());
    folder.map(str::to_owned).ok_or_else(|| invalid("cwd", why()))
}

pub fn servers(servers: &[McpServer]) -> Result<Inline, RpcError> {
    let entry = |server: &McpServer| match server {
        McpServer::Stdio(server) => {
            let env: Value = server.env.iter().map(|pair| (&pair.name, &pair.value[..])).collect();
            Ok((server.name.clone(), json!({ "command": server.command, "args": server.args, "env": env })))
        }
        McpServer::Http(server) => {
            let headers: Value = server.headers.iter().map(|pair| (&pair.name, &pair.value[..])).collect();
            Ok((server.name.clone(), json!({ "url": server.url, "headers": headers })))
        }
        _ => Err(invalid("mcpServers", "only stdio and http servers are supported")),
    };
    let entries = servers.iter().map(entry).collect::<Result<Map<_, _>, _>>()?;
    Ok(Inline { source: "the editor's settings".to_owned(), text: json!({ "mcpServers": entries }).to_string() })
}

/// The user's words as one text, with each mention in its place, and then what is attached.
pub fn blocks(prompt: Vec<ContentBlock>) -> Result<Vec<InputBlock>, RpcError> {
    let (mut words, mut attached) = (String::new(), Vec::new());
    let unsupported = || invalid("prompt", "it may hold text, images and resources, and no audio");
    let mention = |words: &mut String, uri: &str| {
        let gap = if words.is_empty() || words.ends_with(char::is_whitespace) { "" } else { " " };
        words.extend([gap, "<", uri, ">"]);
    };
    for block in prompt {
        match block {
            ContentBlock::Text(text) => words += &text.text,
            ContentBlock::Image(image) => {
                attached.push(InputBlock::Image { media_type: image.mime_type, data: image.data })
            }
            ContentBlock::ResourceLink(link) => mention(&mut words, &link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(file) => {
                    mention(&mut words, &file.uri);
                    let text = format!("The editor has this for <{}>:\n{}", file.uri, fenced(&file.text));
                    attached.push(InputBlock::Text { text });
                }
                EmbeddedResourceResource::BlobResourceContents(file) => {
                    mention(&mut words, &file.uri);
                    let media_type = file.mime_type.filter(|kind| kind.starts_with("image/"));
                    attached.extend(media_type.map(|media_type| InputBlock::Image { media_type, data: file.blob }));
                }
                _ => return Err(unsupported()),
            },
            _ => return Err(unsupported()),
        }
    }
    let words = (!words.trim().is_empty()).then_some(InputBlock::Text { text: words });
    Ok(words.into_iter().chain(attached).collect())
}
