-- A client sends one statement at a time and never opens a transaction, so one that is paused holds no lock.
-- Times are Unix milliseconds by the server's clock.

CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint
$$;

-- A host is one process with connections of its own: a daemon, or a runner that stands alone.
CREATE TABLE hosts (
    id text COLLATE "C" PRIMARY KEY,
    name text NOT NULL,
    is_daemon boolean NOT NULL,
    -- Where `pid` means this process. Only a runner that stands alone has one.
    machine text,
    pid integer NOT NULL,
    term bigint NOT NULL,
    seen_at bigint NOT NULL,
    -- It has been seen dead, so a restart of the server does not give it a new term.
    gone boolean NOT NULL DEFAULT false
);

-- When each start of the server was first reached. Unlogged, so that recovery from a crash counts as a start too.
CREATE UNLOGGED TABLE starts (
    started timestamptz PRIMARY KEY,
    reached_at bigint NOT NULL
);

-- No host could renew while the server was away, so each has a whole term from its return.
CREATE VIEW living AS
    SELECT * FROM hosts WHERE NOT gone AND greatest(seen_at, (SELECT max(reached_at) FROM starts)) + term > now_ms();

CREATE SEQUENCE fences;

CREATE TABLE sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- The id of a crewmate's lead, or else empty.
    lead text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    -- The lease. Both are null while there is none.
    holder text COLLATE "C",
    fence bigint,
    -- The session exists once this is above zero.
    last_seq bigint NOT NULL DEFAULT 0,
    boundary bigint NOT NULL DEFAULT 1,
    bytes bigint NOT NULL DEFAULT 0,
    modified_at bigint NOT NULL DEFAULT 0,
    -- The rest is derived from the log. JSON is kept as text, since jsonb refuses \u0000.
    meta text,
    created_at bigint NOT NULL DEFAULT 0,
    project text,
    lower_title text,
    tab text NOT NULL DEFAULT 'chats',
    continuable boolean NOT NULL DEFAULT false,
    is_used boolean NOT NULL DEFAULT false,
    -- The holder is dead, and `meta` has been brought up to the log since.
    is_mended boolean NOT NULL DEFAULT false,
    UNIQUE (lead, id)
);
CREATE INDEX ON sessions (holder) WHERE holder IS NOT NULL;
CREATE INDEX ON sessions (lead, modified_at);
CREATE INDEX ON sessions (project, modified_at);

CREATE TABLE records (
    session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq bigint NOT NULL,
    at bigint NOT NULL,
    record text NOT NULL,
    PRIMARY KEY (session, seq)
);

-- The default method takes longer over a large record than all the rest of an append. Not every server has this one.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE records ALTER record SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN
END $$;

CREATE TABLE blobs (
    session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id text COLLATE "C" NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (session, id)
);
ALTER TABLE blobs ALTER bytes SET STORAGE EXTERNAL;

-- The words of each record that has any. One that needs several rows numbers them from 1, and any other has part 0.
CREATE TABLE words (
    session bigint NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq bigint NOT NULL,
    part integer NOT NULL,
    at bigint NOT NULL,
    words tsvector NOT NULL,
    PRIMARY KEY (session, seq, part)
);
CREATE INDEX ON words USING gin (words);
CREATE INDEX ON words (session) WHERE part > 0;

-- How far `words` has got. It is apart from `sessions`, so that indexing never holds up an append.
CREATE TABLE indexed (
    session bigint PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    upto bigint NOT NULL
);

CREATE TABLE marks (
    id text COLLATE "C" PRIMARY KEY,
    mark text NOT NULL
);

CREATE TABLE schedules (
    id text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL,
    created_at bigint NOT NULL,
    schedule text NOT NULL
);

CREATE TABLE file_leases (
    project text NOT NULL,
    agent text COLLATE "C" NOT NULL,
    host text COLLATE "C" NOT NULL,
    paths text[] NOT NULL,
    lease text NOT NULL,
    PRIMARY KEY (project, agent)
);

-- Renews all of a host's leases, frees those that it has `_dropped`, and returns the fences that are still its own.
CREATE FUNCTION renew(_id text, _name text, _is_daemon boolean, _machine text, _pid integer, _term bigint, _dropped bigint[])
RETURNS bigint[] LANGUAGE plpgsql AS $$ BEGIN
    -- A renewal that is lost with the server is made up for by its restart.
    SET LOCAL synchronous_commit = off;
    INSERT INTO hosts VALUES (_id, _name, _is_daemon, _machine, _pid, _term, now_ms())
        ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, gone = false;
    IF cardinality(_dropped) > 0 THEN
        UPDATE sessions SET holder = NULL, fence = NULL WHERE holder = _id AND fence = ANY (_dropped);
    END IF;
    UPDATE hosts SET gone = true WHERE id IN (
        SELECT id FROM hosts WHERE NOT gone AND id NOT IN (SELECT id FROM living) FOR UPDATE SKIP LOCKED);
    DELETE FROM hosts WHERE id IN (
        SELECT id FROM hosts WHERE gone AND NOT EXISTS (SELECT FROM sessions WHERE holder = hosts.id)
        FOR UPDATE SKIP LOCKED);
    RETURN ARRAY(SELECT fence FROM sessions WHERE holder = _id);
