"""Splitting tapes into blocks of equal size, so that an access touches only the blocks near it."""

from collections.abc import Iterator

from tmagent.tapes.protocol import Cells, Page, Span

BlockKey = tuple[int, int]  # the index of a tape, and of a block on it


def split_span(span: Span, block_size: int) -> Iterator[tuple[BlockKey, int, int]]:
    """Yield each block that `span` overlaps, and the overlap's start and stop in that block."""
    tape, position, end = map(int, span)  # SQLite would store a numpy integer as a blob
    while position < end:
        block, start = divmod(position, block_size)
        stop = min(block_size, start + end - position)
        yield (tape, block), start, stop
        position += stop - start


def split_page(page: Page, block_size: int) -> Iterator[tuple[BlockKey, int, Cells]]:
    """Yield each block that `page` overlaps, the overlap's start in that block, and its cells."""
    for key, start, stop in split_span(page.span, block_size):
        page_index = key[1] * block_size + start - page.start
        yield key, start, page.cells[page_index : page_index + stop - start]
