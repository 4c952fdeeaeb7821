// The live message list of one thread, or of #general.

import { getJson } from "./api.js";
import { createElement, getElement, renderEmptyState, renderList, setChildren, showError } from "./dom.js";
import { renderMessage } from "./message.js";

/** @import { Message, MessageEvent, Page } from "./types.js" */

/** Consecutive messages by one author within this interval share a heading. */
const GROUPING_WINDOW_MS = 5 * 60_000;
/** Beyond this count the oldest messages are dropped. "Show earlier" reloads them. */
const MAX_MESSAGES = 500;
const BOTTOM_THRESHOLD_PX = 60;

const scroller = getElement("feed", HTMLElement);
const content = createElement("div", "content");
scroller.append(content);

let isAtBottom = true;
let lastScrollTop = 0;
scroller.onscroll = () => {
  // Only scrolling up clears `isAtBottom`. Growing content does not.
  const isNearBottom = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < BOTTOM_THRESHOLD_PX;
  isAtBottom = isNearBottom || (isAtBottom && scroller.scrollTop >= lastScrollTop);
  lastScrollTop = scroller.scrollTop;
};
const resizeObserver = new ResizeObserver(() => isAtBottom && scroller.scrollTo(0, scroller.scrollHeight));
resizeObserver.observe(content);
resizeObserver.observe(scroller);

export class Feed {
  /** @type {Page} */
  #page = { pinned_messages: [], messages: [], has_earlier: false };
  /** Events received during a load, which the loaded page may already include. @type {MessageEvent[] | null} */
  #bufferedEvents = [];
  #latestLoadId = 0;
  #header = createElement("div");
  #pinnedList = createElement("div", "pinned-messages");
  #messageList = createElement("div");
  #replies = createElement("div");

  /**
   * @param {string} path The API path of the message pages.
   * @param {number | null | undefined} thread The thread whose events apply: null for #general, undefined for none.
   */
  constructor(path, thread) {
    this.path = path;
    this.thread = thread;
    setChildren(content, this.#header, this.#pinnedList, this.#messageList, this.#replies);
    isAtBottom = true;
  }

  /** Fetches the latest page, then applies the events that were buffered in the meantime. */
  async loadLatestPage() {
    const loadId = ++this.#latestLoadId;
    this.#bufferedEvents ??= [];
    const page = await /** @type {Promise<Page>} */ (getJson(this.path)).catch(showError);
    if (loadId !== this.#latestLoadId) return;
    const bufferedEvents = this.#bufferedEvents ?? [];
    this.#bufferedEvents = null;
    if (page) this.#mergeLatestPage(page);
    bufferedEvents.forEach((event) => this.applyEvent(event));
    this.#renderMessages();
  }

  /** A transcript is append-only, so its earlier pages remain valid. @param {Page} page */
  #mergeLatestPage(page) {
    const overlapIndex = this.#page.messages.findIndex((message) => message.id === page.messages[0]?.id);
    if (this.thread !== undefined || overlapIndex <= 0) this.#page = page;
    else this.#page.messages.splice(overlapIndex, Infinity, ...page.messages);
  }

  /** @param {MessageEvent} event */
  applyEvent(event) {
    if (this.#bufferedEvents) return void this.#bufferedEvents.push(event);
    if (event.kind === "deleted" ? this.thread === undefined : event.data.thread !== this.thread) return;
    const { messages } = this.#page;
    const id = event.kind === "deleted" ? event.data : event.data.id;
    const index = messages.findIndex((message) => message.id === id);
    if (index >= 0) messages.splice(index, 1, ...(event.kind === "deleted" ? [] : [event.data]));
    else if (event.kind === "posted") messages.push(event.data);
    else return;
    messages.sort((a, b) => a.id - b.id);
    if (isAtBottom && messages.length > MAX_MESSAGES) {
      this.#page = { pinned_messages: [], messages: messages.slice(-MAX_MESSAGES), has_earlier: true };
    }
    this.#renderMessages();
  }

  /** Called after a user action. Also shows `reply`, the reply to a command, if given. @param {Element} [reply] */
  scrollToBottom(reply) {
    setChildren(this.#replies, reply);
    isAtBottom = true;
    scroller.scrollTo(0, scroller.scrollHeight);
  }

  async #loadEarlierPage() {
    const oldestId = this.#page.messages[0]?.id;
    /** @type {Page} */
    const page = await getJson(`${this.path}?before=${oldestId}`);
    if (oldestId !== this.#page.messages[0]?.id) return;
    const distanceFromBottom = scroller.scrollHeight - scroller.scrollTop;
    this.#page = { ...page, messages: [...page.messages, ...this.#page.messages] };
    this.#renderMessages();
    scroller.scrollTop = scroller.scrollHeight - distanceFromBottom;
  }

  #renderMessages() {
    const { pinned_messages, messages, has_earlier } = this.#page;
    const earlierButtonProperties = { className: "earlier", onclick: () => this.#loadEarlierPage().catch(showError) };
    const hint = "Write to talk to the lead, @name another agent, or type / for a command.";
    const isEmpty = pinned_messages.length + messages.length === 0;
    setChildren(
      this.#header,
      has_earlier && createElement("button", earlierButtonProperties, "Show earlier"),
      isEmpty && renderEmptyState("Nothing here yet", hint),
    );
    renderList(this.#pinnedList, pinned_messages.map(buildMessageItem), renderMessage);
    renderList(this.#messageList, messages.map(buildMessageItem), renderMessage);
  }
}

/** @param {Message} message @param {number} index @param {Message[]} messages */
function buildMessageItem(message, index, messages) {
  const previous = messages[index - 1];
  const isSameAuthor = previous?.author === message.author && previous.author_kind === message.author_kind;
  const isContinuation = isSameAuthor && Date.parse(message.at) - Date.parse(previous.at) < GROUPING_WINDOW_MS;
  const referencedMessage =
    message.reply_to === null ? undefined : messages.find((other) => other.id === message.reply_to);
  return { message, isContinuation, referencedMessage };
}
