"""Who submitted a file, according to the names that Canvas, Moodle and Gradescope give to it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

GRADESCOPE_METADATA_NAMES = "submission_metadata.yml", "metadata.yml"

# Each pattern matches one component of a path. `original` is the name that the student gave.
_COMPONENT_PATTERNS = (
    # Moodle: "Ada Lovelace_1815_assignsubmission_file_", a directory or the prefix of a file.
    re.compile(r"(?P<name>.+)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<original>.*)"),
    # Canvas: "lovelaceada_LATE_1815_20271_adder.tm", or "lovelaceada_1815_text.html".
    re.compile(
        r"(?P<name>[^_]+)_(?:LATE_|late_)?(?P<id>\d+)_(?:\d{3,}_|(?=(?:text|link)\.html$))"
        r"(?P<original>.+)"
    ),
    # Gradescope: "submission_20271", a directory or a PDF.
    re.compile(r"(?P<name>submission_(?P<id>\d+))(?P<original>(?:\.\w+)?)"),
)
_GRADESCOPE_LINE = re.compile(
    r"^(?P<submission>submission_\d+):|^  [- ] :name: (?P<name>.+)", re.MULTILINE
)


class Submitter(NamedTuple):
    """A student or group. Two with the same name have different ids."""

    name: str
    id: str


def identify_submitter(
    components: Sequence[str], gradescope_names: Mapping[str, str]
) -> tuple[Submitter, tuple[str, ...]] | None:
    """Return who submitted the file with the path `components`, and its path as they named it.

    Args:
        components: The file's path below the directory or archive that is being searched.
        gradescope_names: The result of `parse_gradescope_names`, or an empty mapping.

    Returns:
        None if no component has the form that a course site gives it.
    """
    for index, component in enumerate(components):
        for pattern in _COMPONENT_PATTERNS:
            if match := pattern.fullmatch(component):
                name = gradescope_names.get(match["name"], match["name"])
                original_path = filter(None, [match["original"], *components[index + 1 :]])
                return Submitter(name, match["id"]), tuple(original_path)
    return None


def parse_gradescope_names(text: str) -> dict[str, str]:
    """Return the students' names for each submission directory in a submission_metadata.yml.

    The file holds every earlier attempt and its test output too, so only these lines are read.
    """
    names: dict[str, list[str]] = {}
    current_names: list[str] = []
    for match in _GRADESCOPE_LINE.finditer(text):
        if match["submission"]:
            current_names = names.setdefault(match["submission"], [])
        else:
            current_names.append(match["name"].strip().strip("'\""))
    return {submission: ", ".join(group) for submission, group in names.items() if group}
