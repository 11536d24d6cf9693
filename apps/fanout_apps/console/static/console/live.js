// Keeps a page with live work up to date, in place, and keeps each tick with its row's id.
const REFRESH_MS = 3000;
const TYPED_IN = "input:not([type=hidden], [type=checkbox]), textarea";

// Ticks are stored in the history entry, because a browser would restore them by position.
const tickBoxes = () => [...document.querySelectorAll("[data-tick]")];

function showTicks() {
  const boxes = tickBoxes();
  for (const box of boxes) box.checked = history.state?.ticked?.includes(box.value) ?? false;
  for (const all of document.querySelectorAll("[data-select-all]")) {
    const own = boxes.filter((box) => box.form === all.form);
    all.checked = own.length > 0 && own.every((box) => box.checked);
    all.indeterminate = !all.checked && own.some((box) => box.checked);
  }
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-tick], [data-select-all]")) return;
  const isTicked = (box) =>
    target.matches("[data-select-all]") && box.form === target.form ? target.checked : box.checked;
  history.replaceState({ ticked: tickBoxes().filter(isTicked).map((box) => box.value) }, "");
  showTicks();
});

addEventListener("pageshow", showTicks);
addEventListener("popstate", showTicks);

function isLeftAlone(node) {
  if (node.nodeType === Node.ELEMENT_NODE) return node.matches(`[data-keep], ${TYPED_IN}`);
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  return !isCollapsed && (node === anchorNode || node === focusNode);
}

const KEEPING = {
  beforeNodeMorphed: (node, fresh) => !(isLeftAlone(node) && node.id === fresh.id),
  beforeAttributeUpdated: (name) => !["open", "checked", "selected"].includes(name),
};

// A morph keeps the elements, but one that it moves loses its scroll, its focus and the selection.
function update(region, fresh) {
  const scrolled = [...region.querySelectorAll("*")]
    .filter((box) => box.scrollLeft || box.scrollTop)
    .map((box) => [box, box.scrollLeft, box.scrollTop]);
  const focused = document.activeElement;
  const { isCollapsed, anchorNode, anchorOffset, focusNode, focusOffset } = getSelection();
  Idiomorph.morph(region, fresh, { callbacks: KEEPING });
  htmx.process(region);
  showTicks();
  for (const [box, left, top] of scrolled) box.scrollTo(left, top);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (!isCollapsed && region.contains(anchorNode) && region.contains(focusNode)) {
    const end = (node, offset) => [node, Math.min(offset, node.length ?? node.childNodes.length)];
    getSelection().setBaseAndExtent(...end(anchorNode, anchorOffset), ...end(focusNode, focusOffset));
  }
}

function showTrouble(status) {
  const troubles = { 200: null, 401: "logged-out", 404: "gone" };
  const shown = status in troubles ? troubles[status] : "stale";
  for (const banner of document.querySelectorAll("[data-trouble]")) {
    banner.hidden = banner.id !== shown;
  }
}

async function refresh(region) {
  const response = await fetch(location.href, {
    headers: { "HX-Request": "true" },
    redirect: "manual", // a project's own middleware may lead to its login
    signal: AbortSignal.timeout(20000),
  });
  if (response.type === "opaqueredirect") return 401;
  if (!response.ok) return response.status;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!region.matches(":active")) { // or a click that has begun could end on another row
    update(region, page.getElementById("region"));
  }
  return response.status;
}

async function keepFresh() {
  const region = document.querySelector("#region[data-live]");
  if (!region) return;
  if (!document.hidden) showTrouble(await refresh(region).catch(() => 0));
  setTimeout(keepFresh, REFRESH_MS);
}

setTimeout(keepFresh, REFRESH_MS);

// Parts that htmx loads. Nothing but the part that was asked for is ever put in the page.
document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden && event.target.matches("[hx-trigger*=every]")) event.preventDefault();
});

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const asked = new URL(detail.pathInfo.finalRequestPath, location.href);
  const wasRedirected = new URL(detail.xhr.responseURL).pathname !== asked.pathname;
  detail.shouldSwap &&= !wasRedirected;
  showTrouble(wasRedirected ? 401 : detail.xhr.status);
});

document.addEventListener("htmx:sendError", () => showTrouble(0));
