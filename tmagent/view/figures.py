"""Saving matplotlib figures."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from tmagent.errors import require_extra, truncate_text
from tmagent.files import PathLike, check_writable, get_output_suffix, write_atomically
from tmagent.view.text import escape_control_characters

if TYPE_CHECKING:  # matplotlib is optional
    import matplotlib.axes
    import matplotlib.figure

type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure

PICTURE_SUFFIXES = ".png", ".svg", ".pdf"

_MAX_LABEL_LENGTH = 40


def prepare_plot(path: PathLike | None) -> Callable[..., None]:
    """Check that a figure can be saved to `path`, and return a function that saves it later.

    The result is called as `save_plot(draw, *arguments)`. It calls `draw(figure, *arguments)` on a
    new figure and writes the file. If `path` is None, it does nothing.

    Raises:
        InputError: `path` has an unknown suffix or is not writable, or matplotlib is missing.
    """
    if path is None:
        return lambda *_: None
    suffix = get_output_suffix(path, "picture", PICTURE_SUFFIXES)
    check_writable(path)
    with require_extra("plot", "matplotlib"):
        import matplotlib.figure

    def save_plot(draw: Callable[..., None], *arguments: object) -> None:
        figure = matplotlib.figure.Figure(layout="constrained", dpi=150)
        draw(figure, *arguments)
        with write_atomically(path) as temporary_path, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
            figure.savefig(temporary_path, format=suffix[1:])

    return save_plot


def format_label(text: str) -> str:
    """Return a user's `text` truncated and escaped, so that matplotlib sees no formula in it."""
    return escape_control_characters(truncate_text(text, _MAX_LABEL_LENGTH)).replace("$", r"\$")
