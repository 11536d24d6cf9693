// The frame around every page, and what all forms share.
const PATIENCE_MS = 10000;

document.addEventListener("change", ({ target }) => {
  if (target.matches(".c-filters :is(select, [type=checkbox])")) target.form.requestSubmit();
});

// The server ignores a second click, but the browser would drop the first one's answer for it.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), PATIENCE_MS);
});

// The theme is kept where Unfold keeps its own, so that the admin's pages agree with these.
const darkSystem = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const theme = JSON.parse(localStorage.getItem("adminTheme")) ?? "auto";
  const isDark = theme === "dark" || (theme === "auto" && darkSystem.matches);
  document.documentElement.classList.toggle("dark", isDark);
}

applyTheme();
darkSystem.addEventListener("change", applyTheme);

document.addEventListener("click", ({ target }) => {
  const frame = document.documentElement.classList;
  if (target.matches("[data-theme]")) {
    localStorage.setItem("adminTheme", JSON.stringify(target.dataset.theme));
    applyTheme();
  } else if (target.matches("[data-sidebar]")) {
    frame.toggle("c-toggled");
  } else if (matchMedia("(max-width: 64rem)").matches && !target.closest("#sidebar")) {
    frame.remove("c-toggled");
  }
});
