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

-- Incidents, as totals that the tracker last published. `log_time` is the clock at the latest flow,
-- `spells` counts ten-minute periods of activity, and `signatures` is a JSON array of Suricata's ids.
CREATE TABLE IF NOT EXISTS incidents (
    id TEXT PRIMARY KEY,
    serial INTEGER NOT NULL,
    sensor TEXT NOT NULL,
    orig_h TEXT NOT NULL,
    first_seen REAL,
    last_seen REAL NOT NULL DEFAULT 0,
    log_time REAL,
    flows INTEGER NOT NULL DEFAULT 0,
    spells INTEGER NOT NULL DEFAULT 0,
    level INTEGER NOT NULL DEFAULT 0,
    pattern TEXT,
    model_version INTEGER,
    signatures TEXT NOT NULL DEFAULT '[]',
    sent_at REAL,
    allowed_by INTEGER
);
CREATE INDEX IF NOT EXISTS incidents_by_serial ON incidents (serial);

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

-- For each UTC day: how many incidents opened, how many were stored, and how many events were granted.
CREATE TABLE IF NOT EXISTS incident_days (
    day INTEGER NOT NULL UNIQUE,
    opened INTEGER NOT NULL,
    kept INTEGER NOT NULL,
    sent INTEGER NOT NULL
);

-- Analysts' labels. `subject` is an incident's id or a flow's uid, and `flows` holds lines of JSON.
CREATE TABLE IF NOT EXISTS analyst_labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL UNIQUE,
    label TEXT NOT NULL,
    reason TEXT NOT NULL,
    added_at REAL NOT NULL,
    after_version INTEGER NOT NULL,
    flows TEXT NOT NULL
);
-- An incident is no longer normal once a model version that has learned the label finds more attacks in it.
CREATE VIEW IF NOT EXISTS labelled_incidents AS
SELECT incidents.*, label FROM incidents LEFT JOIN analyst_labels
    ON subject = incidents.id AND (label = 'attack' OR model_version <= after_version);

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
