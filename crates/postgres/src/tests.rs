//! What only this store does. The checks that every store must pass are in the crate `store`.

use std::fs;

use cinnabar_protocol::SessionId;
use cinnabar_session::{
    Entry, Record,
    store::{Cursor, FileLease, Lease, Query, Store, StoreError},
};
use cinnabar_testkit::Postgres;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::{Address, PostgresStore, Role};

/// It never renews within a test, so the test decides when its time is up.
const UNRENEWED: &str = "lease_seconds=3600";
const EXPIRE: &str = "UPDATE hosts SET seen_at = 0; UPDATE starts SET reached_at = 0";

fn host(url: &str, parameters: &str) -> PostgresStore {
    let address = Address::parse(&format!("{url}?{parameters}"), &mut Default::default()).unwrap();
    PostgresStore::new(&address, Role::Daemon { name: "test".into() }).unwrap()
}

fn titled(seq: u64, title: &str) -> [Entry; 1] {
    [Entry { seq, at: 0, record: Record::Titled(title.into()) }]
}

async fn begun(store: &PostgresStore) -> Lease {
    let lease = store.create(SessionId::generate()).await.unwrap();
    store.append(lease, &titled(1, "Nul\0 Title")).await.unwrap();
    lease
}

async fn failure(store: PostgresStore) -> String {
    store.count(Query::default()).await.unwrap_err().to_string()
}

#[tokio::test]
async fn an_expired_host_may_write_until_another_takes_over_and_never_after() {
    let (server, url) = (Postgres::shared(), Postgres::shared().database());
    let (first, second) = (host(&url, UNRENEWED), host(&url, UNRENEWED));
    let old = begun(&first).await;
    let files = FileLease { agent: old.id, holder: "first".into(), paths: ["a".to_owned()].into() };
    first.set_file_lease("/p", files.clone()).await.unwrap();
    assert!(matches!(second.open(old.id).await, Err(StoreError::InUse(_))));
    assert_eq!(second.file_leases("/p").await.unwrap(), [files]);

    server.sql(&url, EXPIRE);
    assert_eq!(second.file_leases("/p").await.unwrap(), []);
    // It never described the session, so this comes from the log.
    let found = second.list(Query { name: Some("nul\0 title".into()), ..Query::default() }).await.unwrap();
    assert_eq!((found[0].live, found[0].meta.label()), (false, "Nul\0 Title"));
    first.append(old, &titled(2, "late")).await.unwrap();

    let new = second.open(old.id).await.unwrap().lease;
    assert!(matches!(first.append(old, &titled(3, "stale")).await, Err(StoreError::Fenced(_))));
    assert!(matches!(first.close(old).await, Err(StoreError::Fenced(_))));
    first.lost(old).await.unwrap();
    second.append(new, &titled(3, "own")).await.unwrap();
    assert_eq!(second.read(old.id, Cursor(1)).await.unwrap().entries, [titled(2, "late"), titled(3, "own")].concat());
}

#[tokio::test]
async fn whatever_races_each_record_is_its_acknowledged_writers() {
    let url = Postgres::shared().database();
    let (referee, mut random) = (host(&url, UNRENEWED), fastrand::Rng::with_seed(9));
    let id = begun(&referee).await.id;
    let writers = (0..3).map(|_| {
        let (store, mut random) = (host(&url, UNRENEWED), random.fork());
        tokio::spawn(async move {
            let mut acknowledged = Vec::new();
            for _ in 0..15 {
                store.database().query("UPDATE hosts SET gone = true", &[]).await.unwrap();
                let lease = match store.open(id).await {
                    Err(StoreError::InUse(_)) => continue,
                    opened => opened.unwrap().lease,
                };
                let last = store.read_back(id, None).await.unwrap().entries.last().unwrap().seq;
                for seq in last + 1..last + random.u64(2..8) {
                    let entry = titled(seq, &lease.token.to_string());
                    match store.append(lease, &entry).await {
                        Err(StoreError::Fenced(_)) => break,
                        appended => acknowledged.extend(appended.map(|()| entry).unwrap()),
                    }
                }
            }
            acknowledged
        })
    });
    let mut acknowledged = Vec::new();
    for writer in Vec::from_iter(writers) {
        acknowledged.extend(writer.await.unwrap());
    }
    acknowledged.sort_by_key(|entry| entry.seq);
    assert!(!acknowledged.is_empty());
    assert_eq!(referee.read(id, Cursor(1)).await.unwrap().entries, acknowledged);
}

#[tokio::test]
async fn a_lease_passes_to_the_next_daemon_and_one_that_nobody_has_is_freed() {
    let (server, url) = (Postgres::shared(), Postgres::shared().database());
    let (lease, next) = (begun(&host(&url, UNRENEWED)).await, host(&url, "lease_seconds=1"));
    let holder = || server.sql(&url, "SELECT holder FROM sessions");
    let adopted = async {
        while next.host.holding(lease.token as i64).is_none() {
            tokio::task::yield_now().await;
        }
        assert_eq!(holder(), next.host_id());
        // As when the database does not hear of a close.
        next.host.let_go(lease.token as i64);
    };
    tokio::join!(next.lost(lease), adopted).0.unwrap();
    while next.database().row("SELECT fence IS NOT NULL FROM sessions", &[]).await.unwrap().get(0) {}
    assert_eq!(holder(), "");
}

