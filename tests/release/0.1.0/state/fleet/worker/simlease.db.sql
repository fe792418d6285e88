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
INSERT INTO "authority_claim" VALUES(1,1,'99f97a1c9a52f2f0','dc7a36169892f913c89eb27c5c2cd34d9a5979ac824a7c1aedd8a8619923b3f6',13661,'00000000-0000-0000-0000-000000000001:90779',5000,914578,2,0);
CREATE TABLE counters (listening_ms INTEGER NOT NULL, last_seq INTEGER NOT NULL);
INSERT INTO "counters" VALUES(1466,13);
CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        timestamp INTEGER NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL  -- JSON
    );
INSERT INTO "events" VALUES(1,1798218533117,'daemon.started',CAST('{"id":"evt_a271c9e0f89d00000001","seq":1,"timestamp":1798218533117,"event":"daemon.started","payload":{"pid":13661,"epoch":1,"version":"0.1.0"},"module":"daemon"}' AS BLOB));
INSERT INTO "events" VALUES(2,1798218533264,'device.ready',CAST('{"id":"evt_a271c9e0f89d00000002","seq":2,"timestamp":1798218533264,"event":"device.ready","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(3,1798218533264,'lease.granted',CAST('{"id":"evt_a271c9e0f89d00000003","seq":3,"timestamp":1798218533264,"event":"lease.granted","payload":{"leaseId":"wrk_401ed9ac7dc56f18516d.lse_c5f778d2c6b02916b766","deviceId":"dev_ec632e695ffc3d6d","requester":"released","requestId":"req_70ad9d9e51606f523260.try_1747931969ca8a410cbb","fence":1,"source":"booted","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":9},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(4,1798218533300,'lease.released',CAST('{"id":"evt_a271c9e0f89d00000004","seq":4,"timestamp":1798218533300,"event":"lease.released","payload":{"leaseId":"wrk_401ed9ac7dc56f18516d.lse_c5f778d2c6b02916b766","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","reason":"explicit","platform":"board","requester":"released","heldMs":36},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(5,1798218533341,'device.reclaimed',CAST('{"id":"evt_a271c9e0f89d00000005","seq":5,"timestamp":1798218533341,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(6,1798218533355,'lease.granted',CAST('{"id":"evt_a271c9e0f89d00000006","seq":6,"timestamp":1798218533355,"event":"lease.granted","payload":{"leaseId":"wrk_401ed9ac7dc56f18516d.lse_fcc6d598ed4c9deb638f","deviceId":"dev_ec632e695ffc3d6d","requester":"expired","requestId":"req_28e75e3d23ff3094d0de.try_9a87d5f4f6cba08dc90f","fence":2,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(7,1798218534392,'lease.expired',CAST('{"id":"evt_a271c9e0f89d00000007","seq":7,"timestamp":1798218534392,"event":"lease.expired","payload":{"leaseId":"wrk_401ed9ac7dc56f18516d.lse_fcc6d598ed4c9deb638f","deviceId":"dev_ec632e695ffc3d6d","ownerId":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","reason":"expired","platform":"board","requester":"expired","heldMs":1037},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(8,1798218534421,'device.reclaimed',CAST('{"id":"evt_a271c9e0f89d00000008","seq":8,"timestamp":1798218534421,"event":"device.reclaimed","payload":{"deviceId":"dev_ec632e695ffc3d6d"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(9,1798218534430,'lease.granted',CAST('{"id":"evt_a271c9e0f89d00000009","seq":9,"timestamp":1798218534430,"event":"lease.granted","payload":{"leaseId":"job-1","deviceId":"dev_ec632e695ffc3d6d","requester":"ana","requestId":"req_32d35ff0547497bfe87e.try_131a806614851d45e54d","fence":3,"source":"warm","dispatched":true,"platform":"board","queuedMs":0,"waitedMs":0},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(10,1798218534513,'device.provisioned',CAST('{"id":"evt_a271c9e0f89d0000000a","seq":10,"timestamp":1798218534513,"event":"device.provisioned","payload":{"deviceId":"dev_21f0f3e2566a51dc8a4f","spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(11,1798218534545,'device.ready',CAST('{"id":"evt_a271c9e0f89d0000000b","seq":11,"timestamp":1798218534545,"event":"device.ready","payload":{"deviceId":"dev_21f0f3e2566a51dc8a4f"},"module":"device"}' AS BLOB));
INSERT INTO "events" VALUES(12,1798218534545,'lease.granted',CAST('{"id":"evt_a271c9e0f89d0000000c","seq":12,"timestamp":1798218534545,"event":"lease.granted","payload":{"leaseId":"wrk_401ed9ac7dc56f18516d.lse_573b512cdf12378539b0","deviceId":"dev_21f0f3e2566a51dc8a4f","requester":"bo","requestId":"req_de23a1e0b04ec47f1efa.try_68ff2d91f51bcd08d9c6","fence":4,"source":"provisioned","dispatched":true,"platform":"box","queuedMs":0,"waitedMs":80},"module":"lease"}' AS BLOB));
INSERT INTO "events" VALUES(13,1798218534578,'lease.renewed',CAST('{"id":"evt_a271c9e0f89d0000000d","seq":13,"timestamp":1798218534578,"event":"lease.renewed","payload":{"leaseId":"job-1","newDeadline":1798222134578},"module":"lease"}' AS BLOB));
CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,  -- JSON
        expires INTEGER,      -- A reading of the listening clock.
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
INSERT INTO "records" VALUES('counter','fence',CAST('4' AS BLOB),NULL);
INSERT INTO "records" VALUES('daemon','port',CAST('37931' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_21f0f3e2566a51dc8a4f',CAST('{"handle":{"id":"dev_21f0f3e2566a51dc8a4f","spec":{"platform":"box","model":"box","osVersion":"","physical":false},"name":"box-21f0f3e2566a51dc8a4f","environment":{"COLOUR":"green"}},"kind":{"spec":{"platform":"box","model":"box","osVersion":"","physical":false}},"fixed":false,"state":"leased","since":1433,"turn":14,"up":true,"leaseId":"wrk_401ed9ac7dc56f18516d.lse_573b512cdf12378539b0","origin":"provisioned"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('device','dev_ec632e695ffc3d6d',CAST('{"handle":{"id":"dev_ec632e695ffc3d6d","spec":{"platform":"board","model":"b1","osVersion":"","physical":false},"name":"b1"},"kind":{"spec":{"platform":"board","model":"b1","osVersion":"","physical":false}},"fixed":true,"state":"leased","since":1317,"turn":10,"up":true,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('ended','wrk_401ed9ac7dc56f18516d.lse_c5f778d2c6b02916b766',CAST('{"id":"wrk_401ed9ac7dc56f18516d.lse_c5f778d2c6b02916b766","owner":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","deviceId":"dev_ec632e695ffc3d6d","reason":"released"}' AS BLOB),86400188);
INSERT INTO "records" VALUES('ended','wrk_401ed9ac7dc56f18516d.lse_fcc6d598ed4c9deb638f',CAST('{"id":"wrk_401ed9ac7dc56f18516d.lse_fcc6d598ed4c9deb638f","owner":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","deviceId":"dev_ec632e695ffc3d6d","reason":"expired"}' AS BLOB),86401280);
INSERT INTO "records" VALUES('lease','job-1',CAST('{"id":"job-1","requestId":"req_32d35ff0547497bfe87e.try_131a806614851d45e54d","owner":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","requester":"ana","chosen":true,"deviceId":"dev_ec632e695ffc3d6d","fence":3,"ttlMs":3600000,"deadline":3601466,"grantedAt":1798218534429,"renewedAt":1798218534578}' AS BLOB),NULL);
INSERT INTO "records" VALUES('lease','wrk_401ed9ac7dc56f18516d.lse_573b512cdf12378539b0',X'7B226964223A2277726B5F34303165643961633764633536663138353136642E6C73655F3537336235313263646631323337383533396230222C22726571756573744964223A227265715F64653233613165306230346563343766316566612E7472795F3638666632643931663531626364303864396336222C226F776E6572223A2267773A6774775F34336334353163616361393838333261343762313A746F6B5F6165316436386133353432346537323132326566222C22726571756573746572223A22626F222C2263686F73656E223A66616C73652C226C6162656C223A2242C3BC726F222C226465766963654964223A226465765F3231663066336532353636613531646338613466222C2266656E6365223A342C2274746C4D73223A333630303030302C22646561646C696E65223A333630313433332C226772616E7465644174223A313739383231383533343534352C2272656E657765644174223A313739383231383533343534357D',NULL);
INSERT INTO "records" VALUES('request','req_28e75e3d23ff3094d0de.try_9a87d5f4f6cba08dc90f',CAST('{"id":"req_28e75e3d23ff3094d0de.try_9a87d5f4f6cba08dc90f","ticket":2,"owner":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","requester":"expired","want":{"platform":"board"},"ttlMs":1000,"createdAt":1798218533354,"asked":242,"noWait":true,"chosenId":"wrk_401ed9ac7dc56f18516d.lse_fcc6d598ed4c9deb638f","dispatched":true,"state":"granted","settled":242,"leaseId":"wrk_401ed9ac7dc56f18516d.lse_fcc6d598ed4c9deb638f"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_32d35ff0547497bfe87e.try_131a806614851d45e54d',CAST('{"id":"req_32d35ff0547497bfe87e.try_131a806614851d45e54d","ticket":3,"owner":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","requester":"ana","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218534429,"asked":1317,"noWait":true,"chosenId":"job-1","dispatched":true,"state":"granted","settled":1317,"leaseId":"job-1"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_70ad9d9e51606f523260.try_1747931969ca8a410cbb',CAST('{"id":"req_70ad9d9e51606f523260.try_1747931969ca8a410cbb","ticket":1,"owner":"gw:gtw_43c451caca98832a47b1:tok_ae1d68a35424e72122ef","requester":"released","want":{"platform":"board"},"ttlMs":3600000,"createdAt":1798218533254,"asked":142,"noWait":true,"chosenId":"wrk_401ed9ac7dc56f18516d.lse_c5f778d2c6b02916b766","dispatched":true,"state":"granted","settled":151,"leaseId":"wrk_401ed9ac7dc56f18516d.lse_c5f778d2c6b02916b766"}' AS BLOB),NULL);
INSERT INTO "records" VALUES('request','req_de23a1e0b04ec47f1efa.try_68ff2d91f51bcd08d9c6',X'7B226964223A227265715F64653233613165306230346563343766316566612E7472795F3638666632643931663531626364303864396336222C227469636B6574223A342C226F776E6572223A2267773A6774775F34336334353163616361393838333261343762313A746F6B5F6165316436386133353432346537323132326566222C22726571756573746572223A22626F222C2277616E74223A7B22706C6174666F726D223A22626F78227D2C2274746C4D73223A333630303030302C22637265617465644174223A313739383231383533343436352C2261736B6564223A313335332C226E6F57616974223A747275652C2263686F73656E4964223A2277726B5F34303165643961633764633536663138353136642E6C73655F3537336235313263646631323337383533396230222C226C6162656C223A2242C3BC726F222C2264697370617463686564223A747275652C227374617465223A226772616E746564222C22736574746C6564223A313433332C226C656173654964223A2277726B5F34303165643961633764633536663138353136642E6C73655F3537336235313263646631323337383533396230227D',NULL);
INSERT INTO "records" VALUES('worker','key',CAST('"8b7eaf619d5dcd645be44d55558d48b3111dc9f53647d3edc8122dc97f3cdafb"' AS BLOB),NULL);
CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX events_by_time ON events (timestamp);
COMMIT;
