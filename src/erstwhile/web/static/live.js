// Keeps a part of the page current. It polls, so any server behind a load balancer can answer.
const POLL_INTERVAL_MS = 1500;

async function refresh(part) {
  const reply = await fetch(location.href, { headers: { "X-Live": part.dataset.live } });
  if (reply.status === 204) return;
  if (reply.status >= 429) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-live]");
  // The session has ended, or the stream was archived.
  if (!fresh) return location.reload();
  const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  part.replaceWith(fresh);
  if (focused) fresh.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

function showState(state) {
  const badge = document.querySelector("[data-pulse]");
  if (badge.dataset.state !== state) badge.textContent = badge.dataset.state = state;
}

async function follow() {
  const part = document.querySelector("[data-live]");
  if (!part) return;
  if (!document.hidden && getSelection().isCollapsed) {
    await refresh(part).then(() => showState("live"), () => showState("offline"));
  }
  setTimeout(follow, POLL_INTERVAL_MS);
}

setTimeout(follow, POLL_INTERVAL_MS);
