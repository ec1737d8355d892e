"""The cookie that shows that a browser has signed in. The server keeps nothing."""

import hmac

COOKIE = "upperhand_console"
SIGNED_IN_SECONDS = 12 * 3600


def make_cookie(token: str, expires: int) -> str:
    """Every selector with the same token accepts it, and changing the token signs everybody out."""
    signature = hmac.new(token.encode(), f"console until {expires}".encode(), "sha256")
    return f"{expires}.{signature.hexdigest()}"


def is_valid_cookie(cookie: str, token: str, now: float) -> bool:
    expires = cookie.partition(".")[0]
    if not (cookie.isascii() and expires.isdigit() and len(expires) < 12):
        return False
    return now < int(expires) and hmac.compare_digest(cookie, make_cookie(token, int(expires)))
