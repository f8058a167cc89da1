-- Times are microseconds: on the steady clock in timers, keys and tokens, and in UTC elsewhere.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- Written once, and again when a waiting run takes its schedule's new definition.
-- The spec is last, so that a filter never reads through a large one.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    submitted INTEGER NOT NULL,
    queue TEXT NOT NULL,
    name TEXT,
    target TEXT,
    owner INTEGER,
    hook_of INTEGER,
    nonce TEXT,
    spec TEXT NOT NULL
);

-- One for each unfinished job. It changes with every failure, so it is narrow and has no index.
CREATE TABLE timers (
    id INTEGER PRIMARY KEY,
    profile TEXT NOT NULL,
    priority INTEGER NOT NULL,
    born INTEGER NOT NULL,
    next_event INTEGER NOT NULL,
    horizon INTEGER,
    previous INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    spent INTEGER NOT NULL,
    at INTEGER,
    links TEXT
);

-- Attempts that are running. In timers, each would split a full page. Until one ends, its number
-- stands for its timer's `attempts`, and that timer's `at` is void.
CREATE TABLE grants (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, granted TEXT NOT NULL);

-- Attempts that have ended.
CREATE TABLE attempts (
    id INTEGER NOT NULL,
    n INTEGER NOT NULL,
    started INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    had_output BOOLEAN NOT NULL,
    message TEXT,
    note TEXT,
    node TEXT,
    result TEXT,
    PRIMARY KEY (id, n)
) WITHOUT ROWID;

-- One for each final job.
CREATE TABLE ends (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    cause TEXT NOT NULL,
    at INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    culprit INTEGER
);
CREATE INDEX ends_by_age ON ends (state, at);
CREATE INDEX ends_given_up ON ends (id) WHERE state IN ('failed', 'expired');

-- Final jobs by queue and state, and under the empty queue the bytes of output.
CREATE TABLE tallies (queue TEXT NOT NULL, what TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (queue, what)) WITHOUT ROWID;

-- Failed and expired jobs by what went wrong. An empty text stands for none.
CREATE TABLE failures (
    queue TEXT NOT NULL,
    target TEXT NOT NULL,
    cause TEXT NOT NULL,
    outcome TEXT NOT NULL,
    count INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    PRIMARY KEY (queue, target, cause, outcome)
) WITHOUT ROWID;

-- Output that is kept: in files, unless it is inline. The lowest rank goes first.
CREATE TABLE outputs (
    id INTEGER NOT NULL,
    n INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    at INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    inline BLOB,
    PRIMARY KEY (id, n)
);
CREATE INDEX outputs_by_worth ON outputs (rank, at);

-- Each `after` that has not been met yet.
CREATE TABLE edges (parent INTEGER NOT NULL, child INTEGER NOT NULL, any_end BOOLEAN NOT NULL, PRIMARY KEY (parent, child)) WITHOUT ROWID;
CREATE INDEX edges_by_child ON edges (child);

-- `unique` keys that outlive their jobs.
CREATE TABLE keys (key TEXT PRIMARY KEY, id INTEGER NOT NULL, until INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX keys_by_age ON keys (until);

-- Submits that may be sent again, oldest first.
CREATE TABLE tokens (seq INTEGER PRIMARY KEY, until INTEGER NOT NULL, token TEXT NOT NULL);

-- Pauses, gates and schedules.
CREATE TABLE memos (key TEXT PRIMARY KEY, memo TEXT NOT NULL) WITHOUT ROWID;
