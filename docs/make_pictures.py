"""Make the manual's pictures from real runs: python docs/make_pictures.py [DIRECTORY]"""

import io
import shutil
import sys
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import sync_playwright
from rich.color import blend_rgb
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI as THEME
from rich.text import Text

import tmagent
from tmagent.export.html.page import write_page
from tmagent.view.live.playback import render_key_help
from tmagent.view.live.screen import Screen
from tmagent.view.live.snapshots import Recorder
from tmagent.view.spacetime.diagram import draw_space_time

COLUMNS = 80
CELL_WIDTH, CELL_HEIGHT = 12, 26
FONT_SIZE = 20
MARGIN = 20
FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"


def render_live_view(console: Console) -> Text:
    with tmagent.start("binary_inc", "101011", engine="numpy") as agent:
        agent.listeners.append(recorder := Recorder(agent))
        for _ in range(7):
            recorder.advance_step()
        status = Text.assemble(("paused", "bold yellow"), (f"  {agent.engine}", "dim"))
        return Screen(agent, console).render_snapshot(
            recorder.latest, status, render_key_help(paused=True)
        )


def rasterize_text(console: Console, text: Text) -> Image.Image:
    lines = console.render_lines(text)
    size = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN
    image = Image.new("RGB", size, THEME.background_color)
    canvas = ImageDraw.Draw(image)
    for row, segments in enumerate(lines):
        cells = [(character, style or Style()) for word, style, _ in segments for character in word]
        for column, (character, style) in enumerate(cells):
            x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
            foreground = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
            if style.dim:
                foreground = blend_rgb(foreground, THEME.background_color, 0.4)
            if style.reverse:
                canvas.rectangle((x, y, x + CELL_WIDTH, y + CELL_HEIGHT - 2), foreground)
                foreground = THEME.background_color
            font_path = FONTS / f"DejaVuSansMono{'-Bold' if style.bold else ''}.ttf"
            canvas.text((x, y), character, foreground, ImageFont.truetype(font_path, FONT_SIZE))
    return image


def capture_page() -> Image.Image:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        size = {"width": 1180, "height": 716}
        tab = browser.new_page(viewport=size, offline=True, reduced_motion="reduce")
        tab.set_content(write_page("anbncn"))
        for _ in range(4):
            tab.keyboard.press("ArrowRight")
        return Image.open(io.BytesIO(tab.screenshot()))


def save_indexed_png(image: Image.Image, path: Path, colours: int = 64) -> None:
    image.convert("RGB").quantize(colours, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def main(output_directory: Path) -> None:
    console = Console(file=io.StringIO(), width=COLUMNS, height=24)
    save_indexed_png(
        rasterize_text(console, render_live_view(console)), output_directory / "live.png"
    )
    save_indexed_png(capture_page(), output_directory / "page.png", 256)
    draw_space_time("bb5", output_directory / "bb5.png")
    with Image.open(output_directory / "bb5.png") as diagram:
        save_indexed_png(diagram, output_directory / "bb5.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "images")
