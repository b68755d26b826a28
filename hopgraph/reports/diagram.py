"""Box-and-arrow diagrams. Graphviz receives only the sizes of boxes and labels, so no user text enters DOT source."""

import json
import math
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NotRequired, TypedDict

# In pixels, as in page.css.
_LINE_HEIGHT, _CAPTION_HEIGHT, _PADDING = 18, 15, 8
_MAX_TEXT_WIDTH, _MAX_LABEL_WIDTH = 160, 130
_MAX_WRAPPED_LINES = 4
_MAX_LINES_PER_GROUP = 3
_POINTS_PER_INCH = 72
_MIN_SPACING, _MAX_SPACING, _TARGET_WIDTH = 30, 110, 900


def _estimate_width(text: str, font_size: float) -> float:
    """Overestimate the width of `text` in pixels, as the font is unknown. CSS truncates wider text with an ellipsis."""
    relative_widths = (
        1 if unicodedata.east_asian_width(char) in "WF" else 0.7 if char.isupper() else 0.56 for char in text[:200]
    )
    return font_size * sum(relative_widths)


class Frame(NamedTuple):
    """A labelled border around all boxes whose `frame` equals it."""

    label: str
    style: str


@dataclass
class Box:
    lines: Sequence[str]
    """A single line may wrap. Multiple lines are rendered as a list."""
    style: str = "context"
    caption: str = ""
    count: int = 0
    """The number of items that the box represents. If set, it precedes a single truncated line."""
    frame: Frame | None = None

    @classmethod
    def from_names(cls, names: Sequence[str], style: str = "context", caption: str = "") -> Box:
        if len(names) <= _MAX_LINES_PER_GROUP:
            return cls(names, style, caption)
        visible_count = _MAX_LINES_PER_GROUP - 1
        return cls([*names[:visible_count], f"and {len(names) - visible_count:,} more"], f"{style} many", caption)

    @property
    def line_count(self) -> int:
        if len(self.lines) > 1 or self.count:
            return len(self.lines)
        width = _estimate_width(self.lines[0], 13)
        return 1 if width <= _MAX_TEXT_WIDTH else min(math.ceil(1.15 * width / _MAX_TEXT_WIDTH), _MAX_WRAPPED_LINES)

    @property
    def size(self) -> tuple[float, float]:
        text_width = max(
            _estimate_width(self.caption.upper(), 10),
            *(_estimate_width(line, 13) + 40 * bool(self.count) for line in self.lines),
            24,
        )
        text_height = self.line_count * _LINE_HEIGHT + _CAPTION_HEIGHT * bool(self.caption)
        return min(text_width, _MAX_TEXT_WIDTH) + 3 * _PADDING, text_height + 2 * _PADDING


def _format_spacer(width: float, height: float) -> str:
    """Return an empty DOT label that reserves `width` by `height` pixels."""
    size = f'width="{math.ceil(width)}" height="{height}"'
    return f'<<table border="0" cellpadding="0" cellspacing="0" fixedsize="true" {size}><tr><td></td></tr></table>>'


@dataclass
class Arrow:
    source: Hashable
    target: Hashable
    """It is placed to the right of `source` if possible."""
    label: str = ""
    style: str = "context"
    heads: str = "forward"
    """Graphviz's `dir` attribute: forward, back, both or none."""

    @property
    def label_size(self) -> tuple[int, int]:
        text_width = min(_estimate_width(self.label, 13), _MAX_LABEL_WIDTH)
        return math.ceil(text_width) + 8, 17  # Wide enough for bold letters.


class _DrawOperation(TypedDict, total=False):
    points: list[tuple[float, float]]


class _GraphvizElement(TypedDict, total=False):
    """A node, cluster or edge in Graphviz's JSON. `bb` is a bounding box, and `lp` the centre of a label."""

    name: str
    id: str
    pos: str
    bb: str
    lp: str
    _draw_: list[_DrawOperation]
    _hdraw_: list[_DrawOperation]
    _tdraw_: list[_DrawOperation]


class _GraphvizLayout(TypedDict):
    objects: NotRequired[list[_GraphvizElement]]
    edges: NotRequired[list[_GraphvizElement]]


