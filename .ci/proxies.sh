# Sourced by .ci/run: installs Debian's PgBouncer and HAProxy if they are missing. Their tests start them on loopback.

find_proxy() { PATH=$PATH:/usr/sbin type -P "$1"; }

if ! { find_proxy pgbouncer && find_proxy haproxy; } >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-install-recommends pgbouncer haproxy
fi
ERSTWHILE_TEST_PGBOUNCER=$(find_proxy pgbouncer)
ERSTWHILE_TEST_HAPROXY=$(find_proxy haproxy)
export ERSTWHILE_TEST_PGBOUNCER ERSTWHILE_TEST_HAPROXY
