// Copies a payload from the server, so that it is whole and exact however little the page shows.
const SAID_MS = 2000;

async function writeToClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Over plain HTTP a browser offers only its older way.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("The browser refused to copy");
}

async function copy(address) {
  const response = await fetch(address, { headers: { "HX-Request": "true" }, redirect: "manual" });
  showTrouble(response.type === "opaqueredirect" ? 401 : response.status);
  if (!response.ok) throw new Error(`The server answered ${response.status}`);
  await writeToClipboard(await response.text());
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const label = (target.dataset.label ??= target.textContent);
  target.textContent = await copy(target.dataset.copy).then(() => "Copied", () => "Not copied");
  setTimeout(() => (target.textContent = label), SAID_MS);
});
