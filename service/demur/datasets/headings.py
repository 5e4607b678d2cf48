"""Which column of a table holds what."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from demur.datasets.examples import composed
from demur.schema.errors import DatasetError

# The first of each wins. Failing that, exactly one of the others may be present.
_HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "classname", "choice"),
    "group": ("group", "groupid", "patient", "patientid"),
}


@dataclass(frozen=True)
class Columns:
    """The headings of a table's columns, where they are not the usual ones."""

    path: str | None = None
    label: str | None = None
    """Or several headings with commas between them, each that of one class's 0 or 1."""
    group: str | None = None
    other: tuple[str, ...] = ()
    """Further columns, whose cells become each example's `values`."""
    sites: tuple[str, ...] = ()
    """Likewise, those that name strata. In a review export, `source` stands in for them."""
    independent: bool = False
    """The user's word that no other column, and no file name, marks a group."""

    @property
    def names_any(self) -> bool:
        return any((self.path, self.label, self.group, self.other, self.sites))

    def count_needed(self, cells: list[str]) -> int:
        return sum(bool(self._matches(cells, role)) for role in ("path", "label"))

    def places(self, header: list[str]) -> dict[str, int]:
        """The place of each role that the header has."""
        places = {}
        for role in _HEADINGS:
            if len(matches := self._matches(header, role)) > 1:
                raise DatasetError(
                    f"The table has several {role} columns: {quoted(header[i] for i in matches)}. "
                    f"Give them different headings, and choose one with --{role}-column."
                )
            if matches:
                places[role] = matches[0]
        return places

    def missing(self, roles: list[str], header: list[str]) -> DatasetError:
        return DatasetError(
            f"The table has no column {' or '.join(repr(getattr(self, r) or r) for r in roles)}. "
            f"Its header seems to be {quoted(header)[:500]}. Add a header such as path,label,group "
            f"or pass {' and '.join(f'--{role}-column' for role in roles)}."
        )

    def _matches(self, cells: list[str], role: str) -> list[int]:
        keys = [heading_key(cell) for cell in cells]
        chosen = getattr(self, role)
        best, *others = (heading_key(chosen),) if chosen else _HEADINGS[role]
        wanted = [best] if best in keys else others
        return [place for place, key in enumerate(keys) if key in wanted]


def place_of(header: list[str], name: str) -> int:
    matches = [i for i, cell in enumerate(header) if heading_key(cell) == heading_key(name)]
    if len(matches) != 1:
        raise DatasetError(
            f"The table has {'several columns' if matches else 'no column'} {name!r}. Its header "
            f"is {quoted(header)[:500]}."
        )
    return matches[0]


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_#-]", "", composed(heading).casefold())


def names_a_unit(heading: str) -> bool:
    """Whether the heading is that of an id, or of something that yields several images.

    >>> [names_a_unit(each) for each in ("lesion_id", "StudyUID", "Subject No.", "thyroid")]
    [True, True, True, False]
    """
    units = (
        "patient|lesion|subject|case|study|slide|track|video|person|participant|donor|specimen"
        "|exam|visit|accession|mrn|pid"
    )
    is_id = re.search(r"(?i:(^|[\s_.-])u?id)$|[a-z](Id|U?ID)$", heading)
    endings = "id|no|nr|num|number|name|code|key"
    return bool(is_id or re.fullmatch(rf"({units})({endings})?\.?", heading_key(heading)))


def names_a_person(heading: str) -> bool:
    """
    >>> [names_a_person(each) for each in ("Patient ID", "MRN", "patient_age", "lesion_id")]
    [True, True, False, False]
    """
    people = "patient|subject|participant|person|donor|mrn|^pid"
    return names_a_unit(heading) and re.search(people, heading_key(heading)) is not None


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
