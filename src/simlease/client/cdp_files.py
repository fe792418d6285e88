"""Makes the paths in a script's CDP messages mean this machine's files, to a remote browser."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from simlease.client.calls import Cancelled
from simlease.client.downloads import GUID, Downloads
from simlease.client.files import LeaseFiles
from simlease.contract.cdp import (
    DOWNLOAD_COMMANDS,
    UPLOAD_COMMANDS,
    CdpConnection,
    Message,
    files_of,
    is_within,
)
from simlease.contract.errors import SimleaseError

Action = Callable[[], None]


class BrowserFiles:
    """What the connections of one tunnel share."""

    def __init__(
        self, files: LeaseFiles, folder: str, on_error: Callable[[SimleaseError], None]
    ) -> None:
        """`folder` is the path at which the browser sees the lease's files."""
        self.files, self.folder = files, folder
        self.downloads = Downloads(files, folder, self.report)
        self._on_error = on_error

    def report(self, what_failed: str, cause: SimleaseError) -> None:
        message = f"{what_failed} {cause.message}"
        self._on_error(SimleaseError(cause.code, message, hint=cause.hint, transfer=True))


class FileMover(CdpConnection):
    """One connection. A message that needs a transfer waits for it, and the others go ahead."""

    commands = DOWNLOAD_COMMANDS | UPLOAD_COMMANDS | {"Input.setInterceptDrags"}
    events = frozenset(
        f"{domain}.{event}"
        for domain in ("Browser", "Page")
        for event in ("downloadWillBegin", "downloadProgress")
    )

    def __init__(self, shared: BrowserFiles, call_soon: Callable[[Action], None]) -> None:
        """`call_soon` runs an action in the connection's thread. Any thread may call it."""
        super().__init__(strict=False)
        self._shared, self._downloads, self._call_soon = shared, shared.downloads, call_soon
        # One thread, so that the events of a drag stay in order.
        self._uploads = ThreadPoolExecutor(1, "simlease-upload")
        self._is_polling = False
        self._intercepting_sessions: set[str] = set()

    def close(self) -> None:
        self._uploads.shutdown(wait=False, cancel_futures=True)
        if self._is_polling:
            self._downloads.stop_polling()

    def on_command(self, command: Message) -> None:
        if command["method"] in UPLOAD_COMMANDS:
            self._start_upload(command)
            return
        if command["method"] in DOWNLOAD_COMMANDS:
            self._redirect_downloads(command["params"], command["method"])
        elif command["params"].get("enabled"):
            self._intercepting_sessions.add(str(command.get("sessionId")))
        self.send_to_browser(command)

    def on_event(self, event: Message) -> None:
        params = event["params"]
        # Playwright makes a path of the guid, and scripts make one of the suggested name.
        if not GUID.fullmatch(str(params.get("guid"))):
            return
        if "suggestedFilename" in params:
            params["suggestedFilename"] = re.sub(r"^\.+|/", "_", str(params["suggestedFilename"]))
        if params.get("state") == "completed":
            self._downloads.when_saved(
                params, lambda saved: self._call_soon(partial(self._end_download, event, saved))
            )
            return
        if params.get("state") == "canceled":
            self._downloads.when_saved(params, lambda _: None)  # It reports a limit that was hit.
        self.send_to_script(event)

    def _redirect_downloads(self, params: Message, method: str) -> None:
        path, behavior = params.get("downloadPath"), params.get("behavior")
        if behavior not in ("allow", "allowAndName") or not self._is_local(path):
            return
        uses_guids = behavior == "allowAndName"
        params["downloadPath"] = self._downloads.folder_for(str(path), uses_guids=uses_guids)
        gets_events = method.startswith("Browser.") and params.get("eventsEnabled")
        if not (gets_events or self._is_polling):
            self._is_polling = True
            self._downloads.start_polling()

    def _end_download(self, event: Message, saved: bool) -> None:
        params = event["params"]
        path = self._downloads.local_path(params.pop("filePath", None))
        if not saved:
            params["state"] = "canceled"
        elif path:
            params["filePath"] = path
        self.send_to_script(event)

    def _start_upload(self, command: Message) -> None:
        is_drag = command["method"] == "Input.dispatchDragEvent"
        if not any(map(self._is_local, files_of(command))):
            self.send_to_browser(command)
        elif is_drag and str(command.get("sessionId")) in self._intercepting_sessions:
            # Such a script repeats the drag that the browser reported, with the browser's paths.
            self.send_error(
                command,
                "A session that has intercepted drags cannot drag files to a remote browser. "
                "Use a new CDP session.",
            )
        else:
            self._uploads.submit(self._upload, command)

    def _upload(self, command: Message) -> None:
        paths = files_of(command)
        for index, path in enumerate(paths):
            try:
                if self._is_local(path):
                    name = self._shared.files.mirror(path, "uploads")
                    paths[index] = f"{self._shared.folder}/{name}"
            except Cancelled:
                return
            except SimleaseError as error:
                what_failed = f"Could not upload {os.path.basename(path)!r} to the browser."
                self._shared.report(what_failed, error)
                self._call_soon(partial(self.send_error, command, f"{what_failed} {error}"))
                return
        self._call_soon(partial(self.send_to_browser, command))

    def _is_local(self, path: object) -> bool:
        """Not if it names one of the lease's files, or is no path, which the browser will say."""
        if not (isinstance(path, str) and path) or re.search("[\0\ud800-\udfff]", path):
            return False
        return not is_within(path, self._shared.folder)