@dataclass
class Diagram:
    boxes: dict[Hashable, Box] = field(default_factory=dict)
    arrows: list[Arrow] = field(default_factory=list)

    @property
    def _frames(self) -> list[Frame]:
        return list(dict.fromkeys(box.frame for box in self.boxes.values() if box.frame))

    def _format_dot(self, spacing: float) -> str:
        box_indices = {key: index for index, key in enumerate(self.boxes)}
        lines = [
            f'rankdir=LR; nodesep=0.15; ranksep={spacing / _POINTS_PER_INCH}; node [shape=box fixedsize=true label=""]'
        ]
        for index, box in enumerate(self.boxes.values()):
            width, height = (side / _POINTS_PER_INCH for side in box.size)
            lines.append(f"{index} [width={width} height={height}]")
        for index, frame in enumerate(self._frames):
            members = "; ".join(str(box_indices[key]) for key, box in self.boxes.items() if box.frame == frame)
            label = _format_spacer(_estimate_width(frame.label, 11.5), 10)
            lines.append(f"subgraph cluster{index} {{ label={label}; {members} }}")
        for index, arrow in enumerate(self.arrows):
            label = _format_spacer(*arrow.label_size) if arrow.label else '""'
            weight = 1 if "context" in arrow.style else 8
            lines.append(
                f"{box_indices[arrow.source]} -> {box_indices[arrow.target]} "
                f"[id={index} label={label} dir={arrow.heads} weight={weight} arrowsize=0.75]"
            )
        return "digraph {\n" + "\n".join(lines) + "\n}"

    def _run_graphviz(self, spacing: float) -> tuple[_GraphvizLayout, float, float]:
        import pygraphviz

        layout = json.loads(pygraphviz.AGraph(string=self._format_dot(spacing)).draw(format="json", prog="dot"))
        width, height = map(float, layout["bb"].split(",")[2:])
        return layout, width, height

    def compute_layout(self) -> dict[str, object]:
        """Return the diagram's size and the geometry of its frames, boxes and arrows, in pixels from the top left."""
        layout, width, height = self._run_graphviz(_MIN_SPACING)
        if width < _TARGET_WIDTH:  # A larger rank separation gives flatter arrows.
            layout, width, height = self._run_graphviz(min(_MIN_SPACING + (_TARGET_WIDTH - width) / 3, _MAX_SPACING))

        def to_bounds(left: float, bottom: float, right: float, top: float) -> dict[str, int]:
            sides = {"x": left, "y": height - top, "width": right - left, "height": top - bottom}
            return {name: round(value) for name, value in sides.items()}

        def to_centred_bounds(centre: str, size: tuple[float, float]) -> dict[str, int]:
            x, y = map(float, centre.split(","))
            return to_bounds(x - size[0] / 2, y - size[1] / 2, x + size[0] / 2, y + size[1] / 2)

        def get_point_lists(operations: list[_DrawOperation]) -> list[list[str]]:
            shapes = (operation["points"] for operation in operations if "points" in operation)
            return [[f"{x:.1f},{height - y:.1f}" for x, y in points] for points in shapes]

        objects = {part["name"]: part for part in layout.get("objects", ())}
        corners = (map(float, objects[f"cluster{index}"]["bb"].split(",")) for index in range(len(self._frames)))
        routed_arrows = [(self.arrows[int(edge["id"])], edge) for edge in layout.get("edges", ())]
        return {
            "width": math.ceil(width),
            "height": math.ceil(height),
            "boxes": [
                (box, to_centred_bounds(objects[str(index)]["pos"], box.size))
                for index, box in enumerate(self.boxes.values())
            ],
            "frames": [(frame, to_bounds(*sides)) for frame, sides in zip(self._frames, corners, strict=True)],
            "arrows": [
                {
                    "arrow": arrow,
                    "curves": get_point_lists(edge.get("_draw_", [])),
                    "heads": get_point_lists(edge.get("_hdraw_", []) + edge.get("_tdraw_", [])),
                    "label": to_centred_bounds(edge["lp"], arrow.label_size) if "lp" in edge else None,
                }
                for arrow, edge in sorted(routed_arrows, key=lambda pair: "context" not in pair[0].style)
            ],
        }
