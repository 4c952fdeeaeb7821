// The message composer: text input, commands, autocompletion and attachments.

import { getJson, postJson, sendRequest } from "./api.js";
import { createElement, getElement, setChildren, showError } from "./dom.js";
import { renderReply } from "./message.js";

/** @import { Feed } from "./feed.js" */
/** @import { Completion, Reply } from "./types.js" */

/** `/assign 142` is a command, and `/etc/hosts is wrong` is not. */
const COMMAND_PATTERN = /^\/[a-z]*(\s|$)/i;
const MAX_FILE_BYTES = 25 << 20;

const form = getElement("composer", HTMLFormElement);
const textarea = getElement("draft", HTMLTextAreaElement);
const completionList = getElement("completions", HTMLElement);
const filePicker = getElement("picker", HTMLInputElement);

/** `key` is an idempotency key. It changes only when the draft does, so a retry after an error posts once. */
const createDraft = () => ({ text: "", files: /** @type {File[]} */ ([]), key: generateKey() });
/** Drafts by thread id; null is #general. @type {Map<number | null, ReturnType<typeof createDraft>>} */
const drafts = new Map();
let draft = createDraft();
/** @type {Feed | undefined} */
let feed;
/** @type {Completion[]} */
let completions = [];
let selectedIndex = -1;

function generateKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** @param {Feed} target @param {string} placeholder */
export function setComposerTarget(target, placeholder) {
  feed = target;
  textarea.placeholder = placeholder;
  if (target.thread === undefined) return;
  draft = drafts.get(target.thread) ?? createDraft();
  drafts.set(target.thread, draft);
  renderDraft();
  showCompletions([]);
}

/**
 * Focuses the textarea. Replaces its text with `prefix`, unless it contains more than a command name or a mention.
 * @param {string} [prefix]
 */
export function focusComposer(prefix) {
  textarea.focus();
  if (prefix && /^([/@]\w*)?\s*$/.test(draft.text)) setDraftText(prefix);
}

/** @param {string} text */
function setDraftText(text) {
  Object.assign(draft, { text, key: generateKey() });
  renderDraft();
  // Discard the previous text's completions, so that they cannot be accepted while the request is pending.
  completions = [];
  if (text.length > 500 || !(COMMAND_PATTERN.test(text) || /(^|\s)@[\w-]*$/.test(text))) return showCompletions([]);
  const pendingCompletions = /** @type {Promise<Completion[]>} */ (
    getJson(`completions?input=${encodeURIComponent(text)}`)
  );
  pendingCompletions.catch(() => []).then((results) => textarea.value === text && showCompletions(results));
}

function renderDraft() {
  if (textarea.value !== draft.text) textarea.value = draft.text;
  textarea.style.height = "auto";
  if (draft.text) textarea.style.height = `${textarea.scrollHeight}px`;
  const renderChip = (/** @type {File} */ file) => {
    const onclick = () => setAttachments(draft.files.filter((other) => other !== file));
    return createElement(
      "button",
      { type: "button", className: "file", title: "Remove", onclick },
      createElement("span", {}, file.name),
      "×",
    );
  };
  setChildren(getElement("attached", HTMLElement), ...draft.files.map(renderChip));
}

/** @param {File[]} files */
function setAttachments(files) {
  for (const file of files.filter((file) => file.size > MAX_FILE_BYTES)) {
    showError(`${file.name} is over the 25 MiB limit. Send a smaller part of it.`);
  }
  Object.assign(draft, { files: files.filter((file) => file.size <= MAX_FILE_BYTES), key: generateKey() });
  renderDraft();
  textarea.focus();
}

/** @param {Completion[]} items @param {number} [nextSelectedIndex] */
function showCompletions(items, nextSelectedIndex = -1) {
  [completions, selectedIndex] = [items, nextSelectedIndex];
  const renderOption = (/** @type {Completion} */ { label, about, text }, /** @type {number} */ index) => {
    const properties = { id: `option-${index}`, role: "option", ariaSelected: String(index === selectedIndex) };
    return createElement(
      "li",
      { ...properties, onclick: () => setDraftText(text) },
      createElement("strong", {}, label),
      createElement("span", {}, about),
    );
  };
  setChildren(completionList, ...items.map(renderOption));
  completionList.hidden = items.length === 0;
  completionList.children[selectedIndex]?.scrollIntoView({ block: "nearest" });
  textarea.setAttribute("aria-activedescendant", completionList.children[selectedIndex]?.id ?? "");
}

async function sendDraft() {
  const [target, liveDraft, sentDraft] = [feed, draft, { ...draft }];
  const text = sentDraft.text.trim();
  if (!target || (text === "" && sentDraft.files.length === 0)) return;
  const isCommand = COMMAND_PATTERN.test(text);
  // Clear the draft immediately. `restoreDraft` restores it if the request fails.
  Object.assign(liveDraft, createDraft(), isCommand && { files: sentDraft.files });
  renderDraft();
  showCompletions([]);
  const restoreDraft = () => {
    const isEmpty = liveDraft.text === "";
    Object.assign(
      liveDraft,
      isEmpty ? sentDraft : { text: `${sentDraft.text}\n${liveDraft.text}`, files: sentDraft.files },
    );
    renderDraft();
  };
  try {
    if (isCommand) {
      /** @type {Reply} */
      const reply = await postJson("commands", { thread: target.thread, line: text.slice(1) });
      target.scrollToBottom(renderReply(text, reply));
      if (!reply.ok) restoreDraft();
    } else {
      const files = await Promise.all(sentDraft.files.map(uploadFile));
      await postJson("messages", { thread: target.thread, text, files, key: sentDraft.key });
      target.scrollToBottom();
    }
  } catch (error) {
    showError(error);
    restoreDraft();
  }
}

/** @param {File} file */
async function uploadFile(file) {
  const { id } = await (await sendRequest("files", { method: "POST", body: file })).json();
  return { id, name: file.name, media_type: file.type || null };
}

textarea.oninput = () => setDraftText(textarea.value);
textarea.onblur = () => showCompletions([]);
textarea.onkeydown = (event) => {
  if (event.isComposing) return;
  const count = completions.length;
  if (count > 0 && event.key === "ArrowDown") showCompletions(completions, (selectedIndex + 1) % count);
  else if (count > 0 && event.key === "ArrowUp")
    showCompletions(completions, (selectedIndex <= 0 ? count : selectedIndex) - 1);
  else if (count > 0 && event.key === "Escape") showCompletions([]);
  else if (count > 0 && (event.key === "Tab" || (event.key === "Enter" && selectedIndex >= 0)))
    setDraftText(completions[Math.max(selectedIndex, 0)].text);
  else if (event.key === "Enter" && !event.shiftKey) sendDraft();
  else return;
  event.preventDefault();
};
textarea.onpaste = (event) => {
  if (event.clipboardData?.files.length) setAttachments([...draft.files, ...event.clipboardData.files]);
};
// Keeps the focus in the textarea.
completionList.onmousedown = (event) => event.preventDefault();
form.onsubmit = (event) => {
  event.preventDefault();
  sendDraft();
};
getElement("attach", HTMLElement).onclick = () => filePicker.click();
filePicker.onchange = () => {
  setAttachments([...draft.files, ...(filePicker.files ?? [])]);
  filePicker.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  if (!form.hidden) setAttachments([...draft.files, ...event.dataTransfer.files]);
};
