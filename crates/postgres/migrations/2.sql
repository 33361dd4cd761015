-- How daemons see and reach each other's sessions. Each daemon puts all of it back when it connects, so none is logged,
-- and what users type to a session on another host stays out of backups.

CREATE SEQUENCE stamps;

-- A daemon's listening connection. Each new connection is a new station.
CREATE UNLOGGED TABLE stations (
    id bigint PRIMARY KEY DEFAULT nextval('stamps'),
    host text COLLATE "C" NOT NULL
);

-- The board's row for each live session.
CREATE UNLOGGED TABLE cards (
    station bigint NOT NULL REFERENCES stations ON DELETE CASCADE,
    session text COLLATE "C" NOT NULL,
    card text NOT NULL,
    stamp bigint NOT NULL DEFAULT nextval('stamps'),
    PRIMARY KEY (station, session)
);

CREATE UNLOGGED TABLE mail (
    stamp bigint PRIMARY KEY DEFAULT nextval('stamps'),
    sender bigint NOT NULL,
    recipient bigint NOT NULL,
    head text NOT NULL,
    body bytea NOT NULL
);
CREATE INDEX ON mail (recipient);
ALTER TABLE mail ALTER body SET STORAGE EXTERNAL;

CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_notify(TG_ARGV[0], '');
    RETURN NULL;
END $$;

-- Commits that notify take turns across the whole server, so an append never does.
CREATE TRIGGER announce_holder AFTER UPDATE OF holder ON sessions
    FOR EACH ROW WHEN (NEW.lead = '' AND NEW.holder IS DISTINCT FROM OLD.holder) EXECUTE FUNCTION announce('cinnabar_store');
CREATE TRIGGER announce_removal AFTER DELETE ON sessions
    FOR EACH ROW WHEN (OLD.lead = '') EXECUTE FUNCTION announce('cinnabar_store');
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON marks
    FOR EACH ROW EXECUTE FUNCTION announce('cinnabar_store');
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON schedules
    FOR EACH ROW EXECUTE FUNCTION announce('cinnabar_schedules');

-- Removes a host's stations and those of the dead. A paused host may hold rows of its mail, which then wait for later.
CREATE FUNCTION clear_stations(_host text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM stations WHERE id IN (
        SELECT id FROM stations WHERE host = _host OR host NOT IN (SELECT id FROM living) FOR UPDATE SKIP LOCKED);
    DELETE FROM mail WHERE stamp IN (
        SELECT stamp FROM mail WHERE recipient NOT IN (SELECT id FROM stations) FOR UPDATE SKIP LOCKED);
    PERFORM pg_notify('cinnabar_cards', '');
END $$;
