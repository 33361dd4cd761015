//! How to reach an MCP server.

use std::collections::BTreeMap;

/// One entry of `mcpServers`, with its variables expanded.
#[derive(Clone, PartialEq, Eq)]
pub enum ServerSpec {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// A header or variable with one of these in its name holds a credential.
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];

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
        let is_credential = |name: &str| CREDENTIAL_WORDS.iter().any(|word| name.to_lowercase().contains(word));
        named
            .iter()
            .filter(move |(name, _)| is_credential(name))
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
