# Sourced by .ci/run: installs Debian's headless Chromium if there is no Chromium, and makes the browser tests required.

if [ -z "$(type -P chromium-headless-shell chromium chromium-browser)" ]; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-install-recommends \
    chromium-headless-shell fonts-dejavu-core
fi
export ERSTWHILE_TEST_REQUIRE_BROWSER=1
