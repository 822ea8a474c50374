CREATE TABLE public.tickwatch_activity (
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    minute bigint NOT NULL,
    executions bigint NOT NULL,
    successes bigint NOT NULL,
    failures bigint NOT NULL,
    lag_seconds double precision NOT NULL,
    max_lag_seconds double precision NOT NULL
);
CREATE TABLE public.tickwatch_apps (
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    digest character varying(64),
    maintenance_since bigint,
    maintenance_until bigint,
    last_pass_at bigint
);
CREATE TABLE public.tickwatch_history (
    job_id bigint NOT NULL,
    token bigint NOT NULL,
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    task_id bigint,
    task character varying(200) NOT NULL COLLATE pg_catalog."C",
    handler character varying(200) NOT NULL COLLATE pg_catalog."C",
    queue character varying(200) NOT NULL COLLATE pg_catalog."C",
    priority integer NOT NULL,
    run_at bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    tick bigint,
    exclusive boolean NOT NULL,
    attempts integer NOT NULL,
    max_attempts integer,
    worker character varying(200) COLLATE pg_catalog."C",
    key character varying(255) COLLATE pg_catalog."C",
    args text,
    metadata text,
    overrides text,
    trace text,
    status character varying(16),
    job_state character varying(16),
    started_at bigint,
    finished_at bigint NOT NULL,
    duration bigint,
    memory bigint,
    peak_memory bigint,
    result text,
    error text,
    log text
);
CREATE TABLE public.tickwatch_jobs (
    id bigint NOT NULL,
    token bigint NOT NULL,
    phase smallint NOT NULL,
    lane character varying(500) NOT NULL COLLATE pg_catalog."C",
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    task_id bigint,
    task character varying(200) NOT NULL COLLATE pg_catalog."C",
    handler character varying(200) NOT NULL COLLATE pg_catalog."C",
    queue character varying(200) NOT NULL COLLATE pg_catalog."C",
    priority integer NOT NULL,
    run_at bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    tick bigint,
    exclusive boolean NOT NULL,
    attempts integer NOT NULL,
    max_attempts integer,
    worker character varying(200) COLLATE pg_catalog."C",
    key character varying(255) COLLATE pg_catalog."C",
    args text,
    metadata text,
    overrides text,
    trace text,
    claimed_at bigint,
    lease bigint,
    lease_until bigint,
    cancelled boolean,
    lost boolean,
    error text,
    log text
)
WITH (autovacuum_vacuum_scale_factor='0.01');
CREATE SEQUENCE public.tickwatch_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tickwatch_jobs_id_seq OWNED BY public.tickwatch_jobs.id;
CREATE TABLE public.tickwatch_keys (
    key character varying(255) NOT NULL COLLATE pg_catalog."C",
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    job_id bigint NOT NULL
);
CREATE TABLE public.tickwatch_limits (
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    handler character varying(200) NOT NULL COLLATE pg_catalog."C",
    starts text NOT NULL
);
CREATE TABLE public.tickwatch_notes (
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    key character varying(400) NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    revision bigint NOT NULL,
    updated_at bigint NOT NULL
);
CREATE TABLE public.tickwatch_skips (
    id bigint NOT NULL,
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    task character varying(200) NOT NULL COLLATE pg_catalog."C",
    reason character varying(16) NOT NULL,
    first_tick bigint NOT NULL,
    last_tick bigint NOT NULL,
    count bigint NOT NULL,
    job_id bigint
);
CREATE SEQUENCE public.tickwatch_skips_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tickwatch_skips_id_seq OWNED BY public.tickwatch_skips.id;
CREATE TABLE public.tickwatch_tasks (
    id bigint NOT NULL,
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    name character varying(200) NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    handler character varying(200) NOT NULL COLLATE pg_catalog."C",
    description text NOT NULL,
    runner character varying(200) NOT NULL COLLATE pg_catalog."C",
    stored boolean NOT NULL,
    has_on_failure boolean NOT NULL,
    cron text,
    timezone character varying(200) NOT NULL COLLATE pg_catalog."C",
    "group" character varying(200) NOT NULL COLLATE pg_catalog."C",
    options text NOT NULL,
    own_options text,
    overrides text,
    args text NOT NULL,
    scheduled_since bigint,
    disabled_at bigint,
    retired_at bigint,
    next_tick bigint,
    jitter_offset bigint NOT NULL,
    due_at bigint,
    error text
);
CREATE SEQUENCE public.tickwatch_tasks_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tickwatch_tasks_id_seq OWNED BY public.tickwatch_tasks.id;
CREATE TABLE public.tickwatch_totals (
    task character varying(200) NOT NULL COLLATE pg_catalog."C",
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    executions bigint NOT NULL,
    successes bigint NOT NULL,
    failures bigint NOT NULL,
    seconds double precision NOT NULL,
    last_status character varying(16) NOT NULL,
    last_at bigint NOT NULL,
    last_success_at bigint
);
CREATE TABLE public.tickwatch_version (
    version integer NOT NULL,
    identity character varying(32) NOT NULL
);
CREATE TABLE public.tickwatch_workers (
    id character varying(200) NOT NULL COLLATE pg_catalog."C",
    app character varying(200) NOT NULL COLLATE pg_catalog."C",
    daemon boolean NOT NULL,
    started_at bigint NOT NULL,
    seen_at bigint NOT NULL,
    profile text NOT NULL
);
ALTER TABLE ONLY public.tickwatch_jobs ALTER COLUMN id SET DEFAULT nextval('public.tickwatch_jobs_id_seq'::regclass);
ALTER TABLE ONLY public.tickwatch_skips ALTER COLUMN id SET DEFAULT nextval('public.tickwatch_skips_id_seq'::regclass);
ALTER TABLE ONLY public.tickwatch_tasks ALTER COLUMN id SET DEFAULT nextval('public.tickwatch_tasks_id_seq'::regclass);
INSERT INTO public.tickwatch_activity VALUES ('default', 1799061000000000, 2, 1, 1, 12000, 11400);
INSERT INTO public.tickwatch_apps VALUES ('default', 3, '949f668fe8f1ea8f14d2a82f6c7ef6ed54b77ce7b7bcb38d43cd22f3f01dd7d0', NULL, NULL, 1799061000000000);
INSERT INTO public.tickwatch_history VALUES (2, 0, 'default', 2, 'report', 'report', 'scheduler', 0, 1799049600000000, 1799049600000000, NULL, false, 0, NULL, NULL, 'cancelled', '{}', NULL, NULL, NULL, NULL, 'cancelled', NULL, 1799049600000000, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.tickwatch_history VALUES (1, 1, 'default', 1, 'charge', 'charge', 'scheduler', 0, 1799049600000000, 1799049600000000, NULL, false, 1, NULL, 'inline', 'order-1', NULL, '{"source":"shop"}', NULL, NULL, 'failed', NULL, 1799061000000000, 1799061000000000, 71, NULL, NULL, NULL, '{"type":"ConnectionError","message":"[Errno 111] bank unreachable","code":111,"file":"shop.py","line":37,"traceback":"Traceback (most recent call last):\n  File \"shop.py\", line 37, in charge\n    raise ConnectionError(111, \"bank unreachable\")\nConnectionError: [Errno 111] bank unreachable\n"}', NULL);
INSERT INTO public.tickwatch_history VALUES (4, 1, 'default', 2, 'report', 'report', 'scheduler', 0, 1799060400000000, 1799061000000000, 1799060400000000, true, 1, NULL, 'inline', NULL, '{}', NULL, NULL, NULL, 'success', 'completed', 1799061000000000, 1799061000000000, 22, NULL, NULL, '{"customer":0,"text":"Grüße"}', NULL, NULL);
INSERT INTO public.tickwatch_jobs VALUES (3, 0, 0, 'defaultreportscheduler', 'default', 2, 'report', 'report', 'scheduler', 0, 1799136000000000, 1799049600000000, NULL, false, 0, NULL, NULL, 'dated', '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.tickwatch_jobs VALUES (1, 2, 0, 'defaultchargescheduler', 'default', 1, 'charge', 'charge', 'scheduler', 0, 1799147400000000, 1799049600000000, NULL, false, 1, NULL, 'inline', 'order-1', '{"cents":9223372036854775809}', '{"source":"shop"}', NULL, NULL, 1799061000000000, 10000000, 1799061010000000, NULL, false, '{"type":"ConnectionError","message":"[Errno 111] bank unreachable","code":111,"file":"shop.py","line":37,"traceback":"Traceback (most recent call last):\n  File \"shop.py\", line 37, in charge\n    raise ConnectionError(111, \"bank unreachable\")\nConnectionError: [Errno 111] bank unreachable\n"}', NULL);
INSERT INTO public.tickwatch_jobs VALUES (5, 1, 2, 'defaultchargescheduler', 'default', 1, 'charge', 'charge', 'scheduler', 0, 1799061000000000, 1799061000000000, NULL, false, 1, NULL, 'gone', 'running', '{"cents":1}', NULL, NULL, NULL, 1799061000000000, 10000000, 1799061010000000, NULL, NULL, NULL, NULL);
INSERT INTO public.tickwatch_keys VALUES ('order-1', 'default', 1);
INSERT INTO public.tickwatch_keys VALUES ('cancelled', 'default', 2);
INSERT INTO public.tickwatch_keys VALUES ('dated', 'default', 3);
INSERT INTO public.tickwatch_keys VALUES ('running', 'default', 5);
INSERT INTO public.tickwatch_limits VALUES ('default', 'report', '[[1799061000000000,1]]');
INSERT INTO public.tickwatch_notes VALUES ('default', 'kept', 'value', 829466777270209, 1799061000000000);
INSERT INTO public.tickwatch_skips VALUES (1, 'default', 'report', 'missed', 1799053200000000, 1799056800000000, 2, NULL);
INSERT INTO public.tickwatch_tasks VALUES (1, 'default', 'charge', 1, 'charge', '', 'python', false, false, NULL, 'UTC', 'default', '{"every":null,"queue":"scheduler","priority":0,"timeout":60.0,"max_attempts":2,"retry_delay":86400.0,"retry_strategy":"exponential","max_retry_delay":null,"without_overlapping":true,"max_concurrency":null,"rate_limit":null,"run_in_maintenance_mode":false,"misfire":"latest","jitter":0.0,"start_at":null,"end_at":null}', NULL, NULL, '{}', 1799049600000000, NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO public.tickwatch_tasks VALUES (3, 'default', 'customer-7', 2, 'report', '', 'python', true, false, NULL, 'Europe/Berlin', 'default', '{"every":600.0,"queue":"scheduler","priority":0,"timeout":5.0,"max_attempts":3,"retry_delay":60.0,"retry_strategy":"exponential","max_retry_delay":null,"without_overlapping":true,"max_concurrency":null,"rate_limit":"100/h","run_in_maintenance_mode":false,"misfire":"latest","jitter":0.0,"start_at":null,"end_at":null}', 'cron end_at every start_at timeout', '{"timeout":5.0}', '{"customer":7}', 1799049600000000, 1799049600000000, NULL, 1799050200000000, 0, NULL, NULL);
INSERT INTO public.tickwatch_tasks VALUES (2, 'default', 'report', 2, 'report', '', 'python', false, false, '0 * * * *', 'Europe/Berlin', 'default', '{"every":null,"queue":"scheduler","priority":0,"timeout":60.0,"max_attempts":3,"retry_delay":60.0,"retry_strategy":"exponential","max_retry_delay":null,"without_overlapping":true,"max_concurrency":null,"rate_limit":"100/h","run_in_maintenance_mode":false,"misfire":"latest","jitter":0.0,"start_at":null,"end_at":null}', NULL, NULL, '{}', 1799049600000000, NULL, NULL, 1799064000000000, 0, 1799064000000000, NULL);
INSERT INTO public.tickwatch_totals VALUES ('charge', 'default', 1, 0, 1, 7.108600038918667e-05, 'failed', 1799061000000000, NULL);
INSERT INTO public.tickwatch_totals VALUES ('report', 'default', 1, 1, 0, 2.1951999769953545e-05, 'success', 1799061000000000, 1799061000000000);
INSERT INTO public.tickwatch_version VALUES (1, 'fd07119487f447878d78ce24bef57ac4');
SELECT pg_catalog.setval('public.tickwatch_jobs_id_seq', 5, true);
SELECT pg_catalog.setval('public.tickwatch_skips_id_seq', 1, true);
SELECT pg_catalog.setval('public.tickwatch_tasks_id_seq', 3, true);
ALTER TABLE ONLY public.tickwatch_activity
    ADD CONSTRAINT tickwatch_activity_pkey PRIMARY KEY (app, minute);
ALTER TABLE ONLY public.tickwatch_apps
    ADD CONSTRAINT tickwatch_apps_pkey PRIMARY KEY (app);
ALTER TABLE ONLY public.tickwatch_history
    ADD CONSTRAINT tickwatch_history_pkey PRIMARY KEY (job_id, token);
ALTER TABLE ONLY public.tickwatch_jobs
    ADD CONSTRAINT tickwatch_jobs_pkey PRIMARY KEY (id) WITH (fillfactor='45');
ALTER TABLE ONLY public.tickwatch_keys
    ADD CONSTRAINT tickwatch_keys_pkey PRIMARY KEY (key, app);
ALTER TABLE ONLY public.tickwatch_limits
    ADD CONSTRAINT tickwatch_limits_pkey PRIMARY KEY (app, handler);
ALTER TABLE ONLY public.tickwatch_notes
    ADD CONSTRAINT tickwatch_notes_pkey PRIMARY KEY (app, key);
ALTER TABLE ONLY public.tickwatch_skips
    ADD CONSTRAINT tickwatch_skips_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tickwatch_tasks
    ADD CONSTRAINT tickwatch_tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tickwatch_totals
    ADD CONSTRAINT tickwatch_totals_pkey PRIMARY KEY (task, app);
ALTER TABLE ONLY public.tickwatch_version
    ADD CONSTRAINT tickwatch_version_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.tickwatch_workers
    ADD CONSTRAINT tickwatch_workers_pkey PRIMARY KEY (id);
CREATE INDEX tickwatch_history_task ON public.tickwatch_history USING btree (app, task, finished_at);
CREATE INDEX tickwatch_history_tick ON public.tickwatch_history USING btree (app, task, tick) WHERE (tick IS NOT NULL);
CREATE INDEX tickwatch_history_time ON public.tickwatch_history USING btree (app, finished_at);
CREATE INDEX tickwatch_history_unsuccessful ON public.tickwatch_history USING btree (app, job_state, finished_at) WHERE ((job_state)::text <> 'completed'::text);
CREATE INDEX tickwatch_jobs_blocked ON public.tickwatch_jobs USING btree (app, task) WHERE (phase = 3);
CREATE INDEX tickwatch_jobs_exclusive ON public.tickwatch_jobs USING btree (task, app) WHERE (exclusive = true);
CREATE INDEX tickwatch_jobs_ready ON public.tickwatch_jobs USING btree (lane, priority, run_at, id) WHERE (phase = 1);
CREATE INDEX tickwatch_jobs_running ON public.tickwatch_jobs USING btree (id) WHERE (phase = 2);
CREATE INDEX tickwatch_jobs_tick ON public.tickwatch_jobs USING btree (app, task, tick) WHERE (tick IS NOT NULL);
CREATE INDEX tickwatch_jobs_waiting ON public.tickwatch_jobs USING btree (app, run_at) WHERE (phase = 0);
CREATE INDEX tickwatch_jobs_waiting_task ON public.tickwatch_jobs USING btree (task) WHERE (phase = 0);
CREATE INDEX tickwatch_skips_task ON public.tickwatch_skips USING btree (app, task, first_tick);
CREATE INDEX tickwatch_skips_time ON public.tickwatch_skips USING btree (app, last_tick);
CREATE INDEX tickwatch_tasks_declared ON public.tickwatch_tasks USING btree (app) WHERE (stored = false);
CREATE INDEX tickwatch_tasks_due ON public.tickwatch_tasks USING btree (app, due_at) WHERE (due_at IS NOT NULL);
CREATE UNIQUE INDEX tickwatch_tasks_name ON public.tickwatch_tasks USING btree (app, name);
