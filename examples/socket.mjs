// A run over the WebSocket: node examples/socket.mjs ws://127.0.0.1:8377/v1/agent
// The key is in ERSTWHILE_API_KEY. Before Node 22, add --experimental-websocket.
const socket = new WebSocket(process.argv[2]);
const pending = new Map();

function call(method, params) {
  const id = pending.size + 1;
  socket.send(JSON.stringify({ id, method, params }));
  return new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
}

socket.onmessage = ({ data }) => {
  const { id, result, error } = JSON.parse(data);
  if (error) pending.get(id)?.reject(new Error(error.message));
  else pending.get(id)?.resolve(result);
};
await new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onerror: reject }));

const agent = { name: "from-node", outputs: { found: "string" } };
const { input } = await call("run.start", { key: process.env.ERSTWHILE_API_KEY, agent, input: { task: "kiln" } });
await call("tools.call", { tool: "memory_remember", args: { content: "The kiln is in shed 4." } });
const { hits } = await call("memory.call", { tool: "memory_recall", args: { query: input.task } });
const run = await call("run.finish", { output: { found: hits[0].content } });
console.log(JSON.stringify(run));
