// Renders a patch, with one section per file.

import { createElement, downloadFile, renderEmptyState } from "./dom.js";

/** Files beyond this total line count start collapsed, and are rendered when expanded. */
const MAX_EAGER_LINES = 1500;
const MAX_LINES_PER_FILE = 10_000;
const MAX_FILES = 300;

/** @param {number} added @param {number} removed */
export function renderLineCounts(added, removed) {
  return createElement(
    "span",
    "counts",
    createElement("ins", {}, `+${added}`),
    " ",
    createElement("del", {}, `−${removed}`),
  );
}

/** @param {string} patch @param {string} name */
export function renderPatch(patch, name) {
  if (patch === "") return renderEmptyState("No changes yet", "What the agents change shows here, committed or not.");
  const files = patch.split(/(?<=\n)(?=diff --git )/).map(parseFileDiff);
  const sumLines = (/** @type {"added" | "removed"} */ side) => files.reduce((total, file) => total + file[side], 0);
  const downloadButton = createElement("button", { onclick: () => downloadFile(`${name}.diff`, patch) }, "Download");
  const summary = files.length === 1 ? "1 file" : `${files.length} files`;
  let remainingLines = MAX_EAGER_LINES;
  const fileElements = files
    .slice(0, MAX_FILES)
    .map((file) => renderFile(file, (remainingLines -= file.lines.length) >= 0));
  return createElement(
    "div",
    {},
    createElement(
      "div",
      "sheet-head",
      createElement("strong", {}, summary),
      renderLineCounts(sumLines("added"), sumLines("removed")),
      downloadButton,
    ),
    ...fileElements,
    files.length > MAX_FILES && createElement("p", "note", "The other files are in the download."),
  );
}

/** @param {string} section */
function parseFileDiff(section) {
  const allLines = section.replace(/\n$/, "").split("\n");
  const firstHunkIndex = allLines.findIndex((line) => line.startsWith("@@"));
  // A rename or a binary file has no hunk, so show its header lines instead.
  const lines = firstHunkIndex < 0 ? allLines.slice(1, 4).map((line) => `\\${line}`) : allLines.slice(firstHunkIndex);
  const countLines = (/** @type {string} */ prefix) => lines.filter((line) => line.startsWith(prefix)).length;
  const path = allLines[0].match(/ "?b\/(.*?)"?$/)?.[1] ?? allLines[0];
  return { path, lines, added: countLines("+"), removed: countLines("-") };
}

/** @param {ReturnType<typeof parseFileDiff>} file @param {boolean} open */
function renderFile({ path, lines, added, removed }, open) {
  const body = createElement("div", "lines");
  const renderBody = () => {
    if (body.firstChild) return;
    body.append(...renderLines(lines.slice(0, MAX_LINES_PER_FILE)));
    if (lines.length > MAX_LINES_PER_FILE)
      body.append(createElement("p", "note", "The rest of this file is in the download."));
  };
  if (open) renderBody();
  const summary = createElement("summary", {}, createElement("code", {}, path), renderLineCounts(added, removed));
  return createElement("details", { className: "changed-file", open, ontoggle: renderBody }, summary, body);
}

/** Numbers removed lines by the old file, and all other lines by the new file. @param {string[]} lines */
function renderLines(lines) {
  let [oldLineNumber, newLineNumber] = [0, 0];
  return lines.map((line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [oldLineNumber, newLineNumber] = [Number(hunk[1]), Number(hunk[2])];
    if (hunk || line.startsWith("\\"))
      return createElement("div", "hunk", createElement("i"), createElement("span", {}, line.replace(/^\\/, "")));
    const kind = line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "context";
    const lineNumber = kind === "removed" ? oldLineNumber : newLineNumber;
    if (kind !== "added") oldLineNumber++;
    if (kind !== "removed") newLineNumber++;
    return createElement("div", kind, createElement("i", {}, String(lineNumber)), createElement("span", {}, line));
  });
}
