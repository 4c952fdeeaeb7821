// The side panel: #general, or one thread with its diff and check output.

import { HttpError, getJson, sendRequest } from "./api.js";
import { focusComposer, setComposerTarget } from "./composer.js";
import {
  createElement,
  formatDuration,
  formatWorkspaceName,
  getElement,
  getErrorMessage,
  renderAvatar,
  renderEmptyState,
  renderList,
  setChildren,
} from "./dom.js";
import { Feed } from "./feed.js";
import { renderActionButton } from "./message.js";
import { renderLineCounts, renderPatch } from "./patch.js";
import { formatActivity, renderPullRequestLink } from "./tasks.js";

/** @import { Details, MessageEvent, Overview } from "./types.js" */
/** @typedef {{name: string | undefined, tab: string}} Route An undefined `name` means #general. */

const TABS = { thread: "Thread", diff: "Diff", check: "Check" };

const header = getElement("panel-head", HTMLElement);
const footer = getElement("panel-foot", HTMLElement);
const sheet = getElement("sheet", HTMLElement);

/** @type {Route} */
let route = { name: undefined, tab: "thread" };
/** @type {Details | undefined} */
let thread;
/** @type {Feed | undefined} */
let feed;
/** Responses to earlier requests are discarded. */
let latestRequestId = 0;
/** The thread name and `active_at` of the last diff request. */
let diffRevision = "";

/** Returns the `Card.name` of the open thread. */
export function getOpenThreadName() {
  return thread?.name;
}

/** @param {MessageEvent} event */
export function dispatchMessageEvent(event) {
  feed?.applyEvent(event);
}

export function reloadFeed() {
  feed?.loadLatestPage();
}

/** @param {Route} nextRoute @param {Overview} overview */
export async function showPanel(nextRoute, overview) {
  if (nextRoute.name !== route.name) [thread, feed] = [undefined, undefined];
  if (nextRoute.name !== route.name || nextRoute.tab !== route.tab) {
    diffRevision = "";
    setChildren(sheet);
  }
  route = nextRoute;
  const requestId = ++latestRequestId;
  if (route.name === undefined) return showGeneral(overview);
  try {
    /** @type {Details} */
    const details = await getJson(`threads/${encodeURIComponent(route.name)}`);
    if (requestId === latestRequestId) showThread(details, overview);
  } catch (error) {
    // On a network error, keep displaying the thread that is already loaded.
    if (requestId === latestRequestId && (!thread || error instanceof HttpError)) showLoadError(getErrorMessage(error));
  }
}

/** @param {"feed" | "sheet"} part @param {boolean} isWritable */
function setLayout(part, isWritable) {
  getElement("feed", HTMLElement).hidden = part !== "feed";
  sheet.hidden = part !== "sheet";
  getElement("composer", HTMLElement).hidden = !isWritable;
}

/** @param {string} path @param {number | null | undefined} root @param {string} placeholder */
function startFeed(path, root, placeholder) {
  feed = new Feed(path, root);
  feed.loadLatestPage();
  setComposerTarget(feed, placeholder);
}

/** @param {Overview} overview */
function showGeneral({ home }) {
  setLayout("feed", true);
  if (!feed) startFeed("messages", null, "Message, or / for commands");
  const description =
    home === "board"
      ? "A card when a task opens, a line when it ends"
      : `Only here, and not in ${formatWorkspaceName(home)}`;
  renderList(header, [description], () =>
    createElement("div", "panel-title", createElement("h2", {}, "# general"), createElement("p", {}, description)),
  );
  setChildren(footer);
}

/** @param {string} reason */
function showLoadError(reason) {
  setLayout("sheet", false);
  setChildren(header, createElement("div", "panel-title", createElement("h2", {}, route.name), renderCloseButton()));
  setChildren(sheet, renderEmptyState("Nothing to show", reason));
  setChildren(footer);
}

/** @param {Details} details @param {Overview} overview */
function showThread(details, overview) {
  const previousDetails = thread;
  thread = details;
  const tab = details.branch && Object.hasOwn(TABS, route.tab) ? route.tab : "thread";
  const root = details.root ?? undefined;
  setLayout(tab === "thread" ? "feed" : "sheet", tab === "thread" && root !== undefined);
  if (!feed || feed.thread !== root) startFeed(`threads/${details.name}/messages`, root, "Reply, or / for commands");
  else if (root === undefined && details.last_entry !== previousDetails?.last_entry) feed.loadLatestPage();

  renderList(header, [[details, tab]], () => renderPanelHeader(details, tab, overview.exchange_limit));
  renderList(footer, [[details.activity, details.link, details.root]], () => renderPanelFooter(details));
  if (tab === "check") renderList(sheet, [details.check], renderCheck);
  if (tab === "diff") showDiff(details);
}

