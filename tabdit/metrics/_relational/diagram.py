"""Lay out the schema diagram, in pixels: parents on the left, and an arrow for each foreign key."""

from collections import defaultdict
from typing import Literal, NamedTuple

from tabdit._data.database import Database
from tabdit._data.database_schema import DatabaseSchema
from tabdit._data.key_matching import DANGLING_REFERENCE

_BOX_WIDTH = 200
_LINE_HEIGHT = 17
_PADDING = 8
_HORIZONTAL_GAP = 70
_VERTICAL_GAP = 22
_MAX_TEXT_LENGTH = 26
_HEADER_LINE_COUNT = 2

type LineRole = Literal["name", "size", "primary", "key"]


class Line(NamedTuple):
    text: str
    role: LineRole
    y: int  # of the baseline, within the box


class Box(NamedTuple):
    table_name: str
    x: int
    y: int
    width: int
    height: int
    lines: list[Line]


class Arrow(NamedTuple):
    path: str  # SVG path data
    tip: tuple[int, int]
    description: str
    is_valid: bool


class Diagram(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


def _compute_levels(schema: DatabaseSchema) -> dict[str, int]:
    """Return each table's column: right of all its parents, with a root next to its nearest child."""
    keys = [key for key in schema.foreign_keys if not key.is_self_reference]
    levels: dict[str, int] = {}
    for name in schema.sort_tables():
        levels[name] = max((levels[key.parent] + 1 for key in keys if key.table == name), default=0)
    for name in [name for name, level in levels.items() if not level]:
        levels[name] = min((levels[key.table] - 1 for key in keys if key.parent == name), default=0)
    return levels


def _list_lines(real: Database, synthetic: Database, name: str) -> list[Line]:
    def make_line(position: int, text: str, role: LineRole) -> Line:
        if len(text) > _MAX_TEXT_LENGTH and role != "size":
            text = text[: _MAX_TEXT_LENGTH - 1] + "…"
        return Line(text, role, _PADDING // 2 + (position + 1) * _LINE_HEIGHT)

    size_text = f"{len(synthetic.tables[name]):,} rows, real {len(real.tables[name]):,}"
    primary_labels = real.schema.get_primary_key(name)
    key_lines = [
        make_line(position, str(label), "primary" if label in primary_labels else "key")
        for position, label in enumerate(real.schema.get_key_columns(name), _HEADER_LINE_COUNT)
    ]
    return [make_line(0, name, "name"), make_line(1, size_text, "size"), *key_lines]


def _position_boxes(real: Database, synthetic: Database) -> dict[str, Box]:
    """Stack the boxes of each column, in the order of their parents."""
    schema = real.schema
    levels = _compute_levels(schema)
    boxes: dict[str, Box] = {}
    column_heights: dict[int, int] = defaultdict(int)

    def get_parent_y(name: str) -> int:
        parents = [
            boxes.get(key.parent) for key in schema.get_foreign_keys(name) if not key.is_self_reference
        ]
        return min((box.y for box in parents if box), default=max(column_heights.values(), default=0))

    for level in sorted(set(levels.values())):
        for name in sorted((name for name in levels if levels[name] == level), key=get_parent_y):
            lines = _list_lines(real, synthetic, name)
            x = 1 + level * (_BOX_WIDTH + _HORIZONTAL_GAP)
            y = 1 + column_heights[level]
            boxes[name] = Box(name, x, y, _BOX_WIDTH, lines[-1].y + _PADDING, lines)
            column_heights[level] += boxes[name].height + _VERTICAL_GAP
    return boxes


def lay_out_diagram(real: Database, synthetic: Database) -> Diagram:
    boxes = _position_boxes(real, synthetic)
    arrows = []
    for key in real.schema.foreign_keys:
        child = boxes[key.table]
        parent = boxes[key.parent]
        position = _HEADER_LINE_COUNT + real.schema.get_key_columns(key.table).index(key.columns[0])
        start_x = child.x + child.width * key.is_self_reference
        start_y = child.y + child.lines[position].y - _PADDING // 2
        tip_x = parent.x + parent.width
        tip_y = parent.y + parent.lines[0].y - _PADDING // 2
        offset = _HORIZONTAL_GAP // 2
        control_x = start_x + (offset if key.is_self_reference else -offset)
        path = f"M {start_x} {start_y} C {control_x} {start_y} {tip_x + offset} {tip_y} {tip_x} {tip_y}"
        is_valid = DANGLING_REFERENCE not in synthetic.parent_indices[key]
        arrows.append(Arrow(path, (tip_x, tip_y), str(key), is_valid))
    width = max(box.x + box.width for box in boxes.values()) + _HORIZONTAL_GAP // 2
    height = max(box.y + box.height for box in boxes.values()) + 1
    return Diagram(width, height, list(boxes.values()), arrows)