#[tokio::test]
async fn a_restart_costs_a_living_host_nothing_and_revives_no_dead_one() {
    let server = Postgres::new();
    let url = server.database();
    let dead = begun(&host(&url, UNRENEWED)).await;
    server.sql(&url, EXPIRE);
    let living = host(&url, UNRENEWED);
    let lease = begun(&living).await;
    for (seq, stop) in (2..).zip([Postgres::stop, Postgres::crash]) {
        // As if the server were away for longer than the lease.
        server.sql(&url, EXPIRE);
        stop(&server);
        assert!(matches!(living.append(lease, &titled(seq, "a")).await, Err(StoreError::Down { .. })));
        server.start();
        let other = host(&url, UNRENEWED);
        assert!(matches!(other.open(lease.id).await, Err(StoreError::InUse(_))));
        other.close(other.open(dead.id).await.unwrap().lease).await.unwrap();
        living.append(lease, &titled(seq, "a")).await.unwrap();
    }
}

#[tokio::test]
async fn a_record_with_more_words_than_one_row_holds_is_found_by_any_of_them() {
    let store = host(&Postgres::shared().database(), "");
    let (lease, text) = (begun(&store).await, String::from_iter((0..9000).map(|number| format!("w{number}x\0"))));
    store.append(lease, &titled(2, &text)).await.unwrap();
    for (typed, found) in [("w0x w999x", 1), ("w500x", 1), ("w0x title", 0), ("nul\0title", 1)] {
        let needle = cinnabar_session::search::Needle::parse(typed).unwrap();
        assert_eq!(store.search(Query::default(), &needle).await.unwrap().len(), found, "{typed}");
    }
}

#[tokio::test]
async fn hosts_that_start_together_migrate_once_and_a_newer_schema_is_refused() {
    let (server, url) = (Postgres::shared(), Postgres::shared().database());
    let starts = (0..6).map(|_| host(&url, "")).map(|store| tokio::spawn(async move { store.join().await }));
    for start in Vec::from_iter(starts) {
        start.await.unwrap().unwrap();
    }
    assert_eq!(server.sql(&url, "SELECT count(*) = max(version) FROM migrations"), "t");
    server.sql(&url, "INSERT INTO migrations VALUES (70)");
    assert!(failure(host(&url, "")).await.contains("its schema has version 70"));
}

#[tokio::test]
async fn a_certificate_is_believed_as_far_as_sslmode_says() {
    let (server, folder) = (Postgres::new(), tempfile::tempdir().unwrap());
    let url = server.database();
    assert!(failure(host(&url, "sslmode=require")).await.contains("sslmode=disable"));

    let save = |name: &str, pem: String| {
        fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    };
    let authority = || {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    };
    let (issuer, key) = (authority(), KeyPair::generate().unwrap());
    let mut parameters = CertificateParams::new(["localhost".to_owned()]).unwrap();
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "cinnabar");
    let own = parameters.signed_by(&key, &issuer).unwrap();
    server.put("data/server.crt", &own.pem());
    server.put("data/server.key", &key.serialize_pem());
    server.put("data/root.crt", &issuer.pem());
    server
        .put("data/pg_hba.conf", "hostssl postgres all 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 scram-sha-256");
    server.configure("ssl = on\nssl_ca_file = 'root.crt'");
    server.restart();

    let (right, wrong, own) = (save("right", issuer.pem()), save("wrong", authority().pem()), save("own", own.pem()));
    let named = url.replace("@127.0.0.1", "@localhost");
    let without_password = format!("{}/postgres", url.replace(Postgres::PASSWORD, "").rsplit_once('/').unwrap().0);
    for (url, parameters, refusal) in [
        (&url, String::new(), None),
        (&url, "sslmode=require&channel_binding=require".into(), None),
        (&url, format!("sslmode=verify-ca&sslrootcert={right}"), None),
        (&named, format!("sslmode=verify-full&sslrootcert={right}&hostaddr=127.0.0.1"), None),
        (&named, format!("sslmode=verify-full&sslrootcert={own}&hostaddr=127.0.0.1"), None),
        (&without_password, format!("sslcert={own}&sslkey={}", save("key", key.serialize_pem())), None),
        (&url, format!("sslmode=verify-full&sslrootcert={right}"), Some("not valid for name")),
        (&url, format!("sslmode=require&sslrootcert={wrong}"), Some("invalid peer certificate")),
        (&url, "sslmode=verify-full".into(), Some("invalid peer certificate")),
        (&url, "sslmode=disable".into(), Some("no encryption")),
    ] {
        match (host(url, &parameters).count(Query::default()).await, refusal) {
            (Ok(0), None) => {}
            (Err(StoreError::Unavailable { cause, .. }), Some(refusal)) if cause.contains(refusal) => {}
            (answer, _) => panic!("{parameters}: {answer:?}"),
        }
    }
}
