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
_MODULES = {
    "async_memory": ["AsyncMemory"],
    "backends.followers": ["Follower"],
    "memory": ["Memory"],
    "providers.embedding": ["Embedder"],
    "providers.llm": ["chat_model"],
    "types.administration": ["Backlog", "Checked", "Problem", "Status"],
    "types.consolidation": ["Consolidated", "KnowledgePage", "Pitfall", "Suggestion"],
    "types.entities": ["EntitySummary", "EntityView"],
    "types.episodes": [
        "Claim",
        "Episode",
        "EpisodeDetail",
        "EpisodePage",
        "Event",
        "EventPage",
        "Forgotten",
        "NewEpisode",
        "Stream",
    ],
    "types.knowledge": ["Competence", "Fact", "Plan", "Source"],
    "types.lessons": ["Cleared", "Learned", "Lesson", "Retrieved"],
    "types.profile": ["Brief", "BriefItem", "Profile", "Statement"],
    "types.runs": [
        "Approval",
        "Assembled",
        "ChatModel",
        "ChatReply",
        "DecidedRun",
        "OutcomeSet",
        "Run",
        "RunDetail",
        "RunPage",
    ],
    "types.search": ["Hit", "Hits", "Interpretation", "Related", "Task"],
    "types.transfer": ["ImportReport"],
}

if TYPE_CHECKING:
    from erstwhile.async_memory import AsyncMemory
    from erstwhile.backends.followers import Follower
    from erstwhile.memory import Memory
    from erstwhile.providers.embedding import Embedder
    from erstwhile.providers.llm import chat_model
    from erstwhile.types.administration import Backlog, Checked, Problem, Status
    from erstwhile.types.consolidation import Consolidated, KnowledgePage, Pitfall, Suggestion
    from erstwhile.types.entities import EntitySummary, EntityView
    from erstwhile.types.episodes import (
        Claim,
        Episode,
        EpisodeDetail,
        EpisodePage,
        Event,
        EventPage,
        Forgotten,
        NewEpisode,
        Stream,
    )
    from erstwhile.types.knowledge import Competence, Fact, Plan, Source
    from erstwhile.types.lessons import Cleared, Learned, Lesson, Retrieved
    from erstwhile.types.profile import Brief, BriefItem, Profile, Statement
    from erstwhile.types.runs import (
        Approval,
        Assembled,
        ChatModel,
        ChatReply,
        DecidedRun,
        OutcomeSet,
        Run,
        RunDetail,
        RunPage,
    )
    from erstwhile.types.search import Hit, Hits, Interpretation, Related, Task
    from erstwhile.types.transfer import ImportReport
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"erstwhile.{module}"), name)
        raise AttributeError(f"module 'erstwhile' has no attribute {name!r}")


__all__ = [
    "Approval",
    "ArchivedError",
    "Assembled",
    "AsyncMemory",
    "Backlog",
    "Brief",
    "BriefItem",
    "ChatModel",
    "ChatReply",
    "Checked",
    "Claim",
    "Cleared",
    "Competence",
    "ConflictError",
    "Consolidated",
    "DecidedRun",
    "DeniedError",
    "Embedder",
    "EntitySummary",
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
    "Interpretation",
    "InvalidError",
    "KnowledgePage",
    "Learned",
    "Lesson",
    "Memory",
    "NewEpisode",
    "NotFoundError",
    "OutcomeSet",
    "Pitfall",
    "Plan",
    "Problem",
    "Profile",
    "RateLimitedError",
    "Related",
    "Retrieved",
    "Run",
    "RunDetail",
    "RunPage",
    "Source",
    "Statement",
    "Status",
    "Stream",
    "Suggestion",
    "Task",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "chat_model",
]
