"""The `simlease` command. The daemon and the MCP server are imported only to run them."""

from __future__ import annotations

import gc
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simlease.client.endpoint import Endpoint


def main() -> int:
    from simlease.cli.main import main as run_cli

    code = run_cli(sys.argv[1:], serve=_serve, serve_mcp=_serve_mcp)
    gc.freeze()  # Skips the garbage collection at exit, a tenth of a short command's time.
    return code


def _serve(home: str, gateway: bool) -> int:
    from simlease.daemon.main import serve

    return serve(home, gateway=gateway)


def _serve_mcp(endpoint: Endpoint, instructions: str, answer_ms: int | None) -> None:
    from simlease.mcp.server import serve

    serve(endpoint, instructions, answer_ms)


if __name__ == "__main__":
    sys.exit(main())
