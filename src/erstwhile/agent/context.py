"""The ctx that a handler is given."""

from copy import deepcopy

from erstwhile.agent import members
from erstwhile.agent.memories import Memories
from erstwhile.agent.values import Reply
from erstwhile.model.fields import JsonObject


class Context:
    """Everything but `state`, `log` and the plain attributes is awaited."""

    def __init__(self, channel: members.Channel, opening: JsonObject) -> None:
        self.input: JsonObject = Reply(deepcopy(opening["input"]))
        self.run_id: str = opening["run_id"]
        self.parent_run_id: str | None = opening["parent_run_id"]
        self.workspace = Reply(deepcopy(opening["workspace"]))
        self.model: str | None = opening["model"]
        self.llm = members.Llm(channel)
        self.tools = members.Tools(channel)
        self.context = members.Contexts(channel)
        self.memory = Memories(channel)
        self.state = members.State()
        self.files = members.Files(channel)
        self.git = members.Git(channel)
        self.shadow_git = members.ShadowGit(channel)
        self.children = members.Children(channel)
        self.events = members.Events(channel)
        self.log = members.Log(channel)
        self.checkpoint = members.Checkpoints(channel, self.state)
