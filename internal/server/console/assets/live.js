// Keeps a page up to date by fetching it again and changing only what differs,
// so that focus, typed text and open details stay as the reader left them.
"use strict";

const main = document.querySelector("main");
const indicator = document.getElementById("live");
let paused = false;
let timer;
let fetches = 0;
let signedOut = false;
// Updates ask for the page as it was opened, so that its notice follows its run.
const opened = location.href;

// What a node is known by. A link or button is never turned into another one.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return [node.nodeName, node.id, node.getAttribute("href"), node.getAttribute("formaction")].join(" ");
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("input, select")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }

  const spare = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) update(match, child);
    return match ?? child;
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());

  // Moving a node takes its focus, so the others move around the one that has it.
  let next = old.firstChild;
  for (const child of children) {
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

function tell(text, tone) {
  indicator.textContent = text;
  indicator.className = `plain ${tone}`;
  indicator.hidden = main.dataset.refresh === "0";
}

const selecting = () => getSelection().type === "Range" && main.contains(getSelection().anchorNode);

async function fetchAndUpdate() {
  const turn = ++fetches;
  const answer = await fetch(opened, { signal: AbortSignal.timeout(60_000) });
  signedOut = answer.redirected;
  if (signedOut) return tell("Signed out: reload", "bad");
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (turn !== fetches || paused || selecting()) return;
  update(main, fresh.querySelector("main"));
  document.querySelector(".notice")?.replaceChildren(fresh.querySelector(".notice")?.textContent ?? "");
  // The token is the session's. The page's ID stays, or a button could act twice.
  document.querySelector("#act input").value = fresh.querySelector("#act input").value;
  tell("Live", "good");
}

async function refresh() {
  const started = performance.now();
  if (paused) tell("Paused", "idle");
  else if (selecting()) tell("Held for your selection", "idle");
  else if (!document.hidden) await fetchAndUpdate().catch(() => tell("Out of date: retrying", "bad"));
  schedule(performance.now() - started);
}

// A page that is slow to make is asked for less often.
function schedule(took) {
  clearTimeout(timer);
  const every = Number(main.dataset.refresh);
  if (every > 0) timer = setTimeout(refresh, Math.min(Math.max(every, 5 * took), 60_000));
}

if (indicator) {
  tell("Live", "good");
  schedule(0);
  indicator.addEventListener("click", () => {
    if (signedOut) return location.reload();
    paused = !paused;
    refresh();
  });
  document.addEventListener("visibilitychange", () => main.dataset.refresh !== "0" && refresh());
}

// A reload should not repeat the notice of the last action.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  address.searchParams.delete("run");
  history.replaceState(null, "", address);
}

document.addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.ctrlKey && !event.metaKey && !event.target.matches("input, select")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
  const menu = main.querySelector(".menu[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});

document.addEventListener("click", (event) => {
  const menu = main.querySelector(".menu[open]");
  if (menu && !menu.contains(event.target)) menu.open = false;
});

// A page that comes back from the browser's history has buttons that were used.
addEventListener("pageshow", (event) => event.persisted && location.reload());
