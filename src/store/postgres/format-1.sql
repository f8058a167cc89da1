-- Format 1, as release 0.1.0 made it. A new database passes through it too, so this never changes.
-- Times are microseconds: on the steady clock in timers, keys and tokens, and in UTC elsewhere.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

-- Written once, and again when a waiting run takes its schedule's new definition.
-- The spec is last, so that a filter never reads through a large one.
CREATE TABLE jobs (
    id BIGINT PRIMARY KEY,
    submitted BIGINT NOT NULL,
    queue TEXT NOT NULL,
    name TEXT,
    target TEXT,
    owner BIGINT,
    hook_of BIGINT,
    nonce TEXT,
    spec TEXT NOT NULL
);

-- One for each unfinished job. It changes with every failure, so it is narrow and has no index.
CREATE TABLE timers (
    id BIGINT PRIMARY KEY,
    profile TEXT NOT NULL,
    priority BIGINT NOT NULL,
    born BIGINT NOT NULL,
    next_event BIGINT NOT NULL,
    horizon BIGINT,
    previous BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    spent BIGINT NOT NULL,
    at BIGINT,
    links TEXT
);

-- Attempts that are running. In timers, each would split a full page. Until one ends, its number
-- stands for its timer's `attempts`, and that timer's `at` is void.
CREATE TABLE grants (id BIGINT PRIMARY KEY, n BIGINT NOT NULL, granted TEXT NOT NULL);

-- Attempts that have ended.
CREATE TABLE attempts (
    id BIGINT NOT NULL,
    n BIGINT NOT NULL,
    started BIGINT NOT NULL,
    ended BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    had_output BOOLEAN NOT NULL,
    message TEXT,
    note TEXT,
    node TEXT,
    result TEXT,
    PRIMARY KEY (id, n)
);

-- One for each final job.
CREATE TABLE ends (
    id BIGINT PRIMARY KEY,
    state TEXT NOT NULL,
    cause TEXT NOT NULL,
    at BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    culprit BIGINT
);
CREATE INDEX ends_by_age ON ends (state, at);
CREATE INDEX ends_given_up ON ends (id) WHERE state IN ('failed', 'expired');

-- Final jobs by queue and state, and under the empty queue the bytes of output.
CREATE TABLE tallies (queue TEXT NOT NULL, what TEXT NOT NULL, count BIGINT NOT NULL, PRIMARY KEY (queue, what));

-- Failed and expired jobs by what went wrong. An empty text stands for none.
CREATE TABLE failures (
    queue TEXT NOT NULL,
    target TEXT NOT NULL,
    cause TEXT NOT NULL,
    outcome TEXT NOT NULL,
    count BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    PRIMARY KEY (queue, target, cause, outcome)
);

-- Output that is kept: in files, unless it is inline. The lowest rank goes first.
CREATE TABLE outputs (
    id BIGINT NOT NULL,
    n BIGINT NOT NULL,
    rank BIGINT NOT NULL,
    at BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    inline BYTEA,
    PRIMARY KEY (id, n)
);
CREATE INDEX outputs_by_worth ON outputs (rank, at);

-- Each `after` that has not been met yet.
CREATE TABLE edges (parent BIGINT NOT NULL, child BIGINT NOT NULL, any_end BOOLEAN NOT NULL, PRIMARY KEY (parent, child));
CREATE INDEX edges_by_child ON edges (child);

-- `unique` keys that outlive their jobs.
CREATE TABLE keys (key TEXT PRIMARY KEY, id BIGINT NOT NULL, until BIGINT NOT NULL);
CREATE INDEX keys_by_age ON keys (until);

-- Submits that may be sent again, oldest first.
CREATE TABLE tokens (seq BIGINT PRIMARY KEY, until BIGINT NOT NULL, token TEXT NOT NULL);

-- Pauses, gates and schedules.
CREATE TABLE memos (key TEXT PRIMARY KEY, memo TEXT NOT NULL);

-- Every node that has ever joined. Its lease runs until `until`, and each lease has a new epoch.
CREATE TABLE nodes (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    folder TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    until TIMESTAMPTZ NOT NULL,
    config TEXT NOT NULL,
    is_forgotten BOOLEAN NOT NULL DEFAULT false
);

