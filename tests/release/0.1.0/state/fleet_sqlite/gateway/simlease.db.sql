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
INSERT INTO "authority_claim" VALUES(1,2,'cbcd3642c092c066','758864076ddb933e9cdd3a039cf0bdb9e09a91cedf715d7a494ff8252240c929',13694,'00000000-0000-0000-0000-000000000001:91440',5000,923012,5,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(3190,47);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218536790,'daemon.started',CAST('{"id":"evt_62ca8e35e8da00000001","seq":1,"timestamp":1798218536790,"event":"daemon.started","payload":{"pid":13687,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218539564,'daemon.started',CAST('{"id":"evt_82743fe410a500000002","seq":2,"timestamp":1798218539564,"event":"daemon.started","payload":{"pid":13694,"epoch":2,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218539564,'daemon.took-over',CAST('{"id":"evt_82743fe410a500000003","seq":3,"timestamp":1798218539564,"event":"daemon.took-over","payload":{"previousPid":13687,"reason":"dead"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218539665,'token.created',CAST('{"id":"evt_82743fe410a500000004","seq":4,"timestamp":1798218539665,"event":"token.created","payload":{"tokenId":"tok_8bec23ce49e51cac98f9","role":"worker"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218540501,'worker.connected',CAST('{"id":"evt_82743fe410a500000005","seq":5,"timestamp":1798218540501,"event":"worker.connected","payload":{"workerId":"wrk_2d802b35708544b678fb","label":"spare"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218540529,'worker.drain-started',CAST('{"id":"evt_82743fe410a500000006","seq":6,"timestamp":1798218540529,"event":"worker.drain-started","payload":{"workerId":"wrk_2d802b35708544b678fb"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218540562,'worker.disconnected',CAST('{"id":"evt_82743fe410a500000007","seq":7,"timestamp":1798218540562,"event":"worker.disconnected","payload":{"workerId":"wrk_2d802b35708544b678fb","reason":"the connection was closed"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218540573,'token.created',CAST('{"id":"evt_82743fe410a500000008","seq":8,"timestamp":1798218540573,"event":"token.created","payload":{"tokenId":"tok_3691b2533c397ac955fa","role":"worker"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218541352,'worker.connected',CAST('{"id":"evt_82743fe410a500000009","seq":9,"timestamp":1798218541352,"event":"worker.connected","payload":{"workerId":"wrk_ab5b103e6696b40f7465","label":"main"},"module":"worker"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218541373,'token.created',CAST('{"id":"evt_82743fe410a50000000a","seq":10,"timestamp":1798218541373,"event":"token.created","payload":{"tokenId":"tok_c783b0140fdab41cb348","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218541381,'token.created',CAST('{"id":"evt_82743fe410a50000000b","seq":11,"timestamp":1798218541381,"event":"token.created","payload":{"tokenId":"tok_59bb894d9a150f31eda0","role":"viewer"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218541392,'token.created',CAST('{"id":"evt_82743fe410a50000000c","seq":12,"timestamp":1798218541392,"event":"token.created","payload":{"tokenId":"tok_9dd8f5d9ec655bc2b4f6","role":"operator"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218541404,'token.created',CAST('{"id":"evt_82743fe410a50000000d","seq":13,"timestamp":1798218541404,"event":"token.created","payload":{"tokenId":"tok_aa3d5d40cec2f152e725","role":"agent"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(14,1798218541412,'token.revoked',CAST('{"id":"evt_82743fe410a50000000e","seq":14,"timestamp":1798218541412,"event":"token.revoked","payload":{"tokenId":"tok_aa3d5d40cec2f152e725"},"module":"token"}' AS BLOB));
INSERT INTO "events" VALUES(15,1798218541426,'lease.requested',CAST('{"id":"evt_82743fe410a50000000f","seq":15,"timestamp":1798218541426,"event":"lease.requested","payload":{"requestId":"req_a82a778cbf822587b164","requestSpec":{"platform":"board"},"platform":"board","requester":"released","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(16,1798218541426,'request.dispatched',CAST('{"id":"evt_82743fe410a500000010","seq":16,"timestamp":1798218541426,"event":"request.dispatched","payload":{"requestId":"req_a82a778cbf822587b164","workerId":"wrk_ab5b103e6696b40f7465","reason":"free-capacity"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(17,1798218541449,'request.granted',CAST('{"id":"evt_82743fe410a500000011","seq":17,"timestamp":1798218541449,"event":"request.granted","payload":{"requestId":"req_a82a778cbf822587b164","workerId":"wrk_ab5b103e6696b40f7465","leaseId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","requester":"released","platform":"board","queuedMs":0,"waitedMs":26},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(18,1798218541482,'lease.requested',CAST('{"id":"evt_82743fe410a500000012","seq":18,"timestamp":1798218541482,"event":"lease.requested","payload":{"requestId":"req_0be87b1d75458b1718d1","requestSpec":{"platform":"board"},"platform":"board","requester":"expired","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(19,1798218541482,'lease.queued',CAST('{"id":"evt_82743fe410a500000013","seq":19,"timestamp":1798218541482,"event":"lease.queued","payload":{"requestId":"req_0be87b1d75458b1718d1","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(20,1798218541439,'device.ready',CAST('{"id":"evt_fb453e4c3f4d00000002","seq":20,"timestamp":1798218541439,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_ab5b103e6696b40f7465"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(21,1798218541439,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d00000003","seq":21,"timestamp":1798218541439,"event":"lease.granted","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_a82a778cbf822587b164","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":11,"workerId":"wrk_ab5b103e6696b40f7465"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(22,1798218541460,'lease.released',CAST('{"id":"evt_fb453e4c3f4d00000004","seq":22,"timestamp":1798218541460,"event":"lease.released","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_c783b0140fdab41cb348","reason":"explicit","platform":"board","requester":"released","heldMs":21,"workerId":"wrk_ab5b103e6696b40f7465"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(23,1798218541505,'request.dispatched',CAST('{"id":"evt_82743fe410a500000017","seq":23,"timestamp":1798218541505,"event":"request.dispatched","payload":{"requestId":"req_0be87b1d75458b1718d1","workerId":"wrk_ab5b103e6696b40f7465","reason":"warm-hit"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(24,1798218541521,'request.granted',CAST('{"id":"evt_82743fe410a500000018","seq":24,"timestamp":1798218541521,"event":"request.granted","payload":{"requestId":"req_0be87b1d75458b1718d1","workerId":"wrk_ab5b103e6696b40f7465","leaseId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","requester":"expired","platform":"board","queuedMs":31,"waitedMs":42},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(25,1798218541544,'lease.requested',CAST('{"id":"evt_82743fe410a500000019","seq":25,"timestamp":1798218541544,"event":"lease.requested","payload":{"requestId":"req_da522b39e4401be37c8c","requestSpec":{"platform":"board"},"platform":"board","requester":"ana","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(26,1798218541544,'lease.queued',CAST('{"id":"evt_82743fe410a50000001a","seq":26,"timestamp":1798218541544,"event":"lease.queued","payload":{"requestId":"req_da522b39e4401be37c8c","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(27,1798218541497,'device.reclaimed',CAST('{"id":"evt_fb453e4c3f4d00000005","seq":27,"timestamp":1798218541497,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_ab5b103e6696b40f7465"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(28,1798218541506,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d00000006","seq":28,"timestamp":1798218541506,"event":"lease.granted","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_0be87b1d75458b1718d1","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0,"workerId":"wrk_ab5b103e6696b40f7465"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(29,1798218542584,'request.dispatched',CAST('{"id":"evt_82743fe410a50000001d","seq":29,"timestamp":1798218542584,"event":"request.dispatched","payload":{"requestId":"req_da522b39e4401be37c8c","workerId":"wrk_ab5b103e6696b40f7465","reason":"warm-hit"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(30,1798218542589,'request.granted',CAST('{"id":"evt_82743fe410a50000001e","seq":30,"timestamp":1798218542589,"event":"request.granted","payload":{"requestId":"req_da522b39e4401be37c8c","workerId":"wrk_ab5b103e6696b40f7465","leaseId":"job-1","requester":"ana","platform":"board","queuedMs":1043,"waitedMs":1047},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(31,1798218542613,'lease.requested',CAST('{"id":"evt_82743fe410a50000001f","seq":31,"timestamp":1798218542613,"event":"lease.requested","payload":{"requestId":"req_abb090a0c959d8ccffd0","requestSpec":{"platform":"box"},"platform":"box","requester":"bo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(32,1798218542613,'request.dispatched',CAST('{"id":"evt_82743fe410a500000020","seq":32,"timestamp":1798218542613,"event":"request.dispatched","payload":{"requestId":"req_abb090a0c959d8ccffd0","workerId":"wrk_ab5b103e6696b40f7465","reason":"free-capacity"},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(33,1798218542569,'lease.expired',CAST('{"id":"evt_fb453e4c3f4d00000007","seq":33,"timestamp":1798218542569,"event":"lease.expired","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","deviceId":"dev_ec632e695ffc3d6d","ownerId":"tok_c783b0140fdab41cb348","reason":"expired","platform":"board","requester":"expired","heldMs":1063,"workerId":"wrk_ab5b103e6696b40f7465"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(34,1798218542582,'device.reclaimed',CAST('{"id":"evt_fb453e4c3f4d00000008","seq":34,"timestamp":1798218542582,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d","workerId":"wrk_ab5b103e6696b40f7465"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(35,1798218542587,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d00000009","seq":35,"timestamp":1798218542587,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_da522b39e4401be37c8c","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0,"workerId":"wrk_ab5b103e6696b40f7465"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(36,1798218542642,'request.granted',CAST('{"id":"evt_82743fe410a500000024","seq":36,"timestamp":1798218542642,"event":"request.granted","payload":{"requestId":"req_abb090a0c959d8ccffd0","workerId":"wrk_ab5b103e6696b40f7465","leaseId":"wrk_ab5b103e6696b40f7465.lse_580e3942b01d30645742","requester":"bo","platform":"box","queuedMs":0,"waitedMs":29},"module":"request"}' AS BLOB));
INSERT INTO "events" VALUES(37,1798218542653,'lease.requested',CAST('{"id":"evt_82743fe410a500000025","seq":37,"timestamp":1798218542653,"event":"lease.requested","payload":{"requestId":"req_f3ed6a6143148d182c88","requestSpec":{"platform":"board"},"platform":"board","requester":"ed","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(38,1798218542653,'lease.queued',CAST('{"id":"evt_82743fe410a500000026","seq":38,"timestamp":1798218542653,"event":"lease.queued","payload":{"requestId":"req_f3ed6a6143148d182c88","queuePosition":1},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(39,1798218542656,'lease.requested',CAST('{"id":"evt_82743fe410a500000027","seq":39,"timestamp":1798218542656,"event":"lease.requested","payload":{"requestId":"req_e848ab1259cbcdd308ae","requestSpec":{"platform":"board"},"platform":"board","requester":"cy","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(40,1798218542656,'lease.queued',CAST('{"id":"evt_82743fe410a500000028","seq":40,"timestamp":1798218542656,"event":"lease.queued","payload":{"requestId":"req_e848ab1259cbcdd308ae","queuePosition":2},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(41,1798218542659,'lease.requested',CAST('{"id":"evt_82743fe410a500000029","seq":41,"timestamp":1798218542659,"event":"lease.requested","payload":{"requestId":"req_9d77013d5d4be13f254a","requestSpec":{"platform":"board"},"platform":"board","requester":"flo","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(42,1798218542659,'lease.queued',CAST('{"id":"evt_82743fe410a50000002a","seq":42,"timestamp":1798218542659,"event":"lease.queued","payload":{"requestId":"req_9d77013d5d4be13f254a","queuePosition":3},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(43,1798218542662,'lease.requested',CAST('{"id":"evt_82743fe410a50000002b","seq":43,"timestamp":1798218542662,"event":"lease.requested","payload":{"requestId":"req_f8470f476907eccf4cb8","requestSpec":{"platform":"board"},"platform":"board","requester":"di","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(44,1798218542662,'lease.queued',CAST('{"id":"evt_82743fe410a50000002c","seq":44,"timestamp":1798218542662,"event":"lease.queued","payload":{"requestId":"req_f8470f476907eccf4cb8","queuePosition":4},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(45,1798218542665,'lease.requested',CAST('{"id":"evt_82743fe410a50000002d","seq":45,"timestamp":1798218542665,"event":"lease.requested","payload":{"requestId":"req_c1a3c362d9a37b3b0e88","requestSpec":{"platform":"board"},"platform":"board","requester":"gus","waitPolicy":"wait"},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(46,1798218542665,'lease.queued',CAST('{"id":"evt_82743fe410a50000002e","seq":46,"timestamp":1798218542665,"event":"lease.queued","payload":{"requestId":"req_c1a3c362d9a37b3b0e88","queuePosition":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(47,1798218542667,'lease.rejected',CAST('{"id":"evt_82743fe410a50000002f","seq":47,"timestamp":1798218542667,"event":"lease.rejected","payload":{"requestId":"req_c1a3c362d9a37b3b0e88","requester":"gus","platform":"board","reason":"cancelled"},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('cursor','wrk_2d802b35708544b678fb',CAST('1' AS BLOB),NULL);
INSERT INTO "records" VALUES('cursor','wrk_ab5b103e6696b40f7465',CAST('9' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','node',CAST('"recordedhost_42bcf45e68225c6f4120"' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('43903' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','shared',CAST('"gtw_3d743c65cb35f6eb6e65"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
