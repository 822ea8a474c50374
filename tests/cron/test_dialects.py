import pytest

from tests.support.commands import Terminal
from tickwatch.cron import Cron
from tickwatch.errors import InvalidCronError


@pytest.mark.parametrize(
    ("expr", "dialect", "advice"),
    [
        ("0 12 * * ? *", "AWS", "Here it is '0 12 * * *'."),
        ("cron(15 10 ? * 6L 2030-2031)", "AWS", "'15 10 * * FRIL'. There Sunday is 1, and here it is 0. To keep to"),
        ("0/10 8-17 ? * MON-FRI *", "AWS", "'0/10 8-17 * * MON-FRI'"),
        ("rate(5 minutes)", "AWS", "every='5m'"),
        ("0 15 10 ? * 2-6 *", "Quartz", "'15 10 * * MON-FRI'"),
        ("30 15 10 ? * 6#3 2030", "Quartz", "'30 15 10 * * FRI#3'"),
        ("H/15 * * * *", "Jenkins", "'*/15 * * * *'. To spread tasks out, add jitter."),
        ("H(0-29)/10 H(9-16) H * THU", "Jenkins", "'0-29/10 9 1 * THU'"),
    ],
)
def test_another_dialect_is_named_and_translated(expr, dialect, advice):
    with pytest.raises(InvalidCronError, match=dialect) as caught:
        Cron(expr)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("expr", "notice"),
    [
        ("*/90 * * * *", "read as 0 alone, since a step starts again each hour. For an interval, use every='90m'."),
        ("0 */36 * * *", "every='36h'"),
        ("0 0 */45 * *", "read as 1 alone"),
        ("0 0 12 ? * 2-6", "read as Tuesday through Saturday, as in cron"),
        ("0 12 ? * 1", "If that was meant, write SUN."),
    ],
)
def test_what_is_easily_mistaken_says_how_it_was_read(expr, notice):
    (only,) = Cron(expr).notices()
    assert notice in only


@pytest.mark.parametrize("expr", ["@daily", "*/60 * * * *", "0 12 ? * MON#2", "0 12 * * 1", "0 12 1 * ?"])
def test_plain_expressions_get_no_notice(expr):
    assert Cron(expr).notices() == []


def test_notices_reach_the_user(tmp_path, app, caplog):
    app.task(lambda: None, name="work")
    app.tasks.add("stored", "work", cron="*/90 * * * *")
    assert "Task 'stored': */90" in caplog.text
    terminal = Terminal(tmp_path)
    assert "every='90m'" in terminal.run("cron", "*/90 * * * *").stderr
    terminal.write("tickwatch.toml", '[tasks.slow]\ncommand = ["true"]\ncron = "*/90 * * * *"')
    terminal.run("run", "--database-url", "sqlite:///other.db")
    assert "Task 'slow': */90" in caplog.text
