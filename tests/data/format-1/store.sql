BEGIN;
PRAGMA application_id = 1920235876;
PRAGMA user_version = 1;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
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
CREATE TABLE grants (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, granted TEXT NOT NULL);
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
CREATE TABLE tallies (queue TEXT NOT NULL, what TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (queue, what)) WITHOUT ROWID;
CREATE TABLE failures (
    queue TEXT NOT NULL,
    target TEXT NOT NULL,
    cause TEXT NOT NULL,
    outcome TEXT NOT NULL,
    count INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    PRIMARY KEY (queue, target, cause, outcome)
) WITHOUT ROWID;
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
CREATE TABLE edges (parent INTEGER NOT NULL, child INTEGER NOT NULL, any_end BOOLEAN NOT NULL, PRIMARY KEY (parent, child)) WITHOUT ROWID;
CREATE INDEX edges_by_child ON edges (child);
CREATE TABLE keys (key TEXT PRIMARY KEY, id INTEGER NOT NULL, until INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX keys_by_age ON keys (until);
CREATE TABLE tokens (seq INTEGER PRIMARY KEY, until INTEGER NOT NULL, token TEXT NOT NULL);
CREATE TABLE memos (key TEXT PRIMARY KEY, memo TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO meta VALUES ('anchor', '1798769721384614');
INSERT INTO meta VALUES ('clock', '{"boot":"an earlier boot","offset":0}');
INSERT INTO meta VALUES ('definitions', '{"policy":{"default":{"sleep":2840184000,"max_attempts":9},"eager":{"sleep":0,"max_attempts":500},"former":{"sleep":2840184000,"max_attempts":7}},"queue":{"default":{},"former":{"policy":"former"},"held":{},"outage":{"policy":"eager"},"work":{}},"template":{"alert":{"name":"hook","queue":"held","task":"job {id} gave up"},"greet":{"params":{"who":"[a-z]+"},"queue":"held","task":"hello {who}"}}}');
INSERT INTO meta VALUES ('last_id', '33');
INSERT INTO jobs VALUES (1, 1798775204594445, 'default', 'forgotten', NULL, NULL, NULL, NULL, '{"command":["echo","pushed out by later output"],"name":"forgotten"}');
INSERT INTO jobs VALUES (2, 1798775204599626, 'default', 'loud', NULL, NULL, NULL, NULL, '{"command":["sh","-c","seq 300; seq 500 700 >&2; exit 3"],"name":"loud","retry":{"sleep":0,"max_attempts":2},"on_failure":"alert"}');
INSERT INTO jobs VALUES (3, 1798775204612538, 'held', 'hook', NULL, NULL, 2, NULL, '{"task":"job 2 gave up","template":"alert","name":"hook","queue":"held"}');
INSERT INTO jobs VALUES (4, 1798775204616197, 'default', 'binary', NULL, NULL, NULL, NULL, '{"command":["cat"],"cwd":"/","env":{"KEY":"hush"},"stdin":{"base64":"/wAK"},"name":"binary"}');
INSERT INTO jobs VALUES (5, 1798775204619872, 'default', 'stopped', NULL, NULL, NULL, NULL, '{"command":["false"],"name":"stopped","retry":{"stop_on":"exit:1-9"}}');
INSERT INTO jobs VALUES (6, 1798775204625424, 'default', 'missing', NULL, NULL, NULL, NULL, '{"command":["/no/such/program",{"base64":"/w=="}],"name":"missing"}');
INSERT INTO jobs VALUES (7, 1798775204627891, 'default', 'running', NULL, NULL, NULL, NULL, '{"command":["sh","-c","while [ -S \"$RETRYD_SOCKET\" ]; do sleep 1; done"],"name":"running","timeout":2840184000}');
INSERT INTO jobs VALUES (8, 1798775204630464, 'default', 'delivered', '127.0.0.1:46311', NULL, NULL, '66abcbcc6e368c6ae033be263f88d9c8', '{"http":{"url":"http://127.0.0.1:46311/200?key=hush","headers":{"X-Key":"hush"},"body":"{\"a\":1}"},"name":"delivered"}');
INSERT INTO jobs VALUES (9, 1798775204634756, 'default', 'unavailable', '127.0.0.1:46311', NULL, NULL, '734edbe40b2d52f0cfcb84b0191f6deb', '{"http":{"url":"http://127.0.0.1:46311/503"},"name":"unavailable"}');
INSERT INTO jobs VALUES (10, 1798775204639360, 'work', 'done', NULL, NULL, NULL, NULL, '{"task":null,"name":"done","queue":"work","unique":"kept","unique_for":2840184000}');
INSERT INTO jobs VALUES (11, 1798775204642253, 'work', 'long', NULL, NULL, NULL, NULL, '{"task":1,"name":"long","queue":"work","policy":"eager"}');
INSERT INTO jobs VALUES (12, 1798775204785728, 'work', 'revived', NULL, NULL, NULL, NULL, '{"task":2,"name":"revived","queue":"work","retry":{"max_attempts":1}}');
INSERT INTO jobs VALUES (13, 1798775204791469, 'former', 'former', NULL, NULL, NULL, NULL, '{"task":3,"name":"former","queue":"former","on_failure":"alert"}');
INSERT INTO jobs VALUES (14, 1798775204793821, 'work', 'leased', NULL, NULL, NULL, NULL, '{"task":{"n":4},"name":"leased","queue":"work","timeout":2871741600,"order":"line"}');
INSERT INTO jobs VALUES (15, 1798775204795323, 'held', 'late', NULL, NULL, NULL, NULL, '{"task":5,"name":"late","queue":"held","retry":{"max_total_wait":0.001}}');
INSERT INTO jobs VALUES (16, 1798775204797536, 'default', 'delayed', NULL, NULL, NULL, NULL, '{"task":6,"name":"delayed","retry":{"max_total_wait":86400},"delay":2840184000}');
INSERT INTO jobs VALUES (17, 1798775204798407, 'default', 'pinned', NULL, NULL, NULL, NULL, '{"task":7,"name":"pinned","priority":-3,"at":"2120-01-01T00:00:00.000Z"}');
INSERT INTO jobs VALUES (18, 1798775204799206, 'held', 'paused', NULL, NULL, NULL, NULL, '{"task":"hello you","template":"greet","name":"paused","queue":"held","unique":"held"}');
INSERT INTO jobs VALUES (19, 1798775204802849, 'work', 'next', NULL, NULL, NULL, NULL, '{"task":8,"name":"next","queue":"work","order":"line"}');
INSERT INTO jobs VALUES (20, 1798775204802849, 'held', 'child', NULL, NULL, NULL, NULL, '{"task":9,"name":"child","queue":"held","after":14}');
INSERT INTO jobs VALUES (21, 1798775204802849, 'default', 'heir', NULL, NULL, NULL, NULL, '{"task":10,"name":"heir","unique":"u","unique_until":"started","after_any":[2,18]}');
INSERT INTO jobs VALUES (22, 1798775204802849, 'default', 'orphan', NULL, NULL, NULL, NULL, '{"task":11,"name":"orphan","after":2}');
INSERT INTO jobs VALUES (23, 1798775204804193, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":0,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (24, 1798775204804193, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":1,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (25, 1798775204804193, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":2,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (26, 1798775204804193, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":3,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (27, 1798775204804193, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":4,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (28, 1798775204839764, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":0,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (29, 1798775204839764, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":1,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (30, 1798775204839764, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":2,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (31, 1798775204839764, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":3,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (32, 1798775204839764, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":4,"name":"down","queue":"outage","target":"down"}');
INSERT INTO timers VALUES (3, '{"kind":"task","queue":"held","hook":"never"}', 0, 5483227924, 5483227924, NULL, 0, 0, 0, NULL, NULL);
INSERT INTO timers VALUES (7, '{"kind":"command","timeout":2840184000}', 0, 5483243277, 5483243277, NULL, 0, 0, 0, NULL, NULL);
INSERT INTO timers VALUES (9, '{"kind":"http","target":"127.0.0.1:46311"}', 0, 5483250142, 2840189483251440, NULL, 2840184064000000, 1, 1, NULL, NULL);
INSERT INTO timers VALUES (13, '{"kind":"task","queue":"former","hook":{"template":"alert"}}', 0, 5483406855, 2840189483408450, NULL, 2840184064000000, 1, 1, NULL, NULL);
INSERT INTO timers VALUES (14, '{"kind":"task","queue":"work","timeout":2871741600}', 0, 5483409207, 5483409207, NULL, 0, 0, 0, NULL, '{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}');
INSERT INTO timers VALUES (16, '{"kind":"task","retry":{"max_total_wait":86400}}', 0, 2840189483412922, 2840189483412922, 2840275883412922, 0, 0, 0, NULL, NULL);
INSERT INTO timers VALUES (17, '{"kind":"task"}', -3, 2934740678615386, 2934740678615386, NULL, 0, 0, 0, 4733510400000000, NULL);
INSERT INTO timers VALUES (18, '{"kind":"task","queue":"held"}', 0, 5483414592, 5483414592, NULL, 0, 0, 0, NULL, '{"unique":"656fbea6c1c990d4f7cdcfe9bf6e4111"}');
INSERT INTO timers VALUES (19, '{"kind":"task","queue":"work"}', 0, 9223372036854775807, 5483418235, NULL, 0, 0, 0, NULL, '{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}');
INSERT INTO timers VALUES (20, '{"kind":"task","queue":"held"}', 0, 9223372036854775807, 5483418235, NULL, 0, 0, 0, NULL, NULL);
INSERT INTO timers VALUES (21, '{"kind":"task"}', 0, 9223372036854775807, 5483418235, NULL, 0, 0, 0, NULL, '{"unique":"b8c7f527b430a1a7a4145538b4e8b932","unique_until":"started"}');
INSERT INTO timers VALUES (28, '{"kind":"task","queue":"outage","target":"down"}', 0, 5483455150, 5483478741, NULL, 0, 4, 4, NULL, NULL);
INSERT INTO timers VALUES (29, '{"kind":"task","queue":"outage","target":"down"}', 0, 5483455150, 5483479896, NULL, 0, 4, 4, NULL, NULL);
INSERT INTO timers VALUES (30, '{"kind":"task","queue":"outage","target":"down"}', 0, 5483455150, 5483481053, NULL, 0, 4, 4, NULL, NULL);
INSERT INTO timers VALUES (31, '{"kind":"task","queue":"outage","target":"down"}', 0, 5483455150, 5483482222, NULL, 0, 4, 4, NULL, NULL);
INSERT INTO timers VALUES (32, '{"kind":"task","queue":"outage","target":"down"}', 0, 5483455150, 5483483312, NULL, 0, 4, 4, NULL, NULL);
INSERT INTO grants VALUES (7, 1, '{"mark":"8167ae777d0c436d613384d720a3cc8a","started":5483243342,"started_at":"2027-01-01T03:46:44.627Z"}');
INSERT INTO grants VALUES (14, 1, '{"mark":"ce5f896dc9b8b4d1c8964bbabf2f2fdf","started":5483409970,"started_at":"2027-01-01T03:46:44.794Z","lease":{"duration":2840184000,"until":2840189483409970,"timeout":2871747083409970}}');
INSERT INTO attempts VALUES (1, 1, 1798775204594639, 1798775204597856, 'ok', 1, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (2, 1, 1798775204599895, 1798775204606675, 'exit:3', 1, '700', NULL, NULL, NULL);
INSERT INTO attempts VALUES (2, 2, 1798775204606865, 1798775204612538, 'exit:3', 1, '700', NULL, NULL, NULL);
INSERT INTO attempts VALUES (4, 1, 1798775204616294, 1798775204618372, 'ok', 1, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (5, 1, 1798775204619993, 1798775204624130, 'exit:1', 0, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (6, 1, 1798775204625490, 1798775204626603, 'spawn', 0, 'cannot run /no/such/program: No such file or directory', NULL, NULL, NULL);
INSERT INTO attempts VALUES (8, 1, 1798775204630641, 1798775204633466, 'ok', 1, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (9, 1, 1798775204634866, 1798775204636054, 'http:503', 1, 'Service Unavailable', NULL, NULL, NULL);
INSERT INTO attempts VALUES (10, 1, 1798775204640282, 1798775204641121, 'ok', 0, NULL, NULL, NULL, '{"rows":[1,null]}');
INSERT INTO attempts VALUES (11, 1, 1798775204642973, 1798775204643675, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 2, 1798775204644424, 1798775204645176, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 3, 1798775204645827, 1798775204646538, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 4, 1798775204647216, 1798775204647865, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 5, 1798775204648567, 1798775204649281, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 6, 1798775204649946, 1798775204650618, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 7, 1798775204651222, 1798775204651864, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 8, 1798775204652493, 1798775204653178, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 9, 1798775204653808, 1798775204654458, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 10, 1798775204655063, 1798775204655650, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 13, 1798775204658954, 1798775204659578, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 14, 1798775204660211, 1798775204662442, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 15, 1798775204663137, 1798775204663800, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 16, 1798775204664422, 1798775204665133, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 17, 1798775204665764, 1798775204666464, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 18, 1798775204667093, 1798775204667702, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 19, 1798775204668361, 1798775204669276, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 20, 1798775204670040, 1798775204670764, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 21, 1798775204671531, 1798775204672227, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 22, 1798775204672903, 1798775204673552, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 23, 1798775204674177, 1798775204674825, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 24, 1798775204675432, 1798775204676051, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 25, 1798775204676818, 1798775204677556, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 26, 1798775204678287, 1798775204678997, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 27, 1798775204679686, 1798775204680365, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 28, 1798775204681005, 1798775204681719, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 29, 1798775204682398, 1798775204683130, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 30, 1798775204683865, 1798775204684593, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 31, 1798775204685336, 1798775204686024, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 32, 1798775204686809, 1798775204687493, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 33, 1798775204688167, 1798775204688904, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 34, 1798775204689531, 1798775204690195, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 35, 1798775204690838, 1798775204691487, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 36, 1798775204692101, 1798775204692751, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 37, 1798775204693428, 1798775204694119, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 38, 1798775204694794, 1798775204695421, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 39, 1798775204696048, 1798775204696791, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 40, 1798775204697437, 1798775204698122, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 41, 1798775204698814, 1798775204699624, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 42, 1798775204700314, 1798775204701018, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 43, 1798775204701631, 1798775204702280, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 44, 1798775204702956, 1798775204703582, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 45, 1798775204704223, 1798775204704868, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 46, 1798775204705498, 1798775204706170, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 47, 1798775204706871, 1798775204707537, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 48, 1798775204708221, 1798775204708900, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 49, 1798775204709554, 1798775204710196, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 50, 1798775204710860, 1798775204711516, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 51, 1798775204712124, 1798775204712750, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 52, 1798775204713369, 1798775204713994, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 53, 1798775204714599, 1798775204715239, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 54, 1798775204715876, 1798775204716653, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 55, 1798775204717320, 1798775204717955, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 56, 1798775204718609, 1798775204719217, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 57, 1798775204719854, 1798775204720472, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 58, 1798775204721125, 1798775204721737, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 59, 1798775204722371, 1798775204723006, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 60, 1798775204723618, 1798775204724399, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 61, 1798775204725395, 1798775204726113, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 62, 1798775204726887, 1798775204727575, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 63, 1798775204728315, 1798775204729003, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 64, 1798775204729683, 1798775204730342, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 65, 1798775204730999, 1798775204731678, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 66, 1798775204732332, 1798775204732996, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 67, 1798775204733649, 1798775204734344, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 68, 1798775204734979, 1798775204735620, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 69, 1798775204736268, 1798775204736970, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 70, 1798775204737592, 1798775204738262, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 71, 1798775204738906, 1798775204739564, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 72, 1798775204740211, 1798775204740877, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 73, 1798775204741539, 1798775204742200, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 74, 1798775204742837, 1798775204743497, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 75, 1798775204744161, 1798775204744832, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 76, 1798775204745465, 1798775204746104, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 77, 1798775204746837, 1798775204747479, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 78, 1798775204748150, 1798775204748889, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 79, 1798775204749574, 1798775204750266, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 80, 1798775204750981, 1798775204751677, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 81, 1798775204752355, 1798775204753094, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 82, 1798775204753767, 1798775204754431, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 83, 1798775204755103, 1798775204755775, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 84, 1798775204756565, 1798775204757330, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 85, 1798775204758082, 1798775204758788, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 86, 1798775204759510, 1798775204760230, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 87, 1798775204760942, 1798775204761668, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 88, 1798775204762396, 1798775204763106, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 89, 1798775204763818, 1798775204764531, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 90, 1798775204765285, 1798775204766000, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 91, 1798775204766763, 1798775204767505, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 92, 1798775204768270, 1798775204769038, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 93, 1798775204769766, 1798775204770511, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 94, 1798775204771255, 1798775204771977, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 95, 1798775204772736, 1798775204773447, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 96, 1798775204774129, 1798775204774935, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 97, 1798775204775632, 1798775204776409, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 98, 1798775204777177, 1798775204777885, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 99, 1798775204778658, 1798775204779365, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 100, 1798775204780071, 1798775204780811, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 101, 1798775204781545, 1798775204782261, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 102, 1798775204783073, 1798775204783775, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (12, 1, 1798775204786626, 1798775204787343, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (12, 2, 1798775204789837, 1798775204790560, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (13, 1, 1798775204792349, 1798775204793064, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 1, 1798775204805090, 1798775204805850, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 2, 1798775204812505, 1798775204813274, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 3, 1798775204819827, 1798775204820530, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 4, 1798775204827101, 1798775204827821, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 1, 1798775204806711, 1798775204807456, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 2, 1798775204813976, 1798775204814691, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 3, 1798775204821238, 1798775204821956, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 4, 1798775204828575, 1798775204829370, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 1, 1798775204808199, 1798775204808961, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 2, 1798775204815411, 1798775204816168, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 3, 1798775204822674, 1798775204823415, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 4, 1798775204830091, 1798775204830768, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 1, 1798775204809686, 1798775204810397, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 2, 1798775204816932, 1798775204817639, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 3, 1798775204824157, 1798775204824948, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 4, 1798775204831496, 1798775204832238, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 1, 1798775204811089, 1798775204811810, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 2, 1798775204818411, 1798775204819118, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 3, 1798775204825638, 1798775204826347, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 4, 1798775204833004, 1798775204833754, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 1, 1798775204840749, 1798775204841524, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 2, 1798775204848347, 1798775204849096, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 3, 1798775204855743, 1798775204856526, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 4, 1798775204862776, 1798775204863355, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 1, 1798775204842268, 1798775204843011, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 2, 1798775204849861, 1798775204850600, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 3, 1798775204857284, 1798775204858013, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 4, 1798775204863935, 1798775204864510, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 1, 1798775204843733, 1798775204844493, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 2, 1798775204851342, 1798775204852074, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 3, 1798775204858786, 1798775204859641, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 4, 1798775204865106, 1798775204865667, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 1, 1798775204845271, 1798775204846016, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 2, 1798775204852844, 1798775204853579, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 3, 1798775204860320, 1798775204860977, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 4, 1798775204866200, 1798775204866836, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 1, 1798775204846800, 1798775204847538, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 2, 1798775204854296, 1798775204855025, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 3, 1798775204861568, 1798775204862177, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 4, 1798775204867356, 1798775204867926, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO ends VALUES (1, 'succeeded', 'ok', 1798775204597856, 1, NULL);
INSERT INTO ends VALUES (2, 'failed', 'max_attempts', 1798775204612538, 2, NULL);
INSERT INTO ends VALUES (4, 'succeeded', 'ok', 1798775204618372, 1, NULL);
INSERT INTO ends VALUES (5, 'failed', 'stop_on', 1798775204624130, 1, NULL);
INSERT INTO ends VALUES (6, 'failed', 'not_retried', 1798775204626603, 1, NULL);
INSERT INTO ends VALUES (8, 'succeeded', 'ok', 1798775204633466, 1, NULL);
INSERT INTO ends VALUES (10, 'succeeded', 'ok', 1798775204641121, 1, NULL);
INSERT INTO ends VALUES (11, 'cancelled', 'cancelled', 1798775204784781, 102, NULL);
INSERT INTO ends VALUES (12, 'failed', 'max_attempts', 1798775204790560, 2, NULL);
INSERT INTO ends VALUES (15, 'expired', 'max_total_wait', 1798775204796413, 0, NULL);
INSERT INTO ends VALUES (22, 'failed', 'after', 1798775204802849, 0, 2);
INSERT INTO ends VALUES (23, 'expired', 'max_outage', 1798775204834799, 4, NULL);
INSERT INTO ends VALUES (24, 'expired', 'max_outage', 1798775204834799, 4, NULL);
INSERT INTO ends VALUES (25, 'expired', 'max_outage', 1798775204834799, 4, NULL);
INSERT INTO ends VALUES (26, 'expired', 'max_outage', 1798775204834799, 4, NULL);
INSERT INTO ends VALUES (27, 'expired', 'max_outage', 1798775204834799, 4, NULL);
INSERT INTO tallies VALUES ('', 'output', 20711);
INSERT INTO tallies VALUES ('default', 'failed', 4);
INSERT INTO tallies VALUES ('default', 'succeeded', 3);
INSERT INTO tallies VALUES ('held', 'cancelled', 0);
INSERT INTO tallies VALUES ('held', 'expired', 1);
INSERT INTO tallies VALUES ('outage', 'expired', 5);
INSERT INTO tallies VALUES ('work', 'cancelled', 1);
INSERT INTO tallies VALUES ('work', 'failed', 1);
INSERT INTO tallies VALUES ('work', 'succeeded', 1);
INSERT INTO failures VALUES ('default', '', 'after', '', 1, 1798775204802849);
INSERT INTO failures VALUES ('default', '', 'max_attempts', 'exit:3', 1, 1798775204612538);
INSERT INTO failures VALUES ('default', '', 'not_retried', 'spawn', 1, 1798775204626603);
INSERT INTO failures VALUES ('default', '', 'stop_on', 'exit:1', 1, 1798775204624130);
INSERT INTO failures VALUES ('held', '', 'max_total_wait', '', 1, 1798775204796413);
INSERT INTO failures VALUES ('outage', 'gone', 'max_outage', 'error:Busy', 5, 1798775204834799);
INSERT INTO failures VALUES ('work', '', 'max_attempts', 'error:Busy', 1, 1798775204790560);
INSERT INTO outputs VALUES (2, 1, 1, 1798775204606675, 8192, NULL);
INSERT INTO outputs VALUES (2, 2, 1, 1798775204612538, 8192, NULL);
INSERT INTO outputs VALUES (4, 1, 0, 1798775204618372, 4096, NULL);
INSERT INTO outputs VALUES (8, 1, 0, 1798775204633466, 107, X'485454502F312E3120323030204F4B0A636F6E74656E742D6C656E6774683A20380A0A612072C3A9706C79');
INSERT INTO outputs VALUES (9, 1, 1, 1798775204636054, 124, X'485454502F312E3120353033205365727669636520556E617661696C61626C650A636F6E74656E742D6C656E6774683A20380A0A612072C3A9706C79');
INSERT INTO edges VALUES (2, 22, 0);
INSERT INTO edges VALUES (14, 20, 0);
INSERT INTO edges VALUES (18, 21, 1);
INSERT INTO keys VALUES ('fc14c927fc39404a01f96c0f39b6e3e3', 10, 2840189483256507);
INSERT INTO tokens VALUES (1, 6083414592, '{"key":"2b1a32de4b16fd6ac424953e9f590e92","jobs":"55de9fa36dde3f12ef174d43c20e1ecc","ids":[[18,1]]}');
INSERT INTO memos VALUES ('queue held', '{"queue":{"name":"held","paused":true,"last_start":null}}');
INSERT INTO memos VALUES ('schedule rare', '{"schedule":{"name":"rare","mark":{"when":"every 90y (UTC)","seen":"2027-01-01T03:46:44.589Z","last_job":null,"skipped":0}}}');
INSERT INTO memos VALUES ('target down', '{"target":{"name":"down","outage":{"since":5483483312,"interval":1,"next_probe":5484483312,"error":"error:Busy"},"last_start":null}}');
INSERT INTO memos VALUES ('target gone', '{"target":{"name":"gone","outage":{"since":5483449140,"interval":1,"next_probe":5484449140,"error":"error:Busy"},"last_start":null}}');
COMMIT;
