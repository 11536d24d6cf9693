// Keeps a page with live work up to date, without pulling it from under someone who is using it.
const REFRESH_MS = 3000;

function inUse(region) {
  const selection = getSelection();
  return (
    region.querySelector(":checked, :active, :focus-visible, [data-expanded]") ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

async function refresh(region) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
  if (response.redirected) return location.reload(); // the login has expired
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("region");
  if (!fresh) throw new Error(`The server answered ${response.status}`);
  if (inUse(region)) return;
  for (const details of region.querySelectorAll("details[id]")) {
    page.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  for (const kept of region.querySelectorAll("[data-keep]")) {
    page.getElementById(kept.id)?.replaceWith(kept); // it refreshes itself
  }
  const scrolled = [...region.querySelectorAll(".c-scroll")].map((box) => box.scrollLeft);
  const readBack = region.querySelector(".c-log")?.scrollTop;
  region.replaceWith(fresh);
  if (readBack) fresh.querySelector(".c-log")?.scrollTo(0, readBack);
  fresh.querySelectorAll(".c-scroll").forEach((box, n) => (box.scrollLeft = scrolled[n] ?? 0));
  htmx.process(fresh);
}

async function keepFresh() {
  const region = document.querySelector("#region[data-live]");
  if (!region) return;
  if (!document.hidden && !inUse(region)) {
    const failed = await refresh(region).then(() => false, () => true);
    document.getElementById("stale").hidden = !failed;
  }
  setTimeout(keepFresh, REFRESH_MS);
}

setTimeout(keepFresh, REFRESH_MS);

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-select-all]")) {
    for (const box of target.form.querySelectorAll("[type=checkbox][name]")) {
      box.checked = target.checked;
    }
  } else if (target.matches(".c-filters :is(select, [type=checkbox])")) {
    target.form.requestSubmit();
  }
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
