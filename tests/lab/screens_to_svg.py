"""Draws screens from `tmux capture-pane -e -p` as one SVG, one below the other.

usage: screens_to_svg.py COLUMNS <SCREENS >PICTURE.svg      (a line with a form feed ends each screen)
"""
import re
import sys
from dataclasses import dataclass, replace
from html import escape

CELL_WIDTH, CELL_HEIGHT, MARGIN, GAP = 7.8, 16, 12, 8
FOREGROUND, BACKGROUND = "#d0d7de", "#161b22"
BASIC = ["#484f58", "#ff7b72", "#3fb950", "#d29922", "#58a6ff", "#bc8cff", "#39c5cf", "#b1bac4"]


@dataclass(frozen=True)
class Style:
    foreground: str = FOREGROUND
    background: str = BACKGROUND
    bold: bool = False
    dim: bool = False
    reverse: bool = False


CHANGES = {
    1: {"bold": True}, 2: {"dim": True}, 7: {"reverse": True}, 22: {"bold": False, "dim": False}, 27: {"reverse": False},
    39: {"foreground": FOREGROUND}, 49: {"background": BACKGROUND},
    **{start + i: {"foreground": colour} for start in (30, 90) for i, colour in enumerate(BASIC)},
    **{start + i: {"background": colour} for start in (40, 100) for i, colour in enumerate(BASIC)},
}


def rgb(parts):
    return "#" + bytes(parts).hex()


def indexed(index):
    """A colour of xterm's 256."""
    if index < 16:
        return BASIC[index % 8]
    if index >= 232:
        return rgb([8 + 10 * (index - 232)] * 3)
    return rgb([0, 95, 135, 175, 215, 255][(index - 16) // step % 6] for step in (36, 6, 1))


def restyle(style, parameters):
    codes = (int(code.split(":")[0] or 0) for code in parameters.split(";"))
    for code in codes:
        if code in (38, 48):
            colour = indexed(next(codes)) if next(codes) == 5 else rgb(next(codes) for _ in range(3))
            style = replace(style, **{"foreground" if code == 38 else "background": colour})
        else:
            style = replace(style, **CHANGES.get(code, {})) if code else Style()
    return style


def draw_run(text, style, column, top):
    """Each stretch of words is placed and sized by itself, so that columns line up in any font."""
    ink, paper = (style.background, style.foreground) if style.reverse else (style.foreground, style.background)
    if paper != BACKGROUND and text:
        yield (f'<rect x="{MARGIN + column * CELL_WIDTH:g}" y="{top}" width="{len(text) * CELL_WIDTH:g}" '
               f'height="{CELL_HEIGHT}" fill="{paper}"/>')
    look = f' fill="{ink}"' * (ink != FOREGROUND) + ' font-weight="bold"' * style.bold + ' opacity=".6"' * style.dim
    for words in re.finditer(r"[!-~]+(?: [!-~]+)*|(\S)\1*", text):
        yield (f'<text x="{MARGIN + (column + words.start()) * CELL_WIDTH:g}" y="{top + 12}" '
               f'textLength="{len(words[0]) * CELL_WIDTH:g}"{look}>{escape(words[0])}</text>')


def draw_lines(lines, top):
    style = Style()
    for row, line in enumerate(lines):
        column = 0
        for position, part in enumerate(re.split(r"\x1b\[([\d;:]*)m", line)):
            if position % 2:
                style = restyle(style, part)
            else:
                yield from draw_run(part, style, column, top + row * CELL_HEIGHT)
                column += len(part)


def main():
    width, top, shapes = round(int(sys.argv[1]) * CELL_WIDTH) + 2 * MARGIN, 0, []
    # Links, and the switches to and from line drawing, take no room.
    screens = re.sub(r"\x1b\].*?\x1b\\|[\x0e\x0f]", "", sys.stdin.read())
    screens = screens.replace("⏵", "▸")  # Few fonts have the first.
    for screen in screens.split("\f\n"):
        lines = screen.split("\n")[:-1]
        height = len(lines) * CELL_HEIGHT + 2 * MARGIN
        shapes.append(f'<rect y="{top}" width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>')
        shapes.extend(draw_lines(lines, top + MARGIN))
        top += height + GAP
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {top - GAP}" fill="{FOREGROUND}" '
          'font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="13">', *shapes, "</svg>", sep="\n")


main()
