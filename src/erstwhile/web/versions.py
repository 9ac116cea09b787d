"""Finding which of a page's records have been replaced, for the macro `outdated_label`."""

from collections.abc import Iterable

from erstwhile.operations import review
from erstwhile.types.review import Outdated
from erstwhile.web.request import PageContext

_MAX_IDS = 1000


def outdated(ctx: PageContext, ids: Iterable[str]) -> dict[str, Outdated]:
    distinct = list(dict.fromkeys(ids))[:_MAX_IDS]
    return ctx.run(review.outdated, ids=distinct).records if distinct else {}
