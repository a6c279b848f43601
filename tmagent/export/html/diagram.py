"""A layered layout of a machine's state diagram, in CSS pixels.

States occupy the even columns, by their distance from the start state. An edge has a waypoint in
each column that it crosses, and one of them holds its label. Since states and waypoints are boxes
that are stacked without overlap, no label covers a state or another label.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from statistics import fmean
from typing import Any

from rich.cells import cell_len

from tmagent.formats.dot_writer import build_edge_labels, limit_label_size
from tmagent.machine.model import Machine

MAX_STATES = 200
MAX_EDGES = 600

# The style sheet sets the fonts that these sizes are for.
_LABEL_CHARACTER_WIDTH = 7.3
_STATE_CHARACTER_WIDTH = 8.5
_LINE_HEIGHT = 15
_STATE_HEIGHT = 34
_LOOP_HEIGHT = 22
_MIN_COLUMN_GAP = 20
_ROW_GAP = 10
_MARGIN = 26
_MAX_LABEL_LINES = 6
_MAX_LABEL_LENGTH = 36
_MAX_STATE_LENGTH = 20
_SWEEP_COUNT = 8

type Edge = tuple[str, str]


@dataclass(eq=False)
class _Box:
    """A state or a waypoint. Edges pass through (x, y), and its label lies above that."""

    column: int
    label: list[str] = field(default_factory=list)
    state_width: float = 0  # 0 for a waypoint
    neighbours: list[_Box] = field(default_factory=list)
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        label_width = _LABEL_CHARACTER_WIDTH * max(map(cell_len, self.label), default=0)
        return max(self.state_width, label_width)

    @property
    def depth(self) -> float:
        """The extent below y."""
        return _STATE_HEIGHT / 2 if self.state_width else 0

    @property
    def label_offset(self) -> float:
        """The distance from y up to the label's last line. A state's label is that of its loop."""
        return self.depth + (_LOOP_HEIGHT if self.state_width and self.label else 0)

    @property
    def ascent(self) -> float:
        """The extent above y."""
        return self.label_offset + _LINE_HEIGHT * len(self.label)


def build_diagram(machine: Machine, states: Sequence[str]) -> dict[str, Any] | None:
    """Return the positions of the states and edges of `machine`, or None if it has too many.

    The result refers to a state by its index in `states`.
    """
    labels = {
        edge: limit_label_size(lines, _MAX_LABEL_LINES, _MAX_LABEL_LENGTH)
        for edge, lines in build_edge_labels(machine).items()
    }
    if len(machine.states) > MAX_STATES or len(labels) > MAX_EDGES:
        return None
    names = {state: limit_label_size([state], 1, _MAX_STATE_LENGTH)[0] for state in machine.states}
    state_boxes = {}
    for state, distance in _measure_distances(machine, list(labels)).items():
        width = max(_STATE_HEIGHT, _STATE_CHARACTER_WIDTH * cell_len(names[state]) + 22)
        state_boxes[state] = _Box(2 * distance, labels.get((state, state), []), width)
    routes = {
        (source, target): _create_route(state_boxes[source], state_boxes[target], label)
        for (source, target), label in labels.items()
    }
    boxes = dict.fromkeys([*state_boxes.values(), *chain.from_iterable(routes.values())])
    columns: list[list[_Box]] = [[] for _ in range(1 + max(box.column for box in boxes))]
    for box in boxes:
        columns[box.column].append(box)
    height = _assign_y_coordinates(columns)
    half_widths = _assign_x_coordinates(columns)

    state_ids = {state: index for index, state in enumerate(states)}
    ports = _assign_ports(list(routes.values()))
    return {
        "width": round(columns[-1][0].x + half_widths[-1] + _MARGIN),
        "height": round(height),
        "stateHeight": _STATE_HEIGHT,
        "lineHeight": _LINE_HEIGHT,
        "states": [
            {"id": state_ids[state], "name": names[state], "width": box.state_width}
            | {"x": round(box.x), "y": round(box.y)}
            for state, box in state_boxes.items()
        ],
        "edges": [
            {"source": state_ids[source], "target": state_ids[target]}
            | _serialize_route(route, half_widths, ports)
            for (source, target), route in routes.items()
        ],
    }


def _measure_distances(machine: Machine, edges: list[Edge]) -> dict[str, int]:
    """Return each state's distance from the start. An unreachable state starts again from 0."""
    targets = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    distances: dict[str, int] = {}
    for root in machine.states:
        queue = deque([(root, 0)])
        while queue:
            state, distance = queue.popleft()
            if state not in distances:
                distances[state] = distance
                queue.extend((target, distance + 1) for target in targets[state])
    # A final state goes after all its predecessors, so that its edges point forward.
    for source, target in edges:
        if target in machine.final_states:
            distances[target] = max(distances[target], distances[source] + 1)
    return distances


def _create_route(source: _Box, target: _Box, label: list[str]) -> list[_Box]:
    """Return the boxes that an edge passes, in order, and link each to its neighbours."""
    if source is target:
        return [source]
    direction = 1 if target.column >= source.column else -1
    # An edge within one column turns round in the next column.
    columns = range(source.column + direction, target.column, direction) or [source.column + 1]
    waypoints = [_Box(column) for column in columns]
    waypoints[0].label = label
    route = [source, *waypoints, target]
    for first, second in pairwise(route):
        first.neighbours.append(second)
        second.neighbours.append(first)
    return route


