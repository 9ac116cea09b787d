# Sourced by .ci/run: installs Debian's PgBouncer if there is none. The test that needs it starts it on loopback.

find_pgbouncer() { PATH=$PATH:/usr/sbin type -P pgbouncer; }

if ! find_pgbouncer >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-install-recommends pgbouncer
fi
ERSTWHILE_TEST_PGBOUNCER=$(find_pgbouncer)
export ERSTWHILE_TEST_PGBOUNCER
