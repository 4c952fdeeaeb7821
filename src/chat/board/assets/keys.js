// Keyboard shortcuts, and the dialog that lists them.

import { createElement, getElement, setChildren } from "./dom.js";

/** @typedef {[key: string, description: string, action: () => void]} Shortcut */

/** @param {Shortcut[]} pageShortcuts */
export function registerShortcuts(pageShortcuts) {
  const dialog = getElement("keys", HTMLDialogElement);
  /** @type {Shortcut[]} */
  const shortcuts = [...pageShortcuts, ["?", "This list", () => dialog.showModal()]];
  getElement("show-keys", HTMLElement).onclick = () => dialog.showModal();
  const renderRow = (/** @type {Shortcut} */ [key, description]) => [
    createElement("dt", {}, createElement("kbd", {}, key.replace("Escape", "Esc"))),
    createElement("dd", {}, description),
  ];
  setChildren(getElement("key-list", HTMLElement), ...shortcuts.flatMap(renderRow));

  document.onkeydown = (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
    if (event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const action = shortcuts.find(([key]) => key === event.key)?.[2];
    if (!action) return;
    event.preventDefault();
    action();
  };
}
