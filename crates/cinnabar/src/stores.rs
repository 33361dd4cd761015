//! Which store the sessions are in.

use std::sync::Arc;

use cinnabar_os::{Database, Env, Home};
use cinnabar_postgres::{Address, PostgresStore, Role};
use cinnabar_runner::{Refusal, keys};
use cinnabar_session::{Secrets, store::Store, text};
use cinnabar_store::FileStore;

/// The database that `--store` names, or else the variable. No child is to have its password, so `env` loses that.
pub fn address(flag: Option<&str>, env: &mut Env) -> Result<Option<Address>, Refusal> {
    let mut urls = Vec::from_iter(flag.map(str::to_owned));
    while let Some((name, value)) = env.behaviour("STORE") {
        urls.push(value.to_owned());
        env.remove(&name);
    }
    let used = urls.first().filter(|url| !url.trim().eq_ignore_ascii_case(FILES));
    let address = used.map(|url| Address::parse(url, env)).transpose().map_err(Refusal::usage)?;
    let (secrets, spare) = (Secrets::default(), Secrets::default());
    address.iter().flat_map(|address| &address.secrets).for_each(|secret| secrets.add(secret));
    // A password is as secret when its URL is outranked.
    let outranked = urls.iter().skip(1).filter_map(|url| Address::parse(url, env).ok()).flat_map(|it| it.secrets);
    outranked.filter(|secret| !secrets.all().contains(secret)).for_each(|secret| spare.add(&secret));
    env.remove_values(|value| secrets.are_in(value));
    if !spare.all().is_empty() {
        env.set(keys::SPARE_VARIABLE, spare.all().join("\n"));
    }
    Ok(address)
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
