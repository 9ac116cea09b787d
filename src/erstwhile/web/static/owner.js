// Keeps the owner's browser signed in when `erstwhile ui` starts again. Unlike a cookie, local storage is for one port.
const RETRY_MS = 3000;

const entered = document.querySelector("[data-token]");
if (entered) {
  localStorage.token = entered.dataset.token;
  location.replace(entered.href);
}

const resume = document.querySelector("[data-resume]");
// A browser that refuses the cookie would otherwise try forever.
if (resume && localStorage.token && !(Date.now() - sessionStorage.resumedAt < RETRY_MS)) {
  sessionStorage.resumedAt = Date.now();
  resume.elements.key.value = localStorage.token;
  resume.submit();
}

const signOut = document.querySelector("[data-sign-out]");
if (signOut) sessionStorage.removeItem("resumedAt");
signOut?.addEventListener("submit", () => localStorage.removeItem("token"));
