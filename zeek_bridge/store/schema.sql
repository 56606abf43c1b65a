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
