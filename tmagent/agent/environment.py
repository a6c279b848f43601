"""The environment of a run: it owns the run's state, and exchanges cells with the tape backend.

Nothing but `run_state` is ever committed, and `run_state` is always a state that the run passed
through. It changes in only two ways, and no exception can interrupt either halfway: this module
replaces it by one assignment, or the compiled step loop advances it in one call of machine code.
"""

from collections.abc import Sequence

import numpy as np

from tmagent.agent.registers import RegisterSerializer
from tmagent.agent.run_state import RunState, add_page_sums
from tmagent.compiler.cells import pack_written_cell, unpack_symbol
from tmagent.compiler.schema import Schema
from tmagent.errors import ExtraOracleOutputError, TapeError
from tmagent.tapes.protocol import Cells, DirectAccessTape, Page, Span, Tape

_MIN_MAPPING_MARGIN = 1024  # cells mapped beyond those of a window
_CHUNK_CELLS = 2**16  # scanned at a time, so that Ctrl-C stays prompt on a huge tape


class Environment:
    """The only owner of a run's `RunState`, and the only user of its tape backend.

    Args:
        store: The tape backend, in which the run has been or will be created.
        run_state: The state that matches the cells in `store`.
        serializer: What writes the registers. A durable store needs one, and no other does.
    """

    def __init__(
        self, store: Tape, run_state: RunState, serializer: RegisterSerializer | None = None
    ) -> None:
        self.store = store
        self._run_state = run_state
        self._serializer = serializer
        # `hasattr` rejects most backends sooner than a protocol's `isinstance` does.
        has_buffers = hasattr(store, "get_buffer")
        self._direct_store = store if has_buffers and isinstance(store, DirectAccessTape) else None
        self._last_exchange_succeeded = False

    @classmethod
    def create_transient(cls, store: Tape, schema: Schema, pages: Sequence[Page]) -> Environment:
        """Return the environment of a new run with `pages` on its tapes, in a transient `store`."""
        environment = cls(store, RunState.create_initial(schema, pages))
        environment.create_run("", pages)
        return environment

    @property
    def run_state(self) -> RunState:
        """The current state. Only this class replaces it."""
        return self._run_state

    @property
    def has_direct_access(self) -> bool:
        """Whether `map_pages` is available."""
        return self._direct_store is not None

    def create_run(self, settings_text: str, pages: Sequence[Page]) -> None:
        """Store the run at step 0, with `settings_text` and with `pages` on its tapes."""
        registers_text = ""
        if self._serializer:
            cell_sums = add_page_sums([0] * len(self._run_state.used_spans), pages)
            self._run_state = self._run_state._replace(cell_sums=cell_sums)
            registers_text = self._serializer.serialize_registers(self._run_state.to_registers())
        self.store.create(settings_text, registers_text, pages)

    def record_step(self, advanced_copy: RunState) -> None:
        """Replace the run's state by a copy of it that the step loop has advanced."""
        self._run_state = advanced_copy

    def record_answer(self, query: str, answer_cells: list[int]) -> None:
        """Replace the last tape by an oracle's answer to `query`. The next commit stores it."""
        self._run_state = self._run_state.apply_answer(query, answer_cells)

    def record_error(self, error: BaseException | None) -> None:
        """Mark the run as corrupted if an oracle's extra output caused `error`.

        Such a run may have taken that output for an answer, so it must never be resumed.
        """
        while error is not None and not isinstance(error, ExtraOracleOutputError):
            error = error.__cause__
        if error is not None and self._serializer:
            self._serializer.corrupted = True

    def fetch_pages(self, windows: Sequence[Span]) -> tuple[Page, ...]:
        """Make one access: commit, and return a copy of each tape's span in `windows`."""
        window_cells, cell_sums = self._exchange_cells(windows)
        pages = tuple(map(self._validate_page, windows, window_cells, strict=True))
        self._run_state = self._run_state._replace(
            pages=pages,
            used_spans=self._extend_used_spans(windows, add_margin=False),
            cell_sums=cell_sums and add_page_sums(cell_sums, pages, sign=-1),
        )
        return pages

    def map_pages(self, windows: Sequence[Span]) -> tuple[Page, ...]:
        """Commit, and return views of the store's buffers, which serve many accesses.

        Each tape's page covers its span in `windows`.
        """
        self.commit_state()
        used_spans = self._extend_used_spans(windows, add_margin=True)
        self._run_state = self._run_state._replace(used_spans=used_spans, pages=(), cell_sums=None)
        return tuple(self._map_span(span) for span in used_spans)

    def read_tape(self, tape: int) -> Page:
        """Return all used cells of `tape`. The next step may change them, so do not keep them."""
        span = self._run_state.used_spans[tape]
        if self._direct_store is not None:
            self.commit_state()
            return self._map_span(span)
        return self._read_page(span)

    def read_span(self, span: Span) -> Cells:
        """Return a copy of any cells. Only used ones are requested, so that no buffer grows."""
        cells = np.zeros(max(0, span.stop - span.start), np.uint16)
        used_span = self._run_state.used_spans[span.tape]
        start = max(span.start, used_span.start)
        stop = min(span.stop, used_span.stop)
        if start < stop:
            page = self._read_page(Span(span.tape, start, stop))
            cells[start - span.start : stop - span.start] = page.cells
        return cells

    def verify_checksums(self) -> bool:
        """Return whether the stored cells are symbols, with the sums that were committed."""
        cell_sums = [0] * len(self._run_state.used_spans)
        for tape, start, stop in self._run_state.used_spans:
            for chunk_start in range(start, stop, _CHUNK_CELLS):
                chunk = Span(tape, chunk_start, min(chunk_start + _CHUNK_CELLS, stop))
                [cells], _ = self._exchange_cells([chunk])
                if not self._are_symbols(cells):
                    return False
                cell_sums[tape] += int(cells.sum())
        return self._run_state.cell_sums in (None, cell_sums)

    def commit_state(self) -> None:
        """Write the run's state to the store. If that fails, it can be repeated."""
        self._exchange_cells(())

    def close(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        """Make a last commit, as an `__exit__` method. If the store has failed, make none."""
        self.record_error(error)
        if self.store.durable and self._last_exchange_succeeded:
            self.commit_state()

    def _exchange_cells(self, reads: Sequence[Span]) -> tuple[list[Cells], list[int] | None]:
        """Commit the run's state. Return the cells of `reads`, and each whole tape's sum."""
        run_state = self._run_state
        self._last_exchange_succeeded = False
        registers_text = ""
        cell_sums = None
        if self._serializer:
            registers = run_state.to_registers()
            registers_text = self._serializer.serialize_registers(registers)
            cell_sums = registers.sums
        writes = [*run_state.pending_writes, *run_state.pages]
        cells = self.store.exchange(writes, registers_text, reads)
        self._last_exchange_succeeded = True
        if run_state.pending_writes:
            self._run_state = run_state._replace(pending_writes=())
        return cells, cell_sums

    def _read_page(self, span: Span) -> Page:
        [cells], _ = self._exchange_cells([span])
        return self._validate_page(span, cells)

    def _validate_page(self, span: Span, cells: Cells) -> Page:
        """Return `cells` as a page. The compiled loop checks no bounds, so this must."""
        tape, start, stop = span
        if len(cells) != stop - start or not self._are_symbols(cells):
            raise TapeError(f"the store is damaged: cells {start} to {stop} are not symbols")
        return Page(tape, start, np.array(cells, np.uint16))

    def _are_symbols(self, cells: Cells) -> bool:
        max_cell = cells.item(cells.argmax()) if len(cells) else 0  # quicker than `max`
        return unpack_symbol(max_cell) < len(self._run_state.schema.symbols)

    def _map_span(self, span: Span) -> Page:
        assert self._direct_store is not None
        _, buffer_start, buffer = self._direct_store.get_buffer(span)
        cells = buffer[span.start - buffer_start : span.stop - buffer_start]
        return Page(span.tape, span.start, cells)

    def _extend_used_spans(self, windows: Sequence[Span], add_margin: bool) -> tuple[Span, ...]:
        spans = []
        for window, (tape, start, stop) in zip(windows, self._run_state.used_spans, strict=True):
            margin = max(_MIN_MAPPING_MARGIN, (stop - start) // 4) if add_margin else 0
            if window.start < start:
                start = window.start - margin
            if window.stop > stop:
                stop = window.stop + margin
            spans.append(Span(tape, start, stop))
        return tuple(spans)


def trim_blanks(cells: Cells) -> Cells:
    """Return the symbol ids of the packed `cells`, without leading and trailing blanks."""
    blank = pack_written_cell(0)  # the higher of a blank's two packed forms
    # Only the two ends are scanned.
    while len(cells) > _CHUNK_CELLS and cells[:_CHUNK_CELLS].max() <= blank:
        cells = cells[_CHUNK_CELLS:]
    while len(cells) > _CHUNK_CELLS and cells[-_CHUNK_CELLS:].max() <= blank:
        cells = cells[:-_CHUNK_CELLS]
    first_chunk_marks = (cells[:_CHUNK_CELLS] > blank).tobytes()
    last_chunk_marks = (cells[-_CHUNK_CELLS:] > blank).tobytes()
    start = max(0, first_chunk_marks.find(1))
    stop = len(cells) - len(last_chunk_marks) + last_chunk_marks.rfind(1) + 1
    return unpack_symbol(cells[start:stop])
