"""Renews the masker's rules for provider tokens from the newest release of CredSweeper.

    python scripts/update_token_rules.py [VERSION]

CredSweeper itself is no dependency, because it brings pandas, lxml and a model. Run benchmarks/masking.py afterwards.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import yaml

_TARGET = Path(__file__).parent.parent / "src/erstwhile/text/masking"
_NOT_SECRETS = {"UUID", "Product Activation Key", "Firebase Domain", "AWS S3 Bucket", "Tencent WeChat API App ID"}
# Without CredSweeper's decoders and checksums, these would match certificates, hashes and other encoded data.
_NEED_A_DECODER = {
    "BASE64 Private Key",
    "Composio Credentials",
    "Dropbox API secret (long term)",
    "Grafana Provisioned API Key",
    "JSON Web Key",
    "Jira / Confluence PAT token",
    "NKEY Seed",
    "Salesforce Credentials",
    "Twilio Credentials",
}
# The masker's own rules for these take less time on hostile input.
_REPLACED = {
    "Azure Access Token",
    "BASE64 encoded PEM Private Key",
    "Basic Authorization",
    "Bearer Authorization",
    "JSON Web Token",
}
# The masker applies one boundary on the left, and masks to the end of the token on the right.
_LEFT_BOUNDARY = re.compile(r"^\(\?:\^\|.*?m\)(?=\(\?P<value>)")
_RIGHT_BOUNDARY = re.compile(r"\(\?!\[[^\]]+\]\)$")


def is_usable(rule: dict[str, Any]) -> bool:
    stands_alone = rule["type"] == "pattern" and len(rule["values"]) == 1 and not rule.get("use_ml")
    is_excluded = rule["name"] in _NOT_SECRETS | _NEED_A_DECODER | _REPLACED
    return stands_alone and bool(rule.get("required_substrings")) and not is_excluded


def converted(rule: dict[str, Any]) -> dict[str, Any]:
    pattern = _RIGHT_BOUNDARY.sub("", _LEFT_BOUNDARY.sub("", rule["values"][0]))
    if "value" not in re.compile(pattern).groupindex:
        raise SystemExit(f"the rule {rule['name']} has no group named value; exclude it in this script")
    return {"kind": rule["name"], "keywords": rule["required_substrings"], "pattern": pattern}


def main() -> None:
    wanted = "==".join(["credsweeper", *sys.argv[1:2]])
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder, wanted]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        (wheel,) = Path(folder).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            rules = yaml.safe_load(archive.read("credsweeper/rules/config.yaml"))
            licence = archive.read(next(name for name in archive.namelist() if name.endswith("/LICENSE")))
    version = wheel.name.split("-")[1]
    source = f"CredSweeper {version}, https://github.com/Samsung/CredSweeper, under token_rules.LICENSE"
    lines = [json.dumps(converted(rule)) for rule in rules if is_usable(rule)]
    listed = ",\n".join(lines)
    (_TARGET / "token_rules.json").write_text(f'{{"source": "{source}", "rules": [\n{listed}\n]}}\n', "utf-8")
    (_TARGET / "token_rules.LICENSE").write_bytes(licence)
    print(f"{len(lines)} of {len(rules)} rules from CredSweeper {version}")


if __name__ == "__main__":
    main()
