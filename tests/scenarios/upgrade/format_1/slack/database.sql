PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO _sqlx_migrations VALUES(1,'initial','2027-01-07 21:26:03',1,X'e49a2fff8e7b1498e21903b3e5c7029a78deb7e1da15c986f81d425230fe7162040681c7a2da31d93a85e62c2b912d9d',3490197);
INSERT INTO _sqlx_migrations VALUES(2,'board','2027-01-07 21:26:03',1,X'b76ed730e0babc97747163217cc0f0b2905d876e9a8f8237a18a9f4459f8c4797a3affba9570f6fc6c6c6e7dbf7314b8',3942486);
CREATE TABLE threads (
    id          INTEGER PRIMARY KEY,
    workspace   TEXT NOT NULL,
    place       TEXT UNIQUE,
    project     TEXT NOT NULL,
    owner       TEXT,
    task_number INTEGER,
    issue       INTEGER,
    state       TEXT,
    ended_at    INTEGER,
    running     INTEGER NOT NULL,
    watched     INTEGER NOT NULL,
    due_at      INTEGER,
    active_at   INTEGER NOT NULL,
    data        TEXT NOT NULL
) STRICT;
INSERT INTO threads VALUES(1,'slack','slack/C0GENERAL/1799357163.291834','web','builder',1,142,'complete',1799357165798,0,1,1799961965798,1799357165798,'{"id":1,"workspace":"slack","channel":{"id":"C0GENERAL","name":"general","kind":"Public"},"place":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357163.291834"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":{"number":1,"issue":142,"outlives_issue":true,"title":"Dark mode","kind":"Build","branch":"threadcrew/142-dark-mode","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":false,"has_started":true,"checkout_ready":true,"items":[],"result":"Wrote variables.css.","candidate":{"saved":{"commit":"5886c1e3c862aab1ea01ba289f46377bf15c8ec6","base":"eb026269397d2f0793709d008bf1d5e7ac5dfccc","files":2,"added":2,"removed":1},"check_passed":true,"review":{"by":"qa","verdict":"approve","notes":"LGTM."}},"failed_checks":0,"last_check":{"command":"! cat broken","passed":true,"seconds":0,"output":"cat: broken: No such file or directory\n"},"pull":{"number":151,"url":"https://github.example/acme/web/pull/151","state":"Open","commit":"5886c1e3c862aab1ea01ba289f46377bf15c8ec6","feedback_seen":["reviews 4000000001"],"feedback_rounds":1},"ending":"Complete","ended_at":"2027-01-07T21:26:05.798390717Z","card":"Issue #142: Dark mode · builder · complete · PR #151","renamed":true},"opened_at":"2027-01-07T21:26:03.284704544Z","active_at":"2027-01-07T21:26:05.798390717Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-1","seen":6,"last_turn_at":"2027-01-07T21:26:05.008800807Z","usd":0.375},"qa":{"handle":"session-2","seen":8,"last_turn_at":"2027-01-07T21:26:05.657620151Z","usd":0.0}},"last_entry":10,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":"2027-01-14T21:26:05.798390717Z","trusted":false,"spent":{"usd":0.375,"tokens":0,"seconds":0.163364848},"last_turn":{"usd":null,"tokens":0,"seconds":0.024686057},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":14}');
INSERT INTO threads VALUES(2,'slack','slack/C0GENERAL/1799357165.877736','web','builder',2,NULL,'working',NULL,1,0,NULL,1799357166126,'{"id":2,"workspace":"slack","channel":{"id":"C0GENERAL","name":"general","kind":"Public"},"place":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357165.877736"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":{"number":2,"issue":null,"outlives_issue":false,"title":"Light mode","kind":"Build","branch":"threadcrew/t2-light-mode","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":true,"has_started":true,"checkout_ready":true,"items":[{"id":"dnh6uy","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T2: Light mode · builder · working","renamed":false},"opened_at":"2027-01-07T21:26:05.857106379Z","active_at":"2027-01-07T21:26:06.126801239Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-3","seen":0,"last_turn_at":null,"usd":0.5},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":1,"running":{"job":3,"step":{"Turn":{"agent":"builder","cause":{"kind":"assignment"},"is_exchange":false,"messages":0,"trigger":null,"since":1,"interrupted":false,"kept":{"question":null,"review":null,"result":null,"spawns":[]},"failures":0,"waits":0,"not_before":null,"fell_back":false}},"through":1,"intents":{"question":null,"review":null,"result":null,"spawns":[]},"halted":false,"restarted":false,"progress":{"Shown":"1799357169.164240"}},"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":0.5,"tokens":0,"seconds":0.0},"last_turn":{"usd":0.5,"tokens":0,"seconds":0.0},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":3}');
INSERT INTO threads VALUES(3,'slack','slack/C0GENERAL/1799357169.212873','web','builder',3,NULL,'needs human',NULL,0,0,1799961969595,1799357169595,'{"id":3,"workspace":"slack","channel":{"id":"C0GENERAL","name":"general","kind":"Public"},"place":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357169.212873"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":{"number":3,"issue":null,"outlives_issue":false,"title":"Footer","kind":"Build","branch":"threadcrew/t3-footer","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":false,"has_started":true,"checkout_ready":true,"items":[{"id":"zict9x","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T3: Footer · builder · needs human","renamed":false},"opened_at":"2027-01-07T21:26:09.193261748Z","active_at":"2027-01-07T21:26:09.595494571Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-4","seen":1,"last_turn_at":"2027-01-07T21:26:09.595494571Z","usd":0.0},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":1,"running":null,"agenda":[{"Turn":{"agent":"builder","cause":{"kind":"assignment"},"is_exchange":false,"messages":0,"trigger":null,"since":1,"interrupted":true,"kept":{"question":null,"review":null,"result":null,"spawns":[]},"failures":0,"waits":0,"not_before":null,"fell_back":false}}],"pause":{"agent":"builder","reason":{"Stopped":{"by":"ana"}}},"asks":[{"id":4,"kind":"Pause","post":{"author":null,"text":[{"Markdown":"Stopped by "},{"Plain":"ana"},{"Markdown":". Write a message or press Continue to go on."}],"reply_to":null,"threaded":null,"buttons":[{"id":{"thread":3,"ask":4,"index":0},"label":"Continue","style":"Primary"}],"file":null,"parts_delivered":0},"message":"1799357169.622527","outcome":null}],"due_at":"2027-01-14T21:26:09.595494571Z","trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.064074244},"last_turn":{"usd":null,"tokens":0,"seconds":0.064074244},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":4}');
INSERT INTO threads VALUES(4,'slack','slack/C0GENERAL/1799357169.681222','web','builder',4,NULL,'needs human',NULL,0,0,1799961969971,1799357169971,'{"id":4,"workspace":"slack","channel":{"id":"C0GENERAL","name":"general","kind":"Public"},"place":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357169.681222"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":{"number":4,"issue":null,"outlives_issue":false,"title":"Accent color","kind":"Build","branch":"threadcrew/t4-accent-color","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":false,"has_started":true,"checkout_ready":true,"items":[{"id":"mv5kkt","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T4: Accent color · builder · needs human","renamed":false},"opened_at":"2027-01-07T21:26:09.672395907Z","active_at":"2027-01-07T21:26:09.971073915Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-5","seen":1,"last_turn_at":"2027-01-07T21:26:09.971073915Z","usd":0.0},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":2,"running":null,"agenda":[],"pause":{"agent":"builder","reason":{"Question":{"text":"Which shade?","choices":["Navy","Teal"]}}},"asks":[{"id":4,"kind":"Pause","post":{"author":"builder","text":[{"Ping":{"user":"U0ANA","name":"ana"}},{"Markdown":" "},{"Markdown":"Which shade?"}],"reply_to":null,"threaded":null,"buttons":[{"id":{"thread":4,"ask":4,"index":0},"label":"Navy","style":"Primary"},{"id":{"thread":4,"ask":4,"index":1},"label":"Teal","style":"Primary"},{"id":{"thread":4,"ask":4,"index":2},"label":"Other","style":"Ordinary"}],"file":null,"parts_delivered":0},"message":"1799357169.978543","outcome":null}],"due_at":"2027-01-14T21:26:09.971073915Z","trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.034334236},"last_turn":{"usd":null,"tokens":0,"seconds":0.034334236},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":4}');
INSERT INTO threads VALUES(5,'slack','slack/C0GENERAL/1799357170.006763','web','builder',5,NULL,'needs human',NULL,1,0,1799360770281,1799357170213,'{"id":5,"workspace":"slack","channel":{"id":"C0GENERAL","name":"general","kind":"Public"},"place":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357170.006763"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":{"number":5,"issue":null,"outlives_issue":false,"title":"Release","kind":"Build","branch":"threadcrew/t5-release","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":true,"has_started":true,"checkout_ready":true,"items":[{"id":"yvhma3","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T5: Release · builder · needs human","renamed":false},"opened_at":"2027-01-07T21:26:10.003983880Z","active_at":"2027-01-07T21:26:10.213749450Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-6","seen":0,"last_turn_at":null,"usd":0.0},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":1,"running":{"job":3,"step":{"Turn":{"agent":"builder","cause":{"kind":"assignment"},"is_exchange":false,"messages":0,"trigger":null,"since":1,"interrupted":false,"kept":{"question":null,"review":null,"result":null,"spawns":[]},"failures":0,"waits":0,"not_before":null,"fell_back":false}},"through":1,"intents":{"question":null,"review":null,"result":null,"spawns":[]},"halted":false,"restarted":false,"progress":{"Shown":"1799357181.229880"}},"agenda":[],"pause":null,"asks":[{"id":5,"kind":{"Permission":{"request":2,"always":"npm publish","expires_at":"2027-01-07T22:26:10.281311708Z"}},"post":{"author":null,"text":[{"Ping":{"user":"U0ANA","name":"ana"}},{"Markdown":" builder asks to run:"},{"Block":{"language":"sh","code":"npm publish"}},{"Markdown":"Always allows commands that start with: "},{"Plain":"npm publish"}],"reply_to":null,"threaded":null,"buttons":[{"id":{"thread":5,"ask":5,"index":0},"label":"Once","style":"Primary"},{"id":{"thread":5,"ask":5,"index":1},"label":"This task","style":"Ordinary"},{"id":{"thread":5,"ask":5,"index":2},"label":"Always","style":"Ordinary"},{"id":{"thread":5,"ask":5,"index":3},"label":"Deny","style":"Danger"}],"file":null,"parts_delivered":0},"message":"1799357170.288880","outcome":null}],"due_at":"2027-01-07T22:26:10.281311708Z","trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.0},"last_turn":{"usd":null,"tokens":0,"seconds":0.0},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":5}');
INSERT INTO threads VALUES(6,'board','board/general/1','web','architect',NULL,NULL,NULL,NULL,0,0,NULL,1799357170539,'{"id":6,"workspace":"board","channel":{"id":"general","name":"general","kind":"Public"},"place":{"workspace":"board","channel":"general","thread":"1"},"presence":"Open","project":"web","owner":"architect","contact":{"id":"owner","name":"ana","roles":[],"owner":true},"task":null,"opened_at":"2027-01-07T21:26:10.356239442Z","active_at":"2027-01-07T21:26:10.539764038Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"architect":{"handle":"session-7","seen":1,"last_turn_at":"2027-01-07T21:26:10.539764038Z","usd":0.0}},"last_entry":2,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.007078859},"last_turn":{"usd":null,"tokens":0,"seconds":0.007078859},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":1}');
INSERT INTO threads VALUES(7,'slack','slack/C0GENERAL/1799357170.560403','web','lead',NULL,NULL,NULL,NULL,0,0,NULL,1799357182696,'{"id":7,"workspace":"slack","channel":{"id":"C0GENERAL","name":"general","kind":"Public"},"place":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357170.560403"},"presence":"Open","project":"web","owner":"lead","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":null,"opened_at":"2027-01-07T21:26:10.567931646Z","active_at":"2027-01-07T21:26:22.696407224Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"lead":{"handle":"session-8","seen":3,"last_turn_at":"2027-01-07T21:26:22.696407224Z","usd":0.0625}},"last_entry":4,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":0.0625,"tokens":0,"seconds":0.011517605},"last_turn":{"usd":null,"tokens":0,"seconds":0.00768205},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":2}');
INSERT INTO threads VALUES(8,'slack','slack/C0DEV/1799357170.641071','web','architect',NULL,NULL,NULL,NULL,0,0,NULL,1799357182713,'{"id":8,"workspace":"slack","channel":{"id":"C0DEV","name":"dev","kind":"Public"},"place":{"workspace":"slack","channel":"C0DEV","thread":"1799357170.641071"},"presence":"Open","project":"web","owner":"architect","contact":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"task":null,"opened_at":"2027-01-07T21:26:10.644786195Z","active_at":"2027-01-07T21:26:22.713799560Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"architect":{"handle":"session-9","seen":3,"last_turn_at":"2027-01-07T21:26:22.713799560Z","usd":0.0}},"last_entry":4,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.005723786999999999},"last_turn":{"usd":null,"tokens":0,"seconds":0.004156948},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":2}');
CREATE TABLE entries (
    thread INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    pinned INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    data   TEXT NOT NULL,
    PRIMARY KEY (thread, seq)
) STRICT;
INSERT INTO entries VALUES(1,1,1,1799357163284,'{"speaker":{"Unverified":"GitHub #142, opened by bo"},"text":"Dark mode\n\nAdd a dark theme.","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(1,2,0,1799357163800,'{"speaker":{"Agent":"builder"},"text":"Wrote theme.css.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,3,0,1799357164228,'{"speaker":"Orchestrator","text":"Check passed: ! cat broken, 0 s. Over to qa. [inbox:z49bzp]","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,4,0,1799357164465,'{"speaker":{"Agent":"qa"},"text":"LGTM.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,5,0,1799357164620,'{"speaker":"Orchestrator","text":"Opened PR #151: https://github.example/acme/web/pull/151","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,6,0,1799357164716,'{"speaker":{"Unverified":"PR #151: ana reviewed it"},"text":"Use a variable.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,7,0,1799357165008,'{"speaker":{"Agent":"builder"},"text":"Wrote variables.css.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,8,0,1799357165484,'{"speaker":"Orchestrator","text":"Check passed: ! cat broken, 0 s. Over to qa. [inbox:7i45bx]","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,9,0,1799357165657,'{"speaker":{"Agent":"qa"},"text":"LGTM.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,10,0,1799357165798,'{"speaker":"Orchestrator","text":"Updated PR #151: https://github.example/acme/web/pull/151","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(2,1,1,1799357165857,'{"speaker":{"Person":"ana"},"text":"Light mode","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(3,1,1,1799357169193,'{"speaker":{"Person":"ana"},"text":"Footer","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(4,1,1,1799357169672,'{"speaker":{"Person":"ana"},"text":"Accent color","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(4,2,0,1799357169971,'{"speaker":{"Agent":"builder"},"text":"Which shade?","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(5,1,1,1799357170003,'{"speaker":{"Person":"ana"},"text":"Release","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(6,1,1,1799357170356,'{"speaker":{"Person":"ana"},"text":"@architect Is the board stored?","message":"1","attachments":[],"pinned":true}');
INSERT INTO entries VALUES(6,2,0,1799357170539,'{"speaker":{"Agent":"architect"},"text":"The board is stored.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(7,1,1,1799357170567,'{"speaker":{"Person":"ana"},"text":"The codename is heron.","message":"1799357170.560403","attachments":[],"pinned":true}');
INSERT INTO entries VALUES(7,2,0,1799357170635,'{"speaker":{"Agent":"lead"},"text":"Noted.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(8,1,1,1799357170644,'{"speaker":{"Person":"ana"},"text":"@architect hello","message":"1799357170.641071","attachments":[],"pinned":true}');
INSERT INTO entries VALUES(8,2,0,1799357170663,'{"speaker":{"Agent":"architect"},"text":"Hello.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(7,3,0,1799357182683,'{"speaker":{"Person":"ana"},"text":"Any news?","message":"1799357182.677734","attachments":[],"pinned":false}');
INSERT INTO entries VALUES(7,4,0,1799357182696,'{"speaker":{"Agent":"lead"},"text":"An unsent answer.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(8,3,0,1799357182703,'{"speaker":{"Person":"ana"},"text":"And now?","message":"1799357182.700933","attachments":[],"pinned":false}');
INSERT INTO entries VALUES(8,4,0,1799357182713,'{"speaker":{"Agent":"architect"},"text":"An unacknowledged answer.","message":null,"attachments":[],"pinned":false}');
CREATE TABLE effects (
    id     INTEGER PRIMARY KEY,
    thread INTEGER,
    key    TEXT NOT NULL,
    at     INTEGER NOT NULL,
    data   TEXT NOT NULL
) STRICT;
INSERT INTO effects VALUES(1,7,'HqnvZQg6USmTWRul',1799357182696,'{"Post":{"to":{"At":{"workspace":"slack","channel":"C0GENERAL","thread":"1799357170.560403"}},"post":{"author":"lead","text":[{"Markdown":"An unsent answer."}],"reply_to":null,"threaded":null,"buttons":[],"file":null,"parts_delivered":0},"purpose":"Talk"}}');
INSERT INTO effects VALUES(2,8,'Dpzeo9nwH7TUQ4y7',1799357182713,'{"Post":{"to":{"At":{"workspace":"slack","channel":"C0DEV","thread":"1799357170.641071"}},"post":{"author":"architect","text":[{"Markdown":"An unacknowledged answer."}],"reply_to":null,"threaded":null,"buttons":[],"file":null,"parts_delivered":0},"purpose":"Talk"}}');
CREATE TABLE heard (
    message TEXT PRIMARY KEY,
    at      INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO heard VALUES('board/general/1',1799357170356);
INSERT INTO heard VALUES('slack/C0DEV/1799357170.289482',1799357170296);
INSERT INTO heard VALUES('slack/C0DEV/1799357170.304806',1799357170317);
INSERT INTO heard VALUES('slack/C0DEV/1799357170.641071',1799357170644);
INSERT INTO heard VALUES('slack/C0DEV/1799357182.700933',1799357182703);
INSERT INTO heard VALUES('slack/C0GENERAL/1799357169.505046',1799357169512);
INSERT INTO heard VALUES('slack/C0GENERAL/1799357170.560403',1799357170567);
INSERT INTO heard VALUES('slack/C0GENERAL/1799357182.677734',1799357182683);
CREATE TABLE turns (
    thread  INTEGER NOT NULL,
    job     INTEGER NOT NULL,
    day     TEXT NOT NULL,
    agent   TEXT NOT NULL,
    at      INTEGER NOT NULL,
    usd     REAL,
    tokens  INTEGER NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (thread, job)
) STRICT, WITHOUT ROWID;
INSERT INTO turns VALUES(1,3,'2027-01-07','builder',1799357163720,0.25,0,0.08879135999999999973);
INSERT INTO turns VALUES(1,6,'2027-01-07','qa',1799357164465,NULL,0,0.024733966999999999064);
INSERT INTO turns VALUES(1,10,'2027-01-07','builder',1799357164945,0.125,0,0.025153464000000000377);
INSERT INTO turns VALUES(1,13,'2027-01-07','qa',1799357165657,NULL,0,0.024686057000000000832);
INSERT INTO turns VALUES(2,3,'2027-01-07','builder',1799357166171,0.5,0,0.0);
INSERT INTO turns VALUES(3,3,'2027-01-07','builder',1799357169595,NULL,0,0.064074244000000002419);
INSERT INTO turns VALUES(4,3,'2027-01-07','builder',1799357169971,NULL,0,0.034334235999999997146);
INSERT INTO turns VALUES(6,1,'2027-01-07','architect',1799357170539,NULL,0,0.0070788589999999998458);
INSERT INTO turns VALUES(7,1,'2027-01-07','lead',1799357170634,0.0625,0,0.0038355550000000000407);
INSERT INTO turns VALUES(7,2,'2027-01-07','lead',1799357182696,NULL,0,0.007682050000000000163);
INSERT INTO turns VALUES(8,1,'2027-01-07','architect',1799357170663,NULL,0,0.0015668389999999999921);
INSERT INTO turns VALUES(8,2,'2027-01-07','architect',1799357182713,NULL,0,0.0041569479999999997196);
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO notes VALUES('crew','{"last_thread":8,"last_task":5,"paused":false,"held":[],"allowed":{"slack":["U0EVE"]},"projects":{"web":{"working":[2,5],"queue":[],"always_allowed":["pnpm test"],"notes":{"1":"Colors are defined in theme.css."}}},"today":{"day":"2027-01-07","usd":0.9375,"extra_usd":0.0},"schedules":[{"number":1,"schedule":{"cron":"0 9 29 2 *","timezone":"Europe/London","action":"Digest"},"added_by":null,"origin":null,"last_run":"2027-01-07T21:26:03.161501914Z","next_run":"2028-02-29T09:00:00Z"},{"number":2,"schedule":{"cron":"0 8 29 2 *","timezone":"Asia/Tokyo","action":{"Task":{"task":"Triage issues","agent":"lead","project":"web"}}},"added_by":{"id":"U0ANA","name":"ana","roles":[],"owner":true},"origin":{"workspace":"slack","channel":{"id":"C0DEV","name":"dev","kind":"Public"},"thread":null},"last_run":"2027-01-07T21:26:10.296819859Z","next_run":"2028-02-28T23:00:00Z"}],"undelivered":[]}');
INSERT INTO notes VALUES('disk use','831488');
INSERT INTO notes VALUES('heard in slack','{"first_start":"2027-01-07T21:26:03.112469165Z","heard_until":"2027-01-07T21:26:10.673899Z","threads":{}}');
INSERT INTO notes VALUES('posted (Posts, "1") slack/C0GENERAL/','"1799357165.815076"');
INSERT INTO notes VALUES('posted (Posts, "1") slack/C0GENERAL/1799357163.291834','"1799357165.806736"');
INSERT INTO notes VALUES('posted (Posts, "2") slack/C0GENERAL/','"1799357165.877736"');
INSERT INTO notes VALUES('posted (Posts, "2") slack/C0GENERAL/1799357165.877736','"1799357166.155223"');
INSERT INTO notes VALUES('posted (Posts, "3") slack/C0GENERAL/','"1799357169.212873"');
INSERT INTO notes VALUES('posted (Posts, "3") slack/C0GENERAL/1799357169.212873','"1799357169.622527"');
INSERT INTO notes VALUES('posted (Posts, "4") slack/C0GENERAL/','"1799357169.985810"');
INSERT INTO notes VALUES('posted (Posts, "4") slack/C0GENERAL/1799357169.681222','"1799357169.978543"');
INSERT INTO notes VALUES('posted (Posts, "5") slack/C0GENERAL/','"1799357170.006763"');
INSERT INTO notes VALUES('posted (Posts, "5") slack/C0GENERAL/1799357170.006763','"1799357170.288880"');
INSERT INTO notes VALUES('posted (Posts, "6") board/general/1','"2"');
INSERT INTO notes VALUES('posted (Posts, "7") slack/C0GENERAL/1799357170.560403','"1799357170.640583"');
INSERT INTO notes VALUES('posted (Posts, "8") slack/C0DEV/1799357170.641071','"1799357170.673899"');
INSERT INTO notes VALUES('posted (Posts, "slack/C0DEV/") slack/C0DEV/','"1799357170.340144"');
INSERT INTO notes VALUES('posted (Upkeep, "2") slack/C0GENERAL/1799357165.877736','"1799357169.164240"');
INSERT INTO notes VALUES('posted (Upkeep, "5") slack/C0GENERAL/1799357170.006763','"1799357181.229880"');
INSERT INTO notes VALUES('project paths','{"web":"{{root}}/web"}');
INSERT INTO notes VALUES('why board/general/','"The last message here went to architect: it named the agent."');
INSERT INTO notes VALUES('why board/general/1','"The last message here went to architect: it named the agent."');
INSERT INTO notes VALUES('why slack/C0DEV/','"The last message here went to architect: it named the agent."');
INSERT INTO notes VALUES('why slack/C0DEV/1799357170.641071','"The last message here went to architect: the thread is engaged."');
INSERT INTO notes VALUES('why slack/C0GENERAL/','"The last message here went to lead: it mentioned the bot."');
INSERT INTO notes VALUES('why slack/C0GENERAL/1799357169.212873','"The last message here woke no agent: it was a command."');
INSERT INTO notes VALUES('why slack/C0GENERAL/1799357170.560403','"The last message here went to lead: the thread is engaged."');
CREATE TABLE board_messages (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The idempotency key of the effect or the request that wrote it.
    key     TEXT NOT NULL UNIQUE,
    -- The root of its thread. NULL in #general.
    thread  INTEGER,
    -- A person wrote it, and the rules have yet to hear it.
    unheard INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    data    TEXT NOT NULL
) STRICT;
INSERT INTO board_messages VALUES(1,'person ekq3WUsnYRg32FdNJbd0',NULL,0,1799357170348,'{"author":{"Person":{"id":"owner","name":"ana","roles":[],"owner":true}},"text":[{"Markdown":"@architect Is the board stored?"}],"reply_to":null,"buttons":[],"files":[],"reaction":null,"thread_title":"@architect Is the board stored?"}');
INSERT INTO board_messages VALUES(2,'3qMu8mPuFcdvG0170',1,0,1799357170555,'{"author":{"Agent":"architect"},"text":[{"Markdown":"The board is stored."}],"reply_to":null,"buttons":[],"files":[],"reaction":null,"thread_title":null}');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('board_messages',2);
CREATE INDEX threads_by_task_number ON threads (task_number) WHERE task_number IS NOT NULL;
CREATE INDEX threads_by_issue ON threads (issue, project) WHERE issue IS NOT NULL;
CREATE INDEX open_tasks ON threads (state, owner) WHERE state IS NOT NULL AND ended_at IS NULL;
CREATE INDEX ended_tasks ON threads (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX running_threads ON threads (id) WHERE running;
CREATE INDEX watched_threads ON threads (project) WHERE watched;
CREATE INDEX due_threads ON threads (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX active_threads ON threads (workspace, active_at);
CREATE INDEX pinned_entries ON entries (thread, seq) WHERE pinned;
CREATE INDEX turns_by_time ON turns (at);
CREATE INDEX board_messages_by_thread ON board_messages (thread, id);
CREATE INDEX unheard_board_messages ON board_messages (id) WHERE unheard;
CREATE INDEX open_tasks_in_order ON threads (state) WHERE state IS NOT NULL AND ended_at IS NULL;
COMMIT;
