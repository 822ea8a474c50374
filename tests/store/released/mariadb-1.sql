CREATE TABLE `tickwatch_activity` (
  `app` varchar(200) NOT NULL,
  `minute` bigint(20) NOT NULL,
  `executions` bigint(20) NOT NULL,
  `successes` bigint(20) NOT NULL,
  `failures` bigint(20) NOT NULL,
  `lag_seconds` double NOT NULL,
  `max_lag_seconds` double NOT NULL,
  PRIMARY KEY (`app`,`minute`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_activity` VALUES
('default',1799061000000000,2,1,1,12000,11400);
CREATE TABLE `tickwatch_apps` (
  `app` varchar(200) NOT NULL,
  `revision` bigint(20) NOT NULL,
  `digest` varchar(64) DEFAULT NULL,
  `maintenance_since` bigint(20) DEFAULT NULL,
  `maintenance_until` bigint(20) DEFAULT NULL,
  `last_pass_at` bigint(20) DEFAULT NULL,
  PRIMARY KEY (`app`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_apps` VALUES
('default',3,'949f668fe8f1ea8f14d2a82f6c7ef6ed54b77ce7b7bcb38d43cd22f3f01dd7d0',NULL,NULL,1799061000000000);
CREATE TABLE `tickwatch_history` (
  `job_id` bigint(20) NOT NULL,
  `token` bigint(20) NOT NULL,
  `app` varchar(200) NOT NULL,
  `task_id` bigint(20) DEFAULT NULL,
  `task` varchar(200) NOT NULL,
  `handler` varchar(200) NOT NULL,
  `queue` varchar(200) NOT NULL,
  `priority` int(11) NOT NULL,
  `run_at` bigint(20) NOT NULL,
  `enqueued_at` bigint(20) NOT NULL,
  `tick` bigint(20) DEFAULT NULL,
  `exclusive` tinyint(1) NOT NULL,
  `attempts` int(11) NOT NULL,
  `max_attempts` int(11) DEFAULT NULL,
  `worker` varchar(200) DEFAULT NULL,
  `key` varchar(255) DEFAULT NULL,
  `args` longtext DEFAULT NULL,
  `metadata` longtext DEFAULT NULL,
  `overrides` longtext DEFAULT NULL,
  `trace` longtext DEFAULT NULL,
  `status` varchar(16) DEFAULT NULL,
  `job_state` varchar(16) DEFAULT NULL,
  `started_at` bigint(20) DEFAULT NULL,
  `finished_at` bigint(20) NOT NULL,
  `duration` bigint(20) DEFAULT NULL,
  `memory` bigint(20) DEFAULT NULL,
  `peak_memory` bigint(20) DEFAULT NULL,
  `result` longtext DEFAULT NULL,
  `error` longtext DEFAULT NULL,
  `log` longtext DEFAULT NULL,
  PRIMARY KEY (`job_id`,`token`),
  KEY `tickwatch_history_time` (`app`,`finished_at`),
  KEY `tickwatch_history_task` (`app`,`task`,`finished_at`),
  KEY `tickwatch_history_tick` (`app`,`task`,`tick`),
  KEY `tickwatch_history_unsuccessful` (`app`,`job_state`,`finished_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_history` VALUES
(1,3265954326292864,'default',1,'charge','charge','scheduler',0,1799049600000000,1799049600000000,NULL,0,1,NULL,'inline','order-1',NULL,'{\"source\":\"shop\"}',NULL,NULL,'failed',NULL,1799061000000000,1799061000000000,39,NULL,NULL,NULL,'{\"type\":\"ConnectionError\",\"message\":\"[Errno 111] bank unreachable\",\"code\":111,\"file\":\"shop.py\",\"line\":37,\"traceback\":\"Traceback (most recent call last):\\n  File \\\"shop.py\\\", line 37, in charge\\n    raise ConnectionError(111, \\\"bank unreachable\\\")\\nConnectionError: [Errno 111] bank unreachable\\n\"}',NULL),
(2,1485627176462044,'default',2,'report','report','scheduler',0,1799049600000000,1799049600000000,NULL,0,0,NULL,NULL,'cancelled','{}',NULL,NULL,NULL,NULL,'cancelled',NULL,1799049600000000,NULL,NULL,NULL,NULL,NULL,NULL),
(4,101812846033716,'default',2,'report','report','scheduler',0,1799060400000000,1799061000000000,1799060400000000,1,1,NULL,'inline',NULL,'{}',NULL,NULL,NULL,'success','completed',1799061000000000,1799061000000000,31,NULL,NULL,'{\"customer\":0,\"text\":\"Grüße\"}',NULL,NULL);
CREATE TABLE `tickwatch_jobs` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `token` bigint(20) NOT NULL,
  `phase` smallint(6) NOT NULL,
  `lane` varchar(500) NOT NULL,
  `app` varchar(200) NOT NULL,
  `task_id` bigint(20) DEFAULT NULL,
  `task` varchar(200) NOT NULL,
  `handler` varchar(200) NOT NULL,
  `queue` varchar(200) NOT NULL,
  `priority` int(11) NOT NULL,
  `run_at` bigint(20) NOT NULL,
  `enqueued_at` bigint(20) NOT NULL,
  `tick` bigint(20) DEFAULT NULL,
  `exclusive` tinyint(1) NOT NULL,
  `attempts` int(11) NOT NULL,
  `max_attempts` int(11) DEFAULT NULL,
  `worker` varchar(200) DEFAULT NULL,
  `key` varchar(255) DEFAULT NULL,
  `args` longtext DEFAULT NULL,
  `metadata` longtext DEFAULT NULL,
  `overrides` longtext DEFAULT NULL,
  `trace` longtext DEFAULT NULL,
  `claimed_at` bigint(20) DEFAULT NULL,
  `lease` bigint(20) DEFAULT NULL,
  `lease_until` bigint(20) DEFAULT NULL,
  `cancelled` tinyint(1) DEFAULT NULL,
  `lost` tinyint(1) DEFAULT NULL,
  `error` longtext DEFAULT NULL,
  `log` longtext DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `tickwatch_jobs_waiting` (`phase`,`app`,`run_at`),
  KEY `tickwatch_jobs_waiting_task` (`phase`,`task`),
  KEY `tickwatch_jobs_tick` (`app`,`task`,`tick`),
  KEY `tickwatch_jobs_ready` (`phase`,`lane`,`priority`,`run_at`,`id`),
  KEY `tickwatch_jobs_exclusive` (`exclusive`,`task`,`app`)
) ENGINE=InnoDB AUTO_INCREMENT=6 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_jobs` VALUES
(1,3265954326292865,0,'defaultchargescheduler','default',1,'charge','charge','scheduler',0,1799147400000000,1799049600000000,NULL,0,1,NULL,'inline','order-1','{\"cents\":9223372036854775809}','{\"source\":\"shop\"}',NULL,NULL,1799061000000000,10000000,1799061010000000,NULL,0,'{\"type\":\"ConnectionError\",\"message\":\"[Errno 111] bank unreachable\",\"code\":111,\"file\":\"shop.py\",\"line\":37,\"traceback\":\"Traceback (most recent call last):\\n  File \\\"shop.py\\\", line 37, in charge\\n    raise ConnectionError(111, \\\"bank unreachable\\\")\\nConnectionError: [Errno 111] bank unreachable\\n\"}',NULL),
(3,3177087057789111,0,'defaultreportscheduler','default',2,'report','report','scheduler',0,1799136000000000,1799049600000000,NULL,0,0,NULL,NULL,'dated','{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
(5,4477479198187376,2,'defaultchargescheduler','default',1,'charge','charge','scheduler',0,1799061000000000,1799061000000000,NULL,0,1,NULL,'gone','running','{\"cents\":1}',NULL,NULL,NULL,1799061000000000,10000000,1799061010000000,NULL,NULL,NULL,NULL);
CREATE TABLE `tickwatch_keys` (
  `key` varchar(255) NOT NULL,
  `app` varchar(200) NOT NULL,
  `job_id` bigint(20) NOT NULL,
  PRIMARY KEY (`key`,`app`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_keys` VALUES
('cancelled','default',2),
('dated','default',3),
('order-1','default',1),
('running','default',5);
CREATE TABLE `tickwatch_limits` (
  `app` varchar(200) NOT NULL,
  `handler` varchar(200) NOT NULL,
  `starts` longtext NOT NULL,
  PRIMARY KEY (`app`,`handler`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_limits` VALUES
('default','report','[[1799061000000000,1]]');
CREATE TABLE `tickwatch_notes` (
  `app` varchar(200) NOT NULL,
  `key` varchar(400) NOT NULL,
  `value` longtext NOT NULL,
  `revision` bigint(20) NOT NULL,
  `updated_at` bigint(20) NOT NULL,
  PRIMARY KEY (`app`,`key`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_notes` VALUES
('default','kept','value',4011333327544467,1799061000000000);
CREATE TABLE `tickwatch_skips` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `app` varchar(200) NOT NULL,
  `task` varchar(200) NOT NULL,
  `reason` varchar(16) NOT NULL,
  `first_tick` bigint(20) NOT NULL,
  `last_tick` bigint(20) NOT NULL,
  `count` bigint(20) NOT NULL,
  `job_id` bigint(20) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `tickwatch_skips_task` (`app`,`task`,`first_tick`),
  KEY `tickwatch_skips_time` (`app`,`last_tick`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_skips` VALUES
(1,'default','report','missed',1799053200000000,1799056800000000,2,NULL);
CREATE TABLE `tickwatch_tasks` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `app` varchar(200) NOT NULL,
  `name` varchar(200) NOT NULL,
  `revision` bigint(20) NOT NULL,
  `handler` varchar(200) NOT NULL,
  `description` longtext NOT NULL,
  `runner` varchar(200) NOT NULL,
  `stored` tinyint(1) NOT NULL,
  `has_on_failure` tinyint(1) NOT NULL,
  `cron` longtext DEFAULT NULL,
  `timezone` varchar(200) NOT NULL,
  `group` varchar(200) NOT NULL,
  `options` longtext NOT NULL,
  `own_options` longtext DEFAULT NULL,
  `overrides` longtext DEFAULT NULL,
  `args` longtext NOT NULL,
  `scheduled_since` bigint(20) DEFAULT NULL,
  `disabled_at` bigint(20) DEFAULT NULL,
  `retired_at` bigint(20) DEFAULT NULL,
  `next_tick` bigint(20) DEFAULT NULL,
  `jitter_offset` bigint(20) NOT NULL,
  `due_at` bigint(20) DEFAULT NULL,
  `error` longtext DEFAULT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `tickwatch_tasks_name` (`app`,`name`),
  KEY `tickwatch_tasks_due` (`app`,`due_at`),
  KEY `tickwatch_tasks_declared` (`app`,`stored`)
) ENGINE=InnoDB AUTO_INCREMENT=4 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_tasks` VALUES
(1,'default','charge',1,'charge','','python',0,0,NULL,'UTC','default','{\"every\":null,\"queue\":\"scheduler\",\"priority\":0,\"timeout\":60.0,\"max_attempts\":2,\"retry_delay\":86400.0,\"retry_strategy\":\"exponential\",\"max_retry_delay\":null,\"without_overlapping\":true,\"max_concurrency\":null,\"rate_limit\":null,\"run_in_maintenance_mode\":false,\"misfire\":\"latest\",\"jitter\":0.0,\"start_at\":null,\"end_at\":null}',NULL,NULL,'{}',1799049600000000,NULL,NULL,NULL,0,NULL,NULL),
(2,'default','report',2,'report','','python',0,0,'0 * * * *','Europe/Berlin','default','{\"every\":null,\"queue\":\"scheduler\",\"priority\":0,\"timeout\":60.0,\"max_attempts\":3,\"retry_delay\":60.0,\"retry_strategy\":\"exponential\",\"max_retry_delay\":null,\"without_overlapping\":true,\"max_concurrency\":null,\"rate_limit\":\"100/h\",\"run_in_maintenance_mode\":false,\"misfire\":\"latest\",\"jitter\":0.0,\"start_at\":null,\"end_at\":null}',NULL,NULL,'{}',1799049600000000,NULL,NULL,1799064000000000,0,1799064000000000,NULL),
(3,'default','customer-7',2,'report','','python',1,0,NULL,'Europe/Berlin','default','{\"every\":600.0,\"queue\":\"scheduler\",\"priority\":0,\"timeout\":5.0,\"max_attempts\":3,\"retry_delay\":60.0,\"retry_strategy\":\"exponential\",\"max_retry_delay\":null,\"without_overlapping\":true,\"max_concurrency\":null,\"rate_limit\":\"100/h\",\"run_in_maintenance_mode\":false,\"misfire\":\"latest\",\"jitter\":0.0,\"start_at\":null,\"end_at\":null}','cron end_at every start_at timeout','{\"timeout\":5.0}','{\"customer\":7}',1799049600000000,1799049600000000,NULL,1799050200000000,0,NULL,NULL);
CREATE TABLE `tickwatch_totals` (
  `task` varchar(200) NOT NULL,
  `app` varchar(200) NOT NULL,
  `executions` bigint(20) NOT NULL,
  `successes` bigint(20) NOT NULL,
  `failures` bigint(20) NOT NULL,
  `seconds` double NOT NULL,
  `last_status` varchar(16) NOT NULL,
  `last_at` bigint(20) NOT NULL,
  `last_success_at` bigint(20) DEFAULT NULL,
  PRIMARY KEY (`task`,`app`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_totals` VALUES
('charge','default',1,0,1,0.00003938899953936925,'failed',1799061000000000,NULL),
('report','default',1,1,0,0.0000312470001517795,'success',1799061000000000,1799061000000000);
CREATE TABLE `tickwatch_version` (
  `version` int(11) NOT NULL,
  `identity` varchar(32) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `tickwatch_version` VALUES
(1,'1fd84bc7cd814da999e2061de7bfdb0a');
CREATE TABLE `tickwatch_workers` (
  `id` varchar(200) NOT NULL,
  `app` varchar(200) NOT NULL,
  `daemon` tinyint(1) NOT NULL,
  `started_at` bigint(20) NOT NULL,
  `seen_at` bigint(20) NOT NULL,
  `profile` longtext NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
