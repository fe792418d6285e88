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
INSERT INTO "authority_claim" VALUES(1,1,'2cf6b5b9e54c98ba','f89e00f1546ec32a4ae078a99d79d27e3cdc2314686ed7d26e38be1ef23fe2c1',13885,'00000000-0000-0000-0000-000000000001:92612',5000,932526,2,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(1347,13);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218551078,'daemon.started',CAST('{"id":"evt_cbf44b6621f600000001","seq":1,"timestamp":1798218551078,"event":"daemon.started","payload":{"pid":13885,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218551135,'device.ready',CAST('{"id":"evt_cbf44b6621f600000002","seq":2,"timestamp":1798218551135,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218551135,'lease.granted',CAST('{"id":"evt_cbf44b6621f600000003","seq":3,"timestamp":1798218551135,"event":"lease.granted","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_34b9f9629ddf7456a6b4.try_b2066212f44de03f4c73","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218551139,'lease.released',CAST('{"id":"evt_cbf44b6621f600000004","seq":4,"timestamp":1798218551139,"event":"lease.released","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","reason":"explicit","platform":"board","requester":"released","heldMs":5},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218551156,'device.reclaimed',CAST('{"id":"evt_cbf44b6621f600000005","seq":5,"timestamp":1798218551156,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218551160,'lease.granted',CAST('{"id":"evt_cbf44b6621f600000006","seq":6,"timestamp":1798218551160,"event":"lease.granted","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_fe9f19f9de42a424b30d.try_ae46944f17c63d51f892","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218552341,'lease.expired',CAST('{"id":"evt_cbf44b6621f600000007","seq":7,"timestamp":1798218552341,"event":"lease.expired","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","reason":"expired","platform":"board","requester":"expired","heldMs":1180},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218552354,'device.reclaimed',CAST('{"id":"evt_cbf44b6621f600000008","seq":8,"timestamp":1798218552354,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218552358,'lease.granted',CAST('{"id":"evt_cbf44b6621f600000009","seq":9,"timestamp":1798218552358,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_0894cb4eacd1dff39acd.try_f1dbef2bafd236dcafb5","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218552402,'device.provisioned',CAST('{"id":"evt_cbf44b6621f60000000a","seq":10,"timestamp":1798218552402,"event":"device.provisioned","payload":{"deviceId":"dev_6f1ca7a1c60a12e331d7","spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218552413,'device.ready',CAST('{"id":"evt_cbf44b6621f60000000b","seq":11,"timestamp":1798218552413,"event":"device.ready","payload":{"deviceId":"dev_6f1ca7a1c60a12e331d7"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218552413,'lease.granted',CAST('{"id":"evt_cbf44b6621f60000000c","seq":12,"timestamp":1798218552413,"event":"lease.granted","payload":{"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_134de33e5e48dcd75dcf","deviceId":"dev_6f1ca7a1c60a12e331d7","requester":"bo","requestId":"req_04f127ba7b930572c0ed.try_b9d21d5494a227b02faf","fence":4,"source":"provisioned","dispatched":true,"platform":"box","queuedMs":0,"waitedMs":27},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218552424,'lease.renewed',CAST('{"id":"evt_cbf44b6621f60000000d","seq":13,"timestamp":1798218552424,"event":"lease.renewed","payload":{"leaseId":"job-1","newDeadline":1798222152425},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('counter','fence',CAST('4' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('35239' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_6f1ca7a1c60a12e331d7',CAST('{"handle":{"id":"dev_6f1ca7a1c60a12e331d7","spec":{"platform":"box","model":"box","osVersion":"","physical":false},"name":"box-6f1ca7a1c60a12e331d7","environment":{"COLOUR":"green"}},"kind":{"spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"fixed":false,"state":"leased","since":1336,"turn":14,"up":true,"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_134de33e5e48dcd75dcf","origin":"provisioned"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_ec632e695ffc3d6d',CAST('{"handle":{"id":"dev_ec632e695ffc3d6d","spec":{"platform":"board","model":"b1","osVersion":"","physical":false},"name":"b1"},"kind":{"spec":{"platform":"board","model":"b1","osVersion":"","physical":false}},"fixed":true,"state":"leased","since":1280,"turn":10,"up":true,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('ended','wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7',CAST('{"id":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","owner":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","deviceId":"dev_ec632e695ffc3d6d","reason":"released"}' AS BLOB),86400062);
INSERT INTO "records" VALUES('ended','wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4',CAST('{"id":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","owner":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","deviceId":"dev_ec632e695ffc3d6d","reason":"expired"}' AS BLOB),86401263);
INSERT INTO "records" VALUES('lease','job-1',CAST('{"id":"job-1","requestId":"req_0894cb4eacd1dff39acd.try_f1dbef2bafd236dcafb5","owner":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","requester":"ana","chosen":true,"deviceId":"dev_ec632e695ffc3d6d","fence":3,"ttlMs":3600000,"deadline":3601347,"grantedAt":1798218552358,"renewedAt":1798218552425}' AS BLOB),NULL);
INSERT INTO "records" VALUES('lease','wrk_fc2feab618dbaf1a65a0.lse_134de33e5e48dcd75dcf',X'7B226964223A2277726B5F66633266656162363138646261663161363561302E6C73655F3133346465333365356534386463643735646366222C22726571756573744964223A227265715F30346631323762613762393330353732633065642E7472795F6239643231643534393461323237623032666166222C226F776E6572223A2267773A6774775F32353131333336656333616331656238613964303A746F6B5F3131313831666232313566366234376463656662222C22726571756573746572223A22626F222C2263686F73656E223A66616C73652C226C6162656C223A2242C3BC726F222C226465766963654964223A226465765F3666316361376131633630613132653333316437222C2266656E6365223A342C2274746C4D73223A333630303030302C22646561646C696E65223A333630313333362C226772616E7465644174223A313739383231383535323431342C2272656E657765644174223A313739383231383535323431347D',NULL);
INSERT INTO "records" VALUES('request','req_04f127ba7b930572c0ed.try_b9d21d5494a227b02faf',X'7B226964223A227265715F30346631323762613762393330353732633065642E7472795F6239643231643534393461323237623032666166222C227469636B6574223A342C226F776E6572223A2267773A6774775F32353131333336656333616331656238613964303A746F6B5F3131313831666232313566366234376463656662222C22726571756573746572223A22626F222C2277616E74223A7B22706C6174666F726D223A22626F78227D2C2274746C4D73223A333630303030302C22637265617465644174223A313739383231383535323338372C2261736B6564223A313330392C226E6F57616974223A747275652C2263686F73656E4964223A2277726B5F66633266656162363138646261663161363561302E6C73655F3133346465333365356534386463643735646366222C226C6162656C223A2242C3BC726F222C2264697370617463686564223A747275652C227374617465223A226772616E746564222C22736574746C6564223A313333362C226C656173654964223A2277726B5F66633266656162363138646261663161363561302E6C73655F3133346465333365356534386463643735646366227D',NULL);
INSERT INTO "records" VALUES('request','req_0894cb4eacd1dff39acd.try_f1dbef2bafd236dcafb5',CAST('{"id":"req_0894cb4eacd1dff39acd.try_f1dbef2bafd236dcafb5","ticket":3,"owner":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","requester":"ana","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218552358,"asked":1280,"noWait":true,"chosenId":"job-1","dispatched":true,"state":"granted","settled":1280,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_34b9f9629ddf7456a6b4.try_b2066212f44de03f4c73',CAST('{"id":"req_34b9f9629ddf7456a6b4.try_b2066212f44de03f4c73","ticket":1,"owner":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","requester":"released","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218551130,"asked":52,"noWait":true,"chosenId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7","dispatched":true,"state":"granted","settled":57,"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_86f586d141f7451447b7"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_fe9f19f9de42a424b30d.try_ae46944f17c63d51f892',CAST('{"id":"req_fe9f19f9de42a424b30d.try_ae46944f17c63d51f892","ticket":2,"owner":"gw:gtw_2511336ec3ac1eb8a9d0:tok_11181fb215f6b47dcefb","requester":"expired","want":{"platform":"board"},"ttlMs":1000,"createdAt":1798218551161,"asked":83,"noWait":true,"chosenId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4","dispatched":true,"state":"granted","settled":83,"leaseId":"wrk_fc2feab618dbaf1a65a0.lse_b1a43b4a2eb3d80885d4"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('worker','key',CAST('"7e7b15daf2fe705a5d589183589a1ca7bdd3561e6d03e3603541a038256c82fb"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
