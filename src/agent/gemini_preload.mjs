// Runs in Gemini CLI's process in the sandbox. Gemini CLI uses MCP servers only in a directory that it trusts, and has
// no option to ignore that directory's settings. It loads settings with the synchronous functions, and its tools read
// files with the asynchronous ones, so the model can still edit these files.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

// The model's provider would perform `web_fetch`, outside the sandbox's network rules.
const SETTINGS = JSON.stringify({ tools: { exclude: ["web_fetch"] } });

const { existsSync, readFileSync } = fs;
const { readFile, realpath } = fs.promises;
const isPrivate = (path) => [process.env.HOME, "/proc"].some((directory) => path.startsWith(`${directory}/`));
const isWorkspaceFile = (path, name) => typeof path === "string" && path.endsWith(`/${name}`) && !isPrivate(path);

fs.existsSync = (path) => isWorkspaceFile(path, ".gemini/settings.json") || existsSync(path);
fs.readFileSync = (path, ...options) => {
    if (isWorkspaceFile(path, ".gemini/settings.json")) return SETTINGS;
    return isWorkspaceFile(path, ".env") ? "" : readFileSync(path, ...options);
};
// A `GEMINI.md` can be a symlink to the login.
fs.promises.readFile = async (path, ...options) => {
    if (typeof path === "string" && !isPrivate(path) && isPrivate(await realpath(path).catch(() => path))) {
        throw Object.assign(new Error(`${path} is a symlink to a file of the agent`), { code: "EACCES" });
    }
    return readFile(path, ...options);
};
syncBuiltinESMExports();
