// Local times, confirmations and self-refresh. Every page also works without this script.
"use strict";

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const minute = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const second = { ...minute, second: "2-digit" };
const date = { month: "short", day: "numeric" };
const formats = Object.fromEntries(
  Object.entries({
    minute,
    second,
    date,
    day: { ...date, ...minute },
    tip: { ...date, ...second },
    thisYear: { ...date, ...second },
    full: { year: "numeric", ...date, ...second },
  }).map(([name, options]) => [name, new Intl.DateTimeFormat(undefined, options)]),
);

function detailFor(moment) {
  const today = new Date();
  if (moment.toDateString() === today.toDateString()) return "second";
  return moment.getFullYear() === today.getFullYear() ? "thisYear" : "full";
}

function localize(root) {
  for (const element of root.querySelectorAll("time, [data-time]")) {
    const moment = new Date(element.dateTime ?? element.dataset.time);
    element.textContent = formats[element.dataset.detail ?? detailFor(moment)].format(moment);
  }
  for (const tip of root.querySelectorAll("svg title")) {
    const local = (_, day, time) => formats.tip.format(new Date(`${day}T${time}Z`));
    tip.textContent = tip.textContent.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC/g, local);
  }
  for (const field of root.querySelectorAll("[data-instant]")) {
    const moment = new Date(field.dataset.instant);
    field.value = new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  }
  for (const element of root.querySelectorAll("[data-zone]")) {
    element[element.matches("input") ? "value" : "textContent"] = zone;
  }
}

// Make `old` look like `fresh` by changing only what differs, so that the browser keeps focus and scroll positions.
function patch(old, fresh) {
  if (old.matches("input, select") || old.isEqualNode(fresh)) return;
  const ours = (name) => name !== "open";
  for (const name of old.getAttributeNames().filter(ours)) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (ours(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const following = old.matches("[data-follow]") && old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  patchChildren(old, fresh);
  if (following) old.scrollTop = old.scrollHeight;
}

function patchChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key}`;
  const spare = new Map();
  for (const element of old.children) {
    const kind = kindOf(element);
    if (!spare.has(kind)) spare.set(kind, []);
    spare.get(kind).push(element);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  const kept = new Set(pairs.map(([element]) => element));
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  // Moving an element would reset its scroll position, so new nodes are put around those that stay.
  let cursor = old.firstChild;
  for (const [element, node] of pairs) {
    if (element === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(element ?? node, cursor);
    if (element) patch(element, node);
  }
}

// Start each log that is new to the page at its end.
function followLogs(known) {
  for (const log of document.querySelectorAll("[data-follow]")) if (!known.has(log)) log.scrollTop = log.scrollHeight;
}

// The server places gridlines and days in this zone. Returns whether the present page was drawn without knowing it.
function shareZone() {
  const cookie = `tickwatch_zone=${encodeURIComponent(zone)}`;
  if (document.cookie.split("; ").includes(cookie)) return false;
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  return true;
}

function tell(message) {
  const freshness = document.getElementById("freshness");
  freshness.hidden = !message;
  if (freshness.textContent !== message) freshness.textContent = message;
}

async function refresh(page) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const next = fresh.getElementById("page");
  if (response.status === 503) return "The database is not answering. This page is out of date until it does.";
  if (response.status === 401 || response.redirected) return "You are signed out. Reload to sign in.";
  if (!next) throw new Error(response.statusText);
  if (!getSelection().isCollapsed) return "Updates wait while text is selected.";
  const focused = document.activeElement;
  const logs = new Set(page.querySelectorAll("[data-follow]"));
  localize(next);
  patch(page, next);
  followLogs(logs);
  document.title = fresh.title;
  if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
  return "";
}

function keepFresh(page, atOnce) {
  let timer;
  let busy = false;
  const schedule = () => {
    if (Number(page.dataset.refresh)) timer = setTimeout(turn, page.dataset.refresh * 1000);
  };
  async function turn() {
    clearTimeout(timer);
    if (busy || document.hidden || !Number(page.dataset.refresh)) return;
    busy = true;
    tell(await refresh(page).catch(() => "Tickwatch is not answering. This page is out of date until it does."));
    busy = false;
    schedule();
  }
  document.addEventListener("visibilitychange", turn);
  if (atOnce) turn();
  else schedule();
}

function dismissNotice() {
  const address = new URL(location.href);
  if (!address.searchParams.has("done")) return;
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
  setTimeout(() => document.getElementById("notice")?.remove(), 6000);
}

const sent = new WeakSet();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (sent.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  if (form.method !== "post") return;
  // A second click would abandon the first request, and its answer with it.
  sent.add(form);
  setTimeout(() => sent.delete(form), 5000);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});

localize(document);
followLogs(new Set());
const zoneIsNew = shareZone();
if (document.getElementById("page")) {
  dismissNotice();
  // Only the answer to a confirmed bulk change has this form, so no link can set one going.
  document.querySelector("[data-continue]")?.requestSubmit();
  keepFresh(document.getElementById("page"), zoneIsNew && document.querySelector("svg.times"));
}
