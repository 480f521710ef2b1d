"""Draws the main rates as an SVG bar chart."""

from collections.abc import Sequence
from xml.etree import ElementTree

from driver.report import OURS, number
from driver.results import Result
from driver.systems import SYSTEMS
from processes.process import RunError

_WORKLOADS = ("stream", "stream-128", "drain", "durable", "transaction", "replicated")
_COLUMNS = 2
_PANEL_WIDTH, _NAME_WIDTH, _BAR_WIDTH = 420, 84, 240
_ROW_HEIGHT, _BAR_HEIGHT = 24, 16

# There is no background, and each colour has enough contrast with both white and black.
_TEXT_COLOUR, _OUR_COLOUR, _PEER_COLOUR = "#747d87", "#2f81f7", "#959ea8"


def _add(parent: ElementTree.Element, tag: str, text: str = "", **values: object) -> None:
    attributes = {name.replace("_", "-"): str(value) for name, value in values.items()}
    ElementTree.SubElement(parent, tag, attributes).text = text


def _draw_panel(svg: ElementTree.Element, x: int, y: int, results: Sequence[Result]) -> None:
    _add(svg, "text", results[0].workload, x=x, y=y, font_weight="bold", font_size=15)
    rates = {result.system: result.median("messages_per_second") for result in results}
    for row, name in enumerate((name for name in SYSTEMS if name in rates), start=1):
        baseline, left = y + row * _ROW_HEIGHT, x + _NAME_WIDTH
        width = round(_BAR_WIDTH * rates[name] / max(rates.values()), 1)
        colour = _OUR_COLOUR if name == OURS else _PEER_COLOUR
        _add(svg, "text", SYSTEMS[name].title, x=x, y=baseline)
        _add(svg, "rect", x=left, y=baseline - 13, width=width, height=_BAR_HEIGHT, fill=colour)
        _add(svg, "text", number(rates[name]), x=left + width + 6, y=baseline)


def chart(results: Sequence[Result]) -> str:
    """A panel for each workload, on a scale of its own that starts at zero."""
    panels = [shown for w in _WORKLOADS if (shown := [r for r in results if r.workload == w])]
    if not panels:
        raise RunError(f"a chart needs a result of one of {', '.join(_WORKLOADS)}")
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", fill=_TEXT_COLOUR)
    heading = "Messages a second. Each workload has its own scale."
    _add(svg, "title", heading)
    _add(svg, "text", heading, x=0, y=16)
    y = 2 * _ROW_HEIGHT
    for first in range(0, len(panels), _COLUMNS):
        beside = panels[first : first + _COLUMNS]
        for column, panel in enumerate(beside):
            _draw_panel(svg, column * _PANEL_WIDTH, y, panel)
        y += (max(map(len, beside)) + 2) * _ROW_HEIGHT
    width, height = _COLUMNS * _PANEL_WIDTH, y - _ROW_HEIGHT
    svg.attrib |= {"width": str(width), "viewBox": f"0 0 {width} {height}"}
    svg.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": "14"}
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"
