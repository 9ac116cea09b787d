"""Erstwhile: memory for AI agents and swarms."""

from importlib import import_module
from typing import TYPE_CHECKING

from erstwhile.errors import (
    ArchivedError,
    ConflictError,
    DeniedError,
    ErstwhileError,
    InvalidError,
    NotFoundError,
    RateLimitedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)

__version__ = "0.2.0"

# These are imported on first use, so that `erstwhile --help` starts at once.
_HOMES = {
    "async_memory": ["AsyncMemory"],
    "following": ["Follower"],
    "memory": ["Memory"],
    "model.episodes": ["Claim", "Episode", "EpisodeDetail", "EpisodePage", "Forgotten", "NewEpisode"],
    "model.chat": ["ChatModel", "ChatReply"],
    "model.graph": ["EntityView", "Related"],
    "model.knowledge": ["Competence", "Fact", "Plan", "Source"],
    "model.learning": ["Consolidated", "KnowledgePage", "Pitfall", "Suggestion"],
    "model.lessons": ["Cleared", "Learned", "Lesson", "Retrieved"],
    "model.contexts": ["Assembled"],
    "model.runs": ["Run", "RunDetail", "RunPage"],
    "model.tasks": ["Task"],
    "model.hits": ["Hit", "Hits"],
    "model.status": ["Backlog", "Checked", "Problem", "Status"],
    "model.streams": ["Event", "EventPage", "Stream"],
    "model.transfer": ["ImportReport"],
    "providers.embedding": ["Embedder"],
}

if TYPE_CHECKING:
    from erstwhile.async_memory import AsyncMemory
    from erstwhile.following import Follower
    from erstwhile.memory import Memory
    from erstwhile.model.chat import ChatModel, ChatReply
    from erstwhile.model.contexts import Assembled
    from erstwhile.model.episodes import Claim, Episode, EpisodeDetail, EpisodePage, Forgotten, NewEpisode
    from erstwhile.model.graph import EntityView, Related
    from erstwhile.model.hits import Hit, Hits
    from erstwhile.model.knowledge import Competence, Fact, Plan, Source
    from erstwhile.model.learning import Consolidated, KnowledgePage, Pitfall, Suggestion
    from erstwhile.model.lessons import Cleared, Learned, Lesson, Retrieved
    from erstwhile.model.runs import Run, RunDetail, RunPage
    from erstwhile.model.status import Backlog, Checked, Problem, Status
    from erstwhile.model.streams import Event, EventPage, Stream
    from erstwhile.model.tasks import Task
    from erstwhile.model.transfer import ImportReport
    from erstwhile.providers.embedding import Embedder
else:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"erstwhile.{module}"), name)
        raise AttributeError(f"module 'erstwhile' has no attribute {name!r}")


__all__ = [
    "ArchivedError",
    "Assembled",
    "AsyncMemory",
    "Backlog",
    "ChatModel",
    "ChatReply",
    "Checked",
    "Claim",
    "Cleared",
    "Competence",
    "ConflictError",
    "Consolidated",
    "DeniedError",
    "Embedder",
    "EntityView",
    "Episode",
    "EpisodeDetail",
    "EpisodePage",
    "ErstwhileError",
    "Event",
    "EventPage",
    "Fact",
    "Follower",
    "Forgotten",
    "Hit",
    "Hits",
    "ImportReport",
    "InvalidError",
    "KnowledgePage",
    "Learned",
    "Lesson",
    "Memory",
    "NewEpisode",
    "NotFoundError",
    "Pitfall",
    "Plan",
    "Problem",
    "RateLimitedError",
    "Related",
    "Retrieved",
    "Run",
    "RunDetail",
    "RunPage",
    "Source",
    "Status",
    "Stream",
    "Suggestion",
    "Task",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
]
