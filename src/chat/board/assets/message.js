// Renders a message, with its buttons and attachments.

import { postJson, sendRequest } from "./api.js";
import { createElement, downloadFile, renderAvatar, renderHtml, showError, showToast } from "./dom.js";

/** @import { Attachment, Button, Message, Reply } from "./types.js" */

const REACTIONS = { Queued: "👀 received", Muted: "🤐 muted" };
/** Excludes SVG, which can contain scripts. */
const IMAGE_EXTENSION = /\.(png|jpe?g|gif|webp)$/i;

/**
 * Returns a button that posts `body` to `path` and shows the reply in a toast.
 * @param {string} label @param {string} className @param {string} path @param {object} body
 */
export function renderActionButton(label, className, path, body) {
  const button = createElement("button", { className, type: "button" }, label);
  button.onclick = async () => {
    button.disabled = true;
    await sendAction(path, body);
    button.disabled = false;
  };
  return button;
}

/** @param {string} path @param {object} body */
export function sendAction(path, body) {
  const pendingReply = /** @type {Promise<Reply>} */ (postJson(path, body));
  return pendingReply.then((reply) => showToast(renderHtml(reply.html), reply.ok), showError);
}

/** @param {Button[]} buttons */
export function renderButtonRow(buttons) {
  const renderButton = (/** @type {Button} */ button) =>
    renderActionButton(button.label, button.style.toLowerCase(), "clicks", { button: button.id });
  return buttons.length > 0 && createElement("div", "buttons", ...buttons.map(renderButton));
}

/** @param {{message: Message, isContinuation: boolean, referencedMessage?: Message}} item */
export function renderMessage({ message, isContinuation, referencedMessage }) {
  const sentAt = new Date(message.at);
  const isToday = sentAt.toDateString() === new Date().toDateString();
  const timeLabel = sentAt.toLocaleString([], {
    ...(isToday ? {} : { month: "short", day: "numeric" }),
    hour: "numeric",
    minute: "2-digit",
  });
  const time = createElement("time", { dateTime: message.at, title: sentAt.toLocaleString() }, timeLabel);
  const unverifiedBadge = message.author_kind === "unverified" && createElement("span", "chip", "unverified");
  const body = createElement(
    "div",
    "body",
    !isContinuation && createElement("header", {}, createElement("strong", {}, message.author), unverifiedBadge, time),
    referencedMessage &&
      createElement(
        "div",
        "quoted",
        `↳ ${referencedMessage.author}: ${renderHtml(referencedMessage.html).textContent?.slice(0, 200)}`,
      ),
    renderHtml(message.html),
    ...message.files.map(renderFile),
    renderButtonRow(message.buttons),
    message.reaction && createElement("span", "chip", REACTIONS[message.reaction]),
    message.thread_route && createElement("a", { className: "thread-link", href: message.thread_route }, "Open thread"),
  );
  const className = `message ${message.author_kind}${isContinuation ? " continuation" : ""}`;
  return createElement(
    "article",
    className,
    !isContinuation && renderAvatar(message.author, message.author_kind),
    body,
  );
}

/** @param {Attachment} file */
function renderFile({ id, name, bytes }) {
  const size = bytes < 1 << 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${(bytes / (1 << 20)).toFixed(1)} MiB`;
  const fetchContent = async () => (await sendRequest(`files/${id}`)).blob();
  const saveFile = () => fetchContent().then((blob) => downloadFile(name, blob), showError);
  const button = createElement(
    "button",
    { className: "file", disabled: !id, onclick: saveFile },
    createElement("span", {}, name),
    createElement("small", {}, size),
  );
  if (!id || !IMAGE_EXTENSION.test(name)) return button;

  const image = createElement("img", { className: "picture", alt: name, onerror: () => image.remove() });
  image.onload = () => URL.revokeObjectURL(image.src);
  const showImage = (/** @type {Blob} */ blob) => (image.src = URL.createObjectURL(blob));
  fetchContent().then(showImage, () => image.remove());
  return createElement("div", {}, image, button);
}

/** Renders the reply to a command. Replies are not stored. @param {string} line @param {Reply} reply */
export function renderReply(line, { ok, html, file }) {
  const dismissButton = createElement("button", { className: "quiet", onclick: () => element.remove() }, "Dismiss");
  const element = createElement(
    "div",
    ok ? "reply" : "reply error",
    createElement("header", {}, createElement("code", {}, line), dismissButton),
    renderHtml(html),
    file &&
      createElement("button", { className: "file", onclick: () => downloadFile(file.name, file.text) }, file.name),
  );
  return element;
}