def _assign_y_coordinates(columns: list[list[_Box]]) -> float:
    """Order and position each column's boxes near their neighbours, and return the height."""
    for column in columns:
        _stack_boxes(column, [0] * len(column))
    for sweep in range(2 * _SWEEP_COUNT):
        # Early sweeps look at one side and reorder, to reduce crossings. The rest straighten edges.
        is_reordering = sweep < _SWEEP_COUNT
        side = 1 if sweep % 2 else -1
        for column in columns[::-side]:
            targets = {}
            for box in column:
                neighbour_ys = [
                    other.y
                    for other in box.neighbours
                    if not is_reordering or other.column == box.column + side
                ]
                targets[box] = fmean(neighbour_ys or [box.y])
            if is_reordering:
                column.sort(key=targets.__getitem__)
            _stack_boxes(column, [targets[box] for box in column])
    top = min(column[0].y - column[0].ascent for column in columns)
    for column in columns:
        for box in column:
            box.y += _ROW_GAP - top
    return max(column[-1].y + column[-1].depth for column in columns) + _ROW_GAP


def _stack_boxes(boxes: list[_Box], target_ys: Sequence[float]) -> None:
    """Position `boxes` in order and without overlap, as near to `target_ys` as possible.

    This is isotonic regression, by pooling adjacent violators.
    """
    offsets = [0.0]  # of each box, if all are packed
    for upper, lower in pairwise(boxes):
        offsets.append(offsets[-1] + upper.depth + _ROW_GAP + lower.ascent)
    pools: list[list[float]] = []
    for target_y, offset in zip(target_ys, offsets, strict=True):
        pools.append([target_y - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = [shift for pool in pools for shift in [fmean(pool)] * len(pool)]
    for box, offset, shift in zip(boxes, offsets, shifts, strict=True):
        box.y = offset + shift


def _assign_x_coordinates(columns: list[list[_Box]]) -> list[float]:
    """Position the columns side by side, and return half the width of each."""
    half_widths = []
    left: float = _MARGIN
    for column in columns:
        half_widths.append(max(box.width for box in column) / 2)
        for box in column:
            box.x = left + half_widths[-1]
        # Steep edges get a wider gap, so that they stay apart.
        rises = [
            abs(other.y - box.y)
            for box in column
            for other in box.neighbours
            if other.column > box.column
        ]
        left += 2 * half_widths[-1] + _MIN_COLUMN_GAP + max(rises, default=0) / 8
    return half_widths


def _assign_ports(routes: list[list[_Box]]) -> dict[tuple[_Box, _Box], float]:
    """Return the y at which the edge through each (state, waypoint) pair meets that state."""
    waypoints_by_side = defaultdict(list)
    for route in routes:
        if len(route) > 1:
            for state, waypoint in (route[0], route[1]), (route[-1], route[-2]):
                waypoints_by_side[state, waypoint.column].append(waypoint)
    ports = {}
    for (state, _), waypoints in waypoints_by_side.items():
        spacing = min(10, 22 / len(waypoints))
        for index, waypoint in enumerate(sorted(waypoints, key=lambda box: box.y)):
            ports[state, waypoint] = state.y + spacing * (index - (len(waypoints) - 1) / 2)
    return ports


def _serialize_route(
    route: list[_Box], half_widths: list[float], ports: dict[tuple[_Box, _Box], float]
) -> dict[str, Any]:
    """Return an edge's SVG path, and the lines and position of its label."""
    source, target = route[0], route[-1]
    labelled = source if source is target else route[1]
    label_x = labelled.x
    label_y = labelled.y - labelled.label_offset - 6
    if source is target:
        x, y = source.x, source.y - source.depth
        top = y - 1.2 * _LOOP_HEIGHT
        path = f"M{x - 8:.0f} {y:.0f}"
        path += f"C{x - 24:.0f} {top:.0f} {x + 24:.0f} {top:.0f} {x + 8:.0f} {y:.0f}"
    elif source.column == target.column:
        # A U-turn, whose apex is just left of the label.
        (x1, y1), *_, (x2, y2) = _list_route_points(route, half_widths, ports)
        x = labelled.x - half_widths[labelled.column] - 3
        y = labelled.y - labelled.ascent / 2
        path = f"M{x1:.0f} {y1:.0f}Q{x:.0f} {y1:.0f} {x:.0f} {y:.0f}"
        path += f"Q{x:.0f} {y2:.0f} {x2:.0f} {y2:.0f}"
        label_x = x + 5 + labelled.width / 2
    else:
        path = _format_path(_list_route_points(route, half_widths, ports))
    return {"path": path, "label": labelled.label, "x": round(label_x), "y": round(label_y)}


def _list_route_points(
    route: list[_Box], half_widths: list[float], ports: dict[tuple[_Box, _Box], float]
) -> list[tuple[float, float]]:
    """Return the points where an edge enters and leaves each column. Within one, it is level."""
    points = []
    for box, following in pairwise(route):
        direction = following.column - box.column
        for end, other, side in (box, following, direction), (following, box, -direction):
            points.append((end.x + side * half_widths[end.column], ports.get((end, other), end.y)))
    source, target = route[0], route[-1]
    start_x = source.x + (route[1].column - source.column) * source.state_width / 2
    end_x = target.x + (route[-2].column - target.column) * target.state_width / 2
    return [(start_x, points[0][1]), *points, (end_x, points[-1][1])]


def _format_path(points: list[tuple[float, float]]) -> str:
    """Join `points` with curves that are horizontal at both ends."""
    path = f"M{points[0][0]:.0f} {points[0][1]:.0f}"
    for (x1, y1), (x2, y2) in pairwise(points):
        if (x1, y1) != (x2, y2):
            middle = (x1 + x2) / 2
            path += f"C{middle:.0f} {y1:.0f} {middle:.0f} {y2:.0f} {x2:.0f} {y2:.0f}"
    return path
