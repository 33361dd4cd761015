//! Which store the sessions are in.

use std::sync::Arc;

use cinnabar_os::{Database, Env, Home};
use cinnabar_postgres::{Address, PostgresStore, Role};
use cinnabar_runner::Refusal;
use cinnabar_session::{Secrets, store::Store, text};
use cinnabar_store::FileStore;

/// The database that `--store` names, or else the variable. No child is to have its password, so `env` loses that.
pub fn address(flag: Option<&str>, env: &mut Env) -> Result<Option<Address>, Refusal> {
    let mut url = flag.map(str::to_owned);
    while let Some((name, value)) = env.behaviour("STORE") {
        url.get_or_insert(value.to_owned());
        env.remove(&name);
    }
    let url = url.filter(|url| !url.trim().eq_ignore_ascii_case(FILES));
    let Some(url) = url else { return Ok(None) };
    let (address, secrets) = (Address::parse(&url, env).map_err(Refusal::usage)?, Secrets::default());
    address.secrets.iter().for_each(|secret| secrets.add(secret));
    env.remove_values(|value| secrets.are_in(value));
    Ok(Some(address))
}

/// Whether a word of the command line could hold a database's password.
pub fn is_url(word: &str) -> bool {
    ["postgres://", "postgresql://"].iter().any(|scheme| word.to_lowercase().contains(scheme))
}

/// Stands for the file store where a URL could.
pub const FILES: &str = "files";

/// Touches neither disk nor network.
pub fn open(address: Option<&Address>, home: &Home) -> Result<Arc<dyn Store>, Refusal> {
    Ok(match address {
        Some(address) => Arc::new(PostgresStore::new(address, Role::Alone).map_err(Refusal::usage)?),
        None => Arc::new(FileStore::new(home.sessions.clone())),
    })
}

/// URLs that lead to one database as one user share a daemon, whatever else they say.
pub fn database(address: &Address) -> Database {
    Database {
        key: format!("{:.16}", text::digest(address.place().as_bytes())),
        url: Some(address.url.clone()),
        secrets: address.secrets.clone(),
    }
}
