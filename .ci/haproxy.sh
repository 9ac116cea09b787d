# Sourced by .ci/run: installs Debian's HAProxy if there is none. The test that needs it starts it on loopback.

find_haproxy() { PATH=$PATH:/usr/sbin type -P haproxy; }

if ! find_haproxy >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-install-recommends haproxy
fi
ERSTWHILE_TEST_HAPROXY=$(find_haproxy)
export ERSTWHILE_TEST_HAPROXY
