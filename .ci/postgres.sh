# Sourced by .ci/run: installs PostgreSQL with pgvector, and has functions that run it on loopback.

# Outside the clone, because under root the server runs as nobody, who must be able to read it.
postgres_home=${TMPDIR:-/tmp}/erstwhile-postgres-18-$(id -u)
if [ ! -f "$postgres_home/installed" ]; then
  rm -rf "$postgres_home"
  micromamba create --yes --quiet --prefix "$postgres_home" --override-channels --channel conda-forge \
    'postgresql=18' 'pgvector>=0.8'
  touch "$postgres_home/installed"
fi

postgres_user=(env)
[ "$(id -u)" != 0 ] || postgres_user=(runuser -u nobody --)

postgres_run() {
  (cd "$postgres_data" && "${postgres_user[@]}" "$postgres_home/bin/$1" -D "$postgres_data/data" "${@:2}" >/dev/null)
}

start_postgres() {
  local port
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  postgres_data=$(mktemp -d)
  [ "$(id -u)" != 0 ] || chown nobody "$postgres_data"
  postgres_run initdb --no-sync -U postgres -A trust -E UTF8 --locale=C
  # Nothing here has to survive a crash. A test that crashes a server starts its own.
  postgres_run pg_ctl start -w -l "$postgres_data/log" -o "-p $port -c listen_addresses=127.0.0.1 \
    -c unix_socket_directories='' -c max_connections=200 -c fsync=off -c full_page_writes=off"

  export ERSTWHILE_TEST_POSTGRES=postgresql://postgres@127.0.0.1:$port/postgres
  export ERSTWHILE_TEST_POSTGRES_BIN=$postgres_home/bin
  export ERSTWHILE_TEST_REQUIRE_POSTGRES=1
}

stop_postgres() {
  postgres_run pg_ctl stop -m immediate || true
  rm -rf "$postgres_data"
}
