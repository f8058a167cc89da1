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
    had_output INTEGER NOT NULL,
    message TEXT,
    note TEXT,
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
CREATE TABLE edges (parent INTEGER NOT NULL, child INTEGER NOT NULL, any_end INTEGER NOT NULL, PRIMARY KEY (parent, child)) WITHOUT ROWID;
CREATE INDEX edges_by_child ON edges (child);
CREATE TABLE keys (key TEXT PRIMARY KEY, id INTEGER NOT NULL, until INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX keys_by_age ON keys (until);
CREATE TABLE tokens (seq INTEGER PRIMARY KEY, until INTEGER NOT NULL, token TEXT NOT NULL);
CREATE TABLE memos (key TEXT PRIMARY KEY, memo TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO meta VALUES ('anchor', '1798757396862062');
INSERT INTO meta VALUES ('clock', '{"boot":"an earlier boot","offset":0}');
INSERT INTO meta VALUES ('definitions', '{"policy":{"default":{"sleep":2840184000,"max_attempts":9},"eager":{"sleep":0,"max_attempts":500},"former":{"sleep":2840184000,"max_attempts":7}},"queue":{"default":{},"former":{"policy":"former"},"held":{},"outage":{"policy":"eager"},"work":{}},"template":{"alert":{"name":"hook","queue":"held","task":"job {id} gave up"},"greet":{"params":{"who":"[a-z]+"},"queue":"held","task":"hello {who}"}}}');
INSERT INTO meta VALUES ('last_id', '33');
INSERT INTO jobs VALUES (1, 1798763343698584, 'default', 'forgotten', NULL, NULL, NULL, NULL, '{"command":["echo","pushed out by later output"],"name":"forgotten"}');
INSERT INTO jobs VALUES (2, 1798763343715253, 'default', 'loud', NULL, NULL, NULL, NULL, '{"command":["sh","-c","seq 300; seq 500 700 >&2; exit 3"],"name":"loud","retry":{"sleep":0,"max_attempts":2},"on_failure":"alert"}');
INSERT INTO jobs VALUES (3, 1798763343761319, 'held', 'hook', NULL, NULL, 2, NULL, '{"task":"job 2 gave up","template":"alert","name":"hook","queue":"held"}');
INSERT INTO jobs VALUES (4, 1798763343767190, 'default', 'binary', NULL, NULL, NULL, NULL, '{"command":["cat"],"cwd":"/","env":{"KEY":"hush"},"stdin":{"base64":"/wAK"},"name":"binary"}');
INSERT INTO jobs VALUES (5, 1798763343777291, 'default', 'stopped', NULL, NULL, NULL, NULL, '{"command":["false"],"name":"stopped","retry":{"stop_on":"exit:1-9"}}');
INSERT INTO jobs VALUES (6, 1798763343795122, 'default', 'missing', NULL, NULL, NULL, NULL, '{"command":["/no/such/program",{"base64":"/w=="}],"name":"missing"}');
INSERT INTO jobs VALUES (7, 1798763343803153, 'default', 'running', NULL, NULL, NULL, NULL, '{"command":["sh","-c","while [ -S \"$RETRYD_SOCKET\" ]; do sleep 1; done"],"name":"running","timeout":2840184000}');
INSERT INTO jobs VALUES (8, 1798763343814636, 'default', 'delivered', '127.0.0.1:40539', NULL, NULL, '01d2539b4352a57ac15dde7a3b192ffa', '{"http":{"url":"http://127.0.0.1:40539/200?key=hush","headers":{"X-Key":"hush"},"body":"{\"a\":1}"},"name":"delivered"}');
INSERT INTO jobs VALUES (9, 1798763343835028, 'default', 'unavailable', '127.0.0.1:40539', NULL, NULL, 'c5e69652cb2bc14b0ac7fc73d77be875', '{"http":{"url":"http://127.0.0.1:40539/503"},"name":"unavailable"}');
INSERT INTO jobs VALUES (10, 1798763343843104, 'work', 'done', NULL, NULL, NULL, NULL, '{"task":null,"name":"done","queue":"work","unique":"kept","unique_for":2840184000}');
INSERT INTO jobs VALUES (11, 1798763343854610, 'work', 'long', NULL, NULL, NULL, NULL, '{"task":1,"name":"long","queue":"work","policy":"eager"}');
INSERT INTO jobs VALUES (12, 1798763344318583, 'work', 'revived', NULL, NULL, NULL, NULL, '{"task":2,"name":"revived","queue":"work","retry":{"max_attempts":1}}');
INSERT INTO jobs VALUES (13, 1798763344342670, 'former', 'former', NULL, NULL, NULL, NULL, '{"task":3,"name":"former","queue":"former","on_failure":"alert"}');
INSERT INTO jobs VALUES (14, 1798763344345331, 'work', 'leased', NULL, NULL, NULL, NULL, '{"task":{"n":4},"name":"leased","queue":"work","timeout":2871741600,"order":"line"}');
INSERT INTO jobs VALUES (15, 1798763344347267, 'held', 'late', NULL, NULL, NULL, NULL, '{"task":5,"name":"late","queue":"held","retry":{"max_total_wait":0.001}}');
INSERT INTO jobs VALUES (16, 1798763344358432, 'default', 'delayed', NULL, NULL, NULL, NULL, '{"task":6,"name":"delayed","retry":{"max_total_wait":86400},"delay":2840184000}');
INSERT INTO jobs VALUES (17, 1798763344362624, 'default', 'pinned', NULL, NULL, NULL, NULL, '{"task":7,"name":"pinned","priority":-3,"at":"2120-01-01T00:00:00.000Z"}');
INSERT INTO jobs VALUES (18, 1798763344366606, 'held', 'paused', NULL, NULL, NULL, NULL, '{"task":"hello you","template":"greet","name":"paused","queue":"held","unique":"held"}');
INSERT INTO jobs VALUES (19, 1798763344375441, 'work', 'next', NULL, NULL, NULL, NULL, '{"task":8,"name":"next","queue":"work","order":"line"}');
INSERT INTO jobs VALUES (20, 1798763344375441, 'held', 'child', NULL, NULL, NULL, NULL, '{"task":9,"name":"child","queue":"held","after":14}');
INSERT INTO jobs VALUES (21, 1798763344375441, 'default', 'heir', NULL, NULL, NULL, NULL, '{"task":10,"name":"heir","unique":"u","unique_until":"started","after_any":[2,18]}');
INSERT INTO jobs VALUES (22, 1798763344375441, 'default', 'orphan', NULL, NULL, NULL, NULL, '{"task":11,"name":"orphan","after":2}');
INSERT INTO jobs VALUES (23, 1798763344378536, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":0,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (24, 1798763344378536, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":1,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (25, 1798763344378536, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":2,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (26, 1798763344378536, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":3,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (27, 1798763344378536, 'outage', 'gone', 'gone', NULL, NULL, NULL, '{"task":4,"name":"gone","queue":"outage","target":"gone"}');
INSERT INTO jobs VALUES (28, 1798763344505921, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":0,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (29, 1798763344505921, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":1,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (30, 1798763344505921, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":2,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (31, 1798763344505921, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":3,"name":"down","queue":"outage","target":"down"}');
INSERT INTO jobs VALUES (32, 1798763344505921, 'outage', 'down', 'down', NULL, NULL, NULL, '{"task":4,"name":"down","queue":"outage","target":"down"}');
INSERT INTO timers VALUES (3, '{"kind":"task","queue":"held","hook":"never"}', 0, 5946899257, 5946899257, NULL, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO timers VALUES (7, '{"kind":"command","timeout":2840184000}', 0, 5946941091, 5946941091, NULL, 0, 1, 0, NULL, NULL, '{"mark":"75ef4ab421d935ad35ea662c1348e80c","started":5946941259,"started_at":"2027-01-01T00:29:03.803Z"}');
INSERT INTO timers VALUES (9, '{"kind":"http","target":"127.0.0.1:40539"}', 0, 5946972966, 2840189946977416, NULL, 2840184064000000, 1, 1, NULL, NULL, NULL);
INSERT INTO timers VALUES (13, '{"kind":"task","queue":"former","hook":{"template":"alert"}}', 0, 5947480608, 2840189947482466, NULL, 2840184064000000, 1, 1, NULL, NULL, NULL);
INSERT INTO timers VALUES (14, '{"kind":"task","queue":"work","timeout":2871741600}', 0, 5947483269, 5947483269, NULL, 0, 1, 0, NULL, '{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}', '{"mark":"8ab6162d8ef57938fce0b37ffe08365e","started":5947484149,"started_at":"2027-01-01T00:29:04.346Z","lease":{"duration":2840184000,"until":2840189947484149,"timeout":2871747547484149}}');
INSERT INTO timers VALUES (16, '{"kind":"task","retry":{"max_total_wait":86400}}', 0, 2840189947496370, 2840189947496370, 2840276347496370, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO timers VALUES (17, '{"kind":"task"}', -3, 2934753003137938, 2934753003137938, NULL, 0, 0, 0, 4733510400000000, NULL, NULL);
INSERT INTO timers VALUES (18, '{"kind":"task","queue":"held"}', 0, 5947504544, 5947504544, NULL, 0, 0, 0, NULL, '{"unique":"656fbea6c1c990d4f7cdcfe9bf6e4111"}', NULL);
INSERT INTO timers VALUES (19, '{"kind":"task","queue":"work"}', 0, 9223372036854775807, 5947513379, NULL, 0, 0, 0, NULL, '{"order":"f61f9ebfa84e630367b6858af8c2cfa3"}', NULL);
INSERT INTO timers VALUES (20, '{"kind":"task","queue":"held"}', 0, 9223372036854775807, 5947513379, NULL, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO timers VALUES (21, '{"kind":"task"}', 0, 9223372036854775807, 5947513379, NULL, 0, 0, 0, NULL, '{"unique":"b8c7f527b430a1a7a4145538b4e8b932","unique_until":"started"}', NULL);
INSERT INTO timers VALUES (28, '{"kind":"task","queue":"outage","target":"down"}', 0, 5947643859, 5947752170, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (29, '{"kind":"task","queue":"outage","target":"down"}', 0, 5947643859, 5947762319, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (30, '{"kind":"task","queue":"outage","target":"down"}', 0, 5947643859, 5947772535, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (31, '{"kind":"task","queue":"outage","target":"down"}', 0, 5947643859, 5947780473, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO timers VALUES (32, '{"kind":"task","queue":"outage","target":"down"}', 0, 5947643859, 5947792547, NULL, 0, 4, 4, NULL, NULL, NULL);
INSERT INTO attempts VALUES (1, 1, 1798763343698801, 1798763343707732, 'ok', 1, NULL, NULL, NULL);
INSERT INTO attempts VALUES (2, 1, 1798763343715626, 1798763343734312, 'exit:3', 1, '700', NULL, NULL);
INSERT INTO attempts VALUES (2, 2, 1798763343734880, 1798763343761319, 'exit:3', 1, '700', NULL, NULL);
INSERT INTO attempts VALUES (4, 1, 1798763343767367, 1798763343774791, 'ok', 1, NULL, NULL, NULL);
INSERT INTO attempts VALUES (5, 1, 1798763343777459, 1798763343787262, 'exit:1', 0, NULL, NULL, NULL);
INSERT INTO attempts VALUES (6, 1, 1798763343795315, 1798763343799280, 'spawn', 0, 'cannot run /no/such/program: No such file or directory', NULL, NULL);
INSERT INTO attempts VALUES (8, 1, 1798763343814957, 1798763343828352, 'ok', 1, NULL, NULL, NULL);
INSERT INTO attempts VALUES (9, 1, 1798763343835297, 1798763343839478, 'http:503', 1, 'Service Unavailable', NULL, NULL);
INSERT INTO attempts VALUES (10, 1, 1798763343846564, 1798763343850630, 'ok', 0, NULL, NULL, '{"rows":[1,null]}');
INSERT INTO attempts VALUES (11, 1, 1798763343858732, 1798763343862587, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 2, 1798763343866699, 1798763343870769, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 3, 1798763343874179, 1798763343878621, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 4, 1798763343882543, 1798763343887041, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 5, 1798763343894615, 1798763343898593, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 6, 1798763343902502, 1798763343906639, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 7, 1798763343910601, 1798763343914542, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 8, 1798763343917553, 1798763343918544, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 9, 1798763343922451, 1798763343923673, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 10, 1798763343926412, 1798763343934747, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 13, 1798763343950634, 1798763343954525, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 14, 1798763343957528, 1798763343964970, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 15, 1798763343970759, 1798763343974563, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 16, 1798763343978478, 1798763343982555, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 17, 1798763343990875, 1798763343996343, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 18, 1798763343997511, 1798763343998341, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 19, 1798763343999032, 1798763343999700, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 20, 1798763344000455, 1798763344001119, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 21, 1798763344001761, 1798763344002429, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 22, 1798763344003154, 1798763344003797, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 23, 1798763344004430, 1798763344005077, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 24, 1798763344005732, 1798763344006426, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 25, 1798763344007210, 1798763344007881, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 26, 1798763344008527, 1798763344009166, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 27, 1798763344009801, 1798763344010635, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 28, 1798763344011276, 1798763344011913, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 29, 1798763344012547, 1798763344018200, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 30, 1798763344022492, 1798763344024234, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 31, 1798763344030820, 1798763344034489, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 32, 1798763344038459, 1798763344040715, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 33, 1798763344042319, 1798763344046500, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 34, 1798763344050937, 1798763344054462, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 35, 1798763344058229, 1798763344059402, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 36, 1798763344062366, 1798763344070869, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 37, 1798763344074437, 1798763344078607, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 38, 1798763344082465, 1798763344083699, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 39, 1798763344084922, 1798763344086347, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 40, 1798763344087043, 1798763344092333, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 41, 1798763344098357, 1798763344102530, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 42, 1798763344106395, 1798763344110595, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 43, 1798763344113480, 1798763344114485, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 44, 1798763344115240, 1798763344115945, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 45, 1798763344116689, 1798763344117379, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 46, 1798763344118129, 1798763344118805, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 47, 1798763344119475, 1798763344120181, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 48, 1798763344120860, 1798763344121539, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 49, 1798763344122266, 1798763344123032, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 50, 1798763344123762, 1798763344124469, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 51, 1798763344125117, 1798763344125768, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 52, 1798763344126529, 1798763344127264, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 53, 1798763344127917, 1798763344128574, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 54, 1798763344129249, 1798763344129902, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 55, 1798763344130765, 1798763344131468, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 56, 1798763344132144, 1798763344132799, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 57, 1798763344133444, 1798763344134180, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 58, 1798763344134838, 1798763344135496, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 59, 1798763344136155, 1798763344137031, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 60, 1798763344137704, 1798763344138450, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 61, 1798763344139113, 1798763344139761, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 62, 1798763344140506, 1798763344141169, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 63, 1798763344141839, 1798763344142571, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 64, 1798763344143214, 1798763344143844, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 65, 1798763344144492, 1798763344145132, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 66, 1798763344145780, 1798763344146546, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 67, 1798763344147264, 1798763344147930, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 68, 1798763344148622, 1798763344149311, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 69, 1798763344150249, 1798763344150993, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 70, 1798763344151681, 1798763344152357, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 71, 1798763344153040, 1798763344153734, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 72, 1798763344154437, 1798763344155116, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 73, 1798763344155796, 1798763344156518, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 74, 1798763344157221, 1798763344157916, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 75, 1798763344162487, 1798763344166547, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 76, 1798763344170504, 1798763344174461, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 77, 1798763344182788, 1798763344185294, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 78, 1798763344190596, 1798763344192354, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 79, 1798763344193325, 1798763344194163, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 80, 1798763344194901, 1798763344195617, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 81, 1798763344196301, 1798763344197025, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 82, 1798763344197767, 1798763344198485, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 83, 1798763344199172, 1798763344199857, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 84, 1798763344200662, 1798763344201355, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 85, 1798763344202017, 1798763344202713, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 86, 1798763344203374, 1798763344204019, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 87, 1798763344204680, 1798763344205375, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 88, 1798763344206163, 1798763344210631, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 89, 1798763344214399, 1798763344222742, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 90, 1798763344224754, 1798763344226389, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 91, 1798763344230573, 1798763344234490, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 92, 1798763344238525, 1798763344242515, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 93, 1798763344246132, 1798763344254410, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 94, 1798763344258477, 1798763344262520, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 95, 1798763344266424, 1798763344270584, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 96, 1798763344274432, 1798763344278507, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 97, 1798763344282426, 1798763344283774, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 98, 1798763344286323, 1798763344289411, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 99, 1798763344294648, 1798763344296542, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 100, 1798763344298397, 1798763344302580, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 101, 1798763344303640, 1798763344304625, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (11, 102, 1798763344306265, 1798763344310636, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (12, 1, 1798763344322548, 1798763344325636, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (12, 2, 1798763344338330, 1798763344341381, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (13, 1, 1798763344343696, 1798763344344528, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (23, 1, 1798763344386278, 1798763344390758, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (23, 2, 1798763344432717, 1798763344442376, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (23, 3, 1798763344453445, 1798763344454035, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (23, 4, 1798763344463438, 1798763344464238, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (24, 1, 1798763344394475, 1798763344397924, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (24, 2, 1798763344444238, 1798763344446498, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (24, 3, 1798763344454664, 1798763344455265, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (24, 4, 1798763344470457, 1798763344473284, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (25, 1, 1798763344402480, 1798763344406575, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (25, 2, 1798763344449312, 1798763344450345, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (25, 3, 1798763344455836, 1798763344456437, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (25, 4, 1798763344475318, 1798763344478489, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (26, 1, 1798763344410492, 1798763344415554, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (26, 2, 1798763344451010, 1798763344451654, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (26, 3, 1798763344457044, 1798763344457671, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (26, 4, 1798763344482549, 1798763344486709, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (27, 1, 1798763344422733, 1798763344425304, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (27, 2, 1798763344452226, 1798763344452864, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (27, 3, 1798763344458508, 1798763344462396, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (27, 4, 1798763344490656, 1798763344494503, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (28, 1, 1798763344510569, 1798763344514518, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (28, 2, 1798763344550594, 1798763344552434, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (28, 3, 1798763344586390, 1798763344587801, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (28, 4, 1798763344606472, 1798763344614232, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (29, 1, 1798763344518467, 1798763344522476, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (29, 2, 1798763344554378, 1798763344556617, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (29, 3, 1798763344588548, 1798763344591952, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (29, 4, 1798763344622807, 1798763344624381, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (30, 1, 1798763344525459, 1798763344530408, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (30, 2, 1798763344558380, 1798763344562491, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (30, 3, 1798763344592942, 1798763344594709, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (30, 4, 1798763344630707, 1798763344634597, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (31, 1, 1798763344534490, 1798763344538476, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (31, 2, 1798763344570644, 1798763344574583, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (31, 3, 1798763344595517, 1798763344596265, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (31, 4, 1798763344638479, 1798763344642535, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (32, 1, 1798763344542560, 1798763344546610, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (32, 2, 1798763344576212, 1798763344582700, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (32, 3, 1798763344598395, 1798763344602524, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO attempts VALUES (32, 4, 1798763344649498, 1798763344654609, 'error:Busy', 0, 'later', NULL, NULL);
INSERT INTO ends VALUES (1, 'succeeded', 'ok', 1798763343707732, 1, NULL);
INSERT INTO ends VALUES (2, 'failed', 'max_attempts', 1798763343761319, 2, NULL);
INSERT INTO ends VALUES (4, 'succeeded', 'ok', 1798763343774791, 1, NULL);
INSERT INTO ends VALUES (5, 'failed', 'stop_on', 1798763343787262, 1, NULL);
INSERT INTO ends VALUES (6, 'failed', 'not_retried', 1798763343799280, 1, NULL);
INSERT INTO ends VALUES (8, 'succeeded', 'ok', 1798763343828352, 1, NULL);
INSERT INTO ends VALUES (10, 'succeeded', 'ok', 1798763343850630, 1, NULL);
INSERT INTO ends VALUES (11, 'cancelled', 'cancelled', 1798763344314729, 102, NULL);
INSERT INTO ends VALUES (12, 'failed', 'max_attempts', 1798763344341381, 2, NULL);
INSERT INTO ends VALUES (15, 'expired', 'max_total_wait', 1798763344348310, 0, NULL);
INSERT INTO ends VALUES (22, 'failed', 'after', 1798763344375441, 0, 2);
INSERT INTO ends VALUES (23, 'expired', 'max_outage', 1798763344498344, 4, NULL);
INSERT INTO ends VALUES (24, 'expired', 'max_outage', 1798763344498344, 4, NULL);
INSERT INTO ends VALUES (25, 'expired', 'max_outage', 1798763344498344, 4, NULL);
INSERT INTO ends VALUES (26, 'expired', 'max_outage', 1798763344498344, 4, NULL);
INSERT INTO ends VALUES (27, 'expired', 'max_outage', 1798763344498344, 4, NULL);
INSERT INTO tallies VALUES ('', 'output', 20711);
INSERT INTO tallies VALUES ('default', 'failed', 4);
INSERT INTO tallies VALUES ('default', 'succeeded', 3);
INSERT INTO tallies VALUES ('held', 'cancelled', 0);
INSERT INTO tallies VALUES ('held', 'expired', 1);
INSERT INTO tallies VALUES ('outage', 'expired', 5);
INSERT INTO tallies VALUES ('work', 'cancelled', 1);
INSERT INTO tallies VALUES ('work', 'failed', 1);
INSERT INTO tallies VALUES ('work', 'succeeded', 1);
INSERT INTO failures VALUES ('default', '', 'after', '', 1, 1798763344375441);
INSERT INTO failures VALUES ('default', '', 'max_attempts', 'exit:3', 1, 1798763343761319);
INSERT INTO failures VALUES ('default', '', 'not_retried', 'spawn', 1, 1798763343799280);
INSERT INTO failures VALUES ('default', '', 'stop_on', 'exit:1', 1, 1798763343787262);
INSERT INTO failures VALUES ('held', '', 'max_total_wait', '', 1, 1798763344348310);
INSERT INTO failures VALUES ('outage', 'gone', 'max_outage', 'error:Busy', 5, 1798763344498344);
INSERT INTO failures VALUES ('work', '', 'max_attempts', 'error:Busy', 1, 1798763344341381);
INSERT INTO outputs VALUES (2, 1, 1, 1798763343734312, 8192, NULL);
INSERT INTO outputs VALUES (2, 2, 1, 1798763343761319, 8192, NULL);
INSERT INTO outputs VALUES (4, 1, 0, 1798763343774791, 4096, NULL);
INSERT INTO outputs VALUES (8, 1, 0, 1798763343828352, 107, X'485454502F312E3120323030204F4B0A636F6E74656E742D6C656E6774683A20380A0A612072C3A9706C79');
INSERT INTO outputs VALUES (9, 1, 1, 1798763343839478, 124, X'485454502F312E3120353033205365727669636520556E617661696C61626C650A636F6E74656E742D6C656E6774683A20380A0A612072C3A9706C79');
INSERT INTO edges VALUES (2, 22, 0);
INSERT INTO edges VALUES (14, 20, 0);
INSERT INTO edges VALUES (18, 21, 1);
INSERT INTO keys VALUES ('fc14c927fc39404a01f96c0f39b6e3e3', 10, 2840189946988568);
INSERT INTO tokens VALUES (1, 6547504544, '{"key":"2b1a32de4b16fd6ac424953e9f590e92","jobs":"55de9fa36dde3f12ef174d43c20e1ecc","ids":[[18,1]]}');
INSERT INTO memos VALUES ('queue held', '{"queue":{"name":"held","paused":true,"last_start":null}}');
INSERT INTO memos VALUES ('schedule rare', '{"schedule":{"name":"rare","mark":{"when":"every 90y (UTC)","seen":"2027-01-01T00:29:03.675Z","last_job":null,"skipped":0}}}');
INSERT INTO memos VALUES ('target down', '{"target":{"name":"down","outage":{"since":5947792547,"interval":1,"next_probe":5948792547,"error":"error:Busy"},"last_start":null}}');
INSERT INTO memos VALUES ('target gone', '{"target":{"name":"gone","outage":{"since":5947632441,"interval":1,"next_probe":5948632441,"error":"error:Busy"},"last_start":null}}');
COMMIT;
