//! A daemon among the others: the cards that it shows them, its mail, and news of what changes.
//!
//! All of it goes over one connection, its **station**. So letters keep their order, and none is lost but with a station.

use std::{collections::BTreeMap, future::poll_fn, sync::Arc, time::Duration};

use cinnabar_protocol::SessionId;
use cinnabar_session::store::Result;
use tokio::{sync::Notify, task::JoinHandle};
use tokio_postgres::{AsyncMessage, Client, Row, Statement};

use crate::{Address, BadAddress, PostgresStore, Role, database::Parameters};

pub type StationId = i64;

const PUBLISH: &str = "
    WITH gone AS (DELETE FROM cards WHERE station = $1 AND session = ANY ($2)),
    put AS (
        INSERT INTO cards SELECT $1::bigint, * FROM unnest($3::text[], $4::text[])
        ON CONFLICT (station, session) DO UPDATE SET card = excluded.card, stamp = excluded.stamp)
    SELECT pg_notify('cinnabar_cards', $1::bigint::text)";
const HOSTS: &str = "
    SELECT hosts.id, hosts.name, living.id IS NOT NULL, stations.id,
        ARRAY(SELECT id FROM sessions WHERE living.id IS NULL AND holder = hosts.id AND lead = '')
    FROM hosts LEFT JOIN living USING (id) LEFT JOIN stations ON host = hosts.id WHERE hosts.is_daemon OR living.id IS NOT NULL";
/// A host that has lost a session may not know yet, so the holder's card comes last.
const CARDS: &str = "
    SELECT session, station, stamp, CASE WHEN stamp <> ALL ($2) THEN card END
    FROM cards JOIN stations ON stations.id = station JOIN living ON living.id = host
        LEFT JOIN sessions ON lead = '' AND sessions.id = session
    WHERE station <> $1 ORDER BY holder IS NOT DISTINCT FROM host";
const POST: &str = "
    WITH put AS (INSERT INTO mail (sender, recipient, head, body) SELECT $1::bigint, id, $3::text, $4::bytea FROM stations WHERE id = $2)
    SELECT pg_notify('cinnabar_mail_' || $2::bigint, '')";
const COLLECT: &str = "
    WITH taken AS (DELETE FROM mail WHERE recipient = $1 RETURNING *) SELECT sender, head, body FROM taken ORDER BY stamp";

pub struct Fleet {
    store: PostgresStore,
    address: Address,
}

pub struct Station {
    pub id: StationId,
    pub news: Arc<News>,
    store: PostgresStore,
    client: Client,
    statements: [Statement; 5],
    _connection: Connection,
}

/// Hangs up when it is dropped, even on a server that does not answer.
struct Connection(JoinHandle<()>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default)]
pub struct News {
    /// A session has been opened, closed, marked or deleted.
    pub store: Notify,
    pub schedules: Notify,
    /// Another station, or a card of one, has changed.
    pub cards: Notify,
    pub mail: Notify,
    pub lost: Notify,
}

#[derive(Default, PartialEq)]
pub struct Hosts {
    /// Each process that holds leases, with its name.
    pub living: BTreeMap<String, String>,
    /// Those of the living, with their names.
    pub stations: BTreeMap<StationId, String>,
    /// The sessions that dead daemons held, each with its host's name.
    pub stranded: BTreeMap<SessionId, String>,
}

pub struct Posted {
    pub station: StationId,
    /// Changes with the card.
    pub stamp: i64,
    /// Absent if the reader has it.
    pub card: Option<String>,
}

impl Fleet {
    /// With no `name`, it takes the machine's. Connects only when it is used.
    pub fn new(address: Address, name: Option<&str>) -> std::result::Result<Self, BadAddress> {
        let name = name.map_or_else(|| whoami::hostname().unwrap_or_default(), str::to_owned);
        Ok(Self { store: PostgresStore::new(&address, Role::Daemon { name })?, address })
    }

    pub fn store(&self) -> &PostgresStore {
        &self.store
    }

    /// How long a dead host seems to live.
    pub fn term(&self) -> Duration {
        self.address.term
    }

