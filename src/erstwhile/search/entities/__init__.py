"""The entity graph: an episode's entities, an entity's episodes, related episodes, and which names are one entity."""

from erstwhile.search.entities.episodes import detail, episode_preview, related
from erstwhile.search.entities.view import entity

__all__ = ["detail", "entity", "episode_preview", "related"]
