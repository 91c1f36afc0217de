"""The passwords in the settings, so that they can be kept out of every message."""

from urllib.parse import unquote

from django.conf import settings

from django_eddyq.conf import cache_per_settings, load_config
from django_eddyq.domain.masking import extract_url_passwords, mask_text
from django_eddyq.domain.values import sanitize_text

MAX_ERROR_LENGTH = 500


@cache_per_settings
def get_configured_passwords() -> tuple[str, ...]:
    passwords = []
    for database in settings.DATABASES.values():
        # Masking a password that equals the user's or the database's name would reveal it in place of that name.
        public_names = (database.get("USER"), database.get("NAME"))
        candidates = (database.get("PASSWORD"), database.get("OPTIONS", {}).get("password"))
        passwords += [str(password) for password in candidates if password and password not in public_names]
    for store in load_config()[0].redis.values():
        passwords += [unquote(password) for password in extract_url_passwords(store.url)]
        if store.sentinel and store.sentinel.password:
            passwords.append(store.sentinel.password)
    return tuple(passwords)


def format_masked_error(error: Exception) -> str:
    """Return the message of `error` on one line with passwords masked, or its class name if it has no message."""
    message = mask_text(" ".join(str(error).split()), get_configured_passwords())
    return sanitize_text(message, MAX_ERROR_LENGTH) or type(error).__name__
