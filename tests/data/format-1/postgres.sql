SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA retryd;
CREATE FUNCTION retryd.drop_mail(node bigint) RETURNS void
    LANGUAGE sql
    AS $$
    DELETE FROM mail WHERE recipient = node AND seq = ANY (ARRAY (SELECT seq FROM mail WHERE recipient = node FOR UPDATE SKIP LOCKED))
$$;
CREATE FUNCTION retryd.fence(claimed bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('retryd lead'));
    IF NOT EXISTS (SELECT FROM lead WHERE epoch = claimed) THEN
        RAISE 'another node has taken the lead';
    END IF;
END $$;
CREATE FUNCTION retryd.renew(me bigint, my_epoch bigint, my_config text, my_lead bigint, would_lead boolean, node_micros bigint, lead_micros bigint) RETURNS TABLE(held bigint)
    LANGUAGE plpgsql
    AS $$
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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE retryd.attempts (
    id bigint NOT NULL,
    n bigint NOT NULL,
    started bigint NOT NULL,
    ended bigint NOT NULL,
    outcome text NOT NULL,
    had_output boolean NOT NULL,
    message text,
    note text,
    node text,
    result text
);
CREATE TABLE retryd.edges (
    parent bigint NOT NULL,
    child bigint NOT NULL,
    any_end boolean NOT NULL
);
CREATE TABLE retryd.ends (
    id bigint NOT NULL,
    state text NOT NULL,
    cause text NOT NULL,
    at bigint NOT NULL,
    attempts bigint NOT NULL,
    culprit bigint
);
CREATE TABLE retryd.failures (
    queue text NOT NULL,
    target text NOT NULL,
    cause text NOT NULL,
    outcome text NOT NULL,
    count bigint NOT NULL,
    latest bigint NOT NULL
);
CREATE TABLE retryd.formats (
    part text NOT NULL,
    format bigint NOT NULL
);
CREATE TABLE retryd.grants (
    id bigint NOT NULL,
    n bigint NOT NULL,
    granted text NOT NULL
);
CREATE TABLE retryd.jobs (
    id bigint NOT NULL,
    submitted bigint NOT NULL,
    queue text NOT NULL,
    name text,
    target text,
    owner bigint,
    hook_of bigint,
    nonce text,
    spec text NOT NULL
);
CREATE TABLE retryd.keys (
    key text NOT NULL,
    id bigint NOT NULL,
    until bigint NOT NULL
);
CREATE TABLE retryd.lead (
    node bigint NOT NULL,
    epoch bigint NOT NULL,
    until timestamp with time zone NOT NULL
);
CREATE TABLE retryd.ledger (
    seq bigint NOT NULL,
    node bigint NOT NULL,
    entries text NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY retryd.ledger ALTER COLUMN entries SET STORAGE EXTERNAL;
CREATE UNLOGGED TABLE retryd.mail (
    recipient bigint NOT NULL,
    seq bigint NOT NULL,
    sender bigint NOT NULL,
    route bigint NOT NULL,
    n bigint NOT NULL,
    key bytea NOT NULL,
    body bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY retryd.mail ALTER COLUMN body SET STORAGE EXTERNAL;
ALTER TABLE retryd.mail ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME retryd.mail_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE retryd.memos (
    key text NOT NULL,
    memo text NOT NULL
);
CREATE TABLE retryd.meta (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE retryd.nodes (
    id bigint NOT NULL,
    name text NOT NULL,
    folder text NOT NULL,
    epoch bigint NOT NULL,
    until timestamp with time zone NOT NULL,
    config text NOT NULL,
    is_forgotten boolean DEFAULT false NOT NULL
);
ALTER TABLE retryd.nodes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME retryd.nodes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE retryd.outputs (
    id bigint NOT NULL,
    n bigint NOT NULL,
    rank bigint NOT NULL,
    at bigint NOT NULL,
    bytes bigint NOT NULL,
    inline bytea
);
CREATE TABLE retryd.streams (
    id bigint NOT NULL,
    n bigint NOT NULL,
    stream text NOT NULL,
    at bigint NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ONLY retryd.streams ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE retryd.tallies (
    queue text NOT NULL,
    what text NOT NULL,
    count bigint NOT NULL
);
CREATE TABLE retryd.timers (
    id bigint NOT NULL,
    profile text NOT NULL,
    priority bigint NOT NULL,
    born bigint NOT NULL,
    next_event bigint NOT NULL,
    horizon bigint,
    previous bigint NOT NULL,
    attempts bigint NOT NULL,
    spent bigint NOT NULL,
    at bigint,
    links text
);
CREATE TABLE retryd.tokens (
    seq bigint NOT NULL,
    until bigint NOT NULL,
    token text NOT NULL
);
COPY retryd.attempts (id, n, started, ended, outcome, had_output, message, note, node, result) FROM stdin;
1	1	1798775204594000	1798775204597000	ok	t	\N	\N	\N	\N
2	1	1798775204599000	1798775204606000	exit:3	t	700	\N	\N	\N
2	2	1798775204606000	1798775204612000	exit:3	t	700	\N	\N	\N
4	1	1798775204616000	1798775204618000	ok	t	\N	\N	\N	\N
5	1	1798775204619000	1798775204624000	exit:1	f	\N	\N	\N	\N
6	1	1798775204625000	1798775204626000	spawn	f	cannot run /no/such/program: No such file or directory	\N	\N	\N
8	1	1798775204630000	1798775204633000	ok	t	\N	\N	\N	\N
9	1	1798775204634000	1798775204636000	http:503	t	Service Unavailable	\N	\N	\N
10	1	1798775204640000	1798775204641000	ok	f	\N	\N	\N	{"rows":[1,null]}
11	1	1798775204642000	1798775204643000	error:Busy	f	later	\N	\N	\N
11	2	1798775204644000	1798775204645000	error:Busy	f	later	\N	\N	\N
11	3	1798775204645000	1798775204646000	error:Busy	f	later	\N	\N	\N
11	4	1798775204647000	1798775204647000	error:Busy	f	later	\N	\N	\N
11	5	1798775204648000	1798775204649000	error:Busy	f	later	\N	\N	\N
11	6	1798775204649000	1798775204650000	error:Busy	f	later	\N	\N	\N
11	7	1798775204651000	1798775204651000	error:Busy	f	later	\N	\N	\N
11	8	1798775204652000	1798775204653000	error:Busy	f	later	\N	\N	\N
11	9	1798775204653000	1798775204654000	error:Busy	f	later	\N	\N	\N
11	10	1798775204655000	1798775204655000	error:Busy	f	later	\N	\N	\N
11	13	1798775204658000	1798775204659000	error:Busy	f	later	\N	\N	\N
11	14	1798775204660000	1798775204662000	error:Busy	f	later	\N	\N	\N
11	15	1798775204663000	1798775204663000	error:Busy	f	later	\N	\N	\N
11	16	1798775204664000	1798775204665000	error:Busy	f	later	\N	\N	\N
11	17	1798775204665000	1798775204666000	error:Busy	f	later	\N	\N	\N
11	18	1798775204667000	1798775204667000	error:Busy	f	later	\N	\N	\N
11	19	1798775204668000	1798775204669000	error:Busy	f	later	\N	\N	\N
11	20	1798775204670000	1798775204670000	error:Busy	f	later	\N	\N	\N
11	21	1798775204671000	1798775204672000	error:Busy	f	later	\N	\N	\N
11	22	1798775204672000	1798775204673000	error:Busy	f	later	\N	\N	\N
11	23	1798775204674000	1798775204674000	error:Busy	f	later	\N	\N	\N
11	24	1798775204675000	1798775204676000	error:Busy	f	later	\N	\N	\N
11	25	1798775204676000	1798775204677000	error:Busy	f	later	\N	\N	\N
11	26	1798775204678000	1798775204678000	error:Busy	f	later	\N	\N	\N
11	27	1798775204679000	1798775204680000	error:Busy	f	later	\N	\N	\N
11	28	1798775204681000	1798775204681000	error:Busy	f	later	\N	\N	\N
11	29	1798775204682000	1798775204683000	error:Busy	f	later	\N	\N	\N
11	30	1798775204683000	1798775204684000	error:Busy	f	later	\N	\N	\N
11	31	1798775204685000	1798775204686000	error:Busy	f	later	\N	\N	\N
11	32	1798775204686000	1798775204687000	error:Busy	f	later	\N	\N	\N
11	33	1798775204688000	1798775204688000	error:Busy	f	later	\N	\N	\N
11	34	1798775204689000	1798775204690000	error:Busy	f	later	\N	\N	\N
11	35	1798775204690000	1798775204691000	error:Busy	f	later	\N	\N	\N
11	36	1798775204692000	1798775204692000	error:Busy	f	later	\N	\N	\N
11	37	1798775204693000	1798775204694000	error:Busy	f	later	\N	\N	\N
11	38	1798775204694000	1798775204695000	error:Busy	f	later	\N	\N	\N
11	39	1798775204696000	1798775204696000	error:Busy	f	later	\N	\N	\N
11	40	1798775204697000	1798775204698000	error:Busy	f	later	\N	\N	\N
11	41	1798775204698000	1798775204699000	error:Busy	f	later	\N	\N	\N
11	42	1798775204700000	1798775204701000	error:Busy	f	later	\N	\N	\N
11	43	1798775204701000	1798775204702000	error:Busy	f	later	\N	\N	\N
11	44	1798775204702000	1798775204703000	error:Busy	f	later	\N	\N	\N
11	45	1798775204704000	1798775204704000	error:Busy	f	later	\N	\N	\N
11	46	1798775204705000	1798775204706000	error:Busy	f	later	\N	\N	\N
11	47	1798775204706000	1798775204707000	error:Busy	f	later	\N	\N	\N
11	48	1798775204708000	1798775204708000	error:Busy	f	later	\N	\N	\N
11	49	1798775204709000	1798775204710000	error:Busy	f	later	\N	\N	\N
11	50	1798775204710000	1798775204711000	error:Busy	f	later	\N	\N	\N
11	51	1798775204712000	1798775204712000	error:Busy	f	later	\N	\N	\N
11	52	1798775204713000	1798775204713000	error:Busy	f	later	\N	\N	\N
11	53	1798775204714000	1798775204715000	error:Busy	f	later	\N	\N	\N
11	54	1798775204715000	1798775204716000	error:Busy	f	later	\N	\N	\N
11	55	1798775204717000	1798775204717000	error:Busy	f	later	\N	\N	\N
11	56	1798775204718000	1798775204719000	error:Busy	f	later	\N	\N	\N
11	57	1798775204719000	1798775204720000	error:Busy	f	later	\N	\N	\N
11	58	1798775204721000	1798775204721000	error:Busy	f	later	\N	\N	\N
11	59	1798775204722000	1798775204723000	error:Busy	f	later	\N	\N	\N
11	60	1798775204723000	1798775204724000	error:Busy	f	later	\N	\N	\N
11	61	1798775204725000	1798775204726000	error:Busy	f	later	\N	\N	\N
11	62	1798775204726000	1798775204727000	error:Busy	f	later	\N	\N	\N
11	63	1798775204728000	1798775204729000	error:Busy	f	later	\N	\N	\N
11	64	1798775204729000	1798775204730000	error:Busy	f	later	\N	\N	\N
11	65	1798775204730000	1798775204731000	error:Busy	f	later	\N	\N	\N
11	66	1798775204732000	1798775204732000	error:Busy	f	later	\N	\N	\N
11	67	1798775204733000	1798775204734000	error:Busy	f	later	\N	\N	\N
11	68	1798775204734000	1798775204735000	error:Busy	f	later	\N	\N	\N
11	69	1798775204736000	1798775204736000	error:Busy	f	later	\N	\N	\N
11	70	1798775204737000	1798775204738000	error:Busy	f	later	\N	\N	\N
11	71	1798775204738000	1798775204739000	error:Busy	f	later	\N	\N	\N
11	72	1798775204740000	1798775204740000	error:Busy	f	later	\N	\N	\N
11	73	1798775204741000	1798775204742000	error:Busy	f	later	\N	\N	\N
11	74	1798775204742000	1798775204743000	error:Busy	f	later	\N	\N	\N
11	75	1798775204744000	1798775204744000	error:Busy	f	later	\N	\N	\N
11	76	1798775204745000	1798775204746000	error:Busy	f	later	\N	\N	\N
11	77	1798775204746000	1798775204747000	error:Busy	f	later	\N	\N	\N
11	78	1798775204748000	1798775204748000	error:Busy	f	later	\N	\N	\N
11	79	1798775204749000	1798775204750000	error:Busy	f	later	\N	\N	\N
11	80	1798775204750000	1798775204751000	error:Busy	f	later	\N	\N	\N
11	81	1798775204752000	1798775204753000	error:Busy	f	later	\N	\N	\N
11	82	1798775204753000	1798775204754000	error:Busy	f	later	\N	\N	\N
11	83	1798775204755000	1798775204755000	error:Busy	f	later	\N	\N	\N
11	84	1798775204756000	1798775204757000	error:Busy	f	later	\N	\N	\N
11	85	1798775204758000	1798775204758000	error:Busy	f	later	\N	\N	\N
11	86	1798775204759000	1798775204760000	error:Busy	f	later	\N	\N	\N
11	87	1798775204760000	1798775204761000	error:Busy	f	later	\N	\N	\N
11	88	1798775204762000	1798775204763000	error:Busy	f	later	\N	\N	\N
11	89	1798775204763000	1798775204764000	error:Busy	f	later	\N	\N	\N
11	90	1798775204765000	1798775204766000	error:Busy	f	later	\N	\N	\N
11	91	1798775204766000	1798775204767000	error:Busy	f	later	\N	\N	\N
11	92	1798775204768000	1798775204769000	error:Busy	f	later	\N	\N	\N
11	93	1798775204769000	1798775204770000	error:Busy	f	later	\N	\N	\N
11	94	1798775204771000	1798775204771000	error:Busy	f	later	\N	\N	\N
11	95	1798775204772000	1798775204773000	error:Busy	f	later	\N	\N	\N
11	96	1798775204774000	1798775204774000	error:Busy	f	later	\N	\N	\N
11	97	1798775204775000	1798775204776000	error:Busy	f	later	\N	\N	\N
11	98	1798775204777000	1798775204777000	error:Busy	f	later	\N	\N	\N
11	99	1798775204778000	1798775204779000	error:Busy	f	later	\N	\N	\N
11	100	1798775204780000	1798775204780000	error:Busy	f	later	\N	\N	\N
11	101	1798775204781000	1798775204782000	error:Busy	f	later	\N	\N	\N
11	102	1798775204783000	1798775204783000	error:Busy	f	later	\N	\N	\N
12	1	1798775204786000	1798775204787000	error:Busy	f	later	\N	\N	\N
12	2	1798775204789000	1798775204790000	error:Busy	f	later	\N	\N	\N
13	1	1798775204792000	1798775204793000	error:Busy	f	later	\N	\N	\N
23	1	1798775204805000	1798775204805000	error:Busy	f	later	\N	\N	\N
23	2	1798775204812000	1798775204813000	error:Busy	f	later	\N	\N	\N
23	3	1798775204819000	1798775204820000	error:Busy	f	later	\N	\N	\N
23	4	1798775204827000	1798775204827000	error:Busy	f	later	\N	\N	\N
24	1	1798775204806000	1798775204807000	error:Busy	f	later	\N	\N	\N
24	2	1798775204813000	1798775204814000	error:Busy	f	later	\N	\N	\N
24	3	1798775204821000	1798775204821000	error:Busy	f	later	\N	\N	\N
24	4	1798775204828000	1798775204829000	error:Busy	f	later	\N	\N	\N
25	1	1798775204808000	1798775204808000	error:Busy	f	later	\N	\N	\N
25	2	1798775204815000	1798775204816000	error:Busy	f	later	\N	\N	\N
25	3	1798775204822000	1798775204823000	error:Busy	f	later	\N	\N	\N
25	4	1798775204830000	1798775204830000	error:Busy	f	later	\N	\N	\N
26	1	1798775204809000	1798775204810000	error:Busy	f	later	\N	\N	\N
26	2	1798775204816000	1798775204817000	error:Busy	f	later	\N	\N	\N
26	3	1798775204824000	1798775204824000	error:Busy	f	later	\N	\N	\N
26	4	1798775204831000	1798775204832000	error:Busy	f	later	\N	\N	\N
27	1	1798775204811000	1798775204811000	error:Busy	f	later	\N	\N	\N
27	2	1798775204818000	1798775204819000	error:Busy	f	later	\N	\N	\N
27	3	1798775204825000	1798775204826000	error:Busy	f	later	\N	\N	\N
27	4	1798775204833000	1798775204833000	error:Busy	f	later	\N	\N	\N
28	1	1798775204840000	1798775204841000	error:Busy	f	later	\N	\N	\N
29	1	1798775204842000	1798775204843000	error:Busy	f	later	\N	\N	\N
30	1	1798775204843000	1798775204844000	error:Busy	f	later	\N	\N	\N
31	1	1798775204845000	1798775204846000	error:Busy	f	later	\N	\N	\N
32	1	1798775204846000	1798775204847000	error:Busy	f	later	\N	\N	\N
28	2	1798775204848000	1798775204849000	error:Busy	f	later	\N	\N	\N
29	2	1798775204849000	1798775204850000	error:Busy	f	later	\N	\N	\N
30	2	1798775204851000	1798775204852000	error:Busy	f	later	\N	\N	\N
31	2	1798775204852000	1798775204853000	error:Busy	f	later	\N	\N	\N
32	2	1798775204854000	1798775204855000	error:Busy	f	later	\N	\N	\N
28	3	1798775204855000	1798775204856000	error:Busy	f	later	\N	\N	\N
29	3	1798775204857000	1798775204858000	error:Busy	f	later	\N	\N	\N
30	3	1798775204858000	1798775204859000	error:Busy	f	later	\N	\N	\N
31	3	1798775204860000	1798775204860000	error:Busy	f	later	\N	\N	\N
32	3	1798775204861000	1798775204862000	error:Busy	f	later	\N	\N	\N
28	4	1798775204862000	1798775204863000	error:Busy	f	later	\N	\N	\N
29	4	1798775204863000	1798775204864000	error:Busy	f	later	\N	\N	\N
30	4	1798775204865000	1798775204865000	error:Busy	f	later	\N	\N	\N
31	4	1798775204866000	1798775204866000	error:Busy	f	later	\N	\N	\N
32	4	1798775204867000	1798775204867000	error:Busy	f	later	\N	\N	\N
7	1	1798775204627000	1798877772904831	lost	f	it was running when it was exported	\N	\N	\N
\.
COPY retryd.edges (parent, child, any_end) FROM stdin;
14	20	f
18	21	t
2	22	f
\.
COPY retryd.ends (id, state, cause, at, attempts, culprit) FROM stdin;
1	succeeded	ok	1798775204597000	1	\N
2	failed	max_attempts	1798775204612000	2	\N
4	succeeded	ok	1798775204618000	1	\N
5	failed	stop_on	1798775204624000	1	\N
6	failed	not_retried	1798775204626000	1	\N
8	succeeded	ok	1798775204633000	1	\N
10	succeeded	ok	1798775204641000	1	\N
11	cancelled	cancelled	1798775204784000	102	\N
12	failed	max_attempts	1798775204790000	2	\N
15	expired	max_total_wait	1798775204796000	0	\N
22	failed	after	1798775204802000	0	2
23	expired	max_outage	1798775204834000	4	\N
24	expired	max_outage	1798775204834000	4	\N
25	expired	max_outage	1798775204834000	4	\N
26	expired	max_outage	1798775204834000	4	\N
27	expired	max_outage	1798775204834000	4	\N
\.
COPY retryd.failures (queue, target, cause, outcome, count, latest) FROM stdin;
default		max_attempts	exit:3	1	1798775204612000
default		stop_on	exit:1	1	1798775204624000
default		not_retried	spawn	1	1798775204626000
default		after		1	1798775204802000
held		max_total_wait		1	1798775204796000
outage	gone	max_outage	error:Busy	5	1798775204834000
work		max_attempts	error:Busy	1	1798775204790000
\.
COPY retryd.formats (part, format) FROM stdin;
jobs	1
cluster	1
\.
COPY retryd.grants (id, n, granted) FROM stdin;
14	1	{"mark":"ce5f896dc9b8b4d1c8964bbabf2f2fdf","started":1798775204793983,"started_at":"2027-01-01T03:46:44.794Z","lease":{"duration":2840184000,"until":4638959204793983,"timeout":4670516804793983}}
\.
COPY retryd.jobs (id, submitted, queue, name, target, owner, hook_of, nonce, spec) FROM stdin;
1	1798775204594000	default	forgotten	\N	\N	\N	\N	{"command":["echo","pushed out by later output"],"node":"old","name":"forgotten"}
2	1798775204599000	default	loud	\N	\N	\N	\N	{"command":["sh","-c","seq 300; seq 500 700 >&2; exit 3"],"node":"old","name":"loud","retry":{"sleep":0,"max_attempts":2},"on_failure":"alert"}
3	1798775204612000	held	hook	\N	\N	2	\N	{"task":"job 2 gave up","template":"alert","name":"hook","queue":"held"}
4	1798775204616000	default	binary	\N	\N	\N	\N	{"command":["cat"],"cwd":"/","env":{"KEY":"hush"},"stdin":{"base64":"/wAK"},"node":"old","name":"binary"}
5	1798775204619000	default	stopped	\N	\N	\N	\N	{"command":["false"],"node":"old","name":"stopped","retry":{"stop_on":"exit:1-9"}}
6	1798775204625000	default	missing	\N	\N	\N	\N	{"command":["/no/such/program",{"base64":"/w=="}],"node":"old","name":"missing"}
7	1798775204627000	default	running	\N	\N	\N	\N	{"command":["sh","-c","while [ -S \\"$RETRYD_SOCKET\\" ]; do sleep 1; done"],"node":"old","name":"running","timeout":2840184000}
8	1798775204630000	default	delivered	127.0.0.1:46311	\N	\N	66abcbcc6e368c6ae033be263f88d9c8	{"http":{"url":"http://127.0.0.1:46311/200?key=hush","headers":{"X-Key":"hush"},"body":"{\\"a\\":1}"},"name":"delivered"}
9	1798775204634000	default	unavailable	127.0.0.1:46311	\N	\N	734edbe40b2d52f0cfcb84b0191f6deb	{"http":{"url":"http://127.0.0.1:46311/503"},"name":"unavailable"}
10	1798775204639000	work	done	\N	\N	\N	\N	{"task":null,"name":"done","queue":"work","unique":"kept","unique_for":2840184000}
11	1798775204642000	work	long	\N	\N	\N	\N	{"task":1,"name":"long","queue":"work","policy":"eager"}
12	1798775204785000	work	revived	\N	\N	\N	\N	{"task":2,"name":"revived","queue":"work","retry":{"max_attempts":1}}
13	1798775204791000	former	former	\N	\N	\N	\N	{"task":3,"name":"former","queue":"former","on_failure":"alert"}
14	1798775204793000	work	leased	\N	\N	\N	\N	{"task":{"n":4},"name":"leased","queue":"work","timeout":2871741600,"order":"line"}
15	1798775204795000	held	late	\N	\N	\N	\N	{"task":5,"name":"late","queue":"held","retry":{"max_total_wait":0.001}}
16	1798775204797000	default	delayed	\N	\N	\N	\N	{"task":6,"name":"delayed","retry":{"max_total_wait":86400},"delay":2840184000}
17	1798775204798000	default	pinned	\N	\N	\N	\N	{"task":7,"name":"pinned","priority":-3,"at":"2120-01-01T00:00:00.000Z"}
18	1798775204799000	held	paused	\N	\N	\N	\N	{"task":"hello you","template":"greet","name":"paused","queue":"held","unique":"held"}
19	1798775204802000	work	next	\N	\N	\N	\N	{"task":8,"name":"next","queue":"work","order":"line"}
20	1798775204802000	held	child	\N	\N	\N	\N	{"task":9,"name":"child","queue":"held","after":14}
21	1798775204802000	default	heir	\N	\N	\N	\N	{"task":10,"name":"heir","unique":"u","unique_until":"started","after_any":[2,18]}
22	1798775204802000	default	orphan	\N	\N	\N	\N	{"task":11,"name":"orphan","after":2}
23	1798775204804000	outage	gone	gone	\N	\N	\N	{"task":0,"name":"gone","queue":"outage","target":"gone"}
24	1798775204804000	outage	gone	gone	\N	\N	\N	{"task":1,"name":"gone","queue":"outage","target":"gone"}
25	1798775204804000	outage	gone	gone	\N	\N	\N	{"task":2,"name":"gone","queue":"outage","target":"gone"}
26	1798775204804000	outage	gone	gone	\N	\N	\N	{"task":3,"name":"gone","queue":"outage","target":"gone"}
27	1798775204804000	outage	gone	gone	\N	\N	\N	{"task":4,"name":"gone","queue":"outage","target":"gone"}
28	1798775204839000	outage	down	down	\N	\N	\N	{"task":0,"name":"down","queue":"outage","target":"down"}
29	1798775204839000	outage	down	down	\N	\N	\N	{"task":1,"name":"down","queue":"outage","target":"down"}
30	1798775204839000	outage	down	down	\N	\N	\N	{"task":2,"name":"down","queue":"outage","target":"down"}
31	1798775204839000	outage	down	down	\N	\N	\N	{"task":3,"name":"down","queue":"outage","target":"down"}
32	1798775204839000	outage	down	down	\N	\N	\N	{"task":4,"name":"down","queue":"outage","target":"down"}
\.
COPY retryd.keys (key, id, until) FROM stdin;
fc14c927fc39404a01f96c0f39b6e3e3	10	4638959204640983
\.
COPY retryd.lead (node, epoch, until) FROM stdin;
1	1	2020-01-01 00:00:00+00
\.
COPY retryd.ledger (seq, node, entries) FROM stdin;
\.
COPY retryd.mail (recipient, seq, sender, route, n, key, body) FROM stdin;
\.
COPY retryd.memos (key, memo) FROM stdin;
queue held	{"queue":{"name":"held","paused":true,"last_start":null}}
schedule rare	{"schedule":{"name":"rare","mark":{"when":"every 90y (UTC)","seen":"2027-01-01T03:46:44.589Z","last_job":null,"skipped":0}}}
target down	{"target":{"name":"down","outage":{"since":1798775204867909,"interval":1,"next_probe":1798775205867909,"error":"error:Busy"},"last_start":null}}
target gone	{"target":{"name":"gone","outage":{"since":1798775204833737,"interval":1,"next_probe":1798775205833737,"error":"error:Busy"},"last_start":null}}
\.
COPY retryd.meta (key, value) FROM stdin;
clock	{"boot":"an earlier boot","offset":1798871942699994}
anchor	17
definitions	{"policy":{"default":{"sleep":2840184000,"max_attempts":9},"eager":{"sleep":0,"max_attempts":500},"former":{"sleep":2840184000,"max_attempts":7}},"queue":{"default":{},"former":{"policy":"former"},"held":{},"outage":{"policy":"eager"},"work":{}},"template":{"alert":{"name":"hook","queue":"held","task":"job {id} gave up"},"greet":{"params":{"who":"[a-z]+"},"queue":"held","task":"hello {who}"}}}
last_id	33
\.
COPY retryd.nodes (id, name, folder, epoch, until, config, is_forgotten) FROM stdin;
1	old	dd35f9415abc602d9c98d9d8d5dbb50d	1	2020-01-01 00:00:00+00	532167dcd2ba307305f7f45383707e48	f
\.
COPY retryd.outputs (id, n, rank, at, bytes, inline) FROM stdin;
2	1	1	1798775204606000	264	\N
2	2	1	1798775204612000	264	\N
4	1	0	1798775204618000	67	\N
8	1	0	1798775204633000	107	\\x485454502f312e3120323030204f4b0a636f6e74656e742d6c656e6774683a20380a0a612072c3a9706c79
9	1	1	1798775204636000	124	\\x485454502f312e3120353033205365727669636520556e617661696c61626c650a636f6e74656e742d6c656e6774683a20380a0a612072c3a9706c79
\.
COPY retryd.streams (id, n, stream, at, data) FROM stdin;
2	1	stdout	0	\\x310a320a330a340a350a360a370a380a390a31300a31310a31320a31330a31340a31350a31360a31370a31380a31390a3230
2	1	stdout	1042	\\x380a3238390a3239300a3239310a3239320a3239330a3239340a3239350a3239360a3239370a3239380a3239390a3330300a
2	1	stderr	0	\\x3530300a3530310a3530320a3530330a3530340a3530350a3530360a3530370a3530380a3530390a3531300a3531310a3531
2	1	stderr	754	\\x380a3638390a3639300a3639310a3639320a3639330a3639340a3639350a3639360a3639370a3639380a3639390a3730300a
2	2	stdout	0	\\x310a320a330a340a350a360a370a380a390a31300a31310a31320a31330a31340a31350a31360a31370a31380a31390a3230
2	2	stdout	1042	\\x380a3238390a3239300a3239310a3239320a3239330a3239340a3239350a3239360a3239370a3239380a3239390a3330300a
2	2	stderr	0	\\x3530300a3530310a3530320a3530330a3530340a3530350a3530360a3530370a3530380a3530390a3531300a3531310a3531
2	2	stderr	754	\\x380a3638390a3639300a3639310a3639320a3639330a3639340a3639350a3639360a3639370a3639380a3639390a3730300a
4	1	stdout	0	\\xff000a
\.
COPY retryd.tallies (queue, what, count) FROM stdin;
default	succeeded	3
work	succeeded	1
default	failed	4
work	failed	1
held	expired	1
outage	expired	5
work	cancelled	1
	output	826
\.
COPY retryd.timers (id, profile, priority, born, next_event, horizon, previous, attempts, spent, at, links) FROM stdin;
3	{"kind":"task","queue":"held","hook":"never"}	0	1798775204611983	1798775204611983	\N	0	0	0	\N	\N
9	{"kind":"http","target":"127.0.0.1:46311"}	0	1798775204633983	4638959204635983	\N	2840184064000000	1	1	\N	\N
13	{"kind":"task","queue":"former","hook":{"template":"alert"}}	0	1798775204790983	4638959204792983	\N	2840184064000000	1	1	\N	\N
14	{"kind":"task","queue":"work","timeout":2871741600}	0	1798775204792983	1798775204792983	\N	0	1	0	\N	{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}
16	{"kind":"task","retry":{"max_total_wait":86400}}	0	4638959204796983	4638959204796983	4639045604796983	0	0	0	\N	\N
17	{"kind":"task"}	-3	4733510399999983	4733510399999983	\N	0	0	0	4733510400000000	\N
18	{"kind":"task","queue":"held"}	0	1798775204798983	1798775204798983	\N	0	0	0	\N	{"unique":"656fbea6c1c990d4f7cdcfe9bf6e4111"}
19	{"kind":"task","queue":"work"}	0	9223372036854775807	1798775204801983	\N	0	0	0	\N	{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}
20	{"kind":"task","queue":"held"}	0	9223372036854775807	1798775204801983	\N	0	0	0	\N	\N
21	{"kind":"task"}	0	9223372036854775807	1798775204801983	\N	0	0	0	\N	{"unique":"b8c7f527b430a1a7a4145538b4e8b932","unique_until":"started"}
28	{"kind":"task","queue":"outage","target":"down"}	0	1798775204838983	1798775204862983	\N	0	4	4	\N	\N
29	{"kind":"task","queue":"outage","target":"down"}	0	1798775204838983	1798775204863983	\N	0	4	4	\N	\N
30	{"kind":"task","queue":"outage","target":"down"}	0	1798775204838983	1798775204864983	\N	0	4	4	\N	\N
31	{"kind":"task","queue":"outage","target":"down"}	0	1798775204838983	1798775204865983	\N	0	4	4	\N	\N
32	{"kind":"task","queue":"outage","target":"down"}	0	1798775204838983	1798775204866983	\N	0	4	4	\N	\N
7	{"kind":"command","timeout":2840184000,"node":"old"}	0	1798775204626983	4639061772904814	\N	2840184064000000	1	1	\N	\N
\.
COPY retryd.tokens (seq, until, token) FROM stdin;
1	1798775804798983	{"key":"2b1a32de4b16fd6ac424953e9f590e92","jobs":"55de9fa36dde3f12ef174d43c20e1ecc","ids":[[18,1]]}
\.
SELECT pg_catalog.setval('retryd.mail_seq_seq', 1, false);
SELECT pg_catalog.setval('retryd.nodes_id_seq', 1, true);
ALTER TABLE ONLY retryd.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (id, n);
ALTER TABLE ONLY retryd.edges
    ADD CONSTRAINT edges_pkey PRIMARY KEY (parent, child);
ALTER TABLE ONLY retryd.ends
    ADD CONSTRAINT ends_pkey PRIMARY KEY (id);
ALTER TABLE ONLY retryd.failures
    ADD CONSTRAINT failures_pkey PRIMARY KEY (queue, target, cause, outcome);
ALTER TABLE ONLY retryd.formats
    ADD CONSTRAINT formats_pkey PRIMARY KEY (part);
ALTER TABLE ONLY retryd.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY retryd.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY retryd.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (key);
ALTER TABLE ONLY retryd.ledger
    ADD CONSTRAINT ledger_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY retryd.mail
    ADD CONSTRAINT mail_pkey PRIMARY KEY (recipient, seq);
ALTER TABLE ONLY retryd.memos
    ADD CONSTRAINT memos_pkey PRIMARY KEY (key);
ALTER TABLE ONLY retryd.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (key);
ALTER TABLE ONLY retryd.nodes
    ADD CONSTRAINT nodes_name_key UNIQUE (name);
ALTER TABLE ONLY retryd.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY retryd.outputs
    ADD CONSTRAINT outputs_pkey PRIMARY KEY (id, n);
ALTER TABLE ONLY retryd.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (id, n, stream, at);
ALTER TABLE ONLY retryd.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (queue, what);
ALTER TABLE ONLY retryd.timers
    ADD CONSTRAINT timers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY retryd.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (seq);
CREATE INDEX edges_by_child ON retryd.edges USING btree (child);
CREATE INDEX ends_by_age ON retryd.ends USING btree (state, at);
CREATE INDEX ends_given_up ON retryd.ends USING btree (id) WHERE (state = ANY (ARRAY['failed'::text, 'expired'::text]));
CREATE INDEX keys_by_age ON retryd.keys USING btree (until);
CREATE INDEX outputs_by_worth ON retryd.outputs USING btree (rank, at);
