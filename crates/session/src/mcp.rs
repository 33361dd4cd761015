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

    /// The credentials among its headers, variables, query and options, each also without a scheme such as `Bearer`.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let (Self::Stdio { env: named, .. } | Self::Http { headers: named, .. }) = self;
        let mut pairs: Vec<(&str, &str)> = named.iter().map(|(name, value)| (&name[..], &value[..])).collect();
        let words = match self {
            Self::Stdio { args, .. } => &args[..],
            Self::Http { url, .. } => std::slice::from_ref(url),
        };
        // `--token=value` and `?key=value`, and then `--token value`.
        pairs.extend(words.iter().flat_map(|word| word.split(['?', '&'])).filter_map(|part| part.split_once('=')));
        let is_option = |word: &str| word.starts_with('-') && !word.contains('=');
        pairs.extend(
            words
                .windows(2)
                .filter(|pair| is_option(&pair[0]) && !pair[1].starts_with("--"))
                .map(|pair| (&pair[0][..], &pair[1][..])),
        );
        pairs
            .into_iter()
            .filter(|(name, _)| crate::Secrets::is_credential(name))
            .flat_map(|(_, value)| [Some(value), value.split_once(' ').map(|(_, bare)| bare.trim())])
            .flatten()
    }
}

/// Any field may hold a key, so none is shown.
impl std::fmt::Debug for ServerSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ServerSpec({})", self.transport())
    }
}
