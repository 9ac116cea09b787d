// "/" goes to the search field, and Escape closes a menu.
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    const menu = document.querySelector(".menu[open]");
    menu?.removeAttribute("open");
    menu?.querySelector("summary").focus();
  }
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, select, textarea")) return;
  event.preventDefault();
  const field = document.querySelector("[data-search]");
  if (field) field.select(), field.focus();
  else location.assign("/ui/search#ask");
});

if (location.hash === "#ask") document.querySelector("[data-search]")?.focus();

for (const menu of document.querySelectorAll(".menu")) {
  menu.addEventListener("toggle", () => menu.open && menu.querySelector("label :is(input, textarea), button").focus());
}

// The second half of a double click must not press a button of the page that the first half has loaded.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("form[method=post] button") && event.preventDefault());
