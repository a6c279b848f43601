"""The syntax of an edge list: comments, separators, fields and node names."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from tmagent.formats.graphs.builder import MAX_NODES, GraphBuilder, Line

type Row = list[str]

MAX_LINE_LENGTH = 4096
FORMATS_HINT = (
    "use an edge list (with unusual names in quotes), GraphML, GML, Pajek, Matrix Market or DIMACS"
)

_SEPARATORS = ("\t", ";", ",", "|", "->")  # a file with none of these is split at spaces
_NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_INTEGER_AS_FLOAT = re.compile(r"\d{1,20}\.0+|\d(\.\d{1,20})?[eE]\+\d\d")
_COMMENT = re.compile(
    r"""^\t*(["']?#(?!\w)|#undirected|%|//|```|sep=.$).*"""  # a whole line, but not a hashtag
    r"|\s#\s.*|^(?P<numbers>\d+[\s,;|]+\d[\d.\s,;|]*)\s#.*"  # after a row
    r"|\s\{.*\}$"  # networkx's edge attributes
)
_INVALID_NAME = re.compile(
    r"[^(]*\).*|.*\([^)]*|[^\[]*\].*|.*\[[^\]]*|.*[{}].*|.*:"  # a fragment of tuples, JSON or YAML
    r"|.*->.*|.*<|[-–—<=>→←↔]+"  # an arrow, or a fragment of one
    r"|[\d.]+([ ,]+[\d.]+)+|.* #\D.*"  # a list of numbers, or a name with a possible comment
)


def is_number(field: str) -> bool:
    """Return whether `field` is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(field) is not None


@lru_cache(maxsize=2 * MAX_NODES)  # an edge list repeats each name many times
def normalize_node_name(field: str) -> str:
    """Return the canonical spelling of the node name `field`.

    Spreadsheets, pandas and numpy may write node 7 as 7.0 or 7.0e+00, and an editor may save é as
    one code point or as two.
    """
    if _INTEGER_AS_FLOAT.fullmatch(field) and (number := Decimal(field)) == int(number):
        return str(int(number))
    return unicodedata.normalize("NFC", field)


def strip_comments(text: str, builder: GraphBuilder, hashtag_lines: list[Line]) -> Iterator[Line]:
    """Yield the non-empty lines of `text` without their comments.

    A line such as `#cats,ann` may be a comment or an edge, so it is appended to `hashtag_lines`.

    Raises:
        InputError: A line is longer than `MAX_LINE_LENGTH`.
    """
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_LENGTH:
            builder.line = Line(number, line)
            cause = f"the line is over the limit of {MAX_LINE_LENGTH:,} characters"
            raise builder.create_error(cause, FORMATS_HINT)
        line = _COMMENT.sub(lambda comment: comment["numbers"] or "", line.strip(" "))
        if line.lstrip().startswith("#"):
            hashtag_lines.append(Line(number, line))
        elif line.strip(' \t,;"|-'):
            yield Line(number, line)


def detect_separator(lines: list[Line]) -> str:
    """Return the separator that occurs in the largest number of `lines`."""
    texts = [line.text.strip() for line in lines]
    line_counts = {separator: sum(separator in text for text in texts) for separator in _SEPARATORS}
    space_only_count = sum(
        " " in text and not any(separator in text for separator in _SEPARATORS) for text in texts
    )
    most_common = max(line_counts, key=line_counts.__getitem__)
    return most_common if line_counts[most_common] >= max(1, space_only_count) else " "


def split_line(line: Line, separator: str, builder: GraphBuilder) -> Row:
    """Make `line` the current line of `builder`, and return its fields, less trailing empty ones.

    Raises:
        InputError: The line has unbalanced quotes.
    """
    builder.line = line
    text = line.text
    if separator == "->":  # the csv module takes only a one-character delimiter
        text = re.sub(r"(?<![ -]) *-+> *", "\t", text, count=1)
        separator = "\t"
    if '"' in text:
        try:
            [row] = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
        except csv.Error as error:
            raise builder.create_error(f"cannot split the line: {error}", FORMATS_HINT) from error
    elif separator == " " or (separator == "\t" and re.fullmatch(r"[\d ]+", text)):
        row = text.split()
    else:
        row = text.split(separator)
    row = list(map(str.strip, row))
    while row and not row[-1]:
        row.pop()
    return row


def check_unquoted_name(
    name: str, is_only_field: bool, separator: str, builder: GraphBuilder
) -> None:
    """Raise `InputError` if `name` looks like a fragment of another format.

    Args:
        name: A field that was not quoted. In quotes, any text is a valid name.
        is_only_field: Whether `name` is the only field on its line.
        separator: The file's separator.
        builder: Supplies the error's location.
    """
    if _INVALID_NAME.fullmatch(name) or (separator == "->" and "," in name):
        cause = f"this is not a known graph format: {name!r} is not a node name"
        raise builder.create_error(cause, FORMATS_HINT)
    if is_only_field and any(other in name for other in (*_SEPARATORS, " ")):
        hint = "use one separator throughout; quote an isolated node, or start a title with #"
        raise builder.create_error("this line does not use the other lines' separator", hint)
