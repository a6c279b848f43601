"""Detecting other simulators' formats from a file's content."""

import re
from collections import Counter
from itertools import islice

FOREIGN_FORMATS = "turingmachine-io", "morphett", "jflap", "tmsimulator", "automatarium"

_MAX_EXAMINED_LINES = 5_000

# These patterns are compiled on first use, since a valid .tm file needs none of them.
_XML = r"(?s)\s*+<(\?xml|(!--|!DOCTYPE).*<structure|structure[\s>])"
_AUTOMATARIUM = r'(?s)\s*+(```\w*+\s*+)?\{(?=.*"transitions")(?=.*"(projectType|automatariumV))'
# A line without its comment, whichever format's mark opens that: ; or //, or # at the start.
_CODE = r"(?m)^[^\S\n]*+(?!#)((?:[^;/\n]++|/(?!/))++)"
# The first alternative that matches a line names the format that the line votes for.
_LINE_KINDS = r"""(?xi)
      (?P<header>(name|start|accept|reject|halt|blank|symbols|input|stuck|oracle|test)\s*:)
    | (?P<turingmachine_io>start\ state\s*+:)
    | (?P<either>\S++(\s++\S){2}\s++[lr*]\s++[lrs]$)  # Morphett's, or .tm that lacks its arrow
    | (?P<morphett>\S++(\s++\S){2}\s++[lr*]\s++(?!->)\S++(\s++!)?$)
    | (?P<table>(\{.*?)?["']?(source\ code["']?\s*+:|table["']?\s*+:\s*+($|[{#&])))
    | (?P<tm>[^\s:]++\s[^:]*(->|→)|(\S++\s++){4}[lrs](,[lrs])*+$|.*,\s*+[lrs]\))
    | (?P<tmsimulator>init\s*:|([^\s,]++\s*+,\s*+){2,}+[<>-]$)
"""


def detect_format(text: str) -> str | None:
    """Return the foreign format of `text`, or None for `.tm` and for anything unknown.

    Lines vote, so that a stray line or a typo does not send a file to the wrong reader.
    """
    if re.match(_XML, text):
        return "jflap"
    if re.match(_AUTOMATARIUM, text):
        return "automatarium"
    lines = [match[1].strip() for match in islice(re.finditer(_CODE, text), _MAX_EXAMINED_LINES)]
    votes = Counter(kind.lastgroup for line in lines if (kind := re.match(_LINE_KINDS, line)))
    if votes["table"]:  # no other format has this line, and YAML's rules can look like any others
        return "turingmachine-io"
    if votes.keys() == {"either"} and any(line.split()[:1] in (["0"], ["*"]) for line in lines):
        return "morphett"  # it has a rule for Morphett's start state, and no line of .tm
    scores: dict[str | None, int] = {None: votes["tm"]}  # .tm comes first, and so wins a tie
    scores |= {format: votes[format.replace("-", "_")] for format in FOREIGN_FORMATS}
    return max(scores, key=scores.__getitem__)
