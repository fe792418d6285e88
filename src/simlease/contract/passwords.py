"""Hides the password in text that others will see."""


def without_password(text: str) -> str:
    """The text may hold a URL, such as a proxy's, in any place, and perhaps mistyped."""
    before, at, after = text.rpartition("@")
    colon = before.replace("://", "   ", 1).find(":")
    return text if colon < 0 else f"{before[:colon]}:***{at}{after}"
