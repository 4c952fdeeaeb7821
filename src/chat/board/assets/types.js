// The API's response types, defined in `views/` and `completion.rs`. Only the type checker reads this file.

/**
 * @typedef {object} Overview
 * @property {string} home
 * @property {string[]} projects
 * @property {{name: string, role: string, description: string}[]} agents
 * @property {boolean} paused
 * @property {number} spent_today_usd
 * @property {number} exchange_limit
 * @property {Record<string, string>} connection_errors
 * @property {number} omitted_task_count
 * @property {Card[]} cards
 */

/**
 * @typedef {object} Card
 * @property {string} name
 * @property {number | null} root
 * @property {string} workspace
 * @property {string | null} label
 * @property {string} title
 * @property {string | null} state
 * @property {string} project
 * @property {string | null} owner
 * @property {string | null} running_agent
 * @property {boolean} is_running
 * @property {string} activity
 * @property {boolean} is_agent_working
 * @property {{html: string, buttons: Button[]} | null} request
 * @property {number} exchanges
 * @property {string | null} cost
 * @property {{added: number, removed: number} | null} commit_summary
 * @property {boolean | null} check_passed
 * @property {boolean} approved
 * @property {{number: number, url: string, state: "Open" | "Merged" | "Closed"} | null} pull
 * @property {string} since
 */

/**
 * @typedef {Card & {
 *   branch: string | null,
 *   link: string | null,
 *   check: {command: string, passed: boolean, seconds: number, output: string} | null,
 *   worked_seconds: number,
 *   last_entry: number,
 *   active_at: string,
 * }} Details
 */

/**
 * @typedef {object} Message
 * @property {number} id
 * @property {number | null} thread
 * @property {string} at
 * @property {string} author
 * @property {"user" | "agent" | "orchestrator" | "unverified"} author_kind
 * @property {string} html
 * @property {number | null} reply_to
 * @property {Button[]} buttons
 * @property {Attachment[]} files
 * @property {"Queued" | "Muted" | null} reaction
 * @property {string | null} thread_route
 */

/** @typedef {{id: string, label: string, style: "Primary" | "Ordinary" | "Danger"}} Button */
/** @typedef {{id: string | null, name: string, bytes: number}} Attachment */
/** @typedef {{pinned_messages: Message[], messages: Message[], has_earlier: boolean}} Page */
/** @typedef {{ok: boolean, html: string, file: {name: string, text: string} | null}} Reply */
/** @typedef {{label: string, about: string, text: string}} Completion */
/** @typedef {{kind: "posted" | "edited", data: Message} | {kind: "deleted", data: number}} MessageEvent */
/** @typedef {MessageEvent | {kind: "overview", data: Overview}} LiveEvent */

export {};
