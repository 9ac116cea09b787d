"""Commands that show, merge and split entities."""

from typing import Annotated

import typer

from erstwhile.cli.app import AllScopes, AsJson, Scope, Target, command, show_reply

Name = Annotated[str, typer.Argument(help="A person, technology, file, ticket or other name.")]
Other = Annotated[str, typer.Argument(help="The other name.")]
Kind = Annotated[str | None, typer.Option(help="Which meaning of the name, such as person, place or language.")]
OtherKind = Annotated[str | None, typer.Option(help="Which meaning of the other name.")]


@command("entity")
def entity(
    target: Target,
    name: Name,
    kind: Kind = None,
    limit: Annotated[int | None, typer.Option(help="How many of the latest episodes to show.")] = None,
    scope: Scope = None,
    all_scopes: AllScopes = False,
    as_json: AsJson = False,
) -> None:
    """Show an entity's timeline, neighbours and relationships."""
    show_reply(target, "memory_entity", as_json, name=name, kind=kind, limit=limit, scope=scope, all_scopes=all_scopes)


def _add_command(action: str, description: str) -> None:
    def choose(
        target: Target,
        name: Name,
        other: Other,
        kind: Kind = None,
        other_kind: OtherKind = None,
        scope: Scope = None,
        as_json: AsJson = False,
    ) -> None:
        names = {"name": name, "other": other, "kind": kind, "other_kind": other_kind}
        show_reply(target, f"memory_{action}_entities", as_json, scope=scope, **names)

    choose.__doc__ = description
    command(f"{action}-entities")(choose)


_add_command("merge", "Make two names one entity.")
_add_command("split", "Make two names separate entities, whether they were merged by a user or automatically.")
