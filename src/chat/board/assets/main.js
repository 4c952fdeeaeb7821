// The entry point. Renders the page from the URL fragment and the server's latest overview.

import { storeTokenFromUrl, subscribeToEvents } from "./api.js";
import { focusComposer } from "./composer.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { renderBanners, renderHeader, toggleTheme } from "./header.js";
import { registerShortcuts } from "./keys.js";
import { dispatchMessageEvent, getOpenThreadName, reloadFeed, showPanel } from "./panel.js";
import { getCardLinks, refreshAges, renderTasks } from "./tasks.js";

/** @import { Overview } from "./types.js" */

const STARTERS = [
  ["/assign ", "Describe some work, or give an issue's number"],
  ["@lead ", "Talk it over first"],
  ["/help", "See every command"],
];

/** @type {Overview | undefined} */
let overview;

/**
 * Routes: `#/` is the task list, `#/general` the chat, and `#/T7` or `#/T7/diff` a thread.
 * A wide viewport shows the task list on every route.
 */
async function renderPage() {
  const [, name, tab = "thread"] = location.hash.split("/");
  const view = !name ? "tasks" : name === "general" ? "general" : tab === "diff" ? "diff" : "thread";
  document.body.dataset.view = view;
  if (!overview) return;
  const isThread = view === "thread" || view === "diff";
  renderHeader(overview);
  renderTasks(overview, isThread ? (getOpenThreadName() ?? name) : undefined);
  await showPanel({ name: isThread ? name : undefined, tab }, overview);
  renderTasks(overview, getOpenThreadName());
}

/** @param {string} route */
function navigateTo(route) {
  if (location.hash !== route) history.pushState(null, "", route);
  return renderPage();
}

/** @param {string} text */
async function composeInGeneral(text) {
  await navigateTo("#/general");
  focusComposer(text);
}

/** Focuses the composer if it is visible, and otherwise opens #general first. @param {string} text */
function composeMessage(text) {
  if (getElement("composer", HTMLElement).checkVisibility()) focusComposer(text);
  else composeInGeneral(text);
}

/** @param {number} offset */
function moveCardFocus(offset) {
  const links = getCardLinks();
  const focusedIndex = links.findIndex((link) => link === document.activeElement);
  const currentIndex = focusedIndex >= 0 ? focusedIndex : links.findIndex((link) => link.ariaCurrent === "true");
  links[Math.max(0, Math.min(currentIndex + offset, links.length - 1))]?.focus();
}

/** @param {string} tab */
function showTab(tab) {
  if (getOpenThreadName()) navigateTo(`#/${getOpenThreadName()}${tab}`);
}

registerShortcuts([
  ["n", "New task", () => composeInGeneral("/assign ")],
  ["/", "Command", () => composeMessage("/")],
  ["w", "Write a message", () => composeMessage("")],
  ["j", "Next task; Enter opens it", () => moveCardFocus(1)],
  ["k", "Previous task", () => moveCardFocus(-1)],
  ["1", "Thread", () => showTab("")],
  ["2", "Diff", () => showTab("/diff")],
  ["3", "Check", () => showTab("/check")],
  ["g", "#general", () => navigateTo("#/general")],
  ["f", "Filter", () => getElement("filter", HTMLElement).focus()],
  ["t", "Light or dark", toggleTheme],
  ["Escape", "Leave the box, then the thread", () => navigateTo("#/")],
]);
getElement("theme", HTMLElement).onclick = toggleTheme;
getElement("new-task", HTMLElement).onclick = () => composeInGeneral("/assign ");
getElement("filter", HTMLElement).oninput = () => overview && renderTasks(overview, getOpenThreadName());
const renderStarter = (/** @type {string[]} */ [text, description]) =>
  createElement(
    "button",
    { onclick: () => composeInGeneral(text) },
    createElement("code", {}, text.trim()),
    description,
  );
setChildren(getElement("starters", HTMLElement), ...STARTERS.map(renderStarter));
window.onhashchange = () => (storeTokenFromUrl() ? location.reload() : renderPage());
setInterval(refreshAges, 30_000);

storeTokenFromUrl();
renderPage();
await subscribeToEvents(
  (connected) => {
    renderBanners(overview, connected);
    if (connected) reloadFeed();
  },
  (event) => {
    if (event.kind !== "overview") return dispatchMessageEvent(event);
    overview = event.data;
    renderBanners(overview, true);
    renderPage();
  },
);
getElement("locked", HTMLElement).hidden = false;
