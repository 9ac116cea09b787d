"""What the manual's shell examples start with, and what each must print."""

import json

_TURN = {"type": "user", "uuid": "u1", "sessionId": "s1", "message": {"content": "Why not cron?"}}

# Relative to the home folder. Each page's examples run in order in `shop`, a git repository, with the default store.
FILES = {
    ".claude/projects/shop/s1.jsonl": json.dumps(_TURN),
    "shop/CONTRIBUTING.md": "Run the tests with `make check`.",
    "shop/docs/kiln.md": "The kiln is electric.",
    "shop/Jira.csv": "Issue key,Summary\nOPS-1,Renew the certificate\n",
}

# Commands that run before a page's examples, for a page that assumes earlier steps.
SETUP = {
    "clients.md": ['erstwhile remember "The kiln is electric." --workspace default'],
    "deployment.md": ['erstwhile remember "The kiln is electric." --store memory.db --workspace shop'],
    "hooks.md": ['erstwhile remember "Chose the job queue over cron: runs overlapped."'],
    "importing.md": ['erstwhile remember "The kiln is electric."'],
}

# For each page: how a line begins (the longest match counts), and a regular expression to find in its standard output.
# The output of an assignment is the value, of a redirection the file, and of a server its log.
OUTPUT = {
    "team-memory.md": {"erstwhile import": r"Added 3 ", "erstwhile consolidate": r"\S"},
    "README.md": {
        "erstwhile init": r"1 commit added.*\n.*2 files added(?s:.*)Added to .*\.claude\.json",
        "erstwhile recall": r"^1\. .*CONTRIBUTING\.md.*\n +Run the tests with `make check`",
        "erstwhile remember": r"^ep_\w+$",
        "echo": r"additionalContext.*Run the tests with `make check`",
    },
    "agents.md": {
        "erstwhile new": r"^Made .*helper",
        "erstwhile run ": r"^\{.*\}$",
        "erstwhile runs list": r"^run_\w+ .*completed",
        "latest=": r"^run_\w+$",
        "erstwhile runs show": r"^run_\w+ .*completed",
        "erstwhile runs replay": r"^The replay matches",
    },
    "clients.md": {
        "erstwhile init": r"Added to .*\.claude\.json",
        "erstwhile status": r"^workspace +shop-\w{8} \(the project at .*\n.*\nepisodes +3 ",
        "erstwhile connect": r"Added to .*mcp\.json",
        "erstwhile export": r"Added 1 episode \(1 message\)",
    },
    "configuration.md": {
        "echo": r"^consolidation_interval",
        "erstwhile trust": r"consolidation_interval: 1h\nTrusted .*erstwhile\.yaml",
        "erstwhile trust --ignore": r"^Ignoring .*erstwhile\.yaml",
    },
    "deployment.md": {
        "export ERSTWHILE_STORE": r"^postgresql://",
        "erstwhile keys create": r"^ewk_\S+$",
        "erstwhile serve": r'"listening"',
        "erstwhile worker": r"^Working on postgresql://",
        "erstwhile export": r"Added 1 episode \(1 message\)",
    },
    "faults.md": {
        "erstwhile remember": r"^ep_\w+$",
        "erstwhile check": r"^No problems in 1 record\.",
    },
    "hooks.md": {
        "echo": r"additionalContext.*Chose the job queue over cron",
    },
    "importing.md": {
        "erstwhile import slack-export.zip": r"Would add 3 episodes \(2 message, 1 task\)",
        "erstwhile export": r"The kiln is electric\.",
        "erstwhile import backup.jsonl": r"Added 1 episode \(1 message\)",
    },
    "secrets.md": {
        "erstwhile remember": r"^ep_\w+$",
        "erstwhile scan --confirm": r"^ep_\w+  episodes\.content  password\n.*\nMasked 1\.",
        "erstwhile scan": r"^Found no credentials",
    },
    "server.md": {
        "export ERSTWHILE_API_KEY": r"^ewk_\S+$",
        "erstwhile serve": r'"listening"',
        "curl http": r'"ids": ?\["ep_',
        "erstwhile recall": r"The warehouse closes at six\.",
        "curl -N": r"^retry:",
    },
    "tools.md": {
        "erstwhile call memory_remember": r'"ids": \["ep_',
        "erstwhile call memory_recall": r"The kiln is electric\.",
        # Standard output carries the protocol alone, and no client has spoken.
        "erstwhile mcp": r"\A\Z",
    },
    "web.md": {
        "erstwhile ui": r"^http://127\.0\.0\.1:\d+/ui/enter/",
        "erstwhile serve": r'"listening"',
    },
}
