import pytest

from tickwatch.runtime.redaction import redact


@pytest.mark.parametrize(
    "text",
    [
        "http://api.internal:8080/users/bob@example.com",
        "https://[::1]:443/@scope/package",
        "HTTP://localhost:80?to=bob@example.com",
        "postgres://db:5432/shop?user=bob@corp",
        '{"url":"redis://cache:6379","owner":"bob@example.com"}',
        "['http://a:81','bob@example.com']",
        "next_token=abc,rows=500",
        "?pageToken=abc&nextPageToken=def&continuation_token=7",
        "PWD=/srv/shop OLDPWD=/srv",
        "connect(password=None, token='', use_token=True)",
        "password= is missing",
    ],
)
def test_text_without_a_secret_stays_as_it_is(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "shown",
    [
        "postgres://shop:***@db:5432/shop?user=bob@corp",
        "redis://:***@cache/0,bob@example.com",
        "mysql://bob@corp:***@db/shop",
        '{"url":"amqp://shop:***@mq","owner":"bob@example.com"}',
        "host=db password=*** user=shop",
        "api_token=***,rows=500",
        "Server=db;Pwd=***;Timeout=5",
        "connect(password='***', port=1)",
        '{"url": "https://x/?next_token=1&access_token=***"}',
        "next_token=1|client_secret=***",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "12/ter2", "hun@ter/2", "h,u;n:t#e?r2", "1234"])
def test_only_the_secret_is_masked(shown, secret):
    assert redact(shown.replace("***", secret)) == shown


def test_a_web_address_keeps_its_path():
    assert redact("https://bob:pw@api:8080/users/ann@example.com") == "https://bob:***@api:8080/users/ann@example.com"
