//! The pool of connections, and what each failure means to a caller.

use std::{error::Error, io, iter, time::Duration};

use cinnabar_session::store::{Result, StoreError};
use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio::time::timeout;
use tokio_postgres::{Row, types::ToSql};

use crate::{Address, BadAddress, schema};

/// A server that has not answered by then is taken for cut off, and its connection is given up.
const PATIENCE: Duration = Duration::from_secs(20);
/// The slowest link that a large statement is waited for on.
const BYTES_A_SECOND: usize = 100_000;
/// The codes that trying again can cure: a broken connection, a rollback, no memory or connection to spare, a lock, a
/// cancellation or shutdown, and a server that has become a standby.
const PASSING: [&str; 9] = ["08000", "08003", "08006", "40", "53200", "53300", "55P03", "57", "25006"];
const DISK_FULL: &str = "53100";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Database {
    pool: Pool,
    pub place: String,
}

impl Database {
    /// Connects only as it is used, and opens another connection only when all that it has are busy.
    pub fn new(address: &Address, size: usize) -> std::result::Result<Self, BadAddress> {
        let manager = Manager::new(address.config.clone(), address.tls.connector()?);
        let prepare = Hook::async_fn(|client, _| Box::pin(async move { schema::prepare(client).await }));
        let pool = Pool::builder(manager).max_size(size).post_create(prepare).build();
        Ok(Self { pool: pool.map_err(|error| BadAddress(error.to_string()))?, place: address.place() })
    }

    /// Runs one statement, which is its own transaction, so the future may be dropped at any point.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.carry(0, sql, parameters).await
    }

    /// As `query`, for a statement that moves about this many bytes.
    pub async fn carry(&self, bytes: usize, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let silent = || self.down("it does not answer".into());
        let client = timeout(PATIENCE, self.pool.get()).await.map_err(|_| silent())?.map_err(|error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => self.failure(&error),
            PoolError::PostCreateHook(HookError::Message(cause)) => self.unusable(cause.into_owned()),
            other => self.unusable(other.to_string()),
        })?;
        let asked = async { client.query(&client.prepare_cached(sql).await?, parameters).await };
        let answer = timeout(PATIENCE + Duration::from_secs((bytes / BYTES_A_SECOND) as u64), asked).await;
        let answer = answer.map_err(|_| silent()).and_then(|rows| rows.map_err(|error| self.failure(&error)));
        if matches!(answer, Err(StoreError::Down { .. })) {
            // The next one may reach the server that has taken this one's place.
            drop(Object::take(client));
        }
        answer
    }

    /// For a statement that always gives one row.
    pub async fn row(&self, sql: &str, parameters: Parameters<'_>) -> Result<Row> {
        self.query(sql, parameters).await?.pop().ok_or_else(|| self.unusable("it gave no answer".into()))
    }

    fn down(&self, cause: String) -> StoreError {
        StoreError::Down { place: self.place.clone(), cause }
    }

    pub fn unusable(&self, cause: String) -> StoreError {
        StoreError::Unavailable { place: self.place.clone(), cause }
    }

    pub fn failure(&self, error: &tokio_postgres::Error) -> StoreError {
        if let Some(refusal) = error.as_db_error() {
            let (code, cause) = (refusal.code().code(), refusal.message().to_owned());
            return match code {
                DISK_FULL => StoreError::Full(self.place.clone()),
                _ if PASSING.iter().any(|start| code.starts_with(start)) => self.down(cause),
                _ => self.unusable(cause),
            };
        }
        let cause = iter::successors(Some(error as &dyn Error), |&error| error.source()).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        let broken = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        if broken.and_then(io::Error::get_ref).is_some_and(|inner| inner.is::<rustls::Error>()) {
            self.unusable(format!("{cause}; sslrootcert=FILE names who signed the server's certificate"))
        } else if broken.is_some() || error.is_closed() {
            self.down(cause)
        } else if cause.contains("TLS") {
            self.unusable(format!("{cause}; switch it on there, or add sslmode=disable on a network that you trust"))
        } else {
            self.unusable(cause)
        }
    }
}
