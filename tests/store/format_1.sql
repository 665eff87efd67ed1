-- The database of a small home, made by Habilis 0.1.0 with scripted models. Never edit it.
-- tax_round was merged into tax_floor when it was built, and the routine invoice calls it.
-- A tidy merged founded_leap, whose tests quote the user, into is_leap.
-- Last of all, ping was archived, spare was removed, and a call restored ping.
CREATE TABLE batches (job TEXT PRIMARY KEY, start TEXT NOT NULL);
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
INSERT INTO "changes" VALUES('default',1,'b537d89f75a090c7',1.79891686672092461583e+09,'tax_floor','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',2,'af5135bcbbf98892',1.7989168669537580013e+09,'tax_round','built, and merged into tax_floor','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',3,'22c20d37860c55d1',1.79891686702605271344e+09,'invoice','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',4,'e1325ee790fd7380',1.79891686728251504892e+09,'founded_leap','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',5,'a0ebda578f79254a',1.79891686743627953531e+09,'is_leap','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',6,'d2516b193fa4d3ad',1.79891686772765588761e+09,'is_leap','took on the tests of founded_leap, as version 2','{"version":1,"state":"active"}',0);
INSERT INTO "changes" VALUES('default',7,'d2516b193fa4d3ad',1.79891686772771620755e+09,'founded_leap','merged into is_leap','{"version":1,"state":"active"}',0);
INSERT INTO "changes" VALUES('default',8,'a5db757ccd96d44d',1.79891686773571944234e+09,'ping','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',9,'e55c89fcaf4f29e5',1.79891686774699234964e+09,'spare','stored version 1','{"version":1,"state":"removed"}',0);
INSERT INTO "changes" VALUES('default',10,'08ef98804c8793c1',1.79891686774817228318e+09,'ping','archived','{"version":1,"state":"active"}',0);
INSERT INTO "changes" VALUES('default',11,'da07e6921035bd58',1.79891686774873781201e+09,'spare','removed','{"version":1,"state":"active"}',0);
INSERT INTO "changes" VALUES('default',12,'02f2f6b333f3fd97',1.79891686784330391882e+09,'ping','restored, because it was used','{"version":1,"state":"archived"}',0);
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
INSERT INTO "dependencies" VALUES('default','invoice',1,'tax_floor');
INSERT INTO "dependencies" VALUES('default','invoice',1,'tax_round');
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
INSERT INTO "grants" VALUES('','default','tax_floor','{}');
INSERT INTO "grants" VALUES('','default','founded_leap','{}');
INSERT INTO "grants" VALUES('','default','ping','{"hosts":["shop.example"],"read_only":true,"source":"# /// script\n# dependencies = []\n# [tool.habilis]\n# hosts = [''shop.example'']\n# read_only = true\n# ///\ndef ping() -> int:\n    \"\"\"One.\"\"\"\n    return 1\n"}');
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
INSERT INTO "served" VALUES('default','tax_floor','invoice','6b394b024a63400f');
INSERT INTO "served" VALUES('default','tax_floor','no value','6b394b035d41b03b');
CREATE TABLE steps (
            conversation TEXT NOT NULL,
            number INTEGER NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            entries TEXT NOT NULL,
            origin TEXT,
            PRIMARY KEY (conversation, number)
        );
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',0,1.79891686620342755318e+09,'[{"type":"opened","model":"agent","endpoint":"scripted","fingerprint":"29f84365e55708ec"},{"type":"asked","text":"tax","allow":{},"budget":[null,null,null]},{"type":"message","text":"tax\n\n<context>\nNow: 2027-01-02 Sat 19:07 +0000 UTC\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',1,1798916866.20751,'[{"type":"reply","calls":[{"id":"call_1_0","name":"make_tool","arguments":"{\"name\": \"tax_floor\", \"signature\": \"(yen: int) -> int\", \"requirement\": \"Is tax_floor.\"}"}],"usage":{"model_calls":1,"input_tokens":508,"output_tokens":21}}]',NULL);
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',2,1.79891686630792355539e+09,'[{"type":"consulted","call":"c1","key":"writer.0","model":"writer","endpoint":"scripted","text":"```python\ndef tax_floor(yen: int) -> int:\n    \"\"\"The tax.\"\"\"\n    return yen // 10\n```","usage":{"model_calls":1,"input_tokens":449,"output_tokens":21}}]',NULL);
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',3,1.79891686630815315246e+09,'[{"type":"consulted","call":"c1","key":"examiner.0","model":"examiner","endpoint":"scripted","text":"```python\nfrom tax_floor import tax_floor\ndef test_tax():\n    assert tax_floor(1000) == 100\n    assert tax_floor(1231) == 123\n```","usage":{"model_calls":1,"input_tokens":324,"output_tokens":32}}]',NULL);
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',4,1.7989168667233841419e+09,'[{"type":"announced","tools":{"tax_floor":"tax_floor(yen: int) -> int  # The tax."}},{"type":"finished","id":"c1","name":"make_tool","arguments":{"name":"tax_floor","signature":"(yen: int) -> int","requirement":"Is tax_floor."},"result":{"admitted":"tax_floor(yen: int) -> int  # The tax.","tests":"1 of 1 passed"},"seconds":0.5158}]',NULL);
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',5,1.79891686672359156604e+09,'[{"type":"result","call_id":"call_1_0","text":"{\"admitted\":\"tax_floor(yen: int) -> int  # The tax.\",\"tests\":\"1 of 1 passed\"}"},{"type":"reply","text":"ok","usage":{"model_calls":1,"input_tokens":528}}]',NULL);
INSERT INTO "steps" VALUES('6b394b02eb4ad1c4',6,1.79891686672365665438e+09,'[{"type":"ended","status":"done","answer":"ok"}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',0,1.79891686673056244846e+09,'[{"type":"opened","model":"agent","endpoint":"scripted","fingerprint":"29f84365e55708ec"},{"type":"asked","text":"tax","allow":{},"budget":[null,null,null]},{"type":"announced","tools":{"tax_floor":"tax_floor(yen: int) -> int  # The tax."}},{"type":"message","text":"tax\n\n<context>\nNow: 2027-01-02 Sat 19:07 +0000 UTC\nOffered tools:\ntax_floor(yen: int) -> int  # The tax.\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',1,1.79891686673102951053e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"make_tool","arguments":"{\"name\": \"tax_round\", \"signature\": \"(yen: int) -> int\", \"requirement\": \"Is tax_round.\"}"}],"usage":{"model_calls":1,"input_tokens":522,"output_tokens":21}}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',2,1.79891686673217415814e+09,'[{"type":"consulted","call":"c1","key":"writer.0","model":"writer","endpoint":"scripted","text":"```python\ndef tax_round(yen: int) -> int:\n    \"\"\"The tax.\"\"\"\n    return (yen + 5) // 10\n```","usage":{"model_calls":1,"input_tokens":449,"output_tokens":22}}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',3,1.79891686673230719569e+09,'[{"type":"consulted","call":"c1","key":"examiner.0","model":"examiner","endpoint":"scripted","text":"```python\nfrom tax_round import tax_round\ndef test_tax():\n    assert tax_round(1000) == 100\n    assert tax_round(1231) == 123\n```","usage":{"model_calls":1,"input_tokens":324,"output_tokens":32}}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',4,1.7989168669551584721e+09,'[{"type":"announced","tools":{"tax_round":"tax_round(yen: int) -> int  # The tax."}},{"type":"finished","id":"c1","name":"make_tool","arguments":{"name":"tax_round","signature":"(yen: int) -> int","requirement":"Is tax_round."},"result":{"admitted":"tax_round(yen: int) -> int  # The tax.","tests":"1 of 1 passed"},"seconds":0.224}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',5,1.79891686695536899562e+09,'[{"type":"result","call_id":"call_1_0","text":"{\"admitted\":\"tax_round(yen: int) -> int  # The tax.\",\"tests\":\"1 of 1 passed\"}"},{"type":"reply","text":"ok","usage":{"model_calls":1,"input_tokens":541}}]',NULL);
INSERT INTO "steps" VALUES('6b394b026eac5608',6,1.79891686695543479923e+09,'[{"type":"ended","status":"done","answer":"ok"}]',NULL);
INSERT INTO "steps" VALUES('6b394b02e5a22ba1',0,1.79891686695575904846e+09,'[{"type":"asked","text":"","allow":{},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"tax_round","arguments":"{\"yen\":1238}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('6b394b02e5a22ba1',1,1.79891686696726894379e+09,'[{"type":"finished","id":"c1","name":"tax_round","arguments":{"yen":1238},"result":123,"version":1,"seconds":0.0082}]',NULL);
INSERT INTO "steps" VALUES('6b394b02e5a22ba1',2,1.79891686696743607516e+09,'[{"type":"result","call_id":"call","text":"123"},{"type":"ended","status":"done"}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',0,1.79891686696831202508e+09,'[{"type":"opened","model":"agent","endpoint":"scripted","fingerprint":"29f84365e55708ec"},{"type":"asked","text":"invoice","allow":{},"budget":[null,null,null]},{"type":"announced","tools":{"tax_floor":"tax_floor(yen: int) -> int  # The tax."}},{"type":"message","text":"invoice\n\n<context>\nNow: 2027-01-02 Sat 19:07 +0000 UTC\nOffered tools:\ntax_floor(yen: int) -> int  # The tax.\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',1,1.79891686696866416931e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"run_plan","arguments":"{\"code\": \"yen = 1238\\ntax_round(yen)\", \"keep_as\": \"invoice\"}"}],"usage":{"model_calls":1,"input_tokens":523,"output_tokens":15}}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',2,1.79891686699007773402e+09,'[{"type":"noted","call":"c1","key":"moment","value":["2027-01-02T19:07:46.990030+00:00",78768940271453]}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',3,1.7989168670164575577e+09,'[{"type":"finished","id":"c1.1","name":"tax_round","arguments":{"yen":1238},"result":123,"version":1,"seconds":0.0083}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',4,1.79891686702718901639e+09,'[{"type":"finished","id":"c1","name":"run_plan","arguments":{"code":"yen = 1238\ntax_round(yen)","keep_as":"invoice"},"result":{"result":123,"routine":"Kept invoice(yen: int = 1238) as version 1.\nPinned: tax_floor version 1, tax_round version 1"},"seconds":0.0585}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',5,1.79891686702739477159e+09,'[{"type":"result","call_id":"call_1_0","text":"{\"result\":123,\"routine\":\"Kept invoice(yen: int = 1238) as version 1.\\nPinned: tax_floor version 1, tax_round version 1\"}"},{"type":"reply","text":"ok","usage":{"model_calls":1,"input_tokens":553}}]',NULL);
INSERT INTO "steps" VALUES('6b394b024a63400f',6,1.79891686702747154234e+09,'[{"type":"ended","status":"done","answer":"ok"}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',0,1.79891686702904868124e+09,'[{"type":"opened","model":"agent","endpoint":"scripted","fingerprint":"29f84365e55708ec"},{"type":"asked","text":"no value","allow":{},"budget":[null,null,null]},{"type":"announced","tools":{"tax_floor":"tax_floor(yen: int) -> int  # The tax."}},{"type":"message","text":"no value\n\n<context>\nNow: 2027-01-02 Sat 19:07 +0000 UTC\nOffered tools:\ntax_floor(yen: int) -> int  # The tax.\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',1,1.79891686702938485148e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"run_plan","arguments":"{\"code\": \"x = tax_floor(10)\"}"}],"usage":{"model_calls":1,"input_tokens":523,"output_tokens":7}}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',2,1.79891686702953147889e+09,'[{"type":"noted","call":"c1","key":"moment","value":["2027-01-02T19:07:47.029489+00:00",136101516368570]}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',3,1.79891686704229521748e+09,'[{"type":"finished","id":"c1.1","name":"tax_floor","arguments":{"yen":10},"result":1,"version":1,"seconds":0.0062}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',4,1.79891686704425525665e+09,'[{"type":"finished","id":"c1","name":"run_plan","arguments":{"code":"x = tax_floor(10)"},"result":"The plan ran to its end, with no answer and no last value.\nAlready ran, so do not repeat (result(\"id\") gives the value):\nc1.1 tax_floor(yen=10) → 1","seconds":0.0148}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',5,1.79891686704445743563e+09,'[{"type":"result","call_id":"call_1_0","text":"The plan ran to its end, with no answer and no last value.\nAlready ran, so do not repeat (result(\"id\") gives the value):\nc1.1 tax_floor(yen=10) → 1"},{"type":"reply","text":"ok","usage":{"model_calls":1,"input_tokens":561}}]',NULL);
INSERT INTO "steps" VALUES('6b394b035d41b03b',6,1.79891686704453039168e+09,'[{"type":"ended","status":"done","answer":"ok"}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',0,1.79891686704627227783e+09,'[{"type":"opened","model":"agent","endpoint":"scripted","fingerprint":"29f84365e55708ec"},{"type":"asked","text":"Check the founding year of Yamada Trading Co. please","allow":{},"budget":[null,null,null]},{"type":"announced","tools":{"tax_floor":"tax_floor(yen: int) -> int  # The tax."}},{"type":"message","text":"Check the founding year of Yamada Trading Co. please\n\n<context>\nNow: 2027-01-02 Sat 19:07 +0000 UTC\nOffered tools:\ntax_floor(yen: int) -> int  # The tax.\n</context>"}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',1,1.79891686704668450355e+09,'[{"type":"reply","calls":[{"id":"call_1_0","name":"make_tool","arguments":"{\"name\": \"founded_leap\", \"signature\": \"(year: int) -> bool\", \"requirement\": \"Whether a Gregorian year is a leap year.\"}"}],"usage":{"model_calls":1,"input_tokens":534,"output_tokens":29}}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',2,1.7989168670478208065e+09,'[{"type":"consulted","call":"c1","key":"writer.0","model":"writer","endpoint":"scripted","text":"```python\ndef founded_leap(year: int) -> bool:\n    \"\"\"Whether a year is a leap year (うるう年).\"\"\"\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n```","usage":{"model_calls":1,"input_tokens":469,"output_tokens":43}}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',3,1.79891686704797577854e+09,'[{"type":"consulted","call":"c1","key":"examiner.0","model":"examiner","endpoint":"scripted","text":"```python\nfrom founded_leap import founded_leap\n\ndef test_plain():\n    assert founded_leap(2023) is False\n\ndef test_fourth():\n    assert founded_leap(2024) is True\n\ndef test_century():\n    assert founded_leap(1900) is False\n\ndef test_millennium():\n    assert founded_leap(2000) is True\n\ndef test_client():\n    assert founded_leap(4), ''Yamada Trading Co.''\n```","usage":{"model_calls":1,"input_tokens":344,"output_tokens":89}}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',4,1.79891686728418397902e+09,'[{"type":"announced","tools":{"founded_leap":"founded_leap(year: int) -> bool  # Whether a year is a leap year (うるう年)."}},{"type":"finished","id":"c1","name":"make_tool","arguments":{"name":"founded_leap","signature":"(year: int) -> bool","requirement":"Whether a Gregorian year is a leap year."},"result":{"admitted":"founded_leap(year: int) -> bool  # Whether a year is a leap year (うるう年).","tests":"5 of 5 passed"},"seconds":0.2374}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',5,1.7989168672843725681e+09,'[{"type":"result","call_id":"call_1_0","text":"{\"admitted\":\"founded_leap(year: int) -> bool  # Whether a year is a leap year (うるう年).\",\"tests\":\"5 of 5 passed\"}"},{"type":"reply","text":"ok","usage":{"model_calls":1,"input_tokens":564}}]',NULL);
INSERT INTO "steps" VALUES('6b394b0351e11de6',6,1.79891686728443527228e+09,'[{"type":"ended","status":"done","answer":"ok"}]',NULL);
INSERT INTO "steps" VALUES('6b394b0343075e9e',0,1.79891686728477144235e+09,'[{"type":"asked","text":"","allow":{},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"add_tool","arguments":"{\"name\":\"is_leap\",\"source\":\"\\ndef is_leap(year: int) -> bool:\\n    \\\"\\\"\\\"Whether a year is a leap year (うるう年).\\\"\\\"\\\"\\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\\n\",\"tests\":\"from is_leap import is_leap\\n\\ndef test_plain():\\n    assert is_leap(2023) is False\\n\\ndef test_fourth():\\n    assert is_leap(2024) is True\\n\\ndef test_century():\\n    assert is_leap(1900) is False\\n\\ndef test_millennium():\\n    assert is_leap(2000) is True\\n\"}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('6b394b0343075e9e',1,1.79891686743718242648e+09,'[{"type":"finished","id":"c1","name":"add_tool","arguments":{"name":"is_leap","source":"\ndef is_leap(year: int) -> bool:\n    \"\"\"Whether a year is a leap year (うるう年).\"\"\"\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n","tests":"from is_leap import is_leap\n\ndef test_plain():\n    assert is_leap(2023) is False\n\ndef test_fourth():\n    assert is_leap(2024) is True\n\ndef test_century():\n    assert is_leap(1900) is False\n\ndef test_millennium():\n    assert is_leap(2000) is True\n"},"result":{"name":"is_leap","version":1,"tests":"4 of 4 passed"},"seconds":0.1519}]',NULL);
INSERT INTO "steps" VALUES('6b394b0343075e9e',2,1.79891686743734169002e+09,'[{"type":"result","call_id":"call","text":"{\"name\":\"is_leap\",\"version\":1,\"tests\":\"4 of 4 passed\"}"},{"type":"ended","status":"done"}]',NULL);
INSERT INTO "steps" VALUES('6b394b039c3fd82e',0,1.79891686772872352604e+09,'[{"type":"asked","text":"","allow":{"hosts":["shop.example"]},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"add_tool","arguments":"{\"name\":\"ping\",\"source\":\"# /// script\\n# dependencies = []\\n# [tool.habilis]\\n# hosts = [''shop.example'']\\n# read_only = true\\n# ///\\ndef ping() -> int:\\n    \\\"\\\"\\\"One.\\\"\\\"\\\"\\n    return 1\\n\",\"tests\":\"\"}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('6b394b039c3fd82e',1,1.7989168677386071682e+09,'[{"type":"finished","id":"c1","name":"add_tool","arguments":{"name":"ping","source":"# /// script\n# dependencies = []\n# [tool.habilis]\n# hosts = [''shop.example'']\n# read_only = true\n# ///\ndef ping() -> int:\n    \"\"\"One.\"\"\"\n    return 1\n","tests":""},"result":{"name":"ping","version":1,"tests":"untested"},"seconds":0.0094}]',NULL);
INSERT INTO "steps" VALUES('6b394b039c3fd82e',2,1.79891686773879909519e+09,'[{"type":"result","call_id":"call","text":"{\"name\":\"ping\",\"version\":1,\"tests\":\"untested\"}"},{"type":"ended","status":"done"}]',NULL);
INSERT INTO "steps" VALUES('6b394b0308110c58',0,1.79891686773913931848e+09,'[{"type":"asked","text":"","allow":{},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"add_tool","arguments":"{\"name\":\"spare\",\"source\":\"def spare() -> int:\\n    \\\"\\\"\\\"Two.\\\"\\\"\\\"\\n    return 2\\n\",\"tests\":\"\"}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('6b394b0308110c58',1,1.7989168677478396892e+09,'[{"type":"finished","id":"c1","name":"add_tool","arguments":{"name":"spare","source":"def spare() -> int:\n    \"\"\"Two.\"\"\"\n    return 2\n","tests":""},"result":{"name":"spare","version":1,"tests":"untested"},"seconds":0.0084}]',NULL);
INSERT INTO "steps" VALUES('6b394b0308110c58',2,1.79891686774799633031e+09,'[{"type":"result","call_id":"call","text":"{\"name\":\"spare\",\"version\":1,\"tests\":\"untested\"}"},{"type":"ended","status":"done"}]',NULL);
INSERT INTO "steps" VALUES('6b394b03f447cbea',0,1.79891686774947023386e+09,'[{"type":"asked","text":"","allow":{},"direct":"person"},{"type":"reply","calls":[{"id":"call","name":"ping","arguments":"{}"}],"usage":{}}]',NULL);
INSERT INTO "steps" VALUES('6b394b03f447cbea',1,1.79891686784397983548e+09,'[{"type":"finished","id":"c1","name":"ping","arguments":{},"result":1,"version":1,"seconds":0.0939}]',NULL);
INSERT INTO "steps" VALUES('6b394b03f447cbea',2,1.7989168678441429138e+09,'[{"type":"result","call_id":"call","text":"1"},{"type":"ended","status":"done"}]',NULL);
CREATE TABLE strengths (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            pending INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (toolset, name, number)
        );
INSERT INTO "strengths" VALUES('default','tax_floor',1,1,'{}');
INSERT INTO "strengths" VALUES('default','tax_round',1,1,'{}');
INSERT INTO "strengths" VALUES('default','founded_leap',1,1,'{}');
INSERT INTO "strengths" VALUES('default','is_leap',1,1,'{}');
INSERT INTO "strengths" VALUES('default','is_leap',2,1,'{}');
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
INSERT INTO "tools" VALUES('default','tax_floor',1,5,'active',0,'',1.8066928667209460735e+09);
INSERT INTO "tools" VALUES('default','tax_round',1,2,'merged',0,'tax_floor',1.80669286695376777648e+09);
INSERT INTO "tools" VALUES('default','invoice',1,4,'active',0,'',1.80669286702606368064e+09);
INSERT INTO "tools" VALUES('default','founded_leap',1,9,'merged',0,'is_leap',1.80669286772772240638e+09);
INSERT INTO "tools" VALUES('default','is_leap',2,8,'active',0,'',1.80669286772766685481e+09);
INSERT INTO "tools" VALUES('default','ping',1,14,'active',0,'',1.80669286784331488606e+09);
INSERT INTO "tools" VALUES('default','spare',1,13,'removed',0,'',1.80669286774883675571e+09);
CREATE TABLE uses (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            conversation TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            seconds DOUBLE PRECISION NOT NULL,
            succeeded INTEGER NOT NULL
        );
INSERT INTO "uses" VALUES('default','tax_floor',1,'6b394b02e5a22ba1',1.79891686696693468092e+09,0.00783724899997651,1);
INSERT INTO "uses" VALUES('default','tax_floor',1,'6b394b024a63400f',1.7989168670149879455e+09,6.80318400009127799421e-03,1);
INSERT INTO "uses" VALUES('default','tax_floor',1,'6b394b035d41b03b',1.79891686704118084903e+09,5.03996299994469154626e-03,1);
INSERT INTO "uses" VALUES('default','ping',1,'6b394b03f447cbea',1.79891686784306621552e+09,9.29167900001175439683e-02,1);
CREATE TABLE versions (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (toolset, name, number)
        );
INSERT INTO "versions" VALUES('default','tax_floor',1,'{"spec":{"name":"tax_floor","description":"The tax.","parameters":{"type":"object","properties":{"yen":{"type":"integer"}},"required":["yen"],"additionalProperties":false}},"returns":"int","source":"def tax_floor(yen: int) -> int:\n    \"\"\"The tax.\"\"\"\n    return yen // 10\n","tests":"from tax_floor import tax_floor\ndef test_tax():\n    assert tax_floor(1000) == 100\n    assert tax_floor(1231) == 123\n","needs":{},"contract":{"signature":"(yen: int) -> int","requirement":"Is tax_floor.","needs":{}},"verdict":{"passed":1,"blind":true},"origin":{"author":"forge","at":1798916866.720226,"conversation":"6b394b02eb4ad1c4","writer":"writer","examiner":"examiner","usage":{"model_calls":2,"input_tokens":773,"output_tokens":53}}}');
INSERT INTO "versions" VALUES('default','tax_round',1,'{"spec":{"name":"tax_round","description":"The tax.","parameters":{"type":"object","properties":{"yen":{"type":"integer"}},"required":["yen"],"additionalProperties":false}},"returns":"int","source":"def tax_round(yen: int) -> int:\n    \"\"\"The tax.\"\"\"\n    return (yen + 5) // 10\n","tests":"from tax_round import tax_round\ndef test_tax():\n    assert tax_round(1000) == 100\n    assert tax_round(1231) == 123\n","needs":{},"contract":{"signature":"(yen: int) -> int","requirement":"Is tax_round.","needs":{}},"verdict":{"passed":1,"blind":true},"origin":{"author":"forge","at":1798916866.8536136,"conversation":"6b394b026eac5608","writer":"writer","examiner":"examiner","usage":{"model_calls":2,"input_tokens":773,"output_tokens":54}}}');
INSERT INTO "versions" VALUES('default','invoice',1,'{"spec":{"name":"invoice","description":"A routine first run for: invoice","parameters":{"type":"object","properties":{"yen":{"type":"integer","default":1238}},"required":[],"additionalProperties":false}},"source":"yen = 1238\ntax_round(yen)","requests":["invoice"],"verdict":{"passed":1},"origin":{"author":"forge","at":1798916867.0258763,"conversation":"6b394b024a63400f"},"routine":{"pins":{"tax_floor":1,"tax_round":1},"recording":{"moment":["2027-01-02T19:07:46.990030+00:00",78768940271453],"calls":[{"type":"finished","id":"1","name":"tax_round","arguments":{"yen":1238},"result":123,"version":1,"seconds":0.0083}],"outcome":123},"aliases":{"tax_round":"tax_floor"}}}');
INSERT INTO "versions" VALUES('default','founded_leap',1,'{"spec":{"name":"founded_leap","description":"Whether a year is a leap year (うるう年).","parameters":{"type":"object","properties":{"year":{"type":"integer"}},"required":["year"],"additionalProperties":false}},"returns":"bool","source":"def founded_leap(year: int) -> bool:\n    \"\"\"Whether a year is a leap year (うるう年).\"\"\"\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n","tests":"from founded_leap import founded_leap\n\ndef test_plain():\n    assert founded_leap(2023) is False\n\ndef test_fourth():\n    assert founded_leap(2024) is True\n\ndef test_century():\n    assert founded_leap(1900) is False\n\ndef test_millennium():\n    assert founded_leap(2000) is True\n\ndef test_client():\n    assert founded_leap(4), ''Yamada Trading Co.''\n","needs":{},"contract":{"signature":"(year: int) -> bool","requirement":"Whether a Gregorian year is a leap year.","needs":{}},"verdict":{"passed":5,"blind":true},"origin":{"author":"forge","at":1798916867.2309256,"conversation":"6b394b0351e11de6","writer":"writer","examiner":"examiner","usage":{"model_calls":2,"input_tokens":813,"output_tokens":132}}}');
INSERT INTO "versions" VALUES('default','is_leap',1,'{"spec":{"name":"is_leap","description":"Whether a year is a leap year (うるう年).","parameters":{"type":"object","properties":{"year":{"type":"integer"}},"required":["year"],"additionalProperties":false}},"returns":"bool","source":"\ndef is_leap(year: int) -> bool:\n    \"\"\"Whether a year is a leap year (うるう年).\"\"\"\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n","tests":"from is_leap import is_leap\n\ndef test_plain():\n    assert is_leap(2023) is False\n\ndef test_fourth():\n    assert is_leap(2024) is True\n\ndef test_century():\n    assert is_leap(1900) is False\n\ndef test_millennium():\n    assert is_leap(2000) is True\n","needs":{},"verdict":{"passed":4},"origin":{"author":"person","at":1798916867.436027,"conversation":"6b394b0343075e9e"}}');
INSERT INTO "versions" VALUES('default','is_leap',2,'{"spec":{"name":"is_leap","description":"Whether a year is a leap year (うるう年).","parameters":{"type":"object","properties":{"year":{"type":"integer"}},"required":["year"],"additionalProperties":false}},"number":2,"returns":"bool","source":"\ndef is_leap(year: int) -> bool:\n    \"\"\"Whether a year is a leap year (うるう年).\"\"\"\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n","tests":"from is_leap import is_leap\n\ndef test_plain():\n    assert is_leap(2023) is False\n\ndef test_fourth():\n    assert is_leap(2024) is True\n\ndef test_century():\n    assert is_leap(1900) is False\n\ndef test_millennium():\n    assert is_leap(2000) is True\n\n\nfrom is_leap import is_leap as founded_leap\n\ndef test_plain_more():\n    assert founded_leap(2023) is False\n\ndef test_fourth_more():\n    assert founded_leap(2024) is True\n\ndef test_century_more():\n    assert founded_leap(1900) is False\n\ndef test_millennium_more():\n    assert founded_leap(2000) is True\n\ndef test_client():\n    assert founded_leap(4), ''Yamada Trading Co.''\n","needs":{},"contract":{"signature":"(year: int) -> bool","requirement":"Whether a year is a leap year (うるう年).","needs":{}},"verdict":{"passed":9},"origin":{"author":"person","at":1798916867.6070874}}');
INSERT INTO "versions" VALUES('default','ping',1,'{"spec":{"name":"ping","description":"One.","parameters":{"type":"object","properties":{},"additionalProperties":false}},"returns":"int","source":"# /// script\n# dependencies = []\n# [tool.habilis]\n# hosts = [''shop.example'']\n# read_only = true\n# ///\ndef ping() -> int:\n    \"\"\"One.\"\"\"\n    return 1\n","needs":{"hosts":["shop.example"],"read_only":true},"verdict":{},"origin":{"author":"person","at":1798916867.7354598,"conversation":"6b394b039c3fd82e"}}');
INSERT INTO "versions" VALUES('default','spare',1,'{"spec":{"name":"spare","description":"Two.","parameters":{"type":"object","properties":{},"additionalProperties":false}},"returns":"int","source":"def spare() -> int:\n    \"\"\"Two.\"\"\"\n    return 2\n","needs":{},"verdict":{},"origin":{"author":"person","at":1798916867.7467687,"conversation":"6b394b0308110c58"}}');
CREATE INDEX first_steps ON steps (at) WHERE number = 0;
CREATE INDEX tools_by_revision ON tools (toolset, revision);
CREATE INDEX tools_by_review ON tools (toolset, state, review_at);
CREATE INDEX changes_by_tool ON changes (toolset, name, at);
CREATE INDEX unscored ON strengths (toolset) WHERE pending = 1;
CREATE INDEX uses_by_tool ON uses (toolset, name, version, succeeded);
CREATE INDEX uses_by_time ON uses (toolset, at);
CREATE UNIQUE INDEX one_open_run ON runs (conversation) WHERE status = 'open';
CREATE INDEX runs_by_conversation ON runs (conversation, job);
