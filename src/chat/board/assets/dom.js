// DOM helpers. String children become text nodes, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is shorthand for `className`.
 * @param {Child[]} children
 */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  setChildren(element, ...children);
  return Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
}

/** @param {Element} element @param {Child[]} children */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

/** @template {Element} T @param {string} id @param {new () => T} type @returns {T} */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`element #${id} is missing or is not a ${type.name}`);
  return element;
}

/** The page's only use of `innerHTML`. `html` must come from the server's `html.rs`. @param {string} html */
export function renderHtml(html) {
  return createElement("div", { className: "prose", innerHTML: html });
}

/** @type {WeakMap<Element, string>} */
const itemJsonByElement = new WeakMap();

/**
 * Renders one child of `parent` per item. Children of unchanged items are reused, preserving focus and selection.
 * @template T @param {Element} parent @param {T[]} items @param {(item: T) => Element} renderItem
 */
export function renderList(parent, items, renderItem) {
  const existing = new Map([...parent.children].map((child) => [itemJsonByElement.get(child), child]));
  const nextChildren = items.map((item) => {
    const itemJson = JSON.stringify(item);
    const child = existing.get(itemJson) ?? renderItem(item);
    existing.delete(itemJson);
    itemJsonByElement.set(child, itemJson);
    return child;
  });
  existing.forEach((child) => child.remove());
  nextChildren.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/** @type {Record<string, number>} */
const AGENT_HUES = { lead: 290, builder: 235, architect: 45, qa: 165 };

/** @param {string} name @param {string} [authorKind] */
export function renderAvatar(name, authorKind = "agent") {
  if (authorKind === "orchestrator") return createElement("img", { className: "avatar", src: "icon.svg", alt: "" });
  const characters = [...name];
  const initial = authorKind === "unverified" ? "❝" : characters[0]?.toUpperCase();
  const element = createElement("span", { className: `avatar ${authorKind}`, ariaHidden: "true" }, initial);
  const hash = characters.reduce((sum, character) => (sum * 31 + character.charCodeAt(0)) % 360, 0);
  element.style.setProperty("--hue", String(Object.hasOwn(AGENT_HUES, name) ? AGENT_HUES[name] : hash));
  return element;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

/** @param {string} workspace */
export function formatWorkspaceName(workspace) {
  return workspace.replace(/^./, (character) => character.toUpperCase()).replace(":", " · ");
}

/** @param {string} title @param {string} hint */
export function renderEmptyState(title, hint) {
  return createElement("div", "empty", createElement("strong", {}, title), createElement("p", {}, hint));
}

/** @param {Child} content @param {boolean} ok */
export function showToast(content, ok) {
  const element = createElement(
    "div",
    { className: ok ? "toast" : "toast error", onclick: () => element.remove() },
    content,
  );
  getElement("toasts", HTMLElement).append(element);
  setTimeout(() => element.remove(), ok ? 3500 : 9000);
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {unknown} error */
export function showError(error) {
  showToast(getErrorMessage(error), false);
}

/** @param {string} name @param {BlobPart} content */
export function downloadFile(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
