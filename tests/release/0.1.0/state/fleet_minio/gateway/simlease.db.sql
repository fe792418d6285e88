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
INSERT INTO "authority_claim" VALUES(1,2,'5be2851c2ee98caf','08cec993ac4e6096d553a580cf5d937be4164be6e4159650a9de78222fe1d2ae',13791,'00000000-0000-0000-0000-000000000001:91997',5000,927350,4,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(2659,51);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218544370,'daemon.started',CAST('{"id":"evt_ba9ffe5122cf00000001","seq":1,"timestamp":1798218544370,"event":"daemon.started","payload":{"pid":13782,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218544899,'daemon.started',CAST('{"id":"evt_b5d244512fc800000002","seq":2,"timestamp":1798218544899,"event":"daemon.started","payload":{"pid":13791,"epoch":2,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218544899,'daemon.took-over',CAST('{"id":"evt_b5d244512fc800000003","seq":3,"timestamp":1798218544899,"event":"daemon.took-over","payload":{"previousPid":13782,"reason":"dead"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218544977,'token.created',CAST('{"id":"evt_b5d244512fc800000004","seq":4,"timestamp":1798218544977,"event":"token.created","payload":{"tokenId":"tok_20db043cfbe5febbce91","role":"worker"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218545519,'worker.connected',CAST('{"id":"evt_b5d244512fc800000005","seq":5,"timestamp":1798218545519,"event":"worker.connected","payload":{"workerId":"wrk_c8ec425bd31a40b51414","label":"spare"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218545542,'worker.drain-started',CAST('{"id":"evt_b5d244512fc800000006","seq":6,"timestamp":1798218545542,"event":"worker.drain-started","payload":{"workerId":"wrk_c8ec425bd31a40b51414"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218545557,'worker.disconnected',CAST('{"id":"evt_b5d244512fc800000007","seq":7,"timestamp":1798218545557,"event":"worker.disconnected","payload":{"workerId":"wrk_c8ec425bd31a40b51414","reason":"the connection was closed"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218545575,'token.created',CAST('{"id":"evt_b5d244512fc800000008","seq":8,"timestamp":1798218545575,"event":"token.created","payload":{"tokenId":"tok_83a27c880d33600cb255","role":"worker"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218546098,'worker.connected',CAST('{"id":"evt_b5d244512fc800000009","seq":9,"timestamp":1798218546098,"event":"worker.connected","payload":{"workerId":"wrk_bbb67dc72bc374bd14e4","label":"main"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218546108,'token.created',CAST('{"id":"evt_b5d244512fc80000000a","seq":10,"timestamp":1798218546108,"event":"token.created","payload":{"tokenId":"tok_07db979366989b6e6067","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218546114,'token.created',CAST('{"id":"evt_b5d244512fc80000000b","seq":11,"timestamp":1798218546114,"event":"token.created","payload":{"tokenId":"tok_71b051c5ff23f597966a","role":"viewer"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218546119,'token.created',CAST('{"id":"evt_b5d244512fc80000000c","seq":12,"timestamp":1798218546119,"event":"token.created","payload":{"tokenId":"tok_cb3b4b5a28a7a08f48d1","role":"operator"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218546125,'token.created',CAST('{"id":"evt_b5d244512fc80000000d","seq":13,"timestamp":1798218546125,"event":"token.created","payload":{"tokenId":"tok_a20241c3bf466ec644ac","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(14,1798218546131,'token.revoked',CAST('{"id":"evt_b5d244512fc80000000e","seq":14,"timestamp":1798218546131,"event":"token.revoked","payload":{"tokenId":"tok_a20241c3bf466ec644ac"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(15,1798218546138,'lease.requested',CAST('{"id":"evt_b5d244512fc80000000f","seq":15,"timestamp":1798218546138,"event":"lease.requested","payload":{"requestId":"req_ea9b4bd456c6ed488756","requestSpec":{"platform":"board"},"platform":"board","requester":"released","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(16,1798218546138,'request.dispatched',CAST('{"id":"evt_b5d244512fc800000010","seq":16,"timestamp":1798218546138,"event":"request.dispatched","payload":{"requestId":"req_ea9b4bd456c6ed488756","workerId":"wrk_bbb67dc72bc374bd14e4","reason":"free-capacity"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(17,1798218546150,'request.granted',CAST('{"id":"evt_b5d244512fc800000011","seq":17,"timestamp":1798218546150,"event":"request.granted","payload":{"requestId":"req_ea9b4bd456c6ed488756","workerId":"wrk_bbb67dc72bc374bd14e4","leaseId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","requester":"released","platform":"board","queuedMs":0,"waitedMs":11},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(18,1798218546178,'lease.requested',CAST('{"id":"evt_b5d244512fc800000012","seq":18,"timestamp":1798218546178,"event":"lease.requested","payload":{"requestId":"req_9c239605a6987756d977","requestSpec":{"platform":"board"},"platform":"board","requester":"expired","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(19,1798218546178,'lease.queued',CAST('{"id":"evt_b5d244512fc800000013","seq":19,"timestamp":1798218546178,"event":"lease.queued","payload":{"requestId":"req_9c239605a6987756d977","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(20,1798218546181,'request.dispatched',CAST('{"id":"evt_b5d244512fc800000014","seq":20,"timestamp":1798218546181,"event":"request.dispatched","payload":{"requestId":"req_9c239605a6987756d977","workerId":"wrk_bbb67dc72bc374bd14e4","reason":"warm-hit"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(21,1798218546189,'request.granted',CAST('{"id":"evt_b5d244512fc800000015","seq":21,"timestamp":1798218546189,"event":"request.granted","payload":{"requestId":"req_9c239605a6987756d977","workerId":"wrk_bbb67dc72bc374bd14e4","leaseId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","requester":"expired","platform":"board","queuedMs":7,"waitedMs":17},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(22,1798218546200,'lease.requested',CAST('{"id":"evt_b5d244512fc800000016","seq":22,"timestamp":1798218546200,"event":"lease.requested","payload":{"requestId":"req_23bc1b521496d2f709a7","requestSpec":{"platform":"board"},"platform":"board","requester":"ana","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(23,1798218546200,'lease.queued',CAST('{"id":"evt_b5d244512fc800000017","seq":23,"timestamp":1798218546200,"event":"lease.queued","payload":{"requestId":"req_23bc1b521496d2f709a7","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(24,1798218546143,'device.ready',CAST('{"id":"evt_8a80d24d82d300000002","seq":24,"timestamp":1798218546143,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(25,1798218546143,'lease.granted',CAST('{"id":"evt_8a80d24d82d300000003","seq":25,"timestamp":1798218546143,"event":"lease.granted","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_ea9b4bd456c6ed488756","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":3,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(26,1798218546154,'lease.released',CAST('{"id":"evt_8a80d24d82d300000004","seq":26,"timestamp":1798218546154,"event":"lease.released","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_07db979366989b6e6067","reason":"explicit","platform":"board","requester":"released","heldMs":11,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(27,1798218546166,'device.reclaimed',CAST('{"id":"evt_8a80d24d82d300000005","seq":27,"timestamp":1798218546166,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(28,1798218546184,'lease.granted',CAST('{"id":"evt_8a80d24d82d300000006","seq":28,"timestamp":1798218546184,"event":"lease.granted","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_9c239605a6987756d977","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(29,1798218547342,'request.dispatched',CAST('{"id":"evt_b5d244512fc80000001d","seq":29,"timestamp":1798218547342,"event":"request.dispatched","payload":{"requestId":"req_23bc1b521496d2f709a7","workerId":"wrk_bbb67dc72bc374bd14e4","reason":"warm-hit"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(30,1798218547350,'request.granted',CAST('{"id":"evt_b5d244512fc80000001e","seq":30,"timestamp":1798218547350,"event":"request.granted","payload":{"requestId":"req_23bc1b521496d2f709a7","workerId":"wrk_bbb67dc72bc374bd14e4","leaseId":"job-1","requester":"ana","platform":"board","queuedMs":1145,"waitedMs":1153},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(31,1798218547377,'lease.requested',CAST('{"id":"evt_b5d244512fc80000001f","seq":31,"timestamp":1798218547377,"event":"lease.requested","payload":{"requestId":"req_a00f40e62e8b334cc146","requestSpec":{"platform":"box"},"platform":"box","requester":"bo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(32,1798218547377,'request.dispatched',CAST('{"id":"evt_b5d244512fc800000020","seq":32,"timestamp":1798218547377,"event":"request.dispatched","payload":{"requestId":"req_a00f40e62e8b334cc146","workerId":"wrk_bbb67dc72bc374bd14e4","reason":"free-capacity"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(33,1798218547321,'lease.expired',CAST('{"id":"evt_8a80d24d82d300000007","seq":33,"timestamp":1798218547321,"event":"lease.expired","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_07db979366989b6e6067","reason":"expired","platform":"board","requester":"expired","heldMs":1136,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(34,1798218547337,'device.reclaimed',CAST('{"id":"evt_8a80d24d82d300000008","seq":34,"timestamp":1798218547337,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(35,1798218547344,'lease.granted',CAST('{"id":"evt_8a80d24d82d300000009","seq":35,"timestamp":1798218547344,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_23bc1b521496d2f709a7","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(36,1798218547407,'request.granted',CAST('{"id":"evt_b5d244512fc800000024","seq":36,"timestamp":1798218547407,"event":"request.granted","payload":{"requestId":"req_a00f40e62e8b334cc146","workerId":"wrk_bbb67dc72bc374bd14e4","leaseId":"wrk_bbb67dc72bc374bd14e4.lse_3e2d8a2f3d5c90617fc5","requester":"bo","platform":"box","queuedMs":0,"waitedMs":28},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(37,1798218547420,'lease.requested',CAST('{"id":"evt_b5d244512fc800000025","seq":37,"timestamp":1798218547420,"event":"lease.requested","payload":{"requestId":"req_09983a7713ca118f0c1b","requestSpec":{"platform":"board"},"platform":"board","requester":"ed","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(38,1798218547420,'lease.queued',CAST('{"id":"evt_b5d244512fc800000026","seq":38,"timestamp":1798218547420,"event":"lease.queued","payload":{"requestId":"req_09983a7713ca118f0c1b","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(39,1798218547429,'lease.requested',CAST('{"id":"evt_b5d244512fc800000027","seq":39,"timestamp":1798218547429,"event":"lease.requested","payload":{"requestId":"req_0160dfde1d4e5318d642","requestSpec":{"platform":"board"},"platform":"board","requester":"cy","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(40,1798218547429,'lease.queued',CAST('{"id":"evt_b5d244512fc800000028","seq":40,"timestamp":1798218547429,"event":"lease.queued","payload":{"requestId":"req_0160dfde1d4e5318d642","queuePosition":2},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(41,1798218547440,'lease.requested',CAST('{"id":"evt_b5d244512fc800000029","seq":41,"timestamp":1798218547440,"event":"lease.requested","payload":{"requestId":"req_bd976ffbde5ed040f32e","requestSpec":{"platform":"board"},"platform":"board","requester":"flo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(42,1798218547440,'lease.queued',CAST('{"id":"evt_b5d244512fc80000002a","seq":42,"timestamp":1798218547440,"event":"lease.queued","payload":{"requestId":"req_bd976ffbde5ed040f32e","queuePosition":3},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(43,1798218547391,'device.provisioned',CAST('{"id":"evt_8a80d24d82d30000000a","seq":43,"timestamp":1798218547391,"event":"device.provisioned","payload":{"deviceId":"dev_ab72e985bda7d82f1308","spec":{"platform":"box","model":"box","osVersion":"","physical":false},"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(44,1798218547401,'device.ready',CAST('{"id":"evt_8a80d24d82d30000000b","seq":44,"timestamp":1798218547401,"event":"device.ready","payload":{"deviceId":"dev_ab72e985bda7d82f1308","workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(45,1798218547401,'lease.granted',CAST('{"id":"evt_8a80d24d82d30000000c","seq":45,"timestamp":1798218547401,"event":"lease.granted","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_3e2d8a2f3d5c90617fc5","deviceId":"dev_ab72e985bda7d82f1308","requester":"bo","requestId":"req_a00f40e62e8b334cc146","fence":4,"source":"provisioned","dispatched":true,"platform":"box","queuedMs":0,"waitedMs":20,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(46,1798218547414,'lease.renewed',CAST('{"id":"evt_8a80d24d82d30000000d","seq":46,"timestamp":1798218547414,"event":"lease.renewed","payload":{"leaseId":"job-1","newDeadline":1798222147413,"workerId":"wrk_bbb67dc72bc374bd14e4"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(47,1798218547450,'lease.requested',CAST('{"id":"evt_b5d244512fc80000002f","seq":47,"timestamp":1798218547450,"event":"lease.requested","payload":{"requestId":"req_6c4dcc046b7154b9cf2f","requestSpec":{"platform":"board"},"platform":"board","requester":"di","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(48,1798218547450,'lease.queued',CAST('{"id":"evt_b5d244512fc800000030","seq":48,"timestamp":1798218547450,"event":"lease.queued","payload":{"requestId":"req_6c4dcc046b7154b9cf2f","queuePosition":4},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(49,1798218547466,'lease.requested',CAST('{"id":"evt_b5d244512fc800000031","seq":49,"timestamp":1798218547466,"event":"lease.requested","payload":{"requestId":"req_7ba0fd209bbc521dbfc8","requestSpec":{"platform":"board"},"platform":"board","requester":"gus","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(50,1798218547466,'lease.queued',CAST('{"id":"evt_b5d244512fc800000032","seq":50,"timestamp":1798218547466,"event":"lease.queued","payload":{"requestId":"req_7ba0fd209bbc521dbfc8","queuePosition":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(51,1798218547477,'lease.rejected',CAST('{"id":"evt_b5d244512fc800000033","seq":51,"timestamp":1798218547477,"event":"lease.rejected","payload":{"requestId":"req_7ba0fd209bbc521dbfc8","requester":"gus","platform":"board","reason":"cancelled"},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('cursor','wrk_bbb67dc72bc374bd14e4',CAST('13' AS BLOB),NULL);
INSERT INTO "records" VALUES('cursor','wrk_c8ec425bd31a40b51414',CAST('1' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','node',CAST('"recordedhost_d6339b89a0be9b71f7fe"' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('42449' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','shared',CAST('"gtw_0927821773c5ad50b901"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
