"""Stand-ins for a bank and an accounting service. The order's card says how the bank behaves."""

import time


class RateLimited(Exception):
    retry_after = 1


class Declined(Exception):
    pass


def charge(card, attempt):
    if card == "declined":
        raise Declined("The card was declined.")
    if card == "busy" and attempt == 1:
        raise RateLimited


def fetch_invoice(order, attempt):
    if order.card == "flaky" and attempt == 1:
        raise ConnectionError("The invoice service did not answer.")
    return f"Invoice {order.pk}: {order.amount}"


def upload(order):
    time.sleep(60 if order.card == "slow" else 0.05)
