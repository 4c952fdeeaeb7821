// The page header: the agents, today's cost, and status banners.

import { createElement, formatWorkspaceName, getElement, renderAvatar, renderList } from "./dom.js";
import { sendAction } from "./message.js";

/** @import { Overview } from "./types.js" */

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

export function toggleTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  // Toggling a second time restores the system theme.
  const oppositeTheme = prefersDark ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === oppositeTheme ? "" : oppositeTheme;
  localStorage.setItem("theme", root.dataset.theme);
}

/** @param {Overview} overview */
export function renderHeader({ projects, agents, cards, paused, spent_today_usd }) {
  getElement("projects", HTMLElement).textContent = projects.join(" · ");
  getElement("spent", HTMLElement).textContent = spent_today_usd > 0 ? `$${spent_today_usd.toFixed(2)} today` : "";
  const agentStates = agents.map((agent) => ({
    ...agent,
    isBusy: cards.some((card) => card.running_agent === agent.name),
  }));
  renderList(getElement("crew", HTMLElement), agentStates, ({ name, description, isBusy }) => {
    const title = `${name}${isBusy ? " is working" : ""}: ${description}`;
    return createElement(
      "li",
      { className: isBusy ? "agent-label active" : "agent-label", title },
      renderAvatar(name),
      createElement("span", "name", name),
    );
  });
  const pauseButton = getElement("pause", HTMLElement);
  pauseButton.textContent = paused ? "Resume" : "Pause";
  pauseButton.onclick = () => sendAction("commands", { line: paused ? "resume" : "pause" });

  const waitingCount = cards.filter((card) => card.request).length;
  document.title = waitingCount > 0 ? `(${waitingCount}) threadcrew` : "threadcrew";
  getElement("to-tasks", HTMLElement).dataset.waiting = waitingCount > 0 ? String(waitingCount) : "";
}

/** @param {Overview | undefined} overview @param {boolean} connected */
export function renderBanners(overview, connected) {
  const connectionErrors = Object.entries(overview?.connection_errors ?? {}).map(
    ([name, reason]) => `${formatWorkspaceName(name)} is not connected: ${reason}`,
  );
  const pauseNotices = overview?.paused ? ["The crew is paused. Running turns finish, and nothing new starts."] : [];
  const banners = connected ? [...connectionErrors, ...pauseNotices] : ["threadcrew is not responding. Reconnecting…"];
  renderList(getElement("banners", HTMLElement), banners, (text) => createElement("p", {}, text));
}
