// Refreshes the page, and shows a banner when the service is unreachable. Every page works without it.

const REFRESH_INTERVAL_MS = 30_000;
const TIMEOUT_MS = 10_000;

const getById = (id) => document.getElementById(id);
const pasted = readPastedSchedule();
let latestRequestId = 0;
let lastResponseAt = Date.now();

async function refresh() {
  const requestId = ++latestRequestId;
  // After the machine resumes from sleep, the page is stale until the response arrives.
  if (Date.now() - lastResponseAt > 3 * REFRESH_INTERVAL_MS) setOffline(true);
  const page = await fetchPage().catch(() => null);
  if (requestId !== latestRequestId) return;
  const updated = page?.getElementById("live");
  if (updated) {
    patchNode(getById("live"), updated);
    document.title = page.title;
    lastResponseAt = Date.now();
    document.dispatchEvent(new Event("refreshed"));
  }
  setOffline(!updated);
}

async function fetchPage() {
  // location.href may contain credentials, which fetch rejects.
  const url = location.origin + location.pathname + (pasted?.search ?? location.search);
  const request = pasted ? { method: "POST", body: pasted.body } : {};
  // Without this header, an unknown path responds with JSON.
  const headers = { Accept: "text/html" };
  const response = await fetch(url, { ...request, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// The service stores no pasted schedule, so each refresh sends it again.
function readPastedSchedule() {
  const fields = [...document.querySelectorAll("input.pasted")].map(({ name, value }) => [name, value]);
  return fields.length ? { search: getById("query").dataset.search, body: new URLSearchParams(fields) } : null;
}

// Applies only the differences, which preserves the selection, focus, scroll position and unsent input.
function patchNode(current, updated) {
  if (current.isEqualNode(updated)) return;
  if (current.nodeType !== Node.ELEMENT_NODE) {
    current.nodeValue = updated.nodeValue;
    return;
  }
  for (const name of new Set([...current.getAttributeNames(), ...updated.getAttributeNames()])) {
    const value = updated.getAttribute(name);
    if (name === "open" || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
  patchChildren(current, updated);
}

function patchChildren(current, updated) {
  const getNodeKey = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unmatched = new Map();
  for (const node of current.childNodes) {
    unmatched.get(getNodeKey(node))?.push(node) ?? unmatched.set(getNodeKey(node), [node]);
  }
  const pairs = [...updated.childNodes].map((node) => [unmatched.get(getNodeKey(node))?.shift(), node]);
  for (const node of [...unmatched.values()].flat()) node.remove();
  let cursor = current.firstChild;
  for (const [match, node] of pairs) {
    if (match) patchNode(match, node);
    // Moving an element would clear a selection in it, so the white space before it moves instead.
    while (match?.nodeType === Node.ELEMENT_NODE && cursor?.nodeType === Node.TEXT_NODE) {
      cursor = cursor.nextSibling;
    }
    if (match && match === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(match ?? node, cursor);
  }
}

function setOffline(isOffline) {
  const { time } = getById("live").dataset;
  const banner = getById("offline");
  banner.textContent = isOffline ? `STALE: the service cannot be reached. This page is from ${time}.` : "";
  banner.hidden = !isOffline;
  document.body.classList.toggle("offline", isOffline);
}

// Updates the URL synchronously, so that a quick second click steps from the first one's hour.
async function selectHour(link) {
  history.replaceState(null, "", link.search);
  await refresh();
  scrollToSelectedHour();
  if (link.hash) getById("forecast")?.scrollIntoView();
}

function stepHour(offset) {
  const links = [...document.querySelectorAll(".hour-picker a")];
  const getHour = (url) => new URLSearchParams(url.search).get("hour");
  const urlIndex = links.findIndex((link) => getHour(link) === getHour(location));
  const index = urlIndex < 0 ? links.findIndex((link) => link.matches(".selected")) : urlIndex;
  if (links[index + offset]) selectHour(links[index + offset]);
}

function scrollToSelectedHour() {
  for (const marker of document.querySelectorAll(".scroll-container :is(.selected, .marker)")) {
    const chart = marker.closest(".scroll-container");
    const left = marker.getBoundingClientRect().left - chart.getBoundingClientRect().left;
    if (left < 40 || left > chart.clientWidth - 120) chart.scrollLeft += left - chart.clientWidth / 3;
  }
}

const hasModifier = (event) => event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;

document.addEventListener("click", (event) => {
  if (event.target.closest("#print")) print();
  // A click anywhere in a row of the table selects its hour, unless it ends a selection of text.
  const row = getSelection().isCollapsed ? event.target.closest("#hours tr") : null;
  const link = event.target.closest("a[data-hour], a[data-step]") ?? row?.querySelector("a[data-hour]");
  if (!link || hasModifier(event)) return;
  event.preventDefault();
  link.focus({ preventScroll: true });
  if (link.dataset.step) stepHour(Number(link.dataset.step));
  else selectHour(link);
});
document.addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  // The keys scroll the table while the table itself has the focus.
  if (!offset || hasModifier(event) || !getById("selected") || event.target.matches("form *, #hours")) return;
  event.preventDefault();
  stepHour(offset);
});
// Back may restore a stale page from a cache.
addEventListener("pageshow", (event) => {
  if (event.persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward") refresh();
});
document.addEventListener("unreachable", () => setOffline(true));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(refresh, REFRESH_INTERVAL_MS);
scrollToSelectedHour();
