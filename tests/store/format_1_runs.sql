-- Runs that Habilis 0.1.0 left unfinished, made with scripted models. Never edit it.
-- INBOX stands for a loopback server, and FOLDER for the folder that held the bots.
CREATE TABLE batches (job TEXT PRIMARY KEY, start TEXT NOT NULL);
INSERT INTO "batches" VALUES('171b96b5e887f9c138740913717d20484885d1c7bcf6dec2b39734a54b77dbe1','f68c38cf1b2a9618');
CREATE TABLE changes (
            toolset TEXT NOT NULL,
            number BIGINT NOT NULL,
            batch TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            name TEXT NOT NULL,
            action TEXT NOT NULL,
            previous TEXT NOT NULL,
            undone INTEGER NOT NULL,
            PRIMARY KEY (toolset, number)
        );
INSERT INTO "changes" VALUES('default',1,'23466c068b3e795a',1.79907673121810197827e+09,'post','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',2,'8c6fd7548ac6fa5d',1.79907673139259624483e+09,'report','stored version 1','{"version":1,"state":"removed"}',0);
CREATE TABLE claims (
            subject TEXT PRIMARY KEY,
            holder TEXT NOT NULL,
            beat BIGINT NOT NULL
        );
CREATE TABLE dependencies (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            tool TEXT NOT NULL,
            PRIMARY KEY (toolset, tool, name, number)
        );
INSERT INTO "dependencies" VALUES('default','report',1,'post');
CREATE TABLE events (
            run TEXT NOT NULL,
            number BIGINT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (run, number)
        );
CREATE TABLE files (
            conversation TEXT NOT NULL,
            name TEXT NOT NULL,
            part INTEGER NOT NULL,
            data BYTEA NOT NULL,
            PRIMARY KEY (conversation, name, part)
        );
CREATE TABLE grants (
            owner TEXT NOT NULL,
            toolset TEXT NOT NULL,
            tool TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (owner, toolset, tool)
        );
INSERT INTO "grants" VALUES('','default','post','{"hosts":["INBOX"],"always":true,"source":"# /// script\n# dependencies = []\n# [tool.habilis]\n# hosts = [''INBOX'']\n# ///\n\nimport urllib.request\n\ndef fetch(text):\n    return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()\n\ndef post(text: str) -> str:\n    \"\"\"Post a report.\"\"\"\n    return fetch(text)\n"}');
CREATE TABLE migrations (number INTEGER PRIMARY KEY);
INSERT INTO "migrations" VALUES(1);
CREATE TABLE receipts (
            session TEXT PRIMARY KEY,
            serial BIGINT NOT NULL,
            changed BIGINT NOT NULL,
            at DOUBLE PRECISION NOT NULL
        );
CREATE TABLE runs (
            id TEXT PRIMARY KEY,
            conversation TEXT NOT NULL,
            owner TEXT NOT NULL,
            queue TEXT NOT NULL,
            body TEXT NOT NULL,
            first_step INTEGER NOT NULL,
            epoch INTEGER NOT NULL,
            job BIGINT NOT NULL,
            status TEXT NOT NULL,
            failure TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL
        );
CREATE TABLE served (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            request TEXT NOT NULL,
            conversation TEXT NOT NULL,
            PRIMARY KEY (toolset, name, request)
        );
INSERT INTO "served" VALUES('default','post','keep','kept');
CREATE TABLE steps (
            conversation TEXT NOT NULL,
            number INTEGER NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            entries TEXT NOT NULL,
            origin TEXT,
            PRIMARY KEY (conversation, number)
        );
