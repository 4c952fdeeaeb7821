// The task list: cards that need user input, then one column per state.

import {
  createElement,
  formatDuration,
  formatWorkspaceName,
  getElement,
  renderAvatar,
  renderHtml,
  renderList,
} from "./dom.js";
import { renderButtonRow } from "./message.js";
import { renderLineCounts } from "./patch.js";

/** @import { Card, Overview } from "./types.js" */

/** The number of finished tasks that are shown when the filter is empty. */
const MAX_FINISHED_CARDS = 12;

const filterInput = getElement("filter", HTMLInputElement);
const attentionGroup = createCardGroup(getElement("needs-you", HTMLElement), "Needs you", "");
const columns = [
  { states: ["queued"], ...createCardGroup(createElement("section", "column queued"), "Queued", "Nothing is waiting") },
  {
    states: ["working"],
    ...createCardGroup(createElement("section", "column working"), "Working", "Nobody is building"),
  },
  {
    states: ["in review"],
    ...createCardGroup(createElement("section", "column in-review"), "In review", "Nothing to review"),
  },
  {
    states: ["complete", "failed", "cancelled"],
    ...createCardGroup(createElement("section", "column complete"), "Finished", "Nothing yet"),
  },
];
getElement("columns", HTMLElement).append(...columns.map((column) => column.element));

/** @param {HTMLElement} element @param {string} title @param {string} emptyText */
function createCardGroup(element, title, emptyText) {
  const [count, cards, overflowNote] = [
    createElement("span", "count"),
    createElement("div", "cards"),
    createElement("p", "note"),
  ];
  cards.dataset.empty = emptyText;
  element.append(createElement("h2", {}, title, count), cards, overflowNote);
  return { element, count, cards, overflowNote };
}

/** @param {Overview} overview @param {string | undefined} selected */
export function renderTasks(overview, selected) {
  const terms = filterInput.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matchesFilter = (/** @type {Card} */ card) => {
    const text = [card.label, card.title, card.owner, card.project, card.workspace].join(" ").toLowerCase();
    return terms.every((term) => text.includes(term));
  };
  const focusedHref = document.activeElement?.matches(".card a.title") && document.activeElement.getAttribute("href");

  /** @param {ReturnType<typeof createCardGroup>} cardGroup @param {Card[]} cards @param {number} omittedCount */
  const renderGroup = (cardGroup, cards, omittedCount = 0) => {
    cardGroup.count.textContent = String(cards.length + omittedCount);
    cardGroup.overflowNote.textContent = omittedCount > 0 ? `${omittedCount} earlier; filter to find a recent one` : "";
    renderList(cardGroup.cards, cards, (card) => renderCard(card, overview));
  };

  const cards = overview.cards.filter(matchesFilter);
  const waitingCards = cards.filter((card) => card.request);
  renderGroup(attentionGroup, waitingCards);
  attentionGroup.element.hidden = waitingCards.length === 0;
  for (const column of columns) {
    const columnCards = cards.filter((card) => !card.request && column.states.includes(card.state ?? ""));
    if (terms.length > 0 || !column.states.includes("complete")) renderGroup(column, columnCards);
    else {
      const visibleCards = columnCards.slice(0, MAX_FINISHED_CARDS);
      renderGroup(column, visibleCards, columnCards.length - visibleCards.length + overview.omitted_task_count);
    }
  }
  const hasNoTasks = overview.cards.every((card) => card.state === null);
  getElement("welcome", HTMLElement).hidden = !hasNoTasks;
  getElement("columns", HTMLElement).hidden = hasNoTasks;

  for (const link of getCardLinks()) {
    link.ariaCurrent = String(link.getAttribute("href") === `#/${selected}`);
    if (link.getAttribute("href") === focusedHref) link.focus({ preventScroll: true });
  }
  refreshAges();
}

export function getCardLinks() {
  return /** @type {HTMLAnchorElement[]} */ ([...document.querySelectorAll(".card a.title")]);
}

export function refreshAges() {
  for (const time of getElement("tasks", HTMLElement).querySelectorAll("time")) {
    const seconds = (Date.now() - Date.parse(time.dateTime)) / 1000;
    time.textContent = seconds < 60 ? "now" : formatDuration(seconds);
  }
}

/** @param {Card} card @param {Overview} overview */
function renderCard(card, overview) {
  const agent = card.running_agent ?? card.owner;
  const heading = createElement(
    "header",
    {},
    createElement("span", "label", card.label ?? "Conversation"),
    overview.projects.length > 1 && createElement("span", "chip", card.project),
    card.workspace !== "board" && createElement("span", "chip", formatWorkspaceName(card.workspace)),
    renderPullRequestLink(card),
    createElement("time", { dateTime: card.since, title: new Date(card.since).toLocaleString() }),
  );
  const isBusy = card.is_running && !card.request;
  return createElement(
    "article",
    `card ${card.state?.replace(" ", "-") ?? ""}`,
    heading,
    createElement("a", { className: "title", href: `#/${card.name}` }, card.title),
    card.request?.html
      ? renderHtml(card.request.html)
      : createElement("p", isBusy ? "activity busy" : "activity", formatActivity(card)),
    card.request && (renderButtonRow(card.request.buttons) || createElement("p", "note", formatAnswerHint(card))),
    !card.request && card.state !== "queued" && renderStages(card),
    createElement(
      "footer",
      {},
      agent && createElement("span", "agent-label", renderAvatar(agent), agent),
      ...renderStatistics(card, overview.exchange_limit),
    ),
  );
}

/** @param {Card} card */
function formatAnswerHint(card) {
  return card.workspace === "board" ? "Answer in the thread." : `Answer in ${formatWorkspaceName(card.workspace)}.`;
}

/** Capitalizes the activity, unless it starts with an agent's name. @param {Card} card */
export function formatActivity({ activity, is_agent_working }) {
  return is_agent_working
    ? activity
    : activity.replace(/\p{L}/u, (character) => character.toUpperCase()).replaceAll("`", "");
}

/** Renders the status of the build, check and review stages. @param {Card} card */
function renderStages({ state, commit_summary, check_passed, approved }) {
  const stageStatuses = [
    ["Build", commit_summary ? "done" : state === "working" ? "now" : "open"],
    ["Check", check_passed === null ? "open" : check_passed ? "done" : "failed"],
    ["Review", approved ? "done" : state === "in review" ? "now" : "open"],
  ];
  return createElement(
    "ol",
    "stages",
    ...stageStatuses.map(([name, status]) =>
      createElement("li", { className: status, title: `${name}: ${status}` }, name),
    ),
  );
}

/** @param {Card} card */
export function renderPullRequestLink({ pull }) {
  if (!pull) return null;
  const text = `PR #${pull.number}${pull.state === "Open" ? "" : ` ${pull.state.toLowerCase()}`}`;
  return createElement("a", { className: "pull", href: pull.url, target: "_blank", rel: "noopener noreferrer" }, text);
}

/** @param {Card} card @param {number} exchangeLimit */
function renderStatistics({ commit_summary, exchanges, cost }, exchangeLimit) {
  const exchangeProperties = {
    className: exchanges >= exchangeLimit ? "limit-reached" : "",
    title: "Agent exchanges since the last user message",
  };
  return [
    commit_summary && renderLineCounts(commit_summary.added, commit_summary.removed),
    exchanges > 0 && createElement("span", exchangeProperties, `⇄ ${exchanges}/${exchangeLimit}`),
    cost && createElement("span", {}, cost),
  ];
}
