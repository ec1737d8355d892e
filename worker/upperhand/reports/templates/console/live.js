// Keeps the parts marked data-live current. Every page also works without this script.
const EVERY_MS = 3000;
const LONGEST_MS = 20000;
const parts = () => [...document.querySelectorAll("[data-live]")];
const shown = new Map(parts().map((part) => [part.id, part.innerHTML]));
const contact = document.getElementById("contact");

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
  return isSelected || part.querySelector("details[open]");
}

function replace(part, fresh) {
  const controls = () => [...part.querySelectorAll("a, summary")];
  const focused = controls().find((control) => control === document.activeElement);
  shown.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  if (focused) controls().find((control) => control.isEqualNode(focused))?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(LONGEST_MS) });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts()) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.innerHTML !== shown.get(part.id) && !isInUse(part)) replace(part, fresh);
  }
}

async function tick() {
  const started = performance.now();
  try {
    if (!document.hidden) await refresh();
    contact.textContent = "";
  } catch {
    contact.textContent = "Upperhand is not answering, so this page may be out of date.";
  }
  // A page that is slow to make, as with very many arms, is asked for less often.
  setTimeout(tick, Math.min(Math.max(EVERY_MS, 10 * (performance.now() - started)), LONGEST_MS));
}

addEventListener("keydown", (event) => {
  const form = document.querySelector("details[open]");
  if (event.key !== "Escape" || !form) return;
  form.open = false;
  form.querySelector("summary").focus();
});
if (shown.size) setTimeout(tick, EVERY_MS);
