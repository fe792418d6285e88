PRAGMA page_size = 4096;
PRAGMA auto_vacuum = 0;
PRAGMA application_id = 1936482677;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE authority_claim (
    format INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    server_id TEXT NOT NULL,
    token_hash TEXT NOT NULL,
    pid INTEGER NOT NULL,
    started TEXT NOT NULL,
    ttl_ms INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL,
    renewals INTEGER NOT NULL,
    released INTEGER NOT NULL
);
INSERT INTO "authority_claim" VALUES(1,2,'d5c52ea369b71d50','9acf98a8a4a6480160cc7c2d1a52f3b8718e753181024909a464fbbebf8886f7',13611,'00000000-0000-0000-0000-000000000001:90254',5000,909094,3,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(1210,36);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218526968,'daemon.started',CAST('{"id":"evt_f56c80dd87b500000001","seq":1,"timestamp":1798218526968,"event":"daemon.started","payload":{"pid":13605,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218527636,'daemon.started',CAST('{"id":"evt_285527fe433400000002","seq":2,"timestamp":1798218527636,"event":"daemon.started","payload":{"pid":13611,"epoch":2,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218527636,'daemon.took-over',CAST('{"id":"evt_285527fe433400000003","seq":3,"timestamp":1798218527636,"event":"daemon.took-over","payload":{"previousPid":13605,"reason":"dead"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218527673,'token.created',CAST('{"id":"evt_285527fe433400000004","seq":4,"timestamp":1798218527673,"event":"token.created","payload":{"tokenId":"tok_420fb2b5cd62922c8744","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218527676,'token.created',CAST('{"id":"evt_285527fe433400000005","seq":5,"timestamp":1798218527676,"event":"token.created","payload":{"tokenId":"tok_635e368e272930a3e975","role":"viewer"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218527679,'token.created',CAST('{"id":"evt_285527fe433400000006","seq":6,"timestamp":1798218527679,"event":"token.created","payload":{"tokenId":"tok_9db452582e44ac01989d","role":"operator"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218527682,'token.created',CAST('{"id":"evt_285527fe433400000007","seq":7,"timestamp":1798218527682,"event":"token.created","payload":{"tokenId":"tok_2abdde593ab06053be63","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218527685,'token.revoked',CAST('{"id":"evt_285527fe433400000008","seq":8,"timestamp":1798218527685,"event":"token.revoked","payload":{"tokenId":"tok_2abdde593ab06053be63"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218527696,'lease.requested',CAST('{"id":"evt_285527fe433400000009","seq":9,"timestamp":1798218527696,"event":"lease.requested","payload":{"requestId":"req_9030bda643e5d0b42563","requestSpec":{"platform":"board"},"platform":"board","requester":"released","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218527701,'device.ready',CAST('{"id":"evt_285527fe43340000000a","seq":10,"timestamp":1798218527701,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218527701,'lease.granted',CAST('{"id":"evt_285527fe43340000000b","seq":11,"timestamp":1798218527701,"event":"lease.granted","payload":{"leaseId":"lse_29cda117c77b544f7960","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_9030bda643e5d0b42563","fence":1,"source":"booted","dispatched":false,"platform":"board","queuedMs":0,"waitedMs":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218527706,'lease.released',CAST('{"id":"evt_285527fe43340000000c","seq":12,"timestamp":1798218527706,"event":"lease.released","payload":{"leaseId":"lse_29cda117c77b544f7960","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_420fb2b5cd62922c8744","reason":"explicit","platform":"board","requester":"released","heldMs":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218527719,'lease.requested',CAST('{"id":"evt_285527fe43340000000d","seq":13,"timestamp":1798218527719,"event":"lease.requested","payload":{"requestId":"req_96c75f604d6d2f08e5b7","requestSpec":{"platform":"board"},"platform":"board","requester":"expired","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(14,1798218527728,'device.reclaimed',CAST('{"id":"evt_285527fe43340000000e","seq":14,"timestamp":1798218527728,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(15,1798218527728,'lease.granted',CAST('{"id":"evt_285527fe43340000000f","seq":15,"timestamp":1798218527728,"event":"lease.granted","payload":{"leaseId":"lse_1a6a4757f79e9a954742","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_96c75f604d6d2f08e5b7","fence":2,"source":"warm","dispatched":false,"platform":"board","queuedMs":0,"waitedMs":8},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(16,1798218527733,'lease.requested',CAST('{"id":"evt_285527fe433400000010","seq":16,"timestamp":1798218527733,"event":"lease.requested","payload":{"requestId":"req_98faf91a5af98eb9e1b2","requestSpec":{"platform":"board"},"platform":"board","requester":"ana","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(17,1798218527733,'lease.queued',CAST('{"id":"evt_285527fe433400000011","seq":17,"timestamp":1798218527733,"event":"lease.queued","payload":{"requestId":"req_98faf91a5af98eb9e1b2","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(18,1798218528737,'lease.expired',CAST('{"id":"evt_285527fe433400000012","seq":18,"timestamp":1798218528737,"event":"lease.expired","payload":{"leaseId":"lse_1a6a4757f79e9a954742","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_420fb2b5cd62922c8744","reason":"expired","platform":"board","requester":"expired","heldMs":1009},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(19,1798218528753,'device.reclaimed',CAST('{"id":"evt_285527fe433400000013","seq":19,"timestamp":1798218528753,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(20,1798218528753,'lease.granted',CAST('{"id":"evt_285527fe433400000014","seq":20,"timestamp":1798218528753,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_98faf91a5af98eb9e1b2","fence":3,"source":"warm","dispatched":false,"platform":"board","queuedMs":1004,"waitedMs":1021},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(21,1798218528767,'lease.requested',CAST('{"id":"evt_285527fe433400000015","seq":21,"timestamp":1798218528767,"event":"lease.requested","payload":{"requestId":"req_fff79426f563468666fc","requestSpec":{"platform":"box"},"platform":"box","requester":"bo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(22,1798218528783,'device.provisioned',CAST('{"id":"evt_285527fe433400000016","seq":22,"timestamp":1798218528783,"event":"device.provisioned","payload":{"deviceId":"dev_942b737971484b6f9ea8","spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(23,1798218528798,'device.ready',CAST('{"id":"evt_285527fe433400000017","seq":23,"timestamp":1798218528798,"event":"device.ready","payload":{"deviceId":"dev_942b737971484b6f9ea8"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(24,1798218528798,'lease.granted',CAST('{"id":"evt_285527fe433400000018","seq":24,"timestamp":1798218528798,"event":"lease.granted","payload":{"leaseId":"lse_8b85f4d159daae4ce6c6","deviceId":"dev_942b737971484b6f9ea8","requester":"bo","requestId":"req_fff79426f563468666fc","fence":4,"source":"provisioned","dispatched":false,"platform":"box","queuedMs":0,"waitedMs":32},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(25,1798218528805,'lease.renewed',CAST('{"id":"evt_285527fe433400000019","seq":25,"timestamp":1798218528805,"event":"lease.renewed","payload":{"leaseId":"job-1","newDeadline":1798222128805},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(26,1798218528808,'lease.requested',CAST('{"id":"evt_285527fe43340000001a","seq":26,"timestamp":1798218528808,"event":"lease.requested","payload":{"requestId":"req_dcd313b73f937c63d65e","requestSpec":{"platform":"board"},"platform":"board","requester":"ed","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(27,1798218528808,'lease.queued',CAST('{"id":"evt_285527fe43340000001b","seq":27,"timestamp":1798218528808,"event":"lease.queued","payload":{"requestId":"req_dcd313b73f937c63d65e","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(28,1798218528812,'lease.requested',CAST('{"id":"evt_285527fe43340000001c","seq":28,"timestamp":1798218528812,"event":"lease.requested","payload":{"requestId":"req_0666edb90d382e245613","requestSpec":{"platform":"board"},"platform":"board","requester":"cy","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(29,1798218528812,'lease.queued',CAST('{"id":"evt_285527fe43340000001d","seq":29,"timestamp":1798218528812,"event":"lease.queued","payload":{"requestId":"req_0666edb90d382e245613","queuePosition":2},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(30,1798218528816,'lease.requested',CAST('{"id":"evt_285527fe43340000001e","seq":30,"timestamp":1798218528816,"event":"lease.requested","payload":{"requestId":"req_bbc6a1be012af4f57132","requestSpec":{"platform":"board"},"platform":"board","requester":"flo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(31,1798218528816,'lease.queued',CAST('{"id":"evt_285527fe43340000001f","seq":31,"timestamp":1798218528816,"event":"lease.queued","payload":{"requestId":"req_bbc6a1be012af4f57132","queuePosition":3},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(32,1798218528820,'lease.requested',CAST('{"id":"evt_285527fe433400000020","seq":32,"timestamp":1798218528820,"event":"lease.requested","payload":{"requestId":"req_f6c355eb35326d929cc3","requestSpec":{"platform":"board"},"platform":"board","requester":"di","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(33,1798218528820,'lease.queued',CAST('{"id":"evt_285527fe433400000021","seq":33,"timestamp":1798218528820,"event":"lease.queued","payload":{"requestId":"req_f6c355eb35326d929cc3","queuePosition":4},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(34,1798218528824,'lease.requested',CAST('{"id":"evt_285527fe433400000022","seq":34,"timestamp":1798218528824,"event":"lease.requested","payload":{"requestId":"req_9ff33bafd37c46f3d979","requestSpec":{"platform":"board"},"platform":"board","requester":"gus","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(35,1798218528824,'lease.queued',CAST('{"id":"evt_285527fe433400000023","seq":35,"timestamp":1798218528824,"event":"lease.queued","payload":{"requestId":"req_9ff33bafd37c46f3d979","queuePosition":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(36,1798218528826,'lease.rejected',CAST('{"id":"evt_285527fe433400000024","seq":36,"timestamp":1798218528826,"event":"lease.rejected","payload":{"requestId":"req_9ff33bafd37c46f3d979","requester":"gus","platform":"board","reason":"cancelled"},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('counter','fence',CAST('4' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('33595' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_942b737971484b6f9ea8',CAST('{"handle":{"id":"dev_942b737971484b6f9ea8","spec":{"platform":"box","model":"box","osVersion":"","physical":false},"name":"box-942b737971484b6f9ea8","environment":{"COLOUR":"green"}},"kind":{"spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"fixed":false,"state":"leased","since":1182,"turn":14,"up":true,"leaseId":"lse_8b85f4d159daae4ce6c6","origin":"provisioned"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_ec632e695ffc3d6d',CAST('{"handle":{"id":"dev_ec632e695ffc3d6d","spec":{"platform":"board","model":"b1","osVersion":"","physical":false},"name":"b1"},"kind":{"spec":{"platform":"board","model":"b1","osVersion":"","physical":false}},"fixed":true,"state":"leased","since":1137,"turn":10,"up":true,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('ended','lse_1a6a4757f79e9a954742',CAST('{"id":"lse_1a6a4757f79e9a954742","owner":"tok_420fb2b5cd62922c8744","deviceId":"dev_ec632e695ffc3d6d","reason":"expired"}' AS BLOB),86401121);
INSERT INTO "records" VALUES('ended','lse_29cda117c77b544f7960',CAST('{"id":"lse_29cda117c77b544f7960","owner":"tok_420fb2b5cd62922c8744","deviceId":"dev_ec632e695ffc3d6d","reason":"released"}' AS BLOB),86400090);
INSERT INTO "records" VALUES('lease','job-1',CAST('{"id":"job-1","requestId":"req_98faf91a5af98eb9e1b2","owner":"tok_420fb2b5cd62922c8744","requester":"ana","chosen":true,"deviceId":"dev_ec632e695ffc3d6d","fence":3,"ttlMs":3600000,"deadline":3601189,"grantedAt":1798218528753,"renewedAt":1798218528805}' AS BLOB),NULL);
INSERT INTO "records" VALUES('lease','lse_8b85f4d159daae4ce6c6',X'7B226964223A226C73655F3862383566346431353964616165346365366336222C22726571756573744964223A227265715F6666663739343236663536333436383636366663222C226F776E6572223A22746F6B5F3432306662326235636436323932326338373434222C22726571756573746572223A22626F222C2263686F73656E223A66616C73652C226C6162656C223A2242C3BC726F222C226465766963654964223A226465765F3934326237333739373134383462366639656138222C2266656E6365223A342C2274746C4D73223A333630303030302C22646561646C696E65223A333630313138322C226772616E7465644174223A313739383231383532383739382C2272656E657765644174223A313739383231383532383739387D',NULL);
INSERT INTO "records" VALUES('request','req_0666edb90d382e245613',CAST('{"id":"req_0666edb90d382e245613","ticket":6,"owner":"tok_420fb2b5cd62922c8744","requester":"cy","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218528812,"asked":1196,"key":"key-cy"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_9030bda643e5d0b42563',CAST('{"id":"req_9030bda643e5d0b42563","ticket":1,"owner":"tok_420fb2b5cd62922c8744","requester":"released","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218527695,"asked":79,"key":"key-released","state":"granted","settled":84,"leaseId":"lse_29cda117c77b544f7960"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_96c75f604d6d2f08e5b7',CAST('{"id":"req_96c75f604d6d2f08e5b7","ticket":2,"owner":"tok_420fb2b5cd62922c8744","requester":"expired","want":{"platform":"board"},"ttlMs":1000,"createdAt":1798218527719,"asked":103,"key":"key-expired","state":"granted","settled":111,"leaseId":"lse_1a6a4757f79e9a954742"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_98faf91a5af98eb9e1b2',CAST('{"id":"req_98faf91a5af98eb9e1b2","ticket":3,"owner":"tok_420fb2b5cd62922c8744","requester":"ana","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218527732,"asked":116,"chosenId":"job-1","key":"key-ana","state":"granted","settled":1137,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_9ff33bafd37c46f3d979',CAST('{"id":"req_9ff33bafd37c46f3d979","ticket":9,"owner":"tok_420fb2b5cd62922c8744","requester":"gus","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218528824,"asked":1208,"key":"key-gus","state":"cancelled","settled":1210}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_bbc6a1be012af4f57132',CAST('{"id":"req_bbc6a1be012af4f57132","ticket":7,"owner":"tok_420fb2b5cd62922c8744","requester":"flo","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218528816,"asked":1200,"key":"key-flo"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_dcd313b73f937c63d65e',CAST('{"id":"req_dcd313b73f937c63d65e","ticket":5,"owner":"tok_420fb2b5cd62922c8744","requester":"ed","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218528808,"asked":1192,"key":"key-ed"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_f6c355eb35326d929cc3',CAST('{"id":"req_f6c355eb35326d929cc3","ticket":8,"owner":"tok_420fb2b5cd62922c8744","requester":"di","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218528820,"asked":1204,"key":"key-di"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_fff79426f563468666fc',X'7B226964223A227265715F6666663739343236663536333436383636366663222C227469636B6574223A342C226F776E6572223A22746F6B5F3432306662326235636436323932326338373434222C22726571756573746572223A22626F222C2277616E74223A7B22706C6174666F726D223A22626F78227D2C2274746C4D73223A333630303030302C22637265617465644174223A313739383231383532383736362C2261736B6564223A313135302C226C6162656C223A2242C3BC726F222C226B6579223A226B65792D626F222C227374617465223A226772616E746564222C22736574746C6564223A313138322C226C656173654964223A226C73655F3862383566346431353964616165346365366336227D',NULL);
INSERT INTO "records" VALUES('token','tok_420fb2b5cd62922c8744',CAST('{"token":{"id":"tok_420fb2b5cd62922c8744","role":"agent","createdAt":1798218527673},"digest":"7d20fe3d103410c4f219238924d8b9f635d341e1edc6935b79e88c0e3034b446"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('token','tok_635e368e272930a3e975',CAST('{"token":{"id":"tok_635e368e272930a3e975","role":"viewer","createdAt":1798218527676},"digest":"4302c9cc70bc7fdc88bd797b1d8659be8035835845a52dc5dbee14bd77d6cea9"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('token','tok_9db452582e44ac01989d',CAST('{"token":{"id":"tok_9db452582e44ac01989d","role":"operator","createdAt":1798218527679},"digest":"893d5516222435cf82d2835ef82162d4a677d7b78f09b9500e9d855668684652"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('worker','key',CAST('"cb13978faa435b45c9fb815fa89ee15c22d8fc52239539efed00d1b7c6246a6b"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
