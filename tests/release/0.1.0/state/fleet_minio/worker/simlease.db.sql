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
INSERT INTO "authority_claim" VALUES(1,1,'668a93df423d7c2b','32e370fbc58eecf9fb9d7b94a074a35f758f5e01580729d304c0b166244932f9',13808,'00000000-0000-0000-0000-000000000001:92106',5000,927507,2,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(1356,13);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218546057,'daemon.started',CAST('{"id":"evt_8a80d24d82d300000001","seq":1,"timestamp":1798218546057,"event":"daemon.started","payload":{"pid":13808,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218546142,'device.ready',CAST('{"id":"evt_8a80d24d82d300000002","seq":2,"timestamp":1798218546142,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218546142,'lease.granted',CAST('{"id":"evt_8a80d24d82d300000003","seq":3,"timestamp":1798218546142,"event":"lease.granted","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_ea9b4bd456c6ed488756.try_0df673f95ce7cbc8a97c","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":3},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218546153,'lease.released',CAST('{"id":"evt_8a80d24d82d300000004","seq":4,"timestamp":1798218546153,"event":"lease.released","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","reason":"explicit","platform":"board","requester":"released","heldMs":11},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218546165,'device.reclaimed',CAST('{"id":"evt_8a80d24d82d300000005","seq":5,"timestamp":1798218546165,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218546183,'lease.granted',CAST('{"id":"evt_8a80d24d82d300000006","seq":6,"timestamp":1798218546183,"event":"lease.granted","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_9c239605a6987756d977.try_df5163467db978420d51","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218547320,'lease.expired',CAST('{"id":"evt_8a80d24d82d300000007","seq":7,"timestamp":1798218547320,"event":"lease.expired","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","reason":"expired","platform":"board","requester":"expired","heldMs":1136},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218547336,'device.reclaimed',CAST('{"id":"evt_8a80d24d82d300000008","seq":8,"timestamp":1798218547336,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218547343,'lease.granted',CAST('{"id":"evt_8a80d24d82d300000009","seq":9,"timestamp":1798218547343,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_23bc1b521496d2f709a7.try_b12d9a380221162c8c5c","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218547390,'device.provisioned',CAST('{"id":"evt_8a80d24d82d30000000a","seq":10,"timestamp":1798218547390,"event":"device.provisioned","payload":{"deviceId":"dev_ab72e985bda7d82f1308","spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218547400,'device.ready',CAST('{"id":"evt_8a80d24d82d30000000b","seq":11,"timestamp":1798218547400,"event":"device.ready","payload":{"deviceId":"dev_ab72e985bda7d82f1308"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218547400,'lease.granted',CAST('{"id":"evt_8a80d24d82d30000000c","seq":12,"timestamp":1798218547400,"event":"lease.granted","payload":{"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_3e2d8a2f3d5c90617fc5","deviceId":"dev_ab72e985bda7d82f1308","requester":"bo","requestId":"req_a00f40e62e8b334cc146.try_ca62af2272ba7fe89f63","fence":4,"source":"provisioned","dispatched":true,"platform":"box","queuedMs":0,"waitedMs":20},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218547413,'lease.renewed',CAST('{"id":"evt_8a80d24d82d30000000d","seq":13,"timestamp":1798218547413,"event":"lease.renewed","payload":{"leaseId":"job-1","newDeadline":1798222147413},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('counter','fence',CAST('4' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('44681' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_ab72e985bda7d82f1308',CAST('{"handle":{"id":"dev_ab72e985bda7d82f1308","spec":{"platform":"box","model":"box","osVersion":"","physical":false},"name":"box-ab72e985bda7d82f1308","environment":{"COLOUR":"green"}},"kind":{"spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"fixed":false,"state":"leased","since":1342,"turn":14,"up":true,"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_3e2d8a2f3d5c90617fc5","origin":"provisioned"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_ec632e695ffc3d6d',CAST('{"handle":{"id":"dev_ec632e695ffc3d6d","spec":{"platform":"board","model":"b1","osVersion":"","physical":false},"name":"b1"},"kind":{"spec":{"platform":"board","model":"b1","osVersion":"","physical":false}},"fixed":true,"state":"leased","since":1286,"turn":10,"up":true,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('ended','wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212',CAST('{"id":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","owner":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","deviceId":"dev_ec632e695ffc3d6d","reason":"released"}' AS BLOB),86400096);
INSERT INTO "records" VALUES('ended','wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9',CAST('{"id":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","owner":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","deviceId":"dev_ec632e695ffc3d6d","reason":"expired"}' AS BLOB),86401263);
INSERT INTO "records" VALUES('lease','job-1',CAST('{"id":"job-1","requestId":"req_23bc1b521496d2f709a7.try_b12d9a380221162c8c5c","owner":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","requester":"ana","chosen":true,"deviceId":"dev_ec632e695ffc3d6d","fence":3,"ttlMs":3600000,"deadline":3601356,"grantedAt":1798218547343,"renewedAt":1798218547413}' AS BLOB),NULL);
INSERT INTO "records" VALUES('lease','wrk_bbb67dc72bc374bd14e4.lse_3e2d8a2f3d5c90617fc5',X'7B226964223A2277726B5F62626236376463373262633337346264313465342E6C73655F3365326438613266336435633930363137666335222C22726571756573744964223A227265715F61303066343065363265386233333463633134362E7472795F6361363261663232373262613766653839663633222C226F776E6572223A2267773A6774775F30393237383231373733633561643530623930313A746F6B5F3037646239373933363639383962366536303637222C22726571756573746572223A22626F222C2263686F73656E223A66616C73652C226C6162656C223A2242C3BC726F222C226465766963654964223A226465765F6162373265393835626461376438326631333038222C2266656E6365223A342C2274746C4D73223A333630303030302C22646561646C696E65223A333630313334322C226772616E7465644174223A313739383231383534373339392C2272656E657765644174223A313739383231383534373339397D',NULL);
INSERT INTO "records" VALUES('request','req_23bc1b521496d2f709a7.try_b12d9a380221162c8c5c',CAST('{"id":"req_23bc1b521496d2f709a7.try_b12d9a380221162c8c5c","ticket":3,"owner":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","requester":"ana","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218547343,"asked":1286,"noWait":true,"chosenId":"job-1","dispatched":true,"state":"granted","settled":1286,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_9c239605a6987756d977.try_df5163467db978420d51',CAST('{"id":"req_9c239605a6987756d977.try_df5163467db978420d51","ticket":2,"owner":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","requester":"expired","want":{"platform":"board"},"ttlMs":1000,"createdAt":1798218546183,"asked":126,"noWait":true,"chosenId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9","dispatched":true,"state":"granted","settled":126,"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_855ec109a15ae0859bb9"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_a00f40e62e8b334cc146.try_ca62af2272ba7fe89f63',X'7B226964223A227265715F61303066343065363265386233333463633134362E7472795F6361363261663232373262613766653839663633222C227469636B6574223A342C226F776E6572223A2267773A6774775F30393237383231373733633561643530623930313A746F6B5F3037646239373933363639383962366536303637222C22726571756573746572223A22626F222C2277616E74223A7B22706C6174666F726D223A22626F78227D2C2274746C4D73223A333630303030302C22637265617465644174223A313739383231383534373337392C2261736B6564223A313332322C226E6F57616974223A747275652C2263686F73656E4964223A2277726B5F62626236376463373262633337346264313465342E6C73655F3365326438613266336435633930363137666335222C226C6162656C223A2242C3BC726F222C2264697370617463686564223A747275652C227374617465223A226772616E746564222C22736574746C6564223A313334322C226C656173654964223A2277726B5F62626236376463373262633337346264313465342E6C73655F3365326438613266336435633930363137666335227D',NULL);
INSERT INTO "records" VALUES('request','req_ea9b4bd456c6ed488756.try_0df673f95ce7cbc8a97c',CAST('{"id":"req_ea9b4bd456c6ed488756.try_0df673f95ce7cbc8a97c","ticket":1,"owner":"gw:gtw_0927821773c5ad50b901:tok_07db979366989b6e6067","requester":"released","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218546139,"asked":82,"noWait":true,"chosenId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212","dispatched":true,"state":"granted","settled":85,"leaseId":"wrk_bbb67dc72bc374bd14e4.lse_35877bb79f2d15ce5212"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('worker','key',CAST('"40c5985aa89a5bbbde896a2a7c39090991152f407076b070298d3107a13c3282"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