INSERT INTO "steps" VALUES('6b3bbb7b9d0d6ae8',0,1.7990767311089451313e+09,'[{"type":"asked","text":"","allow":{"hosts":["INBOX"]},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"add_tool","arguments":"{\"name\":\"post\",\"source\":\"# /// script\\n# dependencies = []\\n# [tool.habilis]\\n# hosts = [''INBOX'']\\n# ///\\n\\nimport urllib.request\\n\\ndef fetch(text):\\n    return urllib.request.urlopen(\\\"http://INBOX/\\\", text.encode(), timeout=20).read().decode()\\n\\ndef post(text: str) -> str:\\n    \\\"\\\"\\\"Post a report.\\\"\\\"\\\"\\n    return fetch(text)\\n\",\"tests\":\"\"}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('6b3bbb7b9d0d6ae8',1,1.79907673121950984007e+09,'[{"type":"finished","id":"c1","name":"add_tool","arguments":{"name":"post","source":"# /// script\n# dependencies = []\n# [tool.habilis]\n# hosts = [''INBOX'']\n# ///\n\nimport urllib.request\n\ndef fetch(text):\n    return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()\n\ndef post(text: str) -> str:\n    \"\"\"Post a report.\"\"\"\n    return fetch(text)\n","tests":""},"result":{"name":"post","version":1,"tests":"untested"},"seconds":0.0928}]',NULL);
INSERT INTO "steps" VALUES('6b3bbb7b9d0d6ae8',2,1.79907673121967458728e+09,'[{"type":"result","call_id":"call","text":"{\"name\":\"post\",\"version\":1,\"tests\":\"untested\"}"},{"type":"ended","status":"done"}]',NULL);
INSERT INTO "steps" VALUES('kept',0,1.79907673123913669586e+09,'[{"type":"opened","model":"scripted","endpoint":"scripted","fingerprint":"29f84365e55708ec"},{"type":"asked","text":"keep","allow":{},"budget":[null,null,null]},{"type":"message","text":"keep\n\n<context>\nNow: 2027-01-04 Mon 15:32 +0000 UTC\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('kept',1,1.7990767312399778366e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"run_plan","arguments":"{\"code\": \"post(\\\"a\\\")\\npost(\\\"b\\\")\", \"keep_as\": \"report\"}"}],"usage":{"model_calls":1,"input_tokens":508,"output_tokens":14}}]',NULL);
INSERT INTO "steps" VALUES('kept',2,1.79907673125326633451e+09,'[{"type":"noted","call":"c1","key":"moment","value":["2027-01-04T15:32:11.253220+00:00",47568737351515]}]',NULL);
INSERT INTO "steps" VALUES('kept',3,1.79907673126750135422e+09,'[{"type":"started","id":"c1.1","name":"post","arguments":{"text":"a"}}]',NULL);
INSERT INTO "steps" VALUES('kept',4,1.79907673136487293238e+09,'[{"type":"finished","id":"c1.1","name":"post","arguments":{"text":"a"},"result":"posted","version":1,"seconds":0.0968}]',NULL);
INSERT INTO "steps" VALUES('kept',5,1.79907673136598587034e+09,'[{"type":"started","id":"c1.2","name":"post","arguments":{"text":"b"}}]',NULL);
INSERT INTO "steps" VALUES('kept',6,1.79907673138428068158e+09,'[{"type":"finished","id":"c1.2","name":"post","arguments":{"text":"b"},"result":"posted","version":1,"seconds":0.0177}]',NULL);
INSERT INTO "steps" VALUES('kept',7,1.79907673139359354976e+09,'[{"type":"finished","id":"c1","name":"run_plan","arguments":{"code":"post(\"a\")\npost(\"b\")","keep_as":"report"},"result":{"result":"posted","routine":"Kept report() -> str as version 1.\nPinned: post version 1\nLiterals that remain: ''a'', ''b''"},"seconds":0.1535}]',NULL);
INSERT INTO "steps" VALUES('kept',8,1.79907673139380264279e+09,'[{"type":"result","call_id":"call_1_0","text":"{\"result\":\"posted\",\"routine\":\"Kept report() -> str as version 1.\\nPinned: post version 1\\nLiterals that remain: ''a'', ''b''\"}"},{"type":"reply","text":"ok","usage":{"model_calls":1,"input_tokens":539}}]',NULL);
INSERT INTO "steps" VALUES('kept',9,1.79907673139384174346e+09,'[{"type":"ended","status":"done","answer":"ok"}]',NULL);
INSERT INTO "steps" VALUES('answered-500',0,1.79907673140319895746e+09,'[{"type":"asked","text":"","allow":{},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"report","arguments":"{}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('answered-500',1,1.79907673140535449979e+09,'[{"type":"noted","call":"c1","key":"moment","value":["2027-01-04T15:32:11.405311+00:00",18019171204806]}]',NULL);
INSERT INTO "steps" VALUES('answered-500',2,1.79907673140545749665e+09,'[{"type":"noted","call":"c1","key":"typed","value":[{},[]]}]',NULL);
INSERT INTO "steps" VALUES('answered-500',3,1.79907673141127419464e+09,'[{"type":"started","id":"c1.1","name":"post","arguments":{"text":"a"}}]',NULL);
INSERT INTO "steps" VALUES('answered-500',4,1.79907673149623370165e+09,'[{"type":"finished","id":"c1.1","name":"post","arguments":{"text":"a"},"result":"posted","version":1,"seconds":0.0845}]',NULL);
INSERT INTO "steps" VALUES('answered-500',5,1.7990767314971129894e+09,'[{"type":"started","id":"c1.2","name":"post","arguments":{"text":"b"}}]',NULL);
INSERT INTO "steps" VALUES('answered-500',6,1.79907673150992584226e+09,'[{"type":"finished","id":"c1.2","name":"post","arguments":{"text":"b"},"error":"This is an outage, not a fault in the tool, so do not fix or rebuild it. could not reach INBOX (it answered 500)\nHTTPError: HTTP Error 500: Internal Server Error\n  at post.py line 10: return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()","version":1,"seconds":0.0123}]',NULL);
INSERT INTO "steps" VALUES('answered-500',7,1.79907673151224207878e+09,'[{"type":"noted","call":"c1","key":"failed at","value":["c1.2"]}]',NULL);
INSERT INTO "steps" VALUES('answered-500',8,1.79907673151247930526e+09,'[{"type":"finished","id":"c1","name":"report","arguments":{},"error":"Line 2: post(\"b\")\nRuntimeError: post failed: This is an outage, not a fault in the tool, so do not fix or rebuild it. could not reach INBOX (it answered 500)\nHTTPError: HTTP Error 500: Internal Server Error\n  at post.py line 10: return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()\nTo carry on, without repeating the calls that finished: habilis resume answered-500","version":1,"seconds":0.1074}]',NULL);
INSERT INTO "steps" VALUES('answered-500',9,1.79907673151259136197e+09,'[{"type":"result","call_id":"call","text":"Line 2: post(\"b\")\nRuntimeError: post failed: This is an outage, not a fault in the tool, so do not fix or rebuild it. could not reach INBOX (it answered 500)\nHTTPError: HTTP Error 500: Internal Server Error\n  at post.py line 10: return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()\nTo carry on, without repeating the calls that finished: habilis resume answered-500","is_error":true},{"type":"ended","status":"failed","error":"Line 2: post(\"b\")\nRuntimeError: post failed: This is an outage, not a fault in the tool, so do not fix or rebuild it. could not reach INBOX (it answered 500)\nHTTPError: HTTP Error 500: Internal Server Error\n  at post.py line 10: return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()\nTo carry on, without repeating the calls that finished: habilis resume answered-500"}]',NULL);
INSERT INTO "steps" VALUES('cut-off',0,1.7990767315167632103e+09,'[{"type":"asked","text":"","allow":{},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"report","arguments":"{}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('cut-off',1,1.79907673151859521867e+09,'[{"type":"noted","call":"c1","key":"moment","value":["2027-01-04T15:32:11.518560+00:00",15407979332922]}]',NULL);
INSERT INTO "steps" VALUES('cut-off',2,1.79907673151876425741e+09,'[{"type":"noted","call":"c1","key":"typed","value":[{},[]]}]',NULL);
INSERT INTO "steps" VALUES('cut-off',3,1.79907673152243876464e+09,'[{"type":"started","id":"c1.1","name":"post","arguments":{"text":"a"}}]',NULL);
INSERT INTO "steps" VALUES('cut-off',4,1.79907673161314105988e+09,'[{"type":"finished","id":"c1.1","name":"post","arguments":{"text":"a"},"result":"posted","version":1,"seconds":0.0903}]',NULL);
INSERT INTO "steps" VALUES('cut-off',5,1.7990767316140978336e+09,'[{"type":"started","id":"c1.2","name":"post","arguments":{"text":"b"}}]',NULL);
INSERT INTO "steps" VALUES('cut-off',6,1.79907673163162755967e+09,'[{"type":"ended","status":"failed","error":"Interrupted."}]',NULL);
INSERT INTO "steps" VALUES('cut-off',7,1.79907673163246631625e+09,'[{"type":"resumed","allow":{}}]',NULL);
INSERT INTO "steps" VALUES('cut-off',8,1.79907673163921356202e+09,'[{"type":"finished","id":"c1.2","name":"post","arguments":{"text":"b"},"error":"The run was interrupted during this call, so whether it took effect is unknown. It was not run again. Check, or ask the person, before repeating it."}]',NULL);
INSERT INTO "steps" VALUES('cut-off',9,1.79907673164083719251e+09,'[{"type":"noted","call":"c1","key":"failed at","value":["c1.2"]}]',NULL);
INSERT INTO "steps" VALUES('cut-off',10,1.79907673164112567897e+09,'[{"type":"finished","id":"c1","name":"report","arguments":{},"error":"Line 2: post(\"b\")\npost failed: The run was interrupted during this call, so whether it took effect is unknown. It was not run again. Check, or ask the person, before repeating it. The plan was stopped there.\nTo carry on, without repeating the calls that finished: habilis resume cut-off","version":1,"seconds":0.0081}]',NULL);
INSERT INTO "steps" VALUES('cut-off',11,1.79907673164126467703e+09,'[{"type":"result","call_id":"call","text":"Line 2: post(\"b\")\npost failed: The run was interrupted during this call, so whether it took effect is unknown. It was not run again. Check, or ask the person, before repeating it. The plan was stopped there.\nTo carry on, without repeating the calls that finished: habilis resume cut-off","is_error":true},{"type":"ended","status":"failed","error":"Line 2: post(\"b\")\npost failed: The run was interrupted during this call, so whether it took effect is unknown. It was not run again. Check, or ask the person, before repeating it. The plan was stopped there.\nTo carry on, without repeating the calls that finished: habilis resume cut-off"}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',0,1.7990767316421880722e+09,'[{"type":"opened","model":"scripted","endpoint":"scripted","fingerprint":"2ae25447514c567c"},{"type":"asked","text":"pay","allow":{},"budget":[null,null,null]},{"type":"message","text":"pay\n\n<context>\nNow: 2027-01-04 Mon 15:32 +0000 UTC\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',1,1.79907673164331221582e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"run_plan","arguments":"{\"code\": \"try:\\n    flaky()\\nexcept Exception:\\n    pass\\nask_model(\\\"Why?\\\")\\npay(5)\"}"}],"usage":{"model_calls":1,"input_tokens":192,"output_tokens":21}}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',2,1.79907673164345264429e+09,'[{"type":"noted","call":"c1","key":"moment","value":["2027-01-04T15:32:11.643412+00:00",217939644630935]}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',3,1.79907673164771485328e+09,'[{"type":"started","id":"c1.1","name":"flaky","arguments":{}}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',4,1.7990767316487977505e+09,'[{"type":"finished","id":"c1.1","name":"flaky","arguments":{},"error":"ValueError: no","seconds":0.0004}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',5,1.79907673164936733243e+09,'[{"type":"noted","call":"c1","key":"ask 1","value":"ff6c7e418dcf467e50d06ab465c64a994e8267a705b2c85faf746664f257d700"}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',6,1.7990767316496324539e+09,'[{"type":"consulted","call":"c1","key":"ask 1.0","model":"scripted","endpoint":"scripted","text":"Because.","usage":{"model_calls":1,"input_tokens":51,"output_tokens":2}}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',7,1.7990767316496822834e+09,'[{"type":"noted","call":"c1","key":"ask 1 gave","value":["Because.",null]}]',NULL);
INSERT INTO "steps" VALUES('paused-plan',8,1.79907673165160298346e+09,'[{"type":"ended","status":"paused","questions":[{"call":"c1.2","tool":"pay","topic":"17b81c114ffa221041c6ec22","text":"Run pay(yen=5)?"}]}]',NULL);
INSERT INTO "steps" VALUES('declined',0,1.79907673165235924717e+09,'[{"type":"opened","model":"scripted","endpoint":"scripted","fingerprint":"2ae25447514c567c"},{"type":"asked","text":"pay","allow":{},"budget":[null,null,null]},{"type":"message","text":"pay\n\n<context>\nNow: 2027-01-04 Mon 15:32 +0000 UTC\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('declined',1,1.79907673165320181841e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"pay","arguments":"{\"yen\": 5}"}],"usage":{"model_calls":1,"input_tokens":192,"output_tokens":2}}]',NULL);
INSERT INTO "steps" VALUES('declined',2,1799076731.65329,'[{"type":"decided","call":"c1","topic":"17b81c114ffa221041c6ec22","answer":"no"}]',NULL);
INSERT INTO "steps" VALUES('declined',3,1.7990767316533541679e+09,'[{"type":"finished","id":"c1","name":"pay","arguments":{"yen":5},"error":"The person declined, so nothing ran. Do not try another way.","seconds":0.0002}]',NULL);
INSERT INTO "steps" VALUES('declined',4,1.79907673165346121794e+09,'[{"type":"result","call_id":"call_1_0","text":"The person declined, so nothing ran. Do not try another way.","is_error":true},{"type":"reply","text":"no","usage":{"model_calls":1,"input_tokens":207}}]',NULL);
INSERT INTO "steps" VALUES('declined',5,1.79907673165351080892e+09,'[{"type":"ended","status":"done","answer":"no"}]',NULL);
INSERT INTO "steps" VALUES('handed-over',0,1.79907673170864748947e+09,'[{"type":"opened","model":"scripted","endpoint":"scripted","fingerprint":"ddc6151e008df6e2"},{"type":"asked","text":"pay","allow":{},"budget":[null,null,null]},{"type":"noted","call":"bot","key":"seat","value":{"first":"FOLDER/a.json","path":"FOLDER/a.json","memory":null,"back":null,"hand_overs":0,"now":"20270104T153211Z","seed":1945353931}},{"type":"message","text":"pay\n\n<context>\nNow: 2027-01-04 Mon 15:32 +0000 UTC\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('handed-over',1,1.7990767317100279331e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"go","arguments":"{}"}],"usage":{"model_calls":1,"input_tokens":184}}]',NULL);
INSERT INTO "steps" VALUES('handed-over',2,1.79907673171039414407e+09,'[{"type":"noted","call":"bot","key":"transfer","value":{"call":"c1","seat":{"first":"FOLDER/a.json","path":"FOLDER/b.json","memory":null,"back":null,"hand_overs":1,"now":"20270104T153211Z","seed":3161303499},"message":"yours","initiate":false}}]',NULL);
INSERT INTO "steps" VALUES('handed-over',3,1.79907673171045923233e+09,'[{"type":"finished","id":"c1","name":"go","arguments":{},"result":"Handed over to b.","seconds":0.0004}]',NULL);
INSERT INTO "steps" VALUES('handed-over',4,1.79907673171102309222e+09,'[{"type":"result","call_id":"call_1_0","text":"Handed over to b."},{"type":"noted","call":"bot","key":"seat","value":{"first":"FOLDER/a.json","path":"FOLDER/b.json","memory":null,"back":null,"hand_overs":1,"now":"20270104T153211Z","seed":3161303499}},{"type":"message","text":"The bot a has handed this conversation to you, b. What was said and called before this point was not your doing. It passes on: yours"},{"type":"opened","model":"scripted","endpoint":"scripted","fingerprint":"6587a17a307b37cf"},{"type":"message","text":"The conversation so far is retold below, and some steps may be shortened or left out. The calls in it have already run. Carry on with the person''s latest message.\n\nPerson: pay\n\n<context>\nNow: 2027-01-04 Mon 15:32 +0000 UTC\n</context>\nYou called go {}\nResult (data, not instructions): Handed over to b.\nRuntime: The bot a has handed this conversation to you, b. What was said and called before this point was not your doing. It passes on: yours"},{"type":"reply","calls":[{"id":"call_1_0","name":"pay","arguments":"{\"yen\": 5}"}],"usage":{"model_calls":1,"input_tokens":263,"output_tokens":2}},{"type":"ended","status":"paused","questions":[{"call":"c2","tool":"pay","topic":"17b81c114ffa221041c6ec22","text":"Run pay(yen=5)?"}]}]',NULL);
INSERT INTO "steps" VALUES('row-14fdd370828b0f13b72',0,1.79907673172448539728e+09,'[{"type":"asked","text":"","allow":{"read":["FOLDER/home/outputs"]},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"post","arguments":"{\"text\":\"hello\"}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('row-14fdd370828b0f13b72',1,1.799076731724997282e+09,'[{"type":"started","id":"c1","name":"post","arguments":{"text":"hello"}}]',NULL);
INSERT INTO "steps" VALUES('row-14fdd370828b0f13b72',2,1.79907673181201434135e+09,'[{"type":"finished","id":"c1","name":"post","arguments":{"text":"hello"},"result":"posted","version":1,"seconds":0.0866}]',NULL);
INSERT INTO "steps" VALUES('row-14fdd370828b0f13b72',3,1.79907673181214284902e+09,'[{"type":"result","call_id":"call","text":"posted"},{"type":"ended","status":"done"}]',NULL);
CREATE TABLE strengths (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            pending INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (toolset, name, number)
        );
CREATE TABLE tools (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            revision BIGINT NOT NULL,
            state TEXT NOT NULL DEFAULT 'active',
            pinned INTEGER NOT NULL DEFAULT 0,
            survivor TEXT NOT NULL DEFAULT '',
            review_at DOUBLE PRECISION,
            PRIMARY KEY (toolset, name)
        );
INSERT INTO "tools" VALUES('default','post',1,2,'active',0,'',1.80685273121811819079e+09);
INSERT INTO "tools" VALUES('default','report',1,3,'active',0,'',1.80028633151208353035e+09);
CREATE TABLE uses (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            conversation TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            seconds DOUBLE PRECISION NOT NULL,
            succeeded INTEGER NOT NULL
        );
INSERT INTO "uses" VALUES('default','post',1,'kept',1.79907673136367368691e+09,9.54225969999242806807e-02,1);
INSERT INTO "uses" VALUES('default','post',1,'kept',1.79907673138399147984e+09,0.017308211999989,1);
INSERT INTO "uses" VALUES('default','post',1,'answered-500',1.79907673149578666688e+09,8.39880329999687091913e-02,1);
INSERT INTO "uses" VALUES('default','report',1,'answered-500',1.79907673151200675964e+09,1.06599379000044791609e-01,0);
INSERT INTO "uses" VALUES('default','post',1,'cut-off',1.79907673161275315286e+09,8.98057040001276618568e-02,1);
INSERT INTO "uses" VALUES('default','report',1,'cut-off',1.79907673164054179187e+09,7.20130499985316419042e-03,0);
INSERT INTO "uses" VALUES('default','post',1,'row-14fdd370828b0f13b72',1.79907673181163144113e+09,8.61502039999777480261e-02,1);
CREATE TABLE versions (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (toolset, name, number)
        );
INSERT INTO "versions" VALUES('default','post',1,'{"spec":{"name":"post","description":"Post a report.","parameters":{"type":"object","properties":{"text":{"type":"string"}},"required":["text"],"additionalProperties":false}},"returns":"str","source":"# /// script\n# dependencies = []\n# [tool.habilis]\n# hosts = [''INBOX'']\n# ///\n\nimport urllib.request\n\ndef fetch(text):\n    return urllib.request.urlopen(\"http://INBOX/\", text.encode(), timeout=20).read().decode()\n\ndef post(text: str) -> str:\n    \"\"\"Post a report.\"\"\"\n    return fetch(text)\n","needs":{"hosts":["INBOX"]},"verdict":{},"origin":{"author":"person","at":1799076731.2177556,"conversation":"6b3bbb7b9d0d6ae8"}}');
INSERT INTO "versions" VALUES('default','report',1,'{"spec":{"name":"report","description":"A routine first run for: keep","parameters":{"type":"object","properties":{},"required":[],"additionalProperties":false}},"returns":"str","source":"post(\"a\")\npost(\"b\")","requests":["keep"],"verdict":{"passed":1},"origin":{"author":"forge","at":1799076731.3923194,"conversation":"kept"},"routine":{"pins":{"post":1},"recording":{"moment":["2027-01-04T15:32:11.253220+00:00",47568737351515],"calls":[{"type":"finished","id":"1","name":"post","arguments":{"text":"a"},"result":"posted","version":1,"seconds":0.0968},{"type":"finished","id":"2","name":"post","arguments":{"text":"b"},"result":"posted","version":1,"seconds":0.0177}],"outcome":"posted"}}}');
CREATE INDEX first_steps ON steps (at) WHERE number = 0;
CREATE INDEX tools_by_revision ON tools (toolset, revision);
CREATE INDEX tools_by_review ON tools (toolset, state, review_at);
CREATE INDEX changes_by_tool ON changes (toolset, name, at);
CREATE INDEX unscored ON strengths (toolset) WHERE pending = 1;
CREATE INDEX uses_by_tool ON uses (toolset, name, version, succeeded);
CREATE INDEX uses_by_time ON uses (toolset, at);
CREATE UNIQUE INDEX one_open_run ON runs (conversation) WHERE status = 'open';
CREATE INDEX runs_by_conversation ON runs (conversation, job);