function renderCloseButton() {
  return createElement("a", { className: "close", href: "#/", ariaLabel: "Close", title: "Close" }, "×");
}

/** @param {Details} details @param {string} tab @param {number} exchangeLimit */
function renderPanelHeader(details, tab, exchangeLimit) {
  const { name, label, title, state, owner, branch, root, exchanges, commit_summary, cost, worked_seconds } = details;
  const renderTab = (/** @type {[string, string]} */ [id, text]) =>
    createElement(
      "a",
      { href: id === "thread" ? `#/${name}` : `#/${name}/${id}`, ariaCurrent: String(id === tab) },
      text,
    );
  const renderCommandButton = (/** @type {string} */ text, /** @type {string} */ line) =>
    renderActionButton(text, "", "commands", { thread: root, line });
  const canContinue = ["needs human", "failed", "cancelled"].includes(state ?? "");
  const actions = [
    details.is_running
      ? renderCommandButton("Stop", "stop")
      : canContinue && renderCommandButton("Continue", "continue"),
    tab === "thread" && createElement("button", { onclick: () => focusComposer("/") }, "Commands"),
  ];
  return createElement(
    "div",
    {},
    createElement(
      "div",
      "panel-title",
      createElement("h2", {}, label && createElement("span", "label", label), title),
      renderCloseButton(),
    ),
    createElement(
      "div",
      "metadata",
      details.request
        ? createElement("span", "state needs-human", "needs you")
        : state && createElement("span", `state ${state.replace(" ", "-")}`, state),
      owner && createElement("span", "agent-label", renderAvatar(owner), owner),
      createElement(
        "span",
        exchanges >= exchangeLimit ? "limit-reached" : "",
        `${exchanges} of ${exchangeLimit} exchanges`,
      ),
      commit_summary && renderLineCounts(commit_summary.added, commit_summary.removed),
      renderPullRequestLink(details),
      cost && createElement("span", {}, cost),
      worked_seconds >= 1 && createElement("span", { title: "Agents' working time" }, formatDuration(worked_seconds)),
      branch && createElement("code", "branch", branch),
    ),
    createElement(
      "nav",
      "tabs",
      ...Object.entries(TABS)
        .slice(0, branch ? undefined : 1)
        .map(renderTab),
      root !== null && createElement("div", "buttons", ...actions),
    ),
  );
}

/** @param {Details} details */
function renderPanelFooter(details) {
  const { is_running, request, state, workspace, link } = details;
  const workspaceName = formatWorkspaceName(workspace);
  const externalLink =
    link &&
    createElement("a", { href: link, target: "_blank", rel: "noopener noreferrer" }, `Open in ${workspaceName} ↗`);
  return createElement(
    "div",
    {},
    (state || is_running || request) &&
      createElement("p", is_running && !request ? "activity busy" : "activity", formatActivity(details)),
    workspace !== "board" &&
      createElement("p", "read-only-notice", `Read-only: this task lives in ${workspaceName}.`, externalLink),
  );
}

/** @param {Details["check"]} check */
function renderCheck(check) {
  if (!check)
    return renderEmptyState("No check has run", "The project's check runs when the builder submits its work.");
  const verdict = createElement(
    "span",
    check.passed ? "state complete" : "state failed",
    check.passed ? "passed" : "failed",
  );
  const output = check.output.replace(/\x1b\[[0-9;?]*[a-z]/gi, "").trimEnd();
  return createElement(
    "div",
    {},
    createElement(
      "div",
      "sheet-head",
      verdict,
      createElement("code", {}, check.command),
      createElement("span", "note", formatDuration(check.seconds)),
    ),
    createElement("pre", "output", output || "No output."),
  );
}

/** Refetches the diff only after a job has ended, because each request runs git. @param {Details} details */
async function showDiff({ name, active_at }) {
  const revision = `${name} ${active_at}`;
  if (revision === diffRevision) return;
  diffRevision = revision;
  try {
    const patch = await (await sendRequest(`threads/${name}/diff`)).text();
    if (revision === diffRevision) renderList(sheet, [patch], () => renderPatch(patch, name));
  } catch (error) {
    if (revision === diffRevision) setChildren(sheet, renderEmptyState("No diff to show", getErrorMessage(error)));
  }
}
