//! Making a new connection ready, and bringing the database's schema up to this build's.

use deadpool_postgres::HookError;
use tokio_postgres::{Client, SimpleQueryMessage, error::SqlState};

/// A schema's version is how many of these it has had. One that has been released never changes.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")];

/// Whatever the server's defaults are, a commit is durable, and each statement sees those before it.
const SETTINGS: &str = "
    SET search_path = cinnabar;
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The schema may have been made by an administrator, for a user who could not make it.
const GROUND: &str = "
    SELECT pg_advisory_xact_lock(hashtext('cinnabar.migrations'));
    DO $$ BEGIN
        IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
            RAISE 'its encoding cannot hold all text; create a database with ENCODING UTF8';
        END IF;
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cinnabar') THEN
            CREATE SCHEMA cinnabar;
        END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS cinnabar.migrations (version integer PRIMARY KEY, at timestamptz NOT NULL DEFAULT now());";

const ARRIVE: &str = "INSERT INTO starts VALUES (pg_postmaster_start_time(), now_ms()) ON CONFLICT DO NOTHING";

pub async fn prepare(client: &Client) -> Result<(), HookError> {
    let (set, version) = tokio::join!(client.batch_execute(SETTINGS), version(client));
    let version = set.and(version).map_err(HookError::Backend)?;
    if version > MIGRATIONS.len() {
        return Err(HookError::message(format!(
            "its schema has version {version}, and this Cinnabar knows only up to {}; upgrade Cinnabar on this host",
            MIGRATIONS.len()
        )));
    }
    if version < MIGRATIONS.len() {
        client.batch_execute(&script(version)).await.map_err(HookError::Backend)?;
    }
    client.batch_execute(ARRIVE).await.map_err(HookError::Backend)
}

async fn version(client: &Client) -> Result<usize, tokio_postgres::Error> {
    let number = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
        _ => None,
    };
    match client.simple_query("SELECT max(version) FROM cinnabar.migrations").await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(0),
        answer => Ok(answer?.iter().find_map(number).unwrap_or(0)),
    }
}

/// One message, and so one transaction, which passes over what another host has done while this one waited for the lock.
fn script(from: usize) -> String {
    let steps = (1..).zip(MIGRATIONS).skip(from).map(|(version, sql)| {
        format!(
            "DO $step$ BEGIN
                IF NOT EXISTS (SELECT FROM cinnabar.migrations WHERE version = {version}) THEN
                    EXECUTE $sql${sql}$sql$;
                    INSERT INTO cinnabar.migrations VALUES ({version});
                END IF;
            END $step$;"
        )
    });
    steps.fold(GROUND.to_owned(), |script, step| script + &step)
}
