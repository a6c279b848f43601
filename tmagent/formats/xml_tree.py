"""XML as an ElementTree with source locations. A DOCTYPE, and so any entity, is refused."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tmagent.errors import InputError, SourceLocation
from tmagent.formats.source_file import SourceFile

MAX_TAGS = 1_000_000


def parse_xml(source: SourceFile) -> tuple[Element, dict[Element, SourceLocation]]:
    """Return the root element of `source`, and the location where each element begins."""
    source.check_limit(source.text.count("<"), MAX_TAGS, "XML tags")
    text = source.text.lstrip()  # XML allows nothing before its declaration
    skipped_line_count = source.text.count("\n") - text.count("\n")
    parser = expat.ParserCreate()
    builder = TreeBuilder()
    locations = {}

    def get_current_location() -> SourceLocation:
        line = parser.CurrentLineNumber + skipped_line_count
        return source.get_location(line, parser.CurrentColumnNumber + 1)

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        locations[builder.start(tag, attributes)] = get_current_location()

    def refuse_doctype(*_: object) -> None:
        cause = "a DOCTYPE is not read, since it can define entities"
        raise InputError(cause, get_current_location())

    parser.StartElementHandler = start_element
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        hint = "if the file was edited or truncated, save it again from JFLAP"
        cause = f"this is not XML: {expat.ErrorString(error.code)}"
        raise InputError(cause, get_current_location(), hint) from error
    return builder.close(), locations
