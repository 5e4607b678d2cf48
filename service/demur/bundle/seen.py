"""Salted hashes of what a model was fitted, tuned and calibrated on.

Those of images are in the bundle. Those of groups are in a file beside it, because a patient's id
is short enough to be found again from its hash.
"""

import hashlib
import io
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray

from demur.bundle.contents import SEEN, AnyBundle, pack_arrays
from demur.datasets.labelled import LabelledImages
from demur.schema.arrays import Bools


@dataclass(frozen=True)
class Seen:
    salt: str
    images: NDArray[np.uint64]
    groups: NDArray[np.uint64]
    calibration: NDArray[np.uint64] | None = None
    """The images behind its certificates, if recorded. They do not count as seen."""
    calibration_groups: NDArray[np.uint64] | None = None
    lacks_groups: bool = False
    """The model has met groups that are not here, because the file beside its bundle was not."""

    @classmethod
    def nothing(cls, *, salt: str | None = None) -> Self:
        return cls(salt or secrets.token_hex(16), np.empty(0, np.uint64), np.empty(0, np.uint64))

    @classmethod
    def of(cls, bundle: AnyBundle) -> Self:
        arrays = bundle.arrays(SEEN, "seen/")  # Earlier releases kept the groups in here.
        if "groups_sha256" in arrays:
            beside = bundle.groups or b""
            if hashlib.sha256(beside).digest() == arrays["groups_sha256"].tobytes():
                with np.load(io.BytesIO(beside), allow_pickle=False) as stored:
                    arrays |= {name.removeprefix("seen/"): stored[name] for name in stored.files}
            else:
                arrays["lacks_groups"] = np.array(True)
        return cls(
            bundle.manifest.salt,
            arrays["images"],
            arrays.get("groups", np.empty(0, np.uint64)),
            arrays.get("calibration"),
            arrays.get("calibration_groups"),
            lacks_groups="lacks_groups" in arrays,
        )

    def including(self, data: LabelledImages) -> Self:
        groups = np.union1d(self.groups, self._hash_groups(data.group_by_name()))
        return replace(self.including_images(data.digests), groups=groups)

    def including_images(self, digests: Iterable[bytes]) -> Self:
        return replace(self, images=np.union1d(self.images, self._hash(digests)))

    def calibrated_on(self, data: LabelledImages) -> Self:
        used = self.nothing(salt=self.salt).including(data)
        return replace(self, calibration=used.images, calibration_groups=used.groups)

    def matches_calibration(self, data: LabelledImages) -> Bools | None:
        """Which images it was certified on, or on others of their groups. None if not recorded."""
        if self.calibration is None:
            return None
        groups = self.groups[:0] if self.calibration_groups is None else self.calibration_groups
        return Seen(self.salt, self.calibration, groups).matches(data)

    def matches_images(self, digests: Iterable[bytes]) -> Bools:
        return np.isin(self._hash(digests), self.images)

    def matches(self, data: LabelledImages) -> Bools:
        """Which images were seen, or belong to a group that was."""
        seen = self.matches_images(data.digests)
        if data.groups:
            names = data.group_by_name()
            known = set(compress(names.values(), np.isin(self._hash_groups(names), self.groups)))
            seen |= [group in known for group in data.groups]
        return seen

    def pack(self) -> tuple[bytes, bytes | None]:
        """The bundle's own file and, if there are groups, the file that goes beside it."""
        own = {"images": self.images, "calibration": self.calibration}
        own["lacks_groups"] = np.array(True) if self.lacks_groups else None
        named = {"groups": self.groups, "calibration_groups": self.calibration_groups}
        beside = None
        if groups := {name: each for name, each in named.items() if each is not None and each.size}:
            # Without this, a guess at all the ids could be tested against the file's hash.
            secret = np.frombuffer(secrets.token_bytes(32), np.uint64)
            beside = pack_arrays({"seen": {**groups, "secret": secret}})
            own["groups_sha256"] = np.frombuffer(hashlib.sha256(beside).digest(), "<u8")
        arrays = {name: each for name, each in own.items() if each is not None}
        return pack_arrays({"seen": arrays}), beside

    def _hash_groups(self, groups: Iterable[str]) -> NDArray[np.uint64]:
        return self._hash(group.encode(errors="surrogatepass") for group in groups)

    def _hash(self, values: Iterable[bytes]) -> NDArray[np.uint64]:
        salt = self.salt.encode()
        digests = b"".join(hashlib.sha256(salt + value).digest()[:8] for value in values)
        return np.frombuffer(digests, dtype="<u8")
