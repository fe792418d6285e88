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
INSERT INTO "authority_claim" VALUES(1,2,'dfd04e6eacae95c8','80e56619836bf6f23d805a5385bca4bd3e1e14d757636da06a82b15fb0289df0',13869,'00000000-0000-0000-0000-000000000001:92509',5000,932479,4,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(2479,47);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218549503,'daemon.started',CAST('{"id":"evt_00ad602677fb00000001","seq":1,"timestamp":1798218549503,"event":"daemon.started","payload":{"pid":13861,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218550019,'daemon.started',CAST('{"id":"evt_9069c0daa01f00000002","seq":2,"timestamp":1798218550019,"event":"daemon.started","payload":{"pid":13869,"epoch":2,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218550019,'daemon.took-over',CAST('{"id":"evt_9069c0daa01f00000003","seq":3,"timestamp":1798218550019,"event":"daemon.took-over","payload":{"previousPid":13861,"reason":"dead"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218550084,'token.created',CAST('{"id":"evt_9069c0daa01f00000004","seq":4,"timestamp":1798218550084,"event":"token.created","payload":{"tokenId":"tok_b65fb5706a430af48720","role":"worker"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218550612,'worker.connected',CAST('{"id":"evt_9069c0daa01f00000005","seq":5,"timestamp":1798218550612,"event":"worker.connected","payload":{"workerId":"wrk_93e477eec9e981f43c70","label":"spare"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218550616,'worker.drain-started',CAST('{"id":"evt_9069c0daa01f00000006","seq":6,"timestamp":1798218550616,"event":"worker.drain-started","payload":{"workerId":"wrk_93e477eec9e981f43c70"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218550626,'worker.disconnected',CAST('{"id":"evt_9069c0daa01f00000007","seq":7,"timestamp":1798218550626,"event":"worker.disconnected","payload":{"workerId":"wrk_93e477eec9e981f43c70","reason":"the connection was closed"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218550644,'token.created',CAST('{"id":"evt_9069c0daa01f00000008","seq":8,"timestamp":1798218550644,"event":"token.created","payload":{"tokenId":"tok_fb93da0e5ad21c626ff6","role":"worker"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218551103,'worker.connected',CAST('{"id":"evt_9069c0daa01f00000009","seq":9,"timestamp":1798218551103,"event":"worker.connected","payload":{"workerId":"wrk_fc2feab618dbaf1a65a0","label":"main"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218551118,'token.created',CAST('{"id":"evt_9069c0daa01f0000000a","seq":10,"timestamp":1798218551118,"event":"token.created","payload":{"tokenId":"tok_11181fb215f6b47dcefb","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218551120,'token.created',CAST('{"id":"evt_9069c0daa01f0000000b","seq":11,"timestamp":1798218551120,"event":"token.created","payload":{"tokenId":"tok_e5010927ba17040ef444","role":"viewer"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218551122,'token.created',CAST('{"id":"evt_9069c0daa01f0000000c","seq":12,"timestamp":1798218551122,"event":"token.created","payload":{"tokenId":"tok_4795d906ad34d6296582","role":"operator"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218551124,'token.created',CAST('{"id":"evt_9069c0daa01f0000000d","seq":13,"timestamp":1798218551124,"event":"token.created","payload":{"tokenId":"tok_2759f9bc2781a8243866","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(14,1798218551126,'token.revoked',CAST('{"id":"evt_9069c0daa01f0000000e","seq":14,"timestamp":1798218551126,"event":"token.revoked","payload":{"tokenId":"tok_2759f9bc2781a8243866"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(15,1798218551129,'lease.requested',CAST('{"id":"evt_9069c0daa01f0000000f","seq":15,"timestamp":1798218551129,"event":"lease.requested","payload":{"requestId":"req_34b9f9629ddf7456a6b4","requestSpec":{"platform":"board"},"platform":"board","requester":"released","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(16,1798218551129,'request.dispatched',CAST('{"id":"evt_9069c0daa01f00000010","seq":16,"timestamp":1798218551129,"event":"request.dispatched","payload":{"requestId":"req_34b9f9629ddf7456a6b4","workerId":"wrk_fc2feab618dbaf1a65a0","reason":"free-capacity"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(17,1798218551137,'request.granted',CAST('{"id":"evt_9069c0daa01f00000011","seq":17,"timestamp":1798218551137,"event":"request.granted","payload":{"requestId":"req_34b9f9629ddf7456a6b4","workerId":"wrk_fc2feab618dbaf1a65a0","leaseId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","requester":"released","platform":"board","queuedMs":0,"waitedMs":8},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(18,1798218551145,'lease.requested',CAST('{"id":"evt_9069c0daa01f00000012","seq":18,"timestamp":1798218551145,"event":"lease.requested","payload":{"requestId":"req_fe9f19f9de42a424b30d","requestSpec":{"platform":"board"},"platform":"board","requester":"expired","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(19,1798218551145,'lease.queued',CAST('{"id":"evt_9069c0daa01f00000013","seq":19,"timestamp":1798218551145,"event":"lease.queued","payload":{"requestId":"req_fe9f19f9de42a424b30d","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(20,1798218551159,'request.dispatched',CAST('{"id":"evt_9069c0daa01f00000014","seq":20,"timestamp":1798218551159,"event":"request.dispatched","payload":{"requestId":"req_fe9f19f9de42a424b30d","workerId":"wrk_fc2feab618dbaf1a65a0","reason":"warm-hit"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(21,1798218551163,'request.granted',CAST('{"id":"evt_9069c0daa01f00000015","seq":21,"timestamp":1798218551163,"event":"request.granted","payload":{"requestId":"req_fe9f19f9de42a424b30d","workerId":"wrk_fc2feab618dbaf1a65a0","leaseId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","requester":"expired","platform":"board","queuedMs":13,"waitedMs":18},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(22,1798218551188,'lease.requested',CAST('{"id":"evt_9069c0daa01f00000016","seq":22,"timestamp":1798218551188,"event":"lease.requested","payload":{"requestId":"req_0894cb4eacd1dff39acd","requestSpec":{"platform":"board"},"platform":"board","requester":"ana","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(23,1798218551188,'lease.queued',CAST('{"id":"evt_9069c0daa01f00000017","seq":23,"timestamp":1798218551188,"event":"lease.queued","payload":{"requestId":"req_0894cb4eacd1dff39acd","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(24,1798218551135,'device.ready',CAST('{"id":"evt_cbf44b6621f600000002","seq":24,"timestamp":1798218551135,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(25,1798218551135,'lease.granted',CAST('{"id":"evt_cbf44b6621f600000003","seq":25,"timestamp":1798218551135,"event":"lease.granted","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_34b9f9629ddf7456a6b4","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":5,"workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(26,1798218551139,'lease.released',CAST('{"id":"evt_cbf44b6621f600000004","seq":26,"timestamp":1798218551139,"event":"lease.released","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_11181fb215f6b47dcefb","reason":"explicit","platform":"board","requester":"released","heldMs":5,"workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(27,1798218551156,'device.reclaimed',CAST('{"id":"evt_cbf44b6621f600000005","seq":27,"timestamp":1798218551156,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(28,1798218551160,'lease.granted',CAST('{"id":"evt_cbf44b6621f600000006","seq":28,"timestamp":1798218551160,"event":"lease.granted","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_fe9f19f9de42a424b30d","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0,"workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(29,1798218552357,'request.dispatched',CAST('{"id":"evt_9069c0daa01f0000001d","seq":29,"timestamp":1798218552357,"event":"request.dispatched","payload":{"requestId":"req_0894cb4eacd1dff39acd","workerId":"wrk_fc2feab618dbaf1a65a0","reason":"warm-hit"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(30,1798218552362,'request.granted',CAST('{"id":"evt_9069c0daa01f0000001e","seq":30,"timestamp":1798218552362,"event":"request.granted","payload":{"requestId":"req_0894cb4eacd1dff39acd","workerId":"wrk_fc2feab618dbaf1a65a0","leaseId":"job-1","requester":"ana","platform":"board","queuedMs":1170,"waitedMs":1175},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(31,1798218552385,'lease.requested',CAST('{"id":"evt_9069c0daa01f0000001f","seq":31,"timestamp":1798218552385,"event":"lease.requested","payload":{"requestId":"req_04f127ba7b930572c0ed","requestSpec":{"platform":"box"},"platform":"box","requester":"bo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(32,1798218552385,'request.dispatched',CAST('{"id":"evt_9069c0daa01f00000020","seq":32,"timestamp":1798218552385,"event":"request.dispatched","payload":{"requestId":"req_04f127ba7b930572c0ed","workerId":"wrk_fc2feab618dbaf1a65a0","reason":"free-capacity"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(33,1798218552342,'lease.expired',CAST('{"id":"evt_cbf44b6621f600000007","seq":33,"timestamp":1798218552342,"event":"lease.expired","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_11181fb215f6b47dcefb","reason":"expired","platform":"board","requester":"expired","heldMs":1180,"workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(34,1798218552355,'device.reclaimed',CAST('{"id":"evt_cbf44b6621f600000008","seq":34,"timestamp":1798218552355,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(35,1798218552359,'lease.granted',CAST('{"id":"evt_cbf44b6621f600000009","seq":35,"timestamp":1798218552359,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_0894cb4eacd1dff39acd","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0,"workerId":"wrk_fc2feab618dbaf1a65a0"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(36,1798218552416,'request.granted',CAST('{"id":"evt_9069c0daa01f00000024","seq":36,"timestamp":1798218552416,"event":"request.granted","payload":{"requestId":"req_04f127ba7b930572c0ed","workerId":"wrk_fc2feab618dbaf1a65a0","leaseId":"wrk_fc2feab618dbaf1a65a0.lse_134de33e5e48dcd75dcf","requester":"bo","platform":"box","queuedMs":0,"waitedMs":31},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(37,1798218552428,'lease.requested',CAST('{"id":"evt_9069c0daa01f00000025","seq":37,"timestamp":1798218552428,"event":"lease.requested","payload":{"requestId":"req_beec6ac949e145e018bb","requestSpec":{"platform":"board"},"platform":"board","requester":"ed","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(38,1798218552428,'lease.queued',CAST('{"id":"evt_9069c0daa01f00000026","seq":38,"timestamp":1798218552428,"event":"lease.queued","payload":{"requestId":"req_beec6ac949e145e018bb","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(39,1798218552432,'lease.requested',CAST('{"id":"evt_9069c0daa01f00000027","seq":39,"timestamp":1798218552432,"event":"lease.requested","payload":{"requestId":"req_29aad7332f9380bba696","requestSpec":{"platform":"board"},"platform":"board","requester":"cy","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(40,1798218552432,'lease.queued',CAST('{"id":"evt_9069c0daa01f00000028","seq":40,"timestamp":1798218552432,"event":"lease.queued","payload":{"requestId":"req_29aad7332f9380bba696","queuePosition":2},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(41,1798218552436,'lease.requested',CAST('{"id":"evt_9069c0daa01f00000029","seq":41,"timestamp":1798218552436,"event":"lease.requested","payload":{"requestId":"req_2b799f65482f89edaad9","requestSpec":{"platform":"board"},"platform":"board","requester":"flo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(42,1798218552436,'lease.queued',CAST('{"id":"evt_9069c0daa01f0000002a","seq":42,"timestamp":1798218552436,"event":"lease.queued","payload":{"requestId":"req_2b799f65482f89edaad9","queuePosition":3},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(43,1798218552440,'lease.requested',CAST('{"id":"evt_9069c0daa01f0000002b","seq":43,"timestamp":1798218552440,"event":"lease.requested","payload":{"requestId":"req_7b57dc64b91c7a78ae31","requestSpec":{"platform":"board"},"platform":"board","requester":"di","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(44,1798218552440,'lease.queued',CAST('{"id":"evt_9069c0daa01f0000002c","seq":44,"timestamp":1798218552440,"event":"lease.queued","payload":{"requestId":"req_7b57dc64b91c7a78ae31","queuePosition":4},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(45,1798218552444,'lease.requested',CAST('{"id":"evt_9069c0daa01f0000002d","seq":45,"timestamp":1798218552444,"event":"lease.requested","payload":{"requestId":"req_16f659e163fd65754b23","requestSpec":{"platform":"board"},"platform":"board","requester":"gus","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(46,1798218552444,'lease.queued',CAST('{"id":"evt_9069c0daa01f0000002e","seq":46,"timestamp":1798218552444,"event":"lease.queued","payload":{"requestId":"req_16f659e163fd65754b23","queuePosition":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(47,1798218552446,'lease.rejected',CAST('{"id":"evt_9069c0daa01f0000002f","seq":47,"timestamp":1798218552446,"event":"lease.rejected","payload":{"requestId":"req_16f659e163fd65754b23","requester":"gus","platform":"board","reason":"cancelled"},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('cursor','wrk_93e477eec9e981f43c70',CAST('1' AS BLOB),NULL);
INSERT INTO "records" VALUES('cursor','wrk_fc2feab618dbaf1a65a0',CAST('9' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','node',CAST('"recordedhost_ff5b495c65735d28f21b"' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('37805' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','shared',CAST('"gtw_2511336ec3ac1eb8a9d0"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
