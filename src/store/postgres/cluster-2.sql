-- Messages between the leader and the nodes, each in one part or several. A crash of the database loses
-- them, and ends every session that they belonged to.
DROP TABLE mail;
CREATE UNLOGGED TABLE mail (
    recipient BIGINT,
    seq BIGINT GENERATED ALWAYS AS IDENTITY,
    message BIGINT NOT NULL,
    n BIGINT NOT NULL,
    is_last BOOLEAN NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (recipient, seq)
);
ALTER TABLE mail ALTER body SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- Only the process that sent a request can send it again, and an upgrade has ended them all.
DELETE FROM ledger;
