BEGIN TRANSACTION;
CREATE TABLE tickwatch_activity (
	app VARCHAR(200) NOT NULL, 
	minute BIGINT NOT NULL, 
	executions BIGINT NOT NULL, 
	successes BIGINT NOT NULL, 
	failures BIGINT NOT NULL, 
	lag_seconds DOUBLE NOT NULL, 
	max_lag_seconds DOUBLE NOT NULL, 
	PRIMARY KEY (app, minute)
);
INSERT INTO "tickwatch_activity" VALUES('default',1799061000000000,2,1,1,12000.0,11400.0);
CREATE TABLE tickwatch_apps (
	app VARCHAR(200) NOT NULL, 
	revision BIGINT NOT NULL, 
	digest VARCHAR(64), 
	maintenance_since BIGINT, 
	maintenance_until BIGINT, 
	last_pass_at BIGINT, 
	PRIMARY KEY (app)
);
INSERT INTO "tickwatch_apps" VALUES('default',3,'949f668fe8f1ea8f14d2a82f6c7ef6ed54b77ce7b7bcb38d43cd22f3f01dd7d0',NULL,NULL,1799061000000000);
CREATE TABLE tickwatch_history (
	job_id BIGINT NOT NULL, 
	token BIGINT NOT NULL, 
	app VARCHAR(200) NOT NULL, 
	task_id BIGINT, 
	task VARCHAR(200) NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	queue VARCHAR(200) NOT NULL, 
	priority INTEGER NOT NULL, 
	run_at BIGINT NOT NULL, 
	enqueued_at BIGINT NOT NULL, 
	tick BIGINT, 
	"exclusive" BOOLEAN NOT NULL, 
	attempts INTEGER NOT NULL, 
	max_attempts INTEGER, 
	worker VARCHAR(200), 
	"key" VARCHAR(255), 
	args TEXT, 
	metadata TEXT, 
	overrides TEXT, 
	trace TEXT, 
	status VARCHAR(16), 
	job_state VARCHAR(16), 
	started_at BIGINT, 
	finished_at BIGINT NOT NULL, 
	duration BIGINT, 
	memory BIGINT, 
	peak_memory BIGINT, 
	result TEXT, 
	error TEXT, 
	log TEXT, 
	PRIMARY KEY (job_id, token)
);
INSERT INTO "tickwatch_history" VALUES(2,0,'default',2,'report','report','scheduler',0,1799049600000000,1799049600000000,NULL,0,0,NULL,NULL,'cancelled','{}',NULL,NULL,NULL,NULL,'cancelled',NULL,1799049600000000,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tickwatch_history" VALUES(1,1,'default',1,'charge','charge','scheduler',0,1799049600000000,1799049600000000,NULL,0,1,NULL,'inline','order-1',NULL,'{"source":"shop"}',NULL,NULL,'failed',NULL,1799061000000000,1799061000000000,77,NULL,NULL,NULL,'{"type":"ConnectionError","message":"[Errno 111] bank unreachable","code":111,"file":"shop.py","line":37,"traceback":"Traceback (most recent call last):\n  File \"shop.py\", line 37, in charge\n    raise ConnectionError(111, \"bank unreachable\")\nConnectionError: [Errno 111] bank unreachable\n"}',NULL);
INSERT INTO "tickwatch_history" VALUES(4,1,'default',2,'report','report','scheduler',0,1799060400000000,1799061000000000,1799060400000000,1,1,NULL,'inline',NULL,'{}',NULL,NULL,NULL,'success','completed',1799061000000000,1799061000000000,31,NULL,NULL,'{"customer":0,"text":"Grüße"}',NULL,NULL);
CREATE TABLE tickwatch_jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	token BIGINT NOT NULL, 
	phase SMALLINT NOT NULL, 
	lane VARCHAR(500) NOT NULL, 
	app VARCHAR(200) NOT NULL, 
	task_id BIGINT, 
	task VARCHAR(200) NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	queue VARCHAR(200) NOT NULL, 
	priority INTEGER NOT NULL, 
	run_at BIGINT NOT NULL, 
	enqueued_at BIGINT NOT NULL, 
	tick BIGINT, 
	"exclusive" BOOLEAN NOT NULL, 
	attempts INTEGER NOT NULL, 
	max_attempts INTEGER, 
	worker VARCHAR(200), 
	"key" VARCHAR(255), 
	args TEXT, 
	metadata TEXT, 
	overrides TEXT, 
	trace TEXT, 
	claimed_at BIGINT, 
	lease BIGINT, 
	lease_until BIGINT, 
	cancelled BOOLEAN, 
	lost BOOLEAN, 
	error TEXT, 
	log TEXT
);
INSERT INTO "tickwatch_jobs" VALUES(1,2,0,'defaultchargescheduler','default',1,'charge','charge','scheduler',0,1799147400000000,1799049600000000,NULL,0,1,NULL,'inline','order-1','{"cents":9223372036854775809}','{"source":"shop"}',NULL,NULL,1799061000000000,10000000,1799061010000000,NULL,0,'{"type":"ConnectionError","message":"[Errno 111] bank unreachable","code":111,"file":"shop.py","line":37,"traceback":"Traceback (most recent call last):\n  File \"shop.py\", line 37, in charge\n    raise ConnectionError(111, \"bank unreachable\")\nConnectionError: [Errno 111] bank unreachable\n"}',NULL);
INSERT INTO "tickwatch_jobs" VALUES(3,0,0,'defaultreportscheduler','default',2,'report','report','scheduler',0,1799136000000000,1799049600000000,NULL,0,0,NULL,NULL,'dated','{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tickwatch_jobs" VALUES(5,1,2,'defaultchargescheduler','default',1,'charge','charge','scheduler',0,1799061000000000,1799061000000000,NULL,0,1,NULL,'gone','running','{"cents":1}',NULL,NULL,NULL,1799061000000000,10000000,1799061010000000,NULL,NULL,NULL,NULL);
CREATE TABLE tickwatch_keys (
	"key" VARCHAR(255) NOT NULL, 
	app VARCHAR(200) NOT NULL, 
	job_id BIGINT NOT NULL, 
	PRIMARY KEY ("key", app)
);
INSERT INTO "tickwatch_keys" VALUES('order-1','default',1);
INSERT INTO "tickwatch_keys" VALUES('cancelled','default',2);
INSERT INTO "tickwatch_keys" VALUES('dated','default',3);
INSERT INTO "tickwatch_keys" VALUES('running','default',5);
CREATE TABLE tickwatch_limits (
	app VARCHAR(200) NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	starts TEXT NOT NULL, 
	PRIMARY KEY (app, handler)
);
INSERT INTO "tickwatch_limits" VALUES('default','report','[[1799061000000000,1]]');
CREATE TABLE tickwatch_notes (
	app VARCHAR(200) NOT NULL, 
	"key" VARCHAR(400) NOT NULL, 
	value TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	updated_at BIGINT NOT NULL, 
	PRIMARY KEY (app, "key")
);
INSERT INTO "tickwatch_notes" VALUES('default','kept','value',2190603855512975,1799061000000000);
CREATE TABLE tickwatch_skips (
	id INTEGER NOT NULL, 
	app VARCHAR(200) NOT NULL, 
	task VARCHAR(200) NOT NULL, 
	reason VARCHAR(16) NOT NULL, 
	first_tick BIGINT NOT NULL, 
	last_tick BIGINT NOT NULL, 
	count BIGINT NOT NULL, 
	job_id BIGINT, 
	PRIMARY KEY (id)
);
INSERT INTO "tickwatch_skips" VALUES(1,'default','report','missed',1799053200000000,1799056800000000,2,NULL);
CREATE TABLE tickwatch_tasks (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	app VARCHAR(200) NOT NULL, 
	name VARCHAR(200) NOT NULL, 
	revision BIGINT NOT NULL, 
	handler VARCHAR(200) NOT NULL, 
	description TEXT NOT NULL, 
	runner VARCHAR(200) NOT NULL, 
	stored BOOLEAN NOT NULL, 
	has_on_failure BOOLEAN NOT NULL, 
	cron TEXT, 
	timezone VARCHAR(200) NOT NULL, 
	"group" VARCHAR(200) NOT NULL, 
	options TEXT NOT NULL, 
	own_options TEXT, 
	overrides TEXT, 
	args TEXT NOT NULL, 
	scheduled_since BIGINT, 
	disabled_at BIGINT, 
	retired_at BIGINT, 
	next_tick BIGINT, 
	jitter_offset BIGINT NOT NULL, 
	due_at BIGINT, 
	error TEXT
);
INSERT INTO "tickwatch_tasks" VALUES(1,'default','charge',1,'charge','','python',0,0,NULL,'UTC','default','{"every":null,"queue":"scheduler","priority":0,"timeout":60.0,"max_attempts":2,"retry_delay":86400.0,"retry_strategy":"exponential","max_retry_delay":null,"without_overlapping":true,"max_concurrency":null,"rate_limit":null,"run_in_maintenance_mode":false,"misfire":"latest","jitter":0.0,"start_at":null,"end_at":null}',NULL,NULL,'{}',1799049600000000,NULL,NULL,NULL,0,NULL,NULL);
INSERT INTO "tickwatch_tasks" VALUES(2,'default','report',2,'report','','python',0,0,'0 * * * *','Europe/Berlin','default','{"every":null,"queue":"scheduler","priority":0,"timeout":60.0,"max_attempts":3,"retry_delay":60.0,"retry_strategy":"exponential","max_retry_delay":null,"without_overlapping":true,"max_concurrency":null,"rate_limit":"100/h","run_in_maintenance_mode":false,"misfire":"latest","jitter":0.0,"start_at":null,"end_at":null}',NULL,NULL,'{}',1799049600000000,NULL,NULL,1799064000000000,0,1799064000000000,NULL);
INSERT INTO "tickwatch_tasks" VALUES(3,'default','customer-7',2,'report','','python',1,0,NULL,'Europe/Berlin','default','{"every":600.0,"queue":"scheduler","priority":0,"timeout":5.0,"max_attempts":3,"retry_delay":60.0,"retry_strategy":"exponential","max_retry_delay":null,"without_overlapping":true,"max_concurrency":null,"rate_limit":"100/h","run_in_maintenance_mode":false,"misfire":"latest","jitter":0.0,"start_at":null,"end_at":null}','cron end_at every start_at timeout','{"timeout":5.0}','{"customer":7}',1799049600000000,1799049600000000,NULL,1799050200000000,0,NULL,NULL);
CREATE TABLE tickwatch_totals (
	task VARCHAR(200) NOT NULL, 
	app VARCHAR(200) NOT NULL, 
	executions BIGINT NOT NULL, 
	successes BIGINT NOT NULL, 
	failures BIGINT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	last_status VARCHAR(16) NOT NULL, 
	last_at BIGINT NOT NULL, 
	last_success_at BIGINT, 
	PRIMARY KEY (task, app)
);
INSERT INTO "tickwatch_totals" VALUES('charge','default',1,0,1,7.66539997130166739225e-05,'failed',1799061000000000,NULL);
INSERT INTO "tickwatch_totals" VALUES('report','default',1,1,0,3.10360001094522885978e-05,'success',1799061000000000,1799061000000000);
CREATE TABLE tickwatch_version (
	version INTEGER NOT NULL, 
	identity VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "tickwatch_version" VALUES(1,'2b33554d12eb408d8753c9064fbf3684');
CREATE TABLE tickwatch_workers (
	id VARCHAR(200) NOT NULL, 
	app VARCHAR(200) NOT NULL, 
	daemon BOOLEAN NOT NULL, 
	started_at BIGINT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	profile TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE INDEX tickwatch_tasks_declared ON tickwatch_tasks (app) WHERE stored = 0;
CREATE UNIQUE INDEX tickwatch_tasks_name ON tickwatch_tasks (app, name);
CREATE INDEX tickwatch_tasks_due ON tickwatch_tasks (app, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tickwatch_jobs_ready ON tickwatch_jobs (lane, priority, run_at, id) WHERE phase = 1;
CREATE INDEX tickwatch_jobs_blocked ON tickwatch_jobs (app, task) WHERE phase = 3;
CREATE INDEX tickwatch_jobs_tick ON tickwatch_jobs (app, task, tick) WHERE tick IS NOT NULL;
CREATE INDEX tickwatch_jobs_running ON tickwatch_jobs (id) WHERE phase = 2;
CREATE INDEX tickwatch_jobs_waiting_task ON tickwatch_jobs (task) WHERE phase = 0;
CREATE INDEX tickwatch_jobs_exclusive ON tickwatch_jobs (task, app) WHERE exclusive = 1;
CREATE INDEX tickwatch_jobs_waiting ON tickwatch_jobs (app, run_at) WHERE phase = 0;
CREATE INDEX tickwatch_history_time ON tickwatch_history (app, finished_at);
CREATE INDEX tickwatch_history_tick ON tickwatch_history (app, task, tick) WHERE tick IS NOT NULL;
CREATE INDEX tickwatch_history_unsuccessful ON tickwatch_history (app, job_state, finished_at) WHERE job_state <> 'completed';
CREATE INDEX tickwatch_history_task ON tickwatch_history (app, task, finished_at);
CREATE INDEX tickwatch_skips_time ON tickwatch_skips (app, last_tick);
CREATE INDEX tickwatch_skips_task ON tickwatch_skips (app, task, first_tick);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tickwatch_tasks',3);
INSERT INTO "sqlite_sequence" VALUES('tickwatch_jobs',5);
COMMIT;
