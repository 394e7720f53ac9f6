"""Pinned files from GitHub, or from the mirror that stands in for it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from urbanbench.errors import UserError, describe
from urbanbench.files import cache_folder, cannot_write

HOST = "https://raw.githubusercontent.com"


def mirror() -> str | None:
    return os.environ.get("URBANBENCH_MIRROR") or None


@dataclass(frozen=True)
class PinnedFile:
    """One file at one commit of a GitHub repository."""

    repo: str
    commit: str
    path: str
    sha256: str

    def fetch(self) -> Path:
        """The local copy, downloaded and checked against its hash on first use."""
        import pooch
        import requests

        relative = f"{self.repo}/{self.commit}/{self.path}"
        base = mirror() or HOST
        remote = base.startswith(("http://", "https://"))
        source = f"{base.rstrip('/')}/{quote(relative)}" if remote else str(Path(base).expanduser() / relative)
        target = cache_folder() / "downloads" / relative
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(
                source,
                f"sha256:{self.sha256}",
                fname=target.name,
                path=target.parent,
                downloader=None if remote else lambda source, copy, _: shutil.copyfile(source, copy),
            )
        except (requests.RequestException, FileNotFoundError) as error:
            reason = type(error).__name__ if isinstance(error, requests.ConnectionError) else describe(error)
            raise UserError(
                f"Cannot get {source} ({reason}). Without a network, set URBANBENCH_MIRROR to a folder or "
                "URL that holds <repo>/<commit>/<path>, or use the city 'demo', which needs no download."
            ) from error
        except OSError as error:
            raise cannot_write(target, error) from error
        except ValueError as error:
            raise UserError(
                f"The download of {source} is corrupt: its SHA-256 is not the pinned {self.sha256[:12]}... "
                "It was discarded. Try again, or mend the copy in URBANBENCH_MIRROR."
            ) from error
        return target
