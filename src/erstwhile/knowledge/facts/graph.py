"""Facts as a graph, whose nodes are their subjects and objects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from erstwhile.knowledge.facts.claims import subject_key
from erstwhile.store import Transaction, knowledge
from erstwhile.types.state import Link

_MAX_FACTS_PER_HOP = 5000
_MAX_PARTIAL_PATHS = 10_000

# The nodes so far, the links between them, and the scope that those belong to.
_Walk = tuple[list[str], list[Link], str | None]


@dataclass
class Graph:
    tx: Transaction
    moment: datetime
    truncated: bool = field(default=False, init=False)

    def links(self, keys: Iterable[str]) -> Iterator[tuple[str, str, Link, str | None]]:
        """Each link of these nodes, in either direction: the near key, the far one, the link and its scope."""
        nodes = set(keys)
        facts = knowledge.linked_to(self.tx, nodes, _MAX_FACTS_PER_HOP + 1)
        self.truncated |= len(facts) > _MAX_FACTS_PER_HOP
        for fact in facts[:_MAX_FACTS_PER_HOP]:
            if fact.period_at(self.moment) and fact.subject and fact.object:
                link = Link(fact=fact.id, **{part: fact.body[part] for part in ("subject", "predicate", "object")})
                ends = dict.fromkeys([(fact.subject, fact.object), (fact.object, fact.subject)])
                yield from ((near, far, link, fact.scope) for near, far in ends if near in nodes)

    def paths(self, start: str, end: str, hops: int, limit: int) -> list[list[Link]]:
        """Shortest first. No path visits a node twice or combines the facts of two scopes."""
        goal = subject_key(end)
        walks: list[_Walk] = [([subject_key(start)], [], None)]
        paths: list[list[Link]] = []
        for _ in range(hops):
            steps: dict[str, list[tuple[str, Link, str | None]]] = {}
            for near, far, link, link_scope in self.links(nodes[-1] for nodes, _, _ in walks):
                steps.setdefault(near, []).append((far, link, link_scope))
            longer: list[_Walk] = []
            for nodes, links, scope in walks:
                for far, link, link_scope in steps.get(nodes[-1], ()):
                    if far in nodes or (scope and link_scope and scope != link_scope):
                        continue
                    if far == goal:
                        paths.append([*links, link])
                    elif len(longer) < _MAX_PARTIAL_PATHS:
                        longer.append(([*nodes, far], [*links, link], scope or link_scope))
                    else:
                        self.truncated = True
            if len(paths) > limit or not (walks := longer):
                break
        self.truncated |= len(paths) > limit
        return paths[:limit]
