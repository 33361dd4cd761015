//! Which store the sessions are in.

use std::sync::Arc;

use cinnabar_os::{Database, Env, Home};
use cinnabar_postgres::{Address, PostgresStore, Role};
use cinnabar_runner::Refusal;
use cinnabar_session::{store::Store, text};
use cinnabar_store::FileStore;

/// The database that `--store` names, or else the variable, which leaves `env` so that no child has it.
pub fn address(flag: Option<&str>, env: &mut Env) -> Result<Option<Address>, Refusal> {
    let mut url = flag.map(str::to_owned);
    while let Some((name, value)) = env.behaviour("STORE") {
        url.get_or_insert(value.to_owned());
        env.remove(&name);
    }
    let url = url.filter(|url| !url.trim().eq_ignore_ascii_case(FILES));
    url.map(|url| Address::parse(&url, env).map_err(Refusal::usage)).transpose()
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
    Database { key: format!("{:.16}", text::digest(address.place().as_bytes())), url: Some(address.url.text.clone()) }
}
