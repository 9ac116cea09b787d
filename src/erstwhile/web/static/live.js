// Keeps a part of the page current. It polls, so any server behind a load balancer can answer.
const POLL_INTERVAL_MS = 1500;

const part = document.querySelector("[data-live]");
const badge = document.querySelector("[data-pulse]");
const pauseButton = document.querySelector("[data-pause]");
let isPaused = false;

async function refresh() {
  const reply = await fetch(location.href, { headers: { "X-Live": part.dataset.live } });
  if (reply.status === 204) return;
  if (reply.status >= 429) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-live]");
  if (isPaused) return;
  // The session or the run has ended, or the stream was archived.
  if (!fresh) return location.reload();
  // Once the reader has scrolled into the list, its rows stay where they are. Not every browser sees to that.
  const rows = [...part.querySelectorAll("li[id]")];
  const anchor = rows[0]?.getBoundingClientRect().top < 0 && rows.find((row) => row.getBoundingClientRect().top >= 0);
  const top = anchor && anchor.getBoundingClientRect().top;
  update(part, fresh, anchor);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

// Changes a node in place. Nodes that stay are never moved, so they keep the focus and the selection.
function update(node, fresh, anchor) {
  if (!(node instanceof Element)) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.hasAttribute("data-keep")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    else if (node.getAttribute(name) !== fresh.getAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
  }
  let rest = [...node.childNodes];
  for (const child of [...fresh.childNodes]) {
    const index = (keyOf(child) ? rest : rest.slice(0, 1)).findIndex((old) => isSame(old, child));
    if (index < 0) {
      node.insertBefore(child, rest[0] ?? null);
      continue;
    }
    rest.slice(0, index).forEach((old) => discard(old, anchor));
    update(rest[index], child, anchor);
    rest = rest.slice(index + 1);
  }
  rest.forEach((old) => discard(old, anchor));
}

function keyOf(node) {
  return node instanceof Element && (node.id || node.getAttribute("rel") || node.getAttribute("href"));
}

function isSame(old, fresh) {
  return old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);
}

// A row that newer ones have pushed off the page stays for as long as the reader is using it.
function discard(node, anchor) {
  if (node.nodeName === "LI") {
    const { top, bottom } = node.getBoundingClientRect();
    const isInView = anchor && bottom > 0 && top < 2 * innerHeight;
    const isSelected = !getSelection().isCollapsed && getSelection().containsNode(node, true);
    if (isInView || isSelected || node.contains(document.activeElement)) return;
  }
  node.remove();
}

function showState(state) {
  if (badge && badge.dataset.state !== state) badge.textContent = badge.dataset.state = state;
}

async function follow() {
  if (!document.hidden && !isPaused) {
    const state = await refresh().then(() => "live", () => "offline");
    showState(isPaused ? "paused" : state);
  }
  setTimeout(follow, POLL_INTERVAL_MS);
}

if (pauseButton) {
  badge.hidden = pauseButton.hidden = false;
  pauseButton.addEventListener("click", () => {
    isPaused = !isPaused;
    pauseButton.textContent = isPaused ? "Resume" : "Pause";
    showState(isPaused ? "paused" : "live");
  });
}
if (part) setTimeout(follow, POLL_INTERVAL_MS);