    /// Frees what an earlier daemon of this machine held, but for the sessions whose runners have outlived it.
    pub async fn succeed(&self, earlier: &str, survivors: &[String]) -> Result<()> {
        let sql = "WITH freed AS (
                UPDATE sessions SET holder = NULL, fence = NULL WHERE holder = $1 AND id <> ALL ($2) AND lead <> ALL ($2))
            SELECT clear_stations($1)";
        self.store.database().query(sql, &[&earlier, &survivors]).await.map(drop)
    }

    /// Frees at once all that this host still holds.
    pub async fn leave(&self) -> Result<()> {
        let sql = "WITH gone AS (UPDATE hosts SET gone = true WHERE id = $1) SELECT clear_stations($1)";
        self.store.database().query(sql, &[&self.store.host_id()]).await.map(drop)
    }

    /// Takes the place of this host's last station. It has no deadline of its own.
    pub async fn station(&self) -> Result<Station> {
        let (database, host) = (self.store.database(), self.store.host_id());
        // Through the pool, which sees to the schema.
        database.query("SELECT clear_stations($1)", &[&host]).await?;
        let id: StationId =
            database.row("INSERT INTO stations (host) VALUES ($1) RETURNING id", &[&host]).await?.get(0);
        let tls = self.address.tls.connector().map_err(|error| database.unusable(error.to_string()))?;
        let (client, mut connection) =
            self.address.config.connect(tls).await.map_err(|error| database.failure(&error))?;
        let news = Arc::<News>::default();
        let heard = Arc::clone(&news);
        let connection = Connection(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                let AsyncMessage::Notification(notification) = message else { continue };
                match notification.channel() {
                    "cinnabar_store" => heard.store.notify_one(),
                    "cinnabar_schedules" => heard.schedules.notify_one(),
                    "cinnabar_cards" if notification.payload().parse() == Ok(id) => {}
                    "cinnabar_cards" => heard.cards.notify_one(),
                    _ => heard.mail.notify_one(),
                }
            }
            heard.lost.notify_one();
        }));
        let prepared = async {
            let setup = format!(
                "SET search_path = cinnabar; SET default_transaction_isolation = 'read committed'; SET jit = off;
                SET synchronous_commit = off;
                LISTEN cinnabar_store; LISTEN cinnabar_schedules; LISTEN cinnabar_cards; LISTEN cinnabar_mail_{id}"
            );
            client.batch_execute(&setup).await?;
            let [a, b, c, d, e] = [PUBLISH, HOSTS, CARDS, POST, COLLECT].map(|sql| client.prepare(sql));
            tokio::try_join!(a, b, c, d, e)
        };
        let statements = prepared.await.map_err(|error| database.failure(&error))?.into();
        Ok(Station { id, news, store: self.store.clone(), client, statements, _connection: connection })
    }
}

impl Station {
    async fn query(&self, statement: &Statement, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.client.query(statement, parameters).await.map_err(|error| self.store.database().failure(&error))
    }

    pub async fn publish(&self, gone: &[SessionId], changed: Vec<(SessionId, String)>) -> Result<()> {
        let ([publish, ..], gone) = (&self.statements, Vec::from_iter(gone.iter().map(ToString::to_string)));
        let (ids, cards): (Vec<_>, Vec<_>) = changed.into_iter().map(|(id, card)| (id.to_string(), card)).unzip();
        self.query(publish, &[&self.id, &gone, &ids, &cards]).await.map(drop)
    }

    pub async fn hosts(&self) -> Result<Hosts> {
        let ([_, sql, ..], mut hosts) = (&self.statements, Hosts::default());
        for row in self.query(sql, &[]).await? {
            let name = || row.get::<_, String>(1);
            if row.get(2) {
                hosts.living.insert(row.get(0), name());
                hosts.stations.extend(row.get::<_, Option<StationId>>(3).map(|station| (station, name())));
            }
            hosts.stranded.extend(row.get::<_, Vec<&str>>(4).iter().filter_map(|id| Some((id.parse().ok()?, name()))));
        }
        Ok(hosts)
    }

    /// The cards of every other living station, without the text of those whose stamps are `known`.
    pub async fn cards(&self, known: &[i64]) -> Result<BTreeMap<SessionId, Posted>> {
        let [_, _, cards, ..] = &self.statements;
        let read = |row: &Row| {
            let posted = Posted { station: row.get(1), stamp: row.get(2), card: row.get(3) };
            Some((row.get::<_, &str>(0).parse().ok()?, posted))
        };
        Ok(self.query(cards, &[&self.id, &known]).await?.iter().filter_map(read).collect())
    }

    pub async fn post(&self, to: StationId, head: &str, body: &[u8]) -> Result<()> {
        let [.., post, _] = &self.statements;
        self.query(post, &[&self.id, &to, &head, &body]).await.map(drop)
    }

    /// Takes each letter that waits, with its sender, in the order that they were posted.
    pub async fn collect(&self) -> Result<Vec<(StationId, String, Vec<u8>)>> {
        let [.., collect] = &self.statements;
        Ok(self.query(collect, &[&self.id]).await?.iter().map(|row| (row.get(0), row.get(1), row.get(2))).collect())
    }
}
