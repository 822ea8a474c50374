import pytest

from tests.support.commands import Terminal

SHOP = """
import pathlib, time
from tickwatch import Scheduler

app = Scheduler()
print("importing the shop")

@app.task(cron="0 8 * * 1-5", timezone="Europe/Berlin", group="reports")
def daily_report():
    return 7

@app.task(max_attempts=1)
def receipt(order: int, postcode: str = "", fail: bool = False):
    print(f"[bold]order[/bold] {order} \\x1b[2J")
    if fail:
        raise ValueError("[/red] \\x1b]0;title\\x07 \\x9b")
    return postcode

@app.task(retry_delay=3600)
def flaky():
    raise OSError("not now")

@app.task(max_attempts=2)
def wait_for(name: str):
    print("waiting", flush=True)
    while not pathlib.Path(name).exists():
        time.sleep(0.01)
    print("released")
"""


@pytest.fixture
def terminal(tmp_path):
    return Terminal(tmp_path)


@pytest.fixture
def shop(terminal):
    terminal.write("shop.py", SHOP)
    terminal.write("tickwatch.toml", 'app = "shop"\n')
    return terminal
