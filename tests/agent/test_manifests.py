"""A limit or a guardrail that can't be applied is an error."""

import pytest

from erstwhile import InvalidError, agent
from tests.filesystem.trees import plant


@pytest.mark.parametrize("file", ["agent.yaml", "codeboltagent.yaml"])
@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("limits: {max_cost: 1}", "max_cost_usd"),
        ("limits: {max_cost_usd: .nan}", "finite"),
        ("limits: {max_cost_usd: '${CAP}'}", "max_cost_usd"),
        ("limits: {max_tokens: 1}\nlimits: {max_depth: 1}", "given twice"),
        ("limits: !include limits.yaml", "!include"),
        ("LIMITS: {max_tokens: 1}", "limits"),
        ("max_cost_usd: 1", "max_cost_usd"),
        ("guardrails: {hiden_paths: [a]}", "hidden_paths"),
        ("guardrails: {hidden_paths: ['${PRIVATE}/']}", "not expanded"),
        ("guardrails: {protected_paths: [~/notes]}", "never match"),
        ("tools: {deny: ['${TOOL}']}", "not expanded"),
        ("mcp_servers: {disk: {command: serve, args: ['${UNSET_ROOT}/data']}}", "UNSET_ROOT"),
        ("mcp_servers: {disk: {command: serve, env: {READ_ONLY: '${UNSET_FLAG}'}}}", "UNSET_FLAG"),
    ],
)
def test_a_manifest_that_would_restrict_nothing_is_rejected(write_agent, file, manifest, message):
    folder = write_agent("strict", "pass", manifest)
    (folder / "agent.yaml").rename(folder / file)
    with pytest.raises(InvalidError, match=message):
        agent.Agent.load(folder)


async def writer(ctx, input):
    return (await ctx.files.write("docs/a.md", "x")).status


def test_a_misspelt_tool_in_the_deny_list_fails_the_run(run, folder):
    assert 'did you mean "files_write"' in run(writer, tools={"deny": ["file_write"]}).error
    assert list(folder.iterdir()) == []


def test_a_pattern_may_begin_with_a_dot_and_a_slash(output):
    assert output(writer, guardrails={"protected_paths": ["./docs"]}) == "denied"


def test_a_parents_exception_doesnt_lift_its_childs_pattern(output, write_agent):
    body = "return (await ctx.files.write('a.md', 'x')).status"
    child = write_agent("child", body, "guardrails: {protected_paths: [a.md]}")

    async def parent(ctx, input):
        return await ctx.children.wait(await ctx.children.start(child))

    assert output(parent, guardrails={"protected_paths": ["*", "!*.md"]}) == "denied"


@pytest.mark.parametrize("path", ["missing.md", "binary.md", "hidden.md", "../outside.md", "long.md"])
def test_a_file_that_a_rule_always_includes_is_never_left_out(run, folder, path):
    plant(folder, {"binary.md": bytes(range(256)), "hidden.md": "x", "long.md": "word " * 5000})

    async def handler(ctx, input):
        return await ctx.context.assemble("Send the invoice", budget=4000)

    record = run(handler, rules=[{"then": {"always_include": [path]}}], guardrails={"hidden_paths": ["hidden.md"]})
    assert (record.status, "always_include" in record.error, path in record.error) == ("failed", True, True)
