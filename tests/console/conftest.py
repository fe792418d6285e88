from support.console import browser, page

__all__ = ["browser", "page"]