END $$;

-- Gives a host the lease on a session that is `_new`, or else stored.
CREATE FUNCTION take(_lead text, _id text, _host text, _new boolean, OUT refusal text, OUT taken bigint)
LANGUAGE plpgsql AS $$
DECLARE
    own sessions;
BEGIN
    IF _new THEN
        INSERT INTO sessions (lead, id) VALUES (_lead, _id) ON CONFLICT DO NOTHING;
    END IF;
    SELECT * INTO own FROM sessions WHERE lead = _lead AND id = _id FOR NO KEY UPDATE;
    IF _new AND own.last_seq > 0 THEN
        refusal := 'exists';
    ELSIF NOT FOUND OR (NOT _new AND own.last_seq = 0) THEN
        refusal := 'absent';
    ELSIF own.holder IN (SELECT id FROM living) THEN
        refusal := 'held';
    ELSE
        taken := nextval('fences');
        UPDATE sessions SET holder = _host, fence = taken, is_mended = false WHERE key = own.key;
    END IF;
END $$;

-- Returns the number of the log's last record, or null if the fence is not the session's. The row's lock keeps a
-- takeover waiting until the records are in. Only a copy, which brings its own `_modified_at`, may leave a gap.
CREATE FUNCTION append(_lead text, _id text, _fence bigint, _seqs bigint[], _ats bigint[], _records text[],
    _boundary bigint, _modified_at bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _key bigint;
    _last bigint;
BEGIN
    SELECT key, last_seq INTO _key, _last FROM sessions WHERE lead = _lead AND id = _id AND fence = _fence
        FOR NO KEY UPDATE;
    IF NOT FOUND OR (_modified_at IS NULL AND _seqs[1] > _last + 1) THEN
        RETURN _last;
    END IF;
    WITH fresh AS (
        INSERT INTO records SELECT _key, * FROM unnest(_seqs, _ats, _records) AS given (seq, at, record) WHERE seq > _last
        RETURNING seq, octet_length(record) AS size
    )
    UPDATE sessions SET
        last_seq = coalesce((SELECT max(seq) FROM fresh), _last),
        bytes = bytes + coalesce((SELECT sum(size) FROM fresh), 0),
        boundary = greatest(boundary, _boundary),
        modified_at = coalesce(_modified_at, now_ms())
    WHERE key = _key RETURNING last_seq INTO _last;
    RETURN _last;
END $$;

-- Returns whether the fence was the session's.
CREATE FUNCTION release(_lead text, _id text, _fence bigint) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM sessions WHERE lead = _lead AND id = _id AND fence = _fence AND last_seq = 0;
    IF NOT FOUND THEN
        UPDATE sessions SET holder = NULL, fence = NULL WHERE lead = _lead AND id = _id AND fence = _fence;
    END IF;
    RETURN FOUND;
END $$;

-- Removes a session with its crew and its mark, or else says why not.
CREATE FUNCTION remove(_lead text, _id text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _refusal text := (SELECT refusal FROM take(_lead, _id, NULL, false));
BEGIN
    IF _refusal IS NULL THEN
        DELETE FROM sessions WHERE (lead = _lead AND id = _id) OR lead = _id;
        DELETE FROM marks WHERE id = _id;
    END IF;
    RETURN _refusal;
END $$;

-- Returns the leases that stand in the way. With none, `_paths` become all that the agent holds.
CREATE FUNCTION lease_files(_project text, _agent text, _host text, _paths text[], _lease text)
RETURNS SETOF text LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cinnabar.file_leases'), hashtext(_project));
    DELETE FROM file_leases WHERE project = _project AND host NOT IN (SELECT id FROM living);
    RETURN QUERY SELECT lease FROM file_leases WHERE project = _project AND agent <> _agent AND paths && _paths ORDER BY agent;
    IF NOT FOUND THEN
        DELETE FROM file_leases WHERE project = _project AND agent = _agent;
        INSERT INTO file_leases SELECT _project, _agent, _host, _paths, _lease WHERE cardinality(_paths) > 0;
    END IF;
END $$;
