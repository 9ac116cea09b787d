# Sourced by .ci/run: installs Debian's Chromium if there is none, and makes the browser tests required.

if ! command -v chromium >/dev/null && ! command -v chromium-browser >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-install-recommends chromium fonts-dejavu-core
fi
export ERSTWHILE_TEST_REQUIRE_BROWSER=1
