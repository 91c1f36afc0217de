"""A pretend payment gateway, so that the example needs no network."""

from decimal import Decimal


class CardDeclined(Exception):
    pass


def charge(card: str, amount: Decimal, *, idempotency_key: str, attempt: int) -> str:
    """Return the payment's reference. Like a real gateway, it gives the same one for the same key."""
    if card == "declined":
        raise CardDeclined(f"The bank declined a charge of {amount}.")
    if card == "flaky" and attempt == 1:
        raise ConnectionError("The payment gateway did not answer.")
    return f"payment-for-{idempotency_key}"
