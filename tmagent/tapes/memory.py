"""Tapes in this process's memory."""

from collections.abc import Sequence

import numpy as np

from tmagent.tapes.protocol import Cells, Page, Span, TransientTape

_MIN_GROWTH_CELLS = 1024


class MemoryTape(TransientTape):
    """The default backend: one array for each tape. It is a `Tape` and a `DirectAccessTape`."""

    def __init__(self) -> None:
        self._buffers: dict[int, Page] = {}

    def create(self, settings: str, registers: str, pages: Sequence[Page]) -> None:
        self._buffers = {}  # an earlier run may have used this object
        self.exchange(pages, registers, ())

    def exchange(
        self, writes: Sequence[Page], registers: str, reads: Sequence[Span]
    ) -> list[Cells]:
        for page in writes:
            self._get_view(page.span)[:] = page.cells
        return [self._get_view(span).copy() for span in reads]

    def get_buffer(self, span: Span) -> Page:
        buffer = self._buffers.get(span.tape) or Page(span.tape, span.start, np.zeros(0, np.uint16))
        _, start, stop = buffer.span
        if span.tape in self._buffers and start <= span.start and span.stop <= stop:
            return buffer
        # Doubling keeps a step's amortized cost constant. Untouched zeros take no physical memory.
        growth = max(_MIN_GROWTH_CELLS, stop - start)
        new_start = span.start - growth if span.start < start or start == stop else start
        new_stop = span.stop + growth if span.stop > stop else stop
        cells = np.zeros(new_stop - new_start, np.uint16)
        cells[start - new_start : stop - new_start] = buffer.cells
        buffer = self._buffers[span.tape] = Page(span.tape, new_start, cells)
        return buffer

    def _get_view(self, span: Span) -> Cells:
        buffer = self.get_buffer(span)
        return buffer.cells[span.start - buffer.start : span.stop - buffer.start]