-- One row: the node whose scheduler may write.
CREATE TABLE lead (node BIGINT NOT NULL, epoch BIGINT NOT NULL, until TIMESTAMPTZ NOT NULL);
INSERT INTO lead VALUES (0, 0, '-infinity');

-- Letters between the leader and the nodes. A crash of the database loses them, and ends every
-- session that they belonged to.
CREATE UNLOGGED TABLE mail (
    recipient BIGINT,
    seq BIGINT GENERATED ALWAYS AS IDENTITY,
    sender BIGINT NOT NULL,
    -- One connection's letters to one node are a route. `n` numbers them, and `key` seals their copies.
    route BIGINT NOT NULL,
    n BIGINT NOT NULL,
    key BYTEA NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (recipient, seq)
);
ALTER TABLE mail ALTER body SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- What a node's requests have done in one commit. The row goes once the node has had their replies.
CREATE TABLE ledger (seq BIGINT PRIMARY KEY, node BIGINT NOT NULL, entries TEXT NOT NULL);
ALTER TABLE ledger ALTER entries SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- Each of the leader's transactions first calls this. Its lock holds off a takeover until the commit.
CREATE FUNCTION fence(claimed BIGINT) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('retryd lead'));
    IF NOT EXISTS (SELECT FROM lead WHERE epoch = claimed) THEN
        RAISE 'another node has taken the lead';
    END IF;
END $$;

-- A node that froze while it took its letters still has those locked, and nothing may wait for it.
CREATE FUNCTION drop_mail(node BIGINT) RETURNS void LANGUAGE sql AS $$
    DELETE FROM mail WHERE recipient = node AND seq = ANY (ARRAY (SELECT seq FROM mail WHERE recipient = node FOR UPDATE SKIP LOCKED))
$$;

-- Renews a node's lease, and the lead if it has that or nobody does. It gives no row if the lease has run out.
CREATE FUNCTION renew(me BIGINT, my_epoch BIGINT, my_config TEXT, my_lead BIGINT, would_lead BOOLEAN, node_micros BIGINT, lead_micros BIGINT)
RETURNS TABLE (held BIGINT) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE nodes SET until = clock_timestamp() + node_micros * interval '1 microsecond', config = my_config
    WHERE id = me AND epoch = my_epoch AND until > clock_timestamp();
    IF NOT FOUND THEN
        RETURN;
    END IF;
    UPDATE lead SET until = clock_timestamp() + lead_micros * interval '1 microsecond' WHERE epoch = my_lead RETURNING epoch INTO held;
    -- A lead that is in this node's name, but that it does not hold, is left from before a fault.
    IF NOT FOUND AND would_lead AND EXISTS (SELECT FROM lead WHERE until <= clock_timestamp() OR node = me) THEN
        IF pg_try_advisory_xact_lock(hashtext('retryd lead')) THEN
            UPDATE lead SET node = me, epoch = epoch + 1, until = clock_timestamp() + lead_micros * interval '1 microsecond'
            WHERE until <= clock_timestamp() OR node = me RETURNING epoch INTO held;
            IF FOUND THEN
                PERFORM pg_notify('retryd_all', '');
            END IF;
        END IF;
    END IF;
    -- Nobody will read the letters to a node whose lease has run out, and they can hold secrets.
    IF held IS NOT NULL THEN
        PERFORM drop_mail(recipient) FROM (SELECT DISTINCT recipient FROM mail) AS its
        WHERE (SELECT until <= clock_timestamp() FROM nodes WHERE id = recipient);
    END IF;
    RETURN NEXT;
END $$;

-- A command's output, which on one machine is in files. `outputs` has its row either way. Each row is a
-- piece that begins `at` that byte of the stream, and a gap between two is the part that was cut.
CREATE TABLE streams (id BIGINT, n BIGINT, stream TEXT, at BIGINT, data BYTEA NOT NULL, PRIMARY KEY (id, n, stream, at));
ALTER TABLE streams ALTER data SET STORAGE EXTERNAL;
