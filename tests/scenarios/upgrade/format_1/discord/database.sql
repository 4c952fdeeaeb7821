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
INSERT INTO _sqlx_migrations VALUES(1,'initial','2027-01-07 21:26:53',1,X'e49a2fff8e7b1498e21903b3e5c7029a78deb7e1da15c986f81d425230fe7162040681c7a2da31d93a85e62c2b912d9d',6008751);
INSERT INTO _sqlx_migrations VALUES(2,'board','2027-01-07 21:26:53',1,X'b76ed730e0babc97747163217cc0f0b2905d876e9a8f8237a18a9f4459f8c4797a3affba9570f6fc6c6c6e7dbf7314b8',3527236);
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
INSERT INTO threads VALUES(1,'discord','discord/301/1590844201837264897','web','builder',1,142,'complete',1799357216492,0,1,1799962016492,1799357216492,'{"id":1,"workspace":"discord","channel":{"id":"301","name":"general","kind":"Public"},"place":{"workspace":"discord","channel":"301","thread":"1590844201837264897"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":{"number":1,"issue":142,"outlives_issue":true,"title":"Dark mode","kind":"Build","branch":"threadcrew/142-dark-mode","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":false,"has_started":true,"checkout_ready":true,"items":[],"result":"Wrote variables.css.","candidate":{"saved":{"commit":"3a8d8d7b045da901a72d79920eef78be2068857e","base":"914877962f109188741e17991acde5591ff72b05","files":2,"added":2,"removed":1},"check_passed":true,"review":{"by":"qa","verdict":"approve","notes":"LGTM."}},"failed_checks":0,"last_check":{"command":"! cat broken","passed":true,"seconds":0,"output":"cat: broken: No such file or directory\n"},"pull":{"number":151,"url":"https://github.example/acme/web/pull/151","state":"Open","commit":"3a8d8d7b045da901a72d79920eef78be2068857e","feedback_seen":["reviews 4000000001"],"feedback_rounds":1},"ending":"Complete","ended_at":"2027-01-07T21:26:56.492428226Z","card":"Issue #142: Dark mode · builder · complete · PR #151","renamed":true},"opened_at":"2027-01-07T21:26:54.129179764Z","active_at":"2027-01-07T21:26:56.492428226Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-1","seen":6,"last_turn_at":"2027-01-07T21:26:55.727242024Z","usd":0.375},"qa":{"handle":"session-2","seen":8,"last_turn_at":"2027-01-07T21:26:56.375845674Z","usd":0.0}},"last_entry":10,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":"2027-01-14T21:26:56.492428226Z","trusted":false,"spent":{"usd":0.375,"tokens":0,"seconds":0.08364942399999999},"last_turn":{"usd":null,"tokens":0,"seconds":0.009117222},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":14}');
INSERT INTO threads VALUES(2,'discord','discord/301/1590844211744210945','web','builder',2,NULL,'working',NULL,1,0,NULL,1799357216729,'{"id":2,"workspace":"discord","channel":{"id":"301","name":"general","kind":"Public"},"place":{"workspace":"discord","channel":"301","thread":"1590844211744210945"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":{"number":2,"issue":null,"outlives_issue":false,"title":"Light mode","kind":"Build","branch":"threadcrew/t2-light-mode","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":true,"has_started":true,"checkout_ready":true,"items":[{"id":"y7rafi","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T2: Light mode · builder · working","renamed":false},"opened_at":"2027-01-07T21:26:56.528918868Z","active_at":"2027-01-07T21:26:56.729695647Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-3","seen":0,"last_turn_at":null,"usd":0.5},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":1,"running":{"job":3,"step":{"Turn":{"agent":"builder","cause":{"kind":"assignment"},"is_exchange":false,"messages":0,"trigger":null,"since":1,"interrupted":false,"kept":{"question":null,"review":null,"result":null,"spawns":[]},"failures":0,"waits":0,"not_before":null,"fell_back":false}},"through":1,"intents":{"question":null,"review":null,"result":null,"spawns":[]},"halted":false,"restarted":false,"progress":{"Shown":"1590844221168812033"}},"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":0.5,"tokens":0,"seconds":0.0},"last_turn":{"usd":0.5,"tokens":0,"seconds":0.0},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":3}');
INSERT INTO threads VALUES(3,'discord','discord/301/1590844221256892417','web','builder',3,NULL,'needs human',NULL,0,0,1799962019044,1799357219044,'{"id":3,"workspace":"discord","channel":{"id":"301","name":"general","kind":"Public"},"place":{"workspace":"discord","channel":"301","thread":"1590844221256892417"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":{"number":3,"issue":null,"outlives_issue":false,"title":"Footer","kind":"Build","branch":"threadcrew/t3-footer","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":false,"has_started":true,"checkout_ready":true,"items":[{"id":"d9xqu8","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T3: Footer · builder · needs human","renamed":false},"opened_at":"2027-01-07T21:26:58.798242691Z","active_at":"2027-01-07T21:26:59.044524260Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-4","seen":1,"last_turn_at":"2027-01-07T21:26:59.044524260Z","usd":0.0},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":1,"running":null,"agenda":[{"Turn":{"agent":"builder","cause":{"kind":"assignment"},"is_exchange":false,"messages":0,"trigger":null,"since":1,"interrupted":true,"kept":{"question":null,"review":null,"result":null,"spawns":[]},"failures":0,"waits":0,"not_before":null,"fell_back":false}}],"pause":{"agent":"builder","reason":{"Stopped":{"by":"ana"}}},"asks":[{"id":4,"kind":"Pause","post":{"author":null,"text":[{"Markdown":"Stopped by "},{"Plain":"ana"},{"Markdown":". Write a message or press Continue to go on."}],"reply_to":null,"threaded":null,"buttons":[{"id":{"thread":3,"ask":4,"index":0},"label":"Continue","style":"Primary"}],"file":null,"parts_delivered":0},"message":"1590844222309662721","outcome":null}],"due_at":"2027-01-14T21:26:59.044524260Z","trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.039689381},"last_turn":{"usd":null,"tokens":0,"seconds":0.039689381},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":4}');
INSERT INTO threads VALUES(4,'discord','discord/301/1590844222414520321','web','builder',4,NULL,'needs human',NULL,0,0,1799962019304,1799357219304,'{"id":4,"workspace":"discord","channel":{"id":"301","name":"general","kind":"Public"},"place":{"workspace":"discord","channel":"301","thread":"1590844222414520321"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":{"number":4,"issue":null,"outlives_issue":false,"title":"Accent color","kind":"Build","branch":"threadcrew/t4-accent-color","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":false,"has_started":true,"checkout_ready":true,"items":[{"id":"82q7jf","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T4: Accent color · builder · needs human","renamed":false},"opened_at":"2027-01-07T21:26:59.073300391Z","active_at":"2027-01-07T21:26:59.304500219Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-5","seen":1,"last_turn_at":"2027-01-07T21:26:59.304500219Z","usd":0.0},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":2,"running":null,"agenda":[],"pause":{"agent":"builder","reason":{"Question":{"text":"Which shade?","choices":["Navy","Teal"]}}},"asks":[{"id":4,"kind":"Pause","post":{"author":"builder","text":[{"Ping":{"user":"111","name":"ana"}},{"Markdown":" "},{"Markdown":"Which shade?"}],"reply_to":null,"threaded":null,"buttons":[{"id":{"thread":4,"ask":4,"index":0},"label":"Navy","style":"Primary"},{"id":{"thread":4,"ask":4,"index":1},"label":"Teal","style":"Primary"},{"id":{"thread":4,"ask":4,"index":2},"label":"Other","style":"Ordinary"}],"file":null,"parts_delivered":0},"message":"1590844223391793153","outcome":null}],"due_at":"2027-01-14T21:26:59.304500219Z","trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.017169418},"last_turn":{"usd":null,"tokens":0,"seconds":0.017169418},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":4}');
INSERT INTO threads VALUES(5,'discord','discord/301/1590844223521816577','web','builder',5,NULL,'needs human',NULL,1,0,1799360819591,1799357219526,'{"id":5,"workspace":"discord","channel":{"id":"301","name":"general","kind":"Public"},"place":{"workspace":"discord","channel":"301","thread":"1590844223521816577"},"presence":"Open","project":"web","owner":"builder","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":{"number":5,"issue":null,"outlives_issue":false,"title":"Release","kind":"Build","branch":"threadcrew/t5-release","runtime":"scripted","reviewer":"qa","parent":null,"after":null,"has_slot":true,"has_started":true,"checkout_ready":true,"items":[{"id":"59n4xi","holder":"builder","kind":"Work","acknowledged":true,"reminded":false}],"result":"","candidate":null,"failed_checks":0,"last_check":null,"pull":null,"ending":null,"ended_at":null,"card":"T5: Release · builder · needs human","renamed":false},"opened_at":"2027-01-07T21:26:59.341356596Z","active_at":"2027-01-07T21:26:59.526382499Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"builder":{"handle":"session-6","seen":0,"last_turn_at":null,"usd":0.0},"qa":{"handle":null,"seen":0,"last_turn_at":null,"usd":0.0}},"last_entry":1,"running":{"job":3,"step":{"Turn":{"agent":"builder","cause":{"kind":"assignment"},"is_exchange":false,"messages":0,"trigger":null,"since":1,"interrupted":false,"kept":{"question":null,"review":null,"result":null,"spawns":[]},"failures":0,"waits":0,"not_before":null,"fell_back":false}},"through":1,"intents":{"question":null,"review":null,"result":null,"spawns":[]},"halted":false,"restarted":false,"progress":{"Shown":"1590844270649016321"}},"agenda":[],"pause":null,"asks":[{"id":5,"kind":{"Permission":{"request":2,"always":"npm publish","expires_at":"2027-01-07T22:26:59.591666573Z"}},"post":{"author":null,"text":[{"Ping":{"user":"111","name":"ana"}},{"Markdown":" builder asks to run:"},{"Block":{"language":"sh","code":"npm publish"}},{"Markdown":"Always allows commands that start with: "},{"Plain":"npm publish"}],"reply_to":null,"threaded":null,"buttons":[{"id":{"thread":5,"ask":5,"index":0},"label":"Once","style":"Primary"},{"id":{"thread":5,"ask":5,"index":1},"label":"This task","style":"Ordinary"},{"id":{"thread":5,"ask":5,"index":2},"label":"Always","style":"Ordinary"},{"id":{"thread":5,"ask":5,"index":3},"label":"Deny","style":"Danger"}],"file":null,"parts_delivered":0},"message":"1590844224633307137","outcome":null}],"due_at":"2027-01-07T22:26:59.591666573Z","trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.0},"last_turn":{"usd":null,"tokens":0,"seconds":0.0},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":5}');
INSERT INTO threads VALUES(6,'board','board/general/1','web','architect',NULL,NULL,NULL,NULL,0,0,NULL,1799357219827,'{"id":6,"workspace":"board","channel":{"id":"general","name":"general","kind":"Public"},"place":{"workspace":"board","channel":"general","thread":"1"},"presence":"Open","project":"web","owner":"architect","contact":{"id":"owner","name":"ana","roles":[],"owner":true},"task":null,"opened_at":"2027-01-07T21:26:59.652373600Z","active_at":"2027-01-07T21:26:59.827841634Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"architect":{"handle":"session-7","seen":1,"last_turn_at":"2027-01-07T21:26:59.827841634Z","usd":0.0}},"last_entry":2,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.009994479},"last_turn":{"usd":null,"tokens":0,"seconds":0.009994479},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":1}');
INSERT INTO threads VALUES(7,'discord','discord/301/1590844225602191361','web','lead',NULL,NULL,NULL,NULL,0,0,NULL,1799357231975,'{"id":7,"workspace":"discord","channel":{"id":"301","name":"general","kind":"Public"},"place":{"workspace":"discord","channel":"301","thread":"1590844225602191361"},"presence":"Open","project":"web","owner":"lead","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":null,"opened_at":"2027-01-07T21:26:59.843250258Z","active_at":"2027-01-07T21:27:11.975471473Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"lead":{"handle":"session-8","seen":3,"last_turn_at":"2027-01-07T21:27:11.975471473Z","usd":0.0625}},"last_entry":4,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":0.0625,"tokens":0,"seconds":0.005690935},"last_turn":{"usd":null,"tokens":0,"seconds":0.00158361},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":2}');
INSERT INTO threads VALUES(8,'discord','discord/302/1590844225958707201','web','architect',NULL,NULL,NULL,NULL,0,0,NULL,1799357231994,'{"id":8,"workspace":"discord","channel":{"id":"302","name":"dev","kind":"Public"},"place":{"workspace":"discord","channel":"302","thread":"1590844225958707201"},"presence":"Open","project":"web","owner":"architect","contact":{"id":"111","name":"ana","roles":[],"owner":true},"task":null,"opened_at":"2027-01-07T21:26:59.926366473Z","active_at":"2027-01-07T21:27:11.994567895Z","engaged":true,"exchanges":0,"exchange_notes":[],"sessions":{"architect":{"handle":"session-9","seen":3,"last_turn_at":"2027-01-07T21:27:11.994567895Z","usd":0.0}},"last_entry":4,"running":null,"agenda":[],"pause":null,"asks":[],"due_at":null,"trusted":false,"spent":{"usd":null,"tokens":0,"seconds":0.006887509},"last_turn":{"usd":null,"tokens":0,"seconds":0.001315758},"extra":{"usd":null,"tokens":0,"seconds":0.0},"undelivered":[],"last_number":2}');
CREATE TABLE entries (
    thread INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    pinned INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    data   TEXT NOT NULL,
    PRIMARY KEY (thread, seq)
) STRICT;
INSERT INTO entries VALUES(1,1,1,1799357214129,'{"speaker":{"Unverified":"GitHub #142, opened by bo"},"text":"Dark mode\n\nAdd a dark theme.","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(1,2,0,1799357214652,'{"speaker":{"Agent":"builder"},"text":"Wrote theme.css.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,3,0,1799357215106,'{"speaker":"Orchestrator","text":"Check passed: ! cat broken, 0 s. Over to qa. [inbox:44xxe8]","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,4,0,1799357215287,'{"speaker":{"Agent":"qa"},"text":"LGTM.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,5,0,1799357215423,'{"speaker":"Orchestrator","text":"Opened PR #151: https://github.example/acme/web/pull/151","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,6,0,1799357215488,'{"speaker":{"Unverified":"PR #151: ana reviewed it"},"text":"Use a variable.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,7,0,1799357215727,'{"speaker":{"Agent":"builder"},"text":"Wrote variables.css.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,8,0,1799357216195,'{"speaker":"Orchestrator","text":"Check passed: ! cat broken, 0 s. Over to qa. [inbox:iku553]","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,9,0,1799357216375,'{"speaker":{"Agent":"qa"},"text":"LGTM.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(1,10,0,1799357216492,'{"speaker":"Orchestrator","text":"Updated PR #151: https://github.example/acme/web/pull/151","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(2,1,1,1799357216528,'{"speaker":{"Person":"ana"},"text":"Light mode","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(3,1,1,1799357218798,'{"speaker":{"Person":"ana"},"text":"Footer","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(4,1,1,1799357219073,'{"speaker":{"Person":"ana"},"text":"Accent color","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(4,2,0,1799357219304,'{"speaker":{"Agent":"builder"},"text":"Which shade?","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(5,1,1,1799357219341,'{"speaker":{"Person":"ana"},"text":"Release","message":null,"attachments":[],"pinned":true}');
INSERT INTO entries VALUES(6,1,1,1799357219652,'{"speaker":{"Person":"ana"},"text":"@architect Is the board stored?","message":"1","attachments":[],"pinned":true}');
INSERT INTO entries VALUES(6,2,0,1799357219827,'{"speaker":{"Agent":"architect"},"text":"The board is stored.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(7,1,1,1799357219843,'{"speaker":{"Person":"ana"},"text":"The codename is heron.","message":"1590844225602191361","attachments":[],"pinned":true}');
INSERT INTO entries VALUES(7,2,0,1799357219919,'{"speaker":{"Agent":"lead"},"text":"Noted.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(8,1,1,1799357219926,'{"speaker":{"Person":"ana"},"text":"@architect hello","message":"1590844225958707201","attachments":[],"pinned":true}');
INSERT INTO entries VALUES(8,2,0,1799357219948,'{"speaker":{"Agent":"architect"},"text":"Hello.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(7,3,0,1799357231960,'{"speaker":{"Person":"ana"},"text":"Any news?","message":"1590844276432961537","attachments":[],"pinned":false}');
INSERT INTO entries VALUES(7,4,0,1799357231975,'{"speaker":{"Agent":"lead"},"text":"An unsent answer.","message":null,"attachments":[],"pinned":false}');
INSERT INTO entries VALUES(8,3,0,1799357231981,'{"speaker":{"Person":"ana"},"text":"And now?","message":"1590844276521041921","attachments":[],"pinned":false}');
INSERT INTO entries VALUES(8,4,0,1799357231994,'{"speaker":{"Agent":"architect"},"text":"An unacknowledged answer.","message":null,"attachments":[],"pinned":false}');
CREATE TABLE effects (
    id     INTEGER PRIMARY KEY,
    thread INTEGER,
    key    TEXT NOT NULL,
    at     INTEGER NOT NULL,
    data   TEXT NOT NULL
) STRICT;
INSERT INTO effects VALUES(1,7,'UhtPedZfbd5ocee2',1799357231975,'{"Post":{"to":{"At":{"workspace":"discord","channel":"301","thread":"1590844225602191361"}},"post":{"author":"lead","text":[{"Markdown":"An unsent answer."}],"reply_to":null,"threaded":null,"buttons":[],"file":null,"parts_delivered":0},"purpose":"Talk"}}');
INSERT INTO effects VALUES(2,8,'viU908apGWwL39bF',1799357231994,'{"Post":{"to":{"At":{"workspace":"discord","channel":"302","thread":"1590844225958707201"}},"post":{"author":"architect","text":[{"Markdown":"An unacknowledged answer."}],"reply_to":null,"threaded":null,"buttons":[],"file":null,"parts_delivered":0},"purpose":"Talk"}}');
CREATE TABLE heard (
    message TEXT PRIMARY KEY,
    at      INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO heard VALUES('board/general/1',1799357219652);
INSERT INTO heard VALUES('discord/301/1590844222011867137',1799357218992);
INSERT INTO heard VALUES('discord/301/1590844225602191361',1799357219843);
INSERT INTO heard VALUES('discord/301/1590844276432961537',1799357231960);
INSERT INTO heard VALUES('discord/302/1590844224633307138',1799357219620);
INSERT INTO heard VALUES('discord/302/1590844224717193217',1799357219635);
INSERT INTO heard VALUES('discord/302/1590844225958707201',1799357219926);
INSERT INTO heard VALUES('discord/302/1590844276521041921',1799357231981);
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
INSERT INTO turns VALUES(1,3,'2027-01-07','builder',1799357214595,0.25,0,0.03847608599999999962);
INSERT INTO turns VALUES(1,6,'2027-01-07','qa',1799357215287,NULL,0,0.019622830000000000827);
INSERT INTO turns VALUES(1,10,'2027-01-07','builder',1799357215687,0.125,0,0.016433285999999998339);
INSERT INTO turns VALUES(1,13,'2027-01-07','qa',1799357216375,NULL,0,0.0091172219999999994793);
INSERT INTO turns VALUES(2,3,'2027-01-07','builder',1799357216751,0.5,0,0.0);
INSERT INTO turns VALUES(3,3,'2027-01-07','builder',1799357219044,NULL,0,0.039689381000000002741);
INSERT INTO turns VALUES(4,3,'2027-01-07','builder',1799357219304,NULL,0,0.017169417999999998791);
INSERT INTO turns VALUES(6,1,'2027-01-07','architect',1799357219827,NULL,0,0.0099944790000000005569);
INSERT INTO turns VALUES(7,1,'2027-01-07','lead',1799357219915,0.0625,0,0.0041073250000000002118);
INSERT INTO turns VALUES(7,2,'2027-01-07','lead',1799357231975,NULL,0,0.0015836100000000000523);
INSERT INTO turns VALUES(8,1,'2027-01-07','architect',1799357219948,NULL,0,0.0055717509999999997871);
INSERT INTO turns VALUES(8,2,'2027-01-07','architect',1799357231994,NULL,0,0.0013157579999999999883);
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO notes VALUES('crew','{"last_thread":8,"last_task":5,"paused":false,"held":[],"allowed":{"discord":["113"]},"projects":{"web":{"working":[2,5],"queue":[],"always_allowed":["pnpm test"],"notes":{"1":"Colors are defined in theme.css."}}},"today":{"day":"2027-01-07","usd":0.9375,"extra_usd":0.0},"schedules":[{"number":1,"schedule":{"cron":"0 9 29 2 *","timezone":"Europe/London","action":"Digest"},"added_by":null,"origin":null,"last_run":"2027-01-07T21:26:53.775949163Z","next_run":"2028-02-29T09:00:00Z"},{"number":2,"schedule":{"cron":"0 8 29 2 *","timezone":"Asia/Tokyo","action":{"Task":{"task":"Triage issues","agent":"lead","project":"web"}}},"added_by":{"id":"111","name":"ana","roles":[],"owner":true},"origin":{"workspace":"discord","channel":{"id":"302","name":"dev","kind":"Public"},"thread":null},"last_run":"2027-01-07T21:26:59.620633961Z","next_run":"2028-02-28T23:00:00Z"}],"undelivered":[]}');
INSERT INTO notes VALUES('discord commands 901','[{"name":"assign","description":"Give an issue or a piece of work to an agent","options":[{"type":3,"name":"task","description":"Issue numbers, an issue''s URL, or the work in your own words","required":true,"autocomplete":true},{"type":3,"name":"agent","description":"Who does it; by default the least busy builder","required":false,"autocomplete":true},{"type":3,"name":"project","description":"Which project, if there are several","required":false,"autocomplete":true},{"type":3,"name":"after","description":"Wait until this issue is merged","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"tasks","description":"List tasks, those that wait for a person first","options":[],"contexts":[0,1],"integration_types":[0]},{"name":"status","description":"Show this task, or the whole crew","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"agents","description":"List the agents and what they are working on","options":[],"contexts":[0,1],"integration_types":[0]},{"name":"usage","description":"Show what has been spent","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"diff","description":"Show what a task has changed","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"why","description":"Say why the last message was or was not answered","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"stop","description":"End the running turn and pause","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"steer","description":"End the running turn and redirect the agent","options":[{"type":3,"name":"text","description":"What to do instead","required":true},{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"continue","description":"Go on after any pause","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"done","description":"Close a task by hand","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"cancel","description":"Give a task up","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"reassign","description":"Give a task to another agent","options":[{"type":3,"name":"agent","description":"The new owner","required":true,"autocomplete":true},{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"new","description":"Start fresh sessions in a thread","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"take","description":"Stop the agents and take the branch yourself","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"mute","description":"Stop answering plain messages in a thread","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"unmute","description":"Answer plain messages in a thread again","options":[{"type":3,"name":"task","description":"A task such as 142 or T7, if you are not in its thread","required":false,"autocomplete":true}],"contexts":[0,1],"integration_types":[0]},{"name":"pause","description":"Start nothing new anywhere","options":[],"contexts":[0,1],"integration_types":[0]},{"name":"resume","description":"Let the whole crew work again","options":[],"contexts":[0,1],"integration_types":[0]},{"name":"access","description":"allow, remove, list","options":[{"name":"allow","description":"Let a person use the crew","options":[{"type":6,"name":"who","description":"The person","required":true}],"type":1},{"name":"remove","description":"Remove a person or an always-allowed command","options":[{"type":3,"name":"what","description":"A person, or a command from the list","required":true}],"type":1},{"name":"list","description":"List allowed people and always-allowed commands","options":[],"type":1}],"contexts":[0,1],"integration_types":[0]},{"name":"memory","description":"list, forget","options":[{"name":"list","description":"List a project''s notes","options":[{"type":3,"name":"project","description":"Which project, if there are several","required":false,"autocomplete":true}],"type":1},{"name":"forget","description":"Delete a note","options":[{"type":3,"name":"note","description":"Its number in the list","required":true},{"type":3,"name":"project","description":"Which project, if there are several","required":false,"autocomplete":true}],"type":1}],"contexts":[0,1],"integration_types":[0]},{"name":"schedule","description":"add, list, remove","options":[{"name":"add","description":"Start a task or post a digest on a schedule","options":[{"type":3,"name":"cron","description":"Five crontab fields, such as 0 9 * * 1-5","required":true},{"type":3,"name":"task","description":"The work to start, or the word digest","required":true},{"type":3,"name":"timezone","description":"Such as Europe/London","required":false},{"type":3,"name":"agent","description":"Who does it; by default the least busy builder","required":false,"autocomplete":true},{"type":3,"name":"project","description":"Which project, if there are several","required":false,"autocomplete":true}],"type":1},{"name":"list","description":"List the schedules","options":[],"type":1},{"name":"remove","description":"Delete a schedule","options":[{"type":3,"name":"number","description":"Its number in the list","required":true}],"type":1}],"contexts":[0,1],"integration_types":[0]},{"name":"help","description":"List the commands","options":[],"contexts":[0,1],"integration_types":[0]}]');
INSERT INTO notes VALUES('discord haunts','{"directs":[],"parents":["301","302"]}');
INSERT INTO notes VALUES('discord home','"900"');
INSERT INTO notes VALUES('discord position','"1590844223320489985"');
INSERT INTO notes VALUES('disk use','831488');
INSERT INTO notes VALUES('posted (Posts, "1") discord/301/','"1590844211609993217"');
INSERT INTO notes VALUES('posted (Posts, "1") discord/301/1590844201837264897','"1590844211576438785"');
INSERT INTO notes VALUES('posted (Posts, "2") discord/301/','"1590844211744210945"');
INSERT INTO notes VALUES('posted (Posts, "2") discord/301/1590844211744210945','"1590844212616626177"');
INSERT INTO notes VALUES('posted (Posts, "3") discord/301/','"1590844221256892417"');
INSERT INTO notes VALUES('posted (Posts, "3") discord/301/1590844221256892417','"1590844222309662721"');
INSERT INTO notes VALUES('posted (Posts, "4") discord/301/','"1590844223421153281"');
INSERT INTO notes VALUES('posted (Posts, "4") discord/301/1590844222414520321','"1590844223391793153"');
INSERT INTO notes VALUES('posted (Posts, "5") discord/301/','"1590844223521816577"');
INSERT INTO notes VALUES('posted (Posts, "5") discord/301/1590844223521816577','"1590844224633307137"');
INSERT INTO notes VALUES('posted (Posts, "6") board/general/1','"2"');
INSERT INTO notes VALUES('posted (Posts, "7") discord/301/1590844225602191361','"1590844225954512897"');
INSERT INTO notes VALUES('posted (Posts, "8") discord/302/1590844225958707201','"1590844226071953409"');
INSERT INTO notes VALUES('posted (Posts, "discord/302/") discord/302/','"1590844224775913473"');
INSERT INTO notes VALUES('posted (Upkeep, "2") discord/301/1590844211744210945','"1590844221168812033"');
INSERT INTO notes VALUES('posted (Upkeep, "5") discord/301/1590844223521816577','"1590844270649016321"');
INSERT INTO notes VALUES('project paths','{"web":"{{root}}/web"}');
INSERT INTO notes VALUES('why board/general/','"The last message here went to architect: it named the agent."');
INSERT INTO notes VALUES('why board/general/1','"The last message here went to architect: it named the agent."');
INSERT INTO notes VALUES('why discord/301/','"The last message here went to lead: it mentioned the bot."');
INSERT INTO notes VALUES('why discord/301/1590844221256892417','"The last message here woke no agent: it was a command."');
INSERT INTO notes VALUES('why discord/301/1590844225602191361','"The last message here went to lead: the thread is engaged."');
INSERT INTO notes VALUES('why discord/302/','"The last message here went to architect: it named the agent."');
INSERT INTO notes VALUES('why discord/302/1590844225958707201','"The last message here went to architect: the thread is engaged."');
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
INSERT INTO board_messages VALUES(1,'person hGOwCutcZUu34iBhdv8F',NULL,0,1799357219646,'{"author":{"Person":{"id":"owner","name":"ana","roles":[],"owner":true}},"text":[{"Markdown":"@architect Is the board stored?"}],"reply_to":null,"buttons":[],"files":[],"reaction":null,"thread_title":"@architect Is the board stored?"}');
INSERT INTO board_messages VALUES(2,'TmTits05QxUBY12s0',1,0,1799357219835,'{"author":{"Agent":"architect"},"text":[{"Markdown":"The board is stored."}],"reply_to":null,"buttons":[],"files":[],"reaction":null,"thread_title":null}');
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
