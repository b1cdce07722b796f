"""The root distribution's metadata hook: point its requirements at the folders in packages/.

They must come from wherever the root itself came from: an index, a git URL or a checkout.
"""

import os
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hatchling.metadata.plugin.interface import MetadataHookInterface

_PIP_FOLDERS = ("pip-req-build-", "pip-install-", "pip-wheel-", "pip-download-")


class SiblingRequirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root).resolve()

        def requirement(sibling: str) -> str:
            folder = sibling.partition("[")[0]
            return f"dali-adapters-{sibling}{_source(root, folder, metadata['version'])}"

        metadata["dependencies"] = [requirement(self.config["required"])]
        metadata["optional-dependencies"] = {
            extra: [requirement(sibling)] for extra, sibling in self.config["extras"].items()
        }


def _source(root: Path, folder: str, version: str) -> str:
    if os.environ.get("DALI_ADAPTERS_RELEASE") == "1" or not (root / "packages").is_dir():
        return f"=={version}"
    # pip deletes its clone but caches the wheel, so a path into the clone would work only once.
    made_by_pip = any(place.name.startswith(_PIP_FOLDERS) for place in (root, root.parent))
    if made_by_pip and (root / ".git").exists():
        origin = shareable_url(_git(root, "config", "remote.origin.url"))
        return f" @ git+{origin}@{_git(root, 'rev-parse', 'HEAD')}#subdirectory=packages/{folder}"
    return f" @ {(root / 'packages' / folder).as_uri()}"


def shareable_url(origin: str) -> str:
    """A git remote as a URL that pip takes, without the credentials that it may carry."""
    if Path(origin).is_absolute():
        origin = Path(origin).as_uri()
    elif "://" not in origin:
        origin = "ssh://" + origin.replace(":", "/", 1)
    url = urlsplit(origin)
    credentials, _, host = url.netloc.rpartition("@")
    # Over SSH the user name is part of the address. Over HTTP it is often a token.
    user = credentials.partition(":")[0] if url.scheme == "ssh" else ""
    # pip 23 refuses a file URL with no host.
    return f"{url.scheme}://{user + '@' if user else ''}{host or 'localhost'}{url.path}"


def _git(root: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()
