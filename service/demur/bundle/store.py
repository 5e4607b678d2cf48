"""Reading and writing a bundle's folder."""

import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from demur.bundle.contents import (
    GROUPS,
    MANIFEST,
    OWN_FILES,
    PROBES,
    SCORES,
    SEEN,
    AnyBundle,
    Bundle,
    UpscaleBundle,
)
from demur.bundle.interrupts import uninterrupted
from demur.bundle.migrations import migrated
from demur.schema.errors import BundleError, UsageError
from demur.schema.manifest import FORMAT_VERSION, Manifest, UpscaleManifest
from demur.text import plain_fault

_RESTORE = "Copy the bundle again from its source, or rebuild it."


def read_bundle(folder: Path) -> AnyBundle:
    """Read every file once and check it, so that what is served is what was hashed."""
    manifest = _read_manifest(folder)
    needed = {PROBES, SCORES, SEEN, *(graph.file for graph in manifest.graphs.values())}
    if manifest.torchscript:
        needed.add(manifest.torchscript)
    if unlisted := sorted(needed - set(manifest.files)):
        raise BundleError(f"{folder / MANIFEST} has no hash for {', '.join(unlisted)}. {_RESTORE}")
    files = {name: _read(folder / name) for name in manifest.files}
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != manifest.files[name]:
            raise BundleError(
                f"{folder / name} does not match its SHA-256: it is truncated or altered. "
                f"{_RESTORE}"
            )
    if isinstance(manifest, UpscaleManifest):
        return UpscaleBundle(manifest, files)
    return Bundle(manifest, files, _read_groups(folder))


def _read_groups(folder: Path) -> bytes | None:
    """Serving does not need the file, and the jobs that do say when it is missing."""
    with suppress(OSError):
        if (file := Path(f"{folder.resolve()}{GROUPS}")).is_file():
            return file.read_bytes()
    return None


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Refuse a place where writing would lose something. Call it before long work, too."""
    place = folder.resolve()
    if os.path.ismount(place):  # The bundle is made beside its place and renamed into it.
        raise UsageError(f"{folder} is a mount point. Choose a folder inside it.")
    above = next(parent for parent in place.parents if parent.exists())
    if not (above.is_dir() and os.access(above, os.W_OK | os.X_OK)):
        raise UsageError(f"Cannot make a folder in {above}. Choose another place for the bundle.")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} exists and is not a bundle. Choose a new folder.")
    if not overwrite:
        raise UsageError(f"{folder} already holds a bundle. Choose a new folder, or --overwrite.")


@uninterrupted()
def write_bundle(
    bundle: AnyBundle, folder: Path, *, overwrite: bool = False, outdated: Iterable[Path] = ()
) -> None:
    """Write beside `folder`, then rename, so that a kill or a full disk leaves no half bundle.

    `outdated` files describe an earlier bundle, and are deleted just before this one appears.
    """
    check_destination(folder, overwrite=overwrite)
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.new")
    previous = draft.with_suffix(".old")
    groups, new_groups = Path(f"{folder}{GROUPS}"), draft.with_suffix(".groups")
    document = bundle.manifest.model_dump(mode="json")
    text = json.dumps(document | {"sha256": _checksum(document)}, indent=1, ensure_ascii=False)
    try:
        draft.mkdir(parents=True)
        files = {draft / name: content for name, content in bundle.files.items()}
        files[draft / MANIFEST] = f"{text}\n".encode()
        for path, content in (
            files | ({new_groups: bundle.groups} if bundle.groups else {})
        ).items():
            with path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for stale in filter(Path.is_file, outdated):
            stale.unlink()
        if overwrite and folder.exists():
            folder.rename(previous)
        elif folder.exists():
            folder.rmdir()  # fails if someone else has written here since the check
        draft.rename(folder)
        if bundle.groups:
            new_groups.replace(groups)
        else:
            groups.unlink(missing_ok=True)
        for entry in list(previous.glob("*")):  # what a user kept beside the old bundle's files
            if entry.name not in OWN_FILES and entry.name not in bundle.files:
                entry.rename(folder / entry.name)
    except OSError as error:
        raise BundleError(f"Cannot write the bundle to {folder}: {error.strerror}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            new_groups.unlink()
        if previous.exists() and not folder.exists():
            previous.rename(folder)
    shutil.rmtree(previous, ignore_errors=True)


def _read_manifest(folder: Path) -> Manifest | UpscaleManifest:
    path = folder / MANIFEST
    try:
        document = json.loads(_read(path))
        version = document["format_version"]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise BundleError(f"{path} is truncated or is not a manifest. {_RESTORE}") from error
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BundleError(
            f"{path} is in format {version}, and this demur reads up to {FORMAT_VERSION}. "
            "Upgrade demur."
        )
    # The thresholds are as much the model as the graph is: an edit would void the certificate.
    if document.pop("sha256", None) != _checksum(document):
        raise BundleError(
            f"{path} does not match its SHA-256: it was altered. {_RESTORE} "
            "To change the policy, run demur calibrate."
        )
    kind = UpscaleManifest if document.get("task") == "upscale" else Manifest
    try:
        return kind.model_validate(migrated(document))
    except (LookupError, TypeError, AttributeError) as error:
        raise BundleError(
            f"{path} is not valid in format {version}: {error}. {_RESTORE}"
        ) from error
    except ValidationError as error:
        faults = "; ".join(
            f"{'.'.join(map(str, e['loc']))}: {plain_fault(e['msg'])}" for e in error.errors()
        )
        raise BundleError(f"{path} is not valid: {faults}. {_RESTORE}") from error


def _checksum(document: object) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _read(path: Path) -> bytes:
    try:
        # Links that stay inside are how Kubernetes mounts a volume.
        if not Path(os.path.realpath(path)).is_relative_to(path.parent.resolve()):
            raise BundleError(
                f"{path} is a link to a place outside the bundle. Copy the file itself (cp -L)."
            )
        if not stat.S_ISREG(path.stat().st_mode):
            raise BundleError(f"{path} is not a plain file. {_RESTORE}")
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"Cannot read {path}: {error.strerror}. {_RESTORE}") from error
