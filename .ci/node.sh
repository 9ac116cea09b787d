# Sourced by .ci/run: puts a Node with a WebSocket on the path, for the test of examples/socket.mjs.

if ! node --experimental-websocket -e WebSocket >/dev/null 2>&1; then
  node_home=${TMPDIR:-/tmp}/erstwhile-node-$(id -u)
  [ -x "$node_home/bin/node" ] ||
    micromamba create --yes --quiet --prefix "$node_home" --override-channels --channel conda-forge 'nodejs>=20.10'
  PATH=$node_home/bin:$PATH
fi
