"""Salience: how a record fades with time, and how long each kind of record is kept."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from erstwhile.types.episodes import Episode, EpisodeType, KnowledgeKind, Origin

PRUNE_THRESHOLD = 0.001
COMPRESSED_AFTER = timedelta(hours=24)
COMPRESSED_LEVEL = 0.5
RUN_RETENTION = timedelta(days=90)

RetentionKey = Literal[EpisodeType, "stated", "imported", "captured", "trace", "run", KnowledgeKind]
Retention = Mapping[RetentionKey, Literal["keep"] | timedelta]

_BEGINNING = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Profile:
    half_life: timedelta
    # A record with no floor is eventually pruned.
    floor: float = 0.0


_PRUNED = Profile(timedelta(days=7))
_CAPTURED_MESSAGE = Profile(timedelta(days=7), 0.1)
_KEPT = Profile(timedelta(days=90), 0.1)
_KNOWLEDGE = Profile(timedelta(days=365), 0.25)


@dataclass(frozen=True)
class Strength:
    """The inputs of a record's salience."""

    position: int
    # A knowledge kind, or an episode's origin and type, such as "stated/decision" or "captured/trace".
    category: str
    since: datetime
    level: float = 1.0
    compressed: bool = False
    consolidated: bool = False
    pinned: bool = False
    # When its stream was archived, which stops its clock.
    frozen_at: datetime | None = None


EPISODE_CATEGORIES = [f"{origin}/{type}" for origin in get_args(Origin) for type in (*get_args(EpisodeType), "trace")]
CATEGORIES = [*EPISODE_CATEGORIES, *get_args(KnowledgeKind)]


def category_of(episode: Episode) -> str:
    return f"{episode.origin}/{'trace' if episode.record_kind == 'trace' else episode.type}"


def profile_of(category: str, retention: Retention) -> Profile:
    """The most specific setting counts: for traces, then for the type, then for the origin."""
    origin, _, type = category.rpartition("/")
    kept = _KEPT if origin else _KNOWLEDGE
    settings: dict[str, str | timedelta] = {key: value for key, value in retention.items()}  # noqa: C416
    names = [type, "event", origin] if type == "trace" else [type, origin]
    if (setting := next((settings[name] for name in names if name in settings), None)) is not None:
        return Profile(setting) if isinstance(setting, timedelta) else kept
    if origin != "captured":
        return kept
    # Only what a machine recorded about its own work is deleted by default, never what someone said.
    return _PRUNED if type in ("trace", "event") else _CAPTURED_MESSAGE


def salience(strength: Strength, retention: Retention, now: datetime) -> float:
    if strength.pinned:
        return 1.0
    profile = profile_of(strength.category, retention)
    half_lives = max(((strength.frozen_at or now) - strength.since) / profile.half_life, 0)
    return strength.level * (profile.floor + (1 - profile.floor) * math.exp2(-half_lives))


def lifetime(profile: Profile, level: float) -> timedelta:
    """How long a record with no floor takes to fade from this level to where it is pruned."""
    return profile.half_life * math.log2(level / PRUNE_THRESHOLD)


def pruned_at(strength: Strength, retention: Retention) -> datetime | None:
    """When the record can be pruned unless it is reinforced. None if it is never pruned."""
    profile = profile_of(strength.category, retention)
    if profile.floor or strength.pinned or strength.frozen_at:
        return None
    try:
        uncompressed = lifetime(profile, strength.level)
        compressed = max(lifetime(profile, COMPRESSED_LEVEL), COMPRESSED_AFTER)
        return strength.since + (uncompressed if strength.compressed else min(uncompressed, compressed))
    except OverflowError:
        return None


def earlier(moment: datetime, span: timedelta) -> datetime:
    return moment - min(span, moment - _BEGINNING)
