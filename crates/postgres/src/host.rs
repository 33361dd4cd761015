//! This process as the database knows it. One heartbeat renews all its leases, and shows which it has lost.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use cinnabar_os::machine;
use cinnabar_protocol::SessionId;
use cinnabar_session::store::Result;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::{Address, BadAddress, database::Database, plain};

/// So many renewals in a row must fail before a lease runs out.
const BEATS_A_TERM: u32 = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// It has one connection, and its leases are free as soon as its machine sees that it has ended.
    Alone,
    /// It has a pool, and holds leases for runners that may outlive it.
    Daemon { name: String },
}

pub struct Host {
    pub database: Database,
    pub id: String,
    pub machine: Option<String>,
    role: Role,
    term: Duration,
    joined: OnceCell<()>,
    /// By fencing number. Each is cancelled when its lease is over.
    held: Mutex<HashMap<i64, CancellationToken>>,
}

impl Host {
    pub fn new(address: &Address, role: Role) -> std::result::Result<Self, BadAddress> {
        Ok(Self {
            database: Database::new(address, if role == Role::Alone { 1 } else { address.pool_size })?,
            id: SessionId::generate().to_string(),
            machine: machine::process_space(),
            role,
            term: address.term,
            joined: OnceCell::new(),
            held: Mutex::default(),
        })
    }

    fn held(&self) -> MutexGuard<'_, HashMap<i64, CancellationToken>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Enters this host among the living, for as long as the value lasts. A process that only reads never does.
    pub async fn join(self: &Arc<Self>) -> Result<()> {
        let join = async || {
            self.renew(&[]).await?;
            tokio::spawn(Self::beat(Arc::downgrade(self), self.term / BEATS_A_TERM));
            Ok(())
        };
        self.joined.get_or_try_init(join).await.copied()
    }

    /// For a lease that the database has just given to this host.
    pub fn hold(&self, fence: i64) -> CancellationToken {
        self.held().entry(fence).or_default().clone()
    }

    pub fn holding(&self, fence: i64) -> Option<CancellationToken> {
        self.held().get(&fence).cloned()
    }

    pub fn let_go(&self, fence: i64) {
        self.held().remove(&fence).iter().for_each(CancellationToken::cancel);
    }

    async fn renew(&self, dropped: &[i64]) -> Result<HashSet<i64>> {
        let (name, machine) = match &self.role {
            Role::Alone => (whoami::hostname().unwrap_or_default(), self.machine.as_ref()),
            Role::Daemon { name } => (plain(name), None),
        };
        let (is_daemon, pid, term) =
            (self.role != Role::Alone, std::process::id() as i32, self.term.as_millis() as i64);
        let sql = "SELECT renew($1, $2, $3, $4, $5, $6, $7)";
        let row = self.database.row(sql, &[&self.id, &name, &is_daemon, &machine, &pid, &term, &dropped]).await?;
        Ok(HashSet::from_iter(row.get::<_, Vec<i64>>(0)))
    }

    async fn beat(host: Weak<Self>, pause: Duration) {
        // The database has these down as this host's, which they are not: the answer to an open or a close was lost.
        let mut strays = Vec::new();
        loop {
            tokio::time::sleep(pause).await;
            let Some(host) = host.upgrade() else { return };
            // A lease that is taken while the renewal is on its way may be missing from the answer.
            let before = HashSet::from_iter(host.held().keys().copied());
            strays.retain(|fence| !before.contains(fence));
            match host.renew(&strays).await {
                Ok(own) => {
                    before.difference(&own).for_each(|&fence| host.let_go(fence));
                    strays = own.difference(&before).copied().collect();
                }
                Err(error) => tracing::warn!(%error, "could not renew the leases"),
            }
        }
    }
}
