"""A plan as a graph, and an entity among its neighbours. Both are in pixels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from erstwhile.model.graph import Neighbour
from erstwhile.model.knowledge import PlanGraph, PlanNode

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 270, 40, 24, 36
_FIRST_LANE, _LANE = 30, 16
_LABEL_ROOM = 245


@dataclass(frozen=True)
class Arrow:
    kind: str
    path: str
    title: str


@dataclass(frozen=True)
class Drawn:
    boxes: list[tuple[PlanNode, int, int]]
    arrows: list[Arrow]
    # What each step takes from earlier results, and where to write it.
    labels: list[tuple[str, int, int]]
    width: int
    height: int
    box: tuple[int, int] = (_WIDTH, _HEIGHT)


def plan(graph: PlanGraph) -> Drawn:
    """Steps go down in the order that they must run. Data runs in lanes at the right, one for each giver."""
    depth: dict[str, int] = {}
    for node in graph.nodes:
        earlier = (depth[edge.source] for edge in graph.edges if edge.target == node.id and edge.source in depth)
        depth[node.id] = max(earlier, default=-1) + 1
    used, place = Counter[int](), {}
    for id, row in depth.items():
        place[id] = (2 + used[row] * (_WIDTH + _ACROSS), 2 + row * (_HEIGHT + _DOWN))
        used[row] += 1
    right = max(used.values(), default=1) * (_WIDTH + _ACROSS) - _ACROSS
    edges = [edge for edge in graph.edges if edge.source in place and edge.target in place]
    givers = list(dict.fromkeys(edge.source for edge in edges if edge.kind == "data"))
    arrows, taken = [], dict[int, dict[str, None]]()
    for edge in edges:
        (x1, y1), (x2, y2) = place[edge.source], place[edge.target]
        if edge.kind == "control":
            x1, x2, y1, bend = x1 + _WIDTH // 2, x2 + _WIDTH // 2, y1 + _HEIGHT, _DOWN // 2
            arrows.append(Arrow("control", f"M{x1} {y1}C{x1} {y1 + bend} {x2} {y2 - bend} {x2} {y2 - 2}", "then"))
            continue
        lane, y1, y2 = right + _FIRST_LANE + givers.index(edge.source) * _LANE, y1 + 29, y2 + 13
        path = f"M{x1 + _WIDTH} {y1}H{lane - 10}q10 0 10 10V{y2 - 10}q0 10 -10 10H{x2 + _WIDTH + 2}"
        arrows.append(Arrow("data", path, f"{edge.field or 'its result'} → {edge.argument or 'an argument'}"))
        taken.setdefault(y2, {})[edge.argument or "data"] = None
    margin = right + _FIRST_LANE + len(givers) * _LANE
    return Drawn(
        [(node, *place[node.id]) for node in graph.nodes],
        arrows,
        [(", ".join(names), margin, y) for y, names in taken.items()],
        margin + _LABEL_ROOM if givers else right + 4,
        max(len(used), 1) * (_HEIGHT + _DOWN) - _DOWN + 4,
    )


@dataclass(frozen=True)
class Spoke:
    neighbour: Neighbour
    x: int
    y: int
    # Its count of shared episodes, as a share of the largest.
    weight: float


def orbit(neighbours: Sequence[Neighbour], across: int, down: int) -> list[Spoke]:
    """Around the origin, right and left by turns, at even heights so that no two names meet."""
    most, spokes = max((one.episodes for one in neighbours), default=1), []
    for side, own in ((1, neighbours[::2]), (-1, neighbours[1::2])):
        for row, one in enumerate(own):
            height = (2 * row + 1) / len(own) - 1
            x = side * across * math.sqrt(1 - 0.8 * height**2)
            spokes.append(Spoke(one, round(x), round(height * down), one.episodes / most))
    return spokes
