-- Single JSON values: the latest checkpoint, and the summaries that `status` shows.
CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);

-- How far each log has been read. Changes only together with the checkpoint.
CREATE TABLE IF NOT EXISTS positions (
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (source, key)
) WITHOUT ROWID;

-- What happened between one scheduled update and the next. `counts` is a JSON object.
CREATE TABLE IF NOT EXISTS periods (
    id INTEGER PRIMARY KEY,
    end REAL NOT NULL,
    model_version INTEGER NOT NULL,
    counts TEXT NOT NULL
);

-- Each attempt to learn. `report` is a JSON object.
CREATE TABLE IF NOT EXISTS updates (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    model_version INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    report TEXT NOT NULL
);

-- Work that a command asks of the running daemon, which fills in the reply.
CREATE TABLE IF NOT EXISTS requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    action TEXT NOT NULL,
    arguments TEXT NOT NULL,
    reply TEXT
);

-- `record` is the incident as a JSON object. The other columns repeat parts of it, to filter and rank by.
CREATE TABLE IF NOT EXISTS incidents (
    id TEXT PRIMARY KEY,
    sensor TEXT NOT NULL,
    orig_h TEXT NOT NULL,
    first_seen REAL NOT NULL,
    last_seen REAL NOT NULL,
    log_time REAL NOT NULL,
    flows INTEGER NOT NULL,
    spells INTEGER NOT NULL,
    level INTEGER NOT NULL,
    sent_at REAL,
    covered INTEGER NOT NULL,
    allowed_by INTEGER,
    alerted INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS incidents_by_host ON incidents (orig_h);

-- The names of the features of stored flows, as a JSON array. Each flow has the id of its list.
CREATE TABLE IF NOT EXISTS feature_lists (id INTEGER PRIMARY KEY, names TEXT NOT NULL UNIQUE);

-- A few flows of each incident, as JSON objects.
CREATE TABLE IF NOT EXISTS incident_flows (
    incident TEXT NOT NULL,
    place INTEGER NOT NULL,
    uid TEXT NOT NULL,
    flow TEXT NOT NULL,
    PRIMARY KEY (incident, place)
);
CREATE INDEX IF NOT EXISTS incident_flows_by_uid ON incident_flows (uid);
CREATE TRIGGER IF NOT EXISTS flows_go_with_incident AFTER DELETE ON incidents BEGIN
    DELETE FROM incident_flows WHERE incident = old.id;
END;

-- For each UTC day: how many hosts began to attack, and for how many of them there was room.
CREATE TABLE IF NOT EXISTS incident_days (
    day INTEGER NOT NULL UNIQUE,
    opened INTEGER NOT NULL,
    kept INTEGER NOT NULL
);

-- Analysts' labels. `subject` is an id or a flow's uid. `channels`, which the label covers, and `findings`
-- are JSON arrays, and `flows` holds lines of JSON.
CREATE TABLE IF NOT EXISTS analyst_labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL UNIQUE,
    label TEXT NOT NULL,
    reason TEXT NOT NULL,
    added_at REAL NOT NULL,
    channels TEXT NOT NULL,
    findings TEXT NOT NULL,
    flows TEXT NOT NULL
);
CREATE VIEW IF NOT EXISTS labelled_incidents AS
SELECT incidents.*, label FROM incidents LEFT JOIN analyst_labels ON subject = incidents.id;

-- An entry covers the flows that meet all its conditions and ended before it expires.
CREATE TABLE IF NOT EXISTS allowlist (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT,
    destination TEXT,
    port INTEGER,
    service TEXT,
    signature_id INTEGER,
    no_report INTEGER NOT NULL,
    no_learn INTEGER NOT NULL,
    reason TEXT NOT NULL,
    added_at REAL NOT NULL,
    expires_at REAL,
    flows INTEGER NOT NULL DEFAULT 0
);

-- The odd channels of the last seven days, each with its most suspicious judgement as a JSON object.
-- `at` is the log time of its latest judgement.
CREATE TABLE IF NOT EXISTS leads (
    serial INTEGER PRIMARY KEY,
    sensor TEXT NOT NULL,
    host TEXT NOT NULL,
    destination TEXT NOT NULL,
    port INTEGER NOT NULL,
    at REAL NOT NULL,
    suspicion REAL NOT NULL,
    finding TEXT NOT NULL,
    UNIQUE (host, destination, port, sensor)
);

-- The entries that the latest hunts listed, for `explain` and `label`. `findings` is a JSON array.
CREATE TABLE IF NOT EXISTS hunted (serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, findings TEXT NOT NULL);
