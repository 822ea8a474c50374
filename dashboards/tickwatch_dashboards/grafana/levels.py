"""The one set of thresholds behind both the alert rules and the colours of the panels."""

from tickwatch_health import Thresholds
from tickwatch_health.reports import STATUSES

_HEALTH = Thresholds()

WARNING = STATUSES.index("warning")
SUCCESS_RATIO = _HEALTH.min_success_rate
TICK_DELAY = _HEALTH.tick_delay
QUEUE_DELAY = _HEALTH.queue_delay
DUE_TASKS = _HEALTH.max_due_tasks

SCRAPE_INTERVAL = "10s"
# Long enough for a restart to pass unremarked, and short enough to be told within about a minute.
CONFIRM = "30s"
# How far back the rules on counters look.
WINDOW = "5m"
# How long a node may go unscraped before the rules on counters take its old counts for new ones.
MEMORY = "1h"
