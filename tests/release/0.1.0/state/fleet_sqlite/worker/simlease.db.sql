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
INSERT INTO "authority_claim" VALUES(1,1,'4d65e6a7d6e7b663','b38f8e65c54e425594a7d52f4ffe51b197e72ffde609bde919b595323be65b7c',13740,'00000000-0000-0000-0000-000000000001:91612',5000,922747,2,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(1362,13);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218541288,'daemon.started',CAST('{"id":"evt_fb453e4c3f4d00000001","seq":1,"timestamp":1798218541288,"event":"daemon.started","payload":{"pid":13740,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218541438,'device.ready',CAST('{"id":"evt_fb453e4c3f4d00000002","seq":2,"timestamp":1798218541438,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218541438,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d00000003","seq":3,"timestamp":1798218541438,"event":"lease.granted","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_a82a778cbf822587b164.try_f90a0be1c87ede252adb","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":11},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218541459,'lease.released',CAST('{"id":"evt_fb453e4c3f4d00000004","seq":4,"timestamp":1798218541459,"event":"lease.released","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","reason":"explicit","platform":"board","requester":"released","heldMs":21},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218541497,'device.reclaimed',CAST('{"id":"evt_fb453e4c3f4d00000005","seq":5,"timestamp":1798218541497,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218541506,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d00000006","seq":6,"timestamp":1798218541506,"event":"lease.granted","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_0be87b1d75458b1718d1.try_0cd8ee4cebcad4fdf812","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218542569,'lease.expired',CAST('{"id":"evt_fb453e4c3f4d00000007","seq":7,"timestamp":1798218542569,"event":"lease.expired","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","reason":"expired","platform":"board","requester":"expired","heldMs":1063},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218542582,'device.reclaimed',CAST('{"id":"evt_fb453e4c3f4d00000008","seq":8,"timestamp":1798218542582,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218542586,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d00000009","seq":9,"timestamp":1798218542586,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_da522b39e4401be37c8c.try_1d194ee3c84508a5563e","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218542627,'device.provisioned',CAST('{"id":"evt_fb453e4c3f4d0000000a","seq":10,"timestamp":1798218542627,"event":"device.provisioned","payload":{"deviceId":"dev_c77c94996917afe0133f","spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218542639,'device.ready',CAST('{"id":"evt_fb453e4c3f4d0000000b","seq":11,"timestamp":1798218542639,"event":"device.ready","payload":{"deviceId":"dev_c77c94996917afe0133f"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218542639,'lease.granted',CAST('{"id":"evt_fb453e4c3f4d0000000c","seq":12,"timestamp":1798218542639,"event":"lease.granted","payload":{"leaseId":"wrk_ab5b103e6696b40f7465.lse_580e3942b01d30645742","deviceId":"dev_c77c94996917afe0133f","requester":"bo","requestId":"req_abb090a0c959d8ccffd0.try_eaeb9764d2ef5f183682","fence":4,"source":"provisioned","dispatched":true,"platform":"box","queuedMs":0,"waitedMs":25},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218542649,'lease.renewed',CAST('{"id":"evt_fb453e4c3f4d0000000d","seq":13,"timestamp":1798218542649,"event":"lease.renewed","payload":{"leaseId":"job-1","newDeadline":1798222142648},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('counter','fence',CAST('4' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('41111' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_c77c94996917afe0133f',CAST('{"handle":{"id":"dev_c77c94996917afe0133f","spec":{"platform":"box","model":"box","osVersion":"","physical":false},"name":"box-c77c94996917afe0133f","environment":{"COLOUR":"green"}},"kind":{"spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"fixed":false,"state":"leased","since":1351,"turn":14,"up":true,"leaseId":"wrk_ab5b103e6696b40f7465.lse_580e3942b01d30645742","origin":"provisioned"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_ec632e695ffc3d6d',CAST('{"handle":{"id":"dev_ec632e695ffc3d6d","spec":{"platform":"board","model":"b1","osVersion":"","physical":false},"name":"b1"},"kind":{"spec":{"platform":"board","model":"b1","osVersion":"","physical":false}},"fixed":true,"state":"leased","since":1298,"turn":10,"up":true,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('ended','wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994',CAST('{"id":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","owner":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","deviceId":"dev_ec632e695ffc3d6d","reason":"expired"}' AS BLOB),86401282);
INSERT INTO "records" VALUES('ended','wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7',CAST('{"id":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","owner":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","deviceId":"dev_ec632e695ffc3d6d","reason":"released"}' AS BLOB),86400172);
INSERT INTO "records" VALUES('lease','job-1',CAST('{"id":"job-1","requestId":"req_da522b39e4401be37c8c.try_1d194ee3c84508a5563e","owner":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","requester":"ana","chosen":true,"deviceId":"dev_ec632e695ffc3d6d","fence":3,"ttlMs":3600000,"deadline":3601361,"grantedAt":1798218542585,"renewedAt":1798218542648}' AS BLOB),NULL);
INSERT INTO "records" VALUES('lease','wrk_ab5b103e6696b40f7465.lse_580e3942b01d30645742',X'7B226964223A2277726B5F61623562313033653636393662343066373436352E6C73655F3538306533393432623031643330363435373432222C22726571756573744964223A227265715F61626230393061306339353964386363666664302E7472795F6561656239373634643265663566313833363832222C226F776E6572223A2267773A6774775F33643734336336356362333566366562366536353A746F6B5F6337383362303134306664616234316362333438222C22726571756573746572223A22626F222C2263686F73656E223A66616C73652C226C6162656C223A2242C3BC726F222C226465766963654964223A226465765F6337376339343939363931376166653031333366222C2266656E6365223A342C2274746C4D73223A333630303030302C22646561646C696E65223A333630313335312C226772616E7465644174223A313739383231383534323633382C2272656E657765644174223A313739383231383534323633387D',NULL);
INSERT INTO "records" VALUES('request','req_0be87b1d75458b1718d1.try_0cd8ee4cebcad4fdf812',CAST('{"id":"req_0be87b1d75458b1718d1.try_0cd8ee4cebcad4fdf812","ticket":2,"owner":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","requester":"expired","want":{"platform":"board"},"ttlMs":1000,"createdAt":1798218541506,"asked":219,"noWait":true,"chosenId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994","dispatched":true,"state":"granted","settled":219,"leaseId":"wrk_ab5b103e6696b40f7465.lse_1a90d2bf5bf412946994"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_a82a778cbf822587b164.try_f90a0be1c87ede252adb',CAST('{"id":"req_a82a778cbf822587b164.try_f90a0be1c87ede252adb","ticket":1,"owner":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","requester":"released","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218541427,"asked":140,"noWait":true,"chosenId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7","dispatched":true,"state":"granted","settled":151,"leaseId":"wrk_ab5b103e6696b40f7465.lse_96af1056f7e107fb4dd7"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_abb090a0c959d8ccffd0.try_eaeb9764d2ef5f183682',X'7B226964223A227265715F61626230393061306339353964386363666664302E7472795F6561656239373634643265663566313833363832222C227469636B6574223A342C226F776E6572223A2267773A6774775F33643734336336356362333566366562366536353A746F6B5F6337383362303134306664616234316362333438222C22726571756573746572223A22626F222C2277616E74223A7B22706C6174666F726D223A22626F78227D2C2274746C4D73223A333630303030302C22637265617465644174223A313739383231383534323631332C2261736B6564223A313332362C226E6F57616974223A747275652C2263686F73656E4964223A2277726B5F61623562313033653636393662343066373436352E6C73655F3538306533393432623031643330363435373432222C226C6162656C223A2242C3BC726F222C2264697370617463686564223A747275652C227374617465223A226772616E746564222C22736574746C6564223A313335312C226C656173654964223A2277726B5F61623562313033653636393662343066373436352E6C73655F3538306533393432623031643330363435373432227D',NULL);
INSERT INTO "records" VALUES('request','req_da522b39e4401be37c8c.try_1d194ee3c84508a5563e',CAST('{"id":"req_da522b39e4401be37c8c.try_1d194ee3c84508a5563e","ticket":3,"owner":"gw:gtw_3d743c65cb35f6eb6e65:tok_c783b0140fdab41cb348","requester":"ana","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218542585,"asked":1298,"noWait":true,"chosenId":"job-1","dispatched":true,"state":"granted","settled":1298,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('worker','key',CAST('"2973080e74a53d51495b8770c3c34a2d6d30baae0e3f1478ea0ae3e54fd695c4"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
