"""The lists of knowledge, and an entity's page."""

from typing import get_args

from starlette.responses import Response

from erstwhile.operations import knowledge, listings, relations
from erstwhile.records import registry
from erstwhile.types.episodes import KNOWLEDGE_KINDS
from erstwhile.types.knowledge import KnowledgeStatus
from erstwhile.web import charts, versions
from erstwhile.web.request import PageContext
from erstwhile.web.routing import route

_KNOWLEDGE_PER_PAGE = 25
_MAX_NEIGHBOURS = 16


@route("/ui/knowledge")
def knowledge_page(ctx: PageContext) -> Response:
    kind, status = ctx.param("kind") or "fact", ctx.param("status")
    page = ctx.run(
        listings.list_knowledge,
        type=kind,
        status=status or [name for name in get_args(KnowledgeStatus) if name != "retracted"],
        scope=ctx.exact_param("scope"),
        cursor=ctx.param("cursor"),
        newest=True,
        limit=_KNOWLEDGE_PER_PAGE,
    )
    records = registry.records_in(page)
    return ctx.render(
        "knowledge",
        page=page,
        records=records,
        outdated=versions.outdated(ctx, [record.id for record in records if record.revision.status == "superseded"]),
        kind=kind,
        kinds=KNOWLEDGE_KINDS,
        statuses=get_args(KnowledgeStatus),
        axis=charts.validity_axis(page.facts, ctx.service.local.now()),
    )


@route("/ui/entity")
def entity_page(ctx: PageContext) -> Response:
    name, scope = ctx.param("name"), ctx.exact_param("scope")
    if name is None:
        return ctx.redirect("/ui/knowledge")
    entity = ctx.run(relations.entity, name=name, scope=scope, limit=15, sample=50)
    facts = ctx.run(knowledge.facts, subject=entity.name, scope=entity.scope, limit=_KNOWLEDGE_PER_PAGE)
    neighbours = entity.neighbours[:_MAX_NEIGHBOURS]
    half_height = 20 + 9 * len(neighbours)
    return ctx.render(
        "entity",
        entity=entity,
        outdated=versions.outdated(
            ctx, [*(episode.id for episode in entity.timeline), *(claim.sources[-1] for claim in entity.relationships)]
        ),
        facts=facts,
        axis=charts.validity_axis(facts.facts, ctx.service.local.now()),
        spokes=charts.entity_graph(neighbours, 200, half_height),
        half_height=half_height,
    )
