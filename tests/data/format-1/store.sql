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
    links TEXT,
    granted TEXT
);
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
INSERT INTO meta VALUES ('anchor', '1798757396862061');
INSERT INTO meta VALUES ('clock', '{"boot":"an earlier boot","offset":0}');
INSERT INTO meta VALUES ('definitions', '{"policy":{"default":{"sleep":2840184000,"max_attempts":9},"eager":{"sleep":0,"max_attempts":500},"former":{"sleep":2840184000,"max_attempts":7}},"queue":{"default":{},"former":{"policy":"former"},"held":{},"outage":{"policy":"eager"},"work":{}},"template":{"alert":{"name":"hook","queue":"held","task":"job {id} gave up"},"greet":{"params":{"who":"[a-z]+"},"queue":"held","task":"hello {who}"}}}');
INSERT INTO meta VALUES ('last_id', '33');
INSERT INTO jobs VALUES (1, 1798763483401902, 'default', 'forgotten', NULL, NULL, NULL, NULL, '{"command":["echo","pushed out by later output"],"name":"forgotten"}');
INSERT INTO jobs VALUES (2, 1798763483406155, 'default', 'loud', NULL, NULL, NULL, NULL, '{"command":["sh","-c","seq 300; seq 500 700 >&2; exit 3"],"name":"loud","retry":{"sleep":0,"max_attempts":2},"on_failure":"alert"}');
INSERT INTO jobs VALUES (3, 1798763483418941, 'held', 'hook', NULL, NULL, 2, NULL, '{"task":"job 2 gave up","template":"alert","name":"hook","queue":"held"}');
INSERT INTO jobs VALUES (4, 1798763483421737, 'default', 'binary', NULL, NULL, NULL, NULL, '{"command":["cat"],"cwd":"/","env":{"KEY":"hush"},"stdin":{"base64":"/wAK"},"name":"binary"}');
INSERT INTO jobs VALUES (5, 1798763483426546, 'default', 'stopped', NULL, NULL, NULL, NULL, '{"command":["false"],"name":"stopped","retry":{"stop_on":"exit:1-9"}}');
INSERT INTO jobs VALUES (6, 1798763483431960, 'default', 'missing', NULL, NULL, NULL, NULL, '{"command":["/no/such/program",{"base64":"/w=="}],"name":"missing"}');
INSERT INTO jobs VALUES (7, 1798763483434577, 'default', 'running', NULL, NULL, NULL, NULL, '{"command":["sh","-c","while [ -S \"$RETRYD_SOCKET\" ]; do sleep 1; done"],"name":"running","timeout":2840184000}');
INSERT INTO jobs VALUES (8, 1798763483437372, 'default', 'delivered', '127.0.0.1:56433', NULL, NULL, '4622a9cef845eead87730e2c7db9f93c', '{"http":{"url":"http://127.0.0.1:56433/200?key=hush","headers":{"X-Key":"hush"},"body":"{\"a\":1}"},"name":"delivered"}');
INSERT INTO jobs VALUES (9, 1798763483441639, 'default', 'unavailable', '127.0.0.1:56433', NULL, NULL, 'b531692bba7a6244610170c1fc3b1a16', '{"http":{"url":"http://127.0.0.1:56433/503"},"name":"unavailable"}');
INSERT INTO jobs VALUES (10, 1798763483446462, 'work', 'done', NULL, NULL, NULL, NULL, '{"task":null,"name":"done","queue":"work","unique":"kept","unique_for":2840184000}');
INSERT INTO jobs VALUES (11, 1798763483450026, 'work', 'long', NULL, NULL, NULL, NULL, '{"task":1,"name":"long","queue":"work","policy":"eager"}');
INSERT INTO jobs VALUES (12, 1798763483607141, 'work', 'revived', NULL, NULL, NULL, NULL, '{"task":2,"name":"revived","queue":"work","retry":{"max_attempts":1}}');
INSERT INTO jobs VALUES (13, 1798763483612901, 'former', 'former', NULL, NULL, NULL, NULL, '{"task":3,"name":"former","queue":"former","on_failure":"alert"}');
INSERT INTO jobs VALUES (14, 1798763483615385, 'work', 'leased', NULL, NULL, NULL, NULL, '{"task":{"n":4},"name":"leased","queue":"work","timeout":2871741600,"order":"line"}');
INSERT INTO jobs VALUES (15, 1798763483616941, 'held', 'late', NULL, NULL, NULL, NULL, '{"task":5,"name":"late","queue":"held","retry":{"max_total_wait":0.001}}');
INSERT INTO jobs VALUES (16, 1798763483619189, 'default', 'delayed', NULL, NULL, NULL, NULL, '{"task":6,"name":"delayed","retry":{"max_total_wait":86400},"delay":2840184000}');
INSERT INTO jobs VALUES (17, 1798763483620043, 'default', 'pinned', NULL, NULL, NULL, NULL, '{"task":7,"name":"pinned","priority":-3,"at":"2120-01-01T00:00:00.000Z"}');
INSERT INTO jobs VALUES (18, 1798763483620961, 'held', 'paused', NULL, NULL, NULL, NULL, '{"task":"hello you","template":"greet","name":"paused","queue":"held","unique":"held"}');
INSERT INTO jobs VALUES (19, 1798763483624600, 'work', 'next', NULL, NULL, NULL, NULL, '{"task":8,"name":"next","queue":"work","order":"line"}');
INSERT INTO jobs VALUES (20, 1798763483624600, 'held', 'child', NULL, NULL, NULL, NULL, '{"task":9,"name":"child","queue":"held","after":14}');
INSERT INTO jobs VALUES (21, 1798763483624600, 'default', 'heir', NULL, NULL, NULL, NULL, '{"task":10,"name":"heir","unique":"u","unique_until":"started","after_any":[2,18]}');
INSERT INTO jobs VALUES (22, 1798763483624600, 'default', 'orphan', NULL, NULL, NULL, NULL, '{"task":11,"name":"orphan","after":2}');
INSERT INTO jobs VALUES (23, 1798763483626008, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":0,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (24, 1798763483626008, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":1,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (25, 1798763483626008, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":2,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (26, 1798763483626008, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":3,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (27, 1798763483626008, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":4,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (28, 1798763483663882, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":0,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (29, 1798763483663882, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":1,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (30, 1798763483663882, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":2,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (31, 1798763483663882, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":3,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (32, 1798763483663882, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":4,"name":"down","queue":"outage","target":"down"}');
INSERT INTO timers VALUES (3, '{"kind":"task","queue":"held","hook":"never"}', 0, 6086556880, 6086556880, NULL, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO timers VALUES (7, '{"kind":"command","timeout":2840184000}', 0, 6086572516, 6086572516, NULL, 0, 1, 0, NULL, NULL, '{"mark":"718b51b5d22f31ecb72381f7be6fdf6c","started":6086572598,"started_at":"2027-01-01T00:31:23.434Z"}');
INSERT INTO timers VALUES (9, '{"kind":"http","target":"127.0.0.1:56433"}', 0, 6086579578, 2840190086580920, NULL, 2840184064000000, 1, 1, NULL, NULL, NULL);
INSERT INTO timers VALUES (13, '{"kind":"task","queue":"former","hook":{"template":"alert"}}', 0, 6086750840, 2840190086752562, NULL, 2840184064000000, 1, 1, NULL, NULL, NULL);
INSERT INTO timers VALUES (14, '{"kind":"task","queue":"work","timeout":2871741600}', 0, 6086753324, 6086753324, NULL, 0, 1, 0, NULL, '{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}', '{"mark":"523424d238a12048768eab8e7681057b","started":6086754120,"started_at":"2027-01-01T00:31:23.616Z","lease":{"duration":2840184000,"until":2840190086754120,"timeout":2871747686754120}}');
INSERT INTO timers VALUES (16, '{"kind":"task","retry":{"max_total_wait":86400}}', 0, 2840190086757128, 2840190086757128, 2840276486757128, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO timers VALUES (17, '{"kind":"task"}', -3, 2934753003137939, 2934753003137939, NULL, 0, 0, 0, 4733510400000000, NULL, NULL);
INSERT INTO timers VALUES (18, '{"kind":"task","queue":"held"}', 0, 6086758900, 6086758900, NULL, 0, 0, 0, NULL, '{"unique":"656fbea6c1c990d4f7cdcfe9bf6e4111"}', NULL);
INSERT INTO timers VALUES (19, '{"kind":"task","queue":"work"}', 0, 9223372036854775807, 6086762539, NULL, 0, 0, 0, NULL, '{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}', NULL);
INSERT INTO timers VALUES (20, '{"kind":"task","queue":"held"}', 0, 9223372036854775807, 6086762539, NULL, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO timers VALUES (21, '{"kind":"task"}', 0, 9223372036854775807, 6086762539, NULL, 0, 0, 0, NULL, '{"unique":"b8c7f527b430a1a7a4145538b4e8b932","unique_until":"started"}', NULL);
INSERT INTO timers VALUES (28, '{"kind":"task","queue":"outage","target":"down"}', 0, 6086801821, 6086829791, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (29, '{"kind":"task","queue":"outage","target":"down"}', 0, 6086801821, 6086831430, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (30, '{"kind":"task","queue":"outage","target":"down"}', 0, 6086801821, 6086833312, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (31, '{"kind":"task","queue":"outage","target":"down"}', 0, 6086801821, 6086835001, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (32, '{"kind":"task","queue":"outage","target":"down"}', 0, 6086801821, 6086836738, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO attempts VALUES (1, 1, 1798763483402155, 1798763483404681, 'ok', 1, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (2, 1, 1798763483406399, 1798763483412692, 'exit:3', 1, '700', NULL, NULL, NULL);
INSERT INTO attempts VALUES (2, 2, 1798763483412967, 1798763483418941, 'exit:3', 1, '700', NULL, NULL, NULL);
INSERT INTO attempts VALUES (4, 1, 1798763483421864, 1798763483424560, 'ok', 1, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (5, 1, 1798763483426725, 1798763483430432, 'exit:1', 0, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (6, 1, 1798763483432071, 1798763483433178, 'spawn', 0, 'cannot run /no/such/program: No such file or directory', NULL, NULL, NULL);
INSERT INTO attempts VALUES (8, 1, 1798763483437602, 1798763483440394, 'ok', 1, NULL, NULL, NULL, NULL);
INSERT INTO attempts VALUES (9, 1, 1798763483441747, 1798763483442981, 'http:503', 1, 'Service Unavailable', NULL, NULL, NULL);
INSERT INTO attempts VALUES (10, 1, 1798763483447685, 1798763483448826, 'ok', 0, NULL, NULL, NULL, '{"rows":[1,null]}');
INSERT INTO attempts VALUES (11, 1, 1798763483451056, 1798763483451904, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 2, 1798763483452775, 1798763483453545, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 3, 1798763483454472, 1798763483455212, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 4, 1798763483455964, 1798763483456702, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 5, 1798763483457430, 1798763483458249, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 6, 1798763483459015, 1798763483459751, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 7, 1798763483460595, 1798763483461304, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 8, 1798763483462009, 1798763483462851, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 9, 1798763483463562, 1798763483464388, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 10, 1798763483465105, 1798763483465812, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 13, 1798763483469506, 1798763483470312, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 14, 1798763483471091, 1798763483471800, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 15, 1798763483472489, 1798763483473190, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 16, 1798763483473884, 1798763483474732, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 17, 1798763483475434, 1798763483476161, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 18, 1798763483476886, 1798763483477602, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 19, 1798763483478350, 1798763483479093, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 20, 1798763483479813, 1798763483480669, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 21, 1798763483481377, 1798763483482151, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 22, 1798763483482906, 1798763483483600, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 23, 1798763483484347, 1798763483485073, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 24, 1798763483485794, 1798763483486795, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 25, 1798763483487630, 1798763483488485, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 26, 1798763483489287, 1798763483490178, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 27, 1798763483491003, 1798763483491863, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 28, 1798763483492664, 1798763483493494, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 29, 1798763483494350, 1798763483495191, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 30, 1798763483495998, 1798763483496880, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 31, 1798763483497721, 1798763483498611, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 32, 1798763483499394, 1798763483500316, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 33, 1798763483501083, 1798763483501913, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 34, 1798763483502689, 1798763483503479, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 35, 1798763483504254, 1798763483505053, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 36, 1798763483505785, 1798763483506711, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 37, 1798763483507574, 1798763483508486, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 38, 1798763483509310, 1798763483510302, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 39, 1798763483511041, 1798763483511796, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 40, 1798763483512513, 1798763483513382, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 41, 1798763483514227, 1798763483515123, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 42, 1798763483515935, 1798763483516797, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 43, 1798763483517642, 1798763483518541, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 44, 1798763483519369, 1798763483520283, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 45, 1798763483521189, 1798763483522109, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 46, 1798763483522935, 1798763483523780, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 47, 1798763483524665, 1798763483525536, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 48, 1798763483526352, 1798763483527225, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 49, 1798763483528027, 1798763483528861, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 50, 1798763483529648, 1798763483530568, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 51, 1798763483531293, 1798763483532061, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 52, 1798763483532787, 1798763483533632, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 53, 1798763483534731, 1798763483535550, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 54, 1798763483536225, 1798763483536959, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 55, 1798763483537601, 1798763483538368, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 56, 1798763483538991, 1798763483539650, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 57, 1798763483540450, 1798763483541134, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 58, 1798763483541760, 1798763483542464, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 59, 1798763483543325, 1798763483544073, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 60, 1798763483544727, 1798763483545394, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 61, 1798763483546108, 1798763483546792, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 62, 1798763483547418, 1798763483548195, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 63, 1798763483548925, 1798763483549750, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 64, 1798763483550594, 1798763483551333, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 65, 1798763483551982, 1798763483552685, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 66, 1798763483553286, 1798763483553984, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 67, 1798763483554706, 1798763483555398, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 68, 1798763483556007, 1798763483556681, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 69, 1798763483557289, 1798763483558015, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 70, 1798763483558769, 1798763483559458, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 71, 1798763483560058, 1798763483560846, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 72, 1798763483561527, 1798763483562270, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 73, 1798763483562899, 1798763483563612, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 74, 1798763483564377, 1798763483565110, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 75, 1798763483565771, 1798763483566459, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 76, 1798763483567092, 1798763483567758, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 77, 1798763483568430, 1798763483569103, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 78, 1798763483569720, 1798763483570527, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 79, 1798763483571164, 1798763483571844, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 80, 1798763483572519, 1798763483573198, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 81, 1798763483573817, 1798763483574602, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 82, 1798763483575272, 1798763483575964, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 83, 1798763483576617, 1798763483577324, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 84, 1798763483577961, 1798763483578711, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 85, 1798763483579352, 1798763483580040, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 86, 1798763483580775, 1798763483581440, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 87, 1798763483582118, 1798763483582831, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 88, 1798763483583528, 1798763483584379, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 89, 1798763483585113, 1798763483585867, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 90, 1798763483586650, 1798763483587447, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 91, 1798763483588207, 1798763483588992, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 92, 1798763483589704, 1798763483590573, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 93, 1798763483591279, 1798763483592000, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 94, 1798763483592627, 1798763483593353, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 95, 1798763483594124, 1798763483594878, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 96, 1798763483595546, 1798763483596266, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 97, 1798763483596935, 1798763483597626, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 98, 1798763483598483, 1798763483599375, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 99, 1798763483600115, 1798763483600901, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 100, 1798763483601591, 1798763483602340, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 101, 1798763483602974, 1798763483603646, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (11, 102, 1798763483604434, 1798763483605155, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (12, 1, 1798763483608043, 1798763483608890, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (12, 2, 1798763483611369, 1798763483612073, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (13, 1, 1798763483613799, 1798763483614623, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 1, 1798763483626957, 1798763483627678, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 2, 1798763483633516, 1798763483634268, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 3, 1798763483640137, 1798763483640891, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (23, 4, 1798763483648154, 1798763483649052, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 1, 1798763483628390, 1798763483629053, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 2, 1798763483634933, 1798763483635575, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 3, 1798763483641619, 1798763483642431, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (24, 4, 1798763483649868, 1798763483650885, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 1, 1798763483629682, 1798763483630498, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 2, 1798763483636177, 1798763483636878, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 3, 1798763483643156, 1798763483644073, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (25, 4, 1798763483651714, 1798763483652561, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 1, 1798763483631100, 1798763483631743, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 2, 1798763483637500, 1798763483638204, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 3, 1798763483644859, 1798763483645556, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (26, 4, 1798763483653363, 1798763483654314, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 1, 1798763483632330, 1798763483632944, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 2, 1798763483638813, 1798763483639459, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 3, 1798763483646392, 1798763483647263, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (27, 4, 1798763483655245, 1798763483656163, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 1, 1798763483665153, 1798763483666141, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 2, 1798763483673675, 1798763483674609, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 3, 1798763483682291, 1798763483683168, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (28, 4, 1798763483691005, 1798763483691852, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 1, 1798763483667024, 1798763483667875, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 2, 1798763483675421, 1798763483676270, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 3, 1798763483684058, 1798763483684968, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (29, 4, 1798763483692666, 1798763483693491, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 1, 1798763483668683, 1798763483669524, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 2, 1798763483677141, 1798763483677988, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 3, 1798763483685833, 1798763483686752, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (30, 4, 1798763483694455, 1798763483695373, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 1, 1798763483670456, 1798763483671314, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 2, 1798763483678839, 1798763483679687, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 3, 1798763483687601, 1798763483688469, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (31, 4, 1798763483696205, 1798763483697062, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 1, 1798763483672089, 1798763483672910, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 2, 1798763483680589, 1798763483681437, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 3, 1798763483689284, 1798763483690200, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO attempts VALUES (32, 4, 1798763483697869, 1798763483698799, 'error:Busy', 0, 'later', NULL, NULL, NULL);
INSERT INTO ends VALUES (1, 'succeeded', 'ok', 1798763483404681, 1, NULL);
INSERT INTO ends VALUES (2, 'failed', 'max_attempts', 1798763483418941, 2, NULL);
INSERT INTO ends VALUES (4, 'succeeded', 'ok', 1798763483424560, 1, NULL);
INSERT INTO ends VALUES (5, 'failed', 'stop_on', 1798763483430432, 1, NULL);
INSERT INTO ends VALUES (6, 'failed', 'not_retried', 1798763483433178, 1, NULL);
INSERT INTO ends VALUES (8, 'succeeded', 'ok', 1798763483440394, 1, NULL);
INSERT INTO ends VALUES (10, 'succeeded', 'ok', 1798763483448826, 1, NULL);
INSERT INTO ends VALUES (11, 'cancelled', 'cancelled', 1798763483606153, 102, NULL);
INSERT INTO ends VALUES (12, 'failed', 'max_attempts', 1798763483612073, 2, NULL);
INSERT INTO ends VALUES (15, 'expired', 'max_total_wait', 1798763483617992, 0, NULL);
INSERT INTO ends VALUES (22, 'failed', 'after', 1798763483624600, 0, 2);
INSERT INTO ends VALUES (23, 'expired', 'max_outage', 1798763483657281, 4, NULL);
INSERT INTO ends VALUES (24, 'expired', 'max_outage', 1798763483657281, 4, NULL);
INSERT INTO ends VALUES (25, 'expired', 'max_outage', 1798763483657281, 4, NULL);
INSERT INTO ends VALUES (26, 'expired', 'max_outage', 1798763483657281, 4, NULL);
INSERT INTO ends VALUES (27, 'expired', 'max_outage', 1798763483657281, 4, NULL);
INSERT INTO tallies VALUES ('', 'output', 20711);
INSERT INTO tallies VALUES ('default', 'failed', 4);
INSERT INTO tallies VALUES ('default', 'succeeded', 3);
INSERT INTO tallies VALUES ('held', 'cancelled', 0);
INSERT INTO tallies VALUES ('held', 'expired', 1);
INSERT INTO tallies VALUES ('outage', 'expired', 5);
INSERT INTO tallies VALUES ('work', 'cancelled', 1);
INSERT INTO tallies VALUES ('work', 'failed', 1);
INSERT INTO tallies VALUES ('work', 'succeeded', 1);
INSERT INTO failures VALUES ('default', '', 'after', '', 1, 1798763483624600);
INSERT INTO failures VALUES ('default', '', 'max_attempts', 'exit:3', 1, 1798763483418941);
INSERT INTO failures VALUES ('default', '', 'not_retried', 'spawn', 1, 1798763483433178);
INSERT INTO failures VALUES ('default', '', 'stop_on', 'exit:1', 1, 1798763483430432);
INSERT INTO failures VALUES ('held', '', 'max_total_wait', '', 1, 1798763483617992);
INSERT INTO failures VALUES ('outage', 'gone', 'max_outage', 'error:Busy', 5, 1798763483657281);
INSERT INTO failures VALUES ('work', '', 'max_attempts', 'error:Busy', 1, 1798763483612073);
INSERT INTO outputs VALUES (2, 1, 1, 1798763483412692, 8192, NULL);
INSERT INTO outputs VALUES (2, 2, 1, 1798763483418941, 8192, NULL);
INSERT INTO outputs VALUES (4, 1, 0, 1798763483424560, 4096, NULL);
INSERT INTO outputs VALUES (8, 1, 0, 1798763483440394, 107, X'485454502F312E3120323030204F4B0A636F6E74656E742D6C656E6774683A20380A0A612072C3A9706C79');
INSERT INTO outputs VALUES (9, 1, 1, 1798763483442981, 124, X'485454502F312E3120353033205365727669636520556E617661696C61626C650A636F6E74656E742D6C656E6774683A20380A0A612072C3A9706C79');
INSERT INTO edges VALUES (2, 22, 0);
INSERT INTO edges VALUES (14, 20, 0);
INSERT INTO edges VALUES (18, 21, 1);
INSERT INTO keys VALUES ('fc14c927fc39404a01f96c0f39b6e3e3', 10, 2840190086586765);
INSERT INTO tokens VALUES (1, 6686758900, '{"key":"2b1a32de4b16fd6ac424953e9f590e92","jobs":"55de9fa36dde3f12ef174d43c20e1ecc","ids":[[18,1]]}');
INSERT INTO memos VALUES ('queue held', '{"queue":{"name":"held","paused":true,"last_start":null}}');
INSERT INTO memos VALUES ('schedule rare', '{"schedule":{"name":"rare","mark":{"when":"every 90y (UTC)","seen":"2027-01-01T00:31:23.396Z","last_job":null,"skipped":0}}}');
INSERT INTO memos VALUES ('target down', '{"target":{"name":"down","outage":{"since":6086836738,"interval":1,"next_probe":6087836738,"error":"error:Busy"},"last_start":null}}');
INSERT INTO memos VALUES ('target gone', '{"target":{"name":"gone","outage":{"since":6086794102,"interval":1,"next_probe":6087794102,"error":"error:Busy"},"last_start":null}}');
COMMIT;
