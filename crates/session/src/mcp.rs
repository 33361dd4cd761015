//! How to reach an MCP server.

use std::collections::BTreeMap;

/// One entry of `mcpServers`, with its variables expanded.
#[derive(Clone, PartialEq, Eq)]
pub enum ServerSpec {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

impl ServerSpec {
    pub fn transport(&self) -> &'static str {
        match self {
            Self::Stdio { .. } => "stdio",
            Self::Http { .. } => "http",
        }
    }

    /// The credentials among its headers or variables, each also without a scheme such as `Bearer`.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let (Self::Stdio { env: named, .. } | Self::Http { headers: named, .. }) = self;
        named
            .iter()
            .filter(|(name, _)| crate::Secrets::is_credential(name))
            .flat_map(|(_, value)| [Some(&value[..]), value.split_once(' ').map(|(_, bare)| bare.trim())])
            .flatten()
    }
}

/// Any field may hold a key, so none is shown.
impl std::fmt::Debug for ServerSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ServerSpec({})", self.transport())
    }
}
