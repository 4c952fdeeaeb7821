-- Format 2 renames tables, columns and keys. `src/store/upgrade/format_2.rs` rewrites the JSON documents.

ALTER TABLE threads RENAME COLUMN place TO address;
ALTER TABLE heard RENAME TO received_messages;

-- True for a user's message that has not been submitted to the engine.
ALTER TABLE board_messages RENAME COLUMN unheard TO pending;
DROP INDEX unheard_board_messages;
CREATE INDEX pending_board_messages ON board_messages (id) WHERE pending;

-- `src/store/keys.rs` lists the keys.
ALTER TABLE notes RENAME TO key_values;
ALTER TABLE key_values RENAME COLUMN name TO key;

UPDATE key_values SET
    data = json_object('direct_channels', data -> 'directs', 'thread_parents', data -> 'parents')
    WHERE key = 'discord haunts';
UPDATE key_values SET
    data = json_object('first_start', data -> 'first_start', 'watermark', data -> 'heard_until', 'threads', data -> 'threads')
    WHERE key GLOB 'heard in *';

UPDATE key_values SET key = CASE
    WHEN key = 'crew' THEN 'global_state'
    WHEN key = 'disk use' THEN 'disk_usage'
    WHEN key = 'project paths' THEN 'project_paths'
    WHEN key = 'discord position' THEN 'id_cursor discord'
    WHEN key = 'discord home' THEN 'home_server discord'
    WHEN key = 'discord haunts' THEN 'backfill_channels discord'
    WHEN key GLOB 'discord commands *' THEN 'registered_commands ' || substr(key, length('discord commands ') + 1)
    WHEN key GLOB 'heard in *' THEN 'time_cursor ' || substr(key, length('heard in ') + 1)
    WHEN key GLOB 'why *' THEN 'routing_reason ' || substr(key, length('why ') + 1)
    WHEN key GLOB 'posted (Posts, "*' THEN 'last_message messages ' || replace(substr(key, instr(key, '"') + 1), '") ', ' ')
    WHEN key GLOB 'posted (Upkeep, "*' THEN 'last_message updates ' || replace(substr(key, instr(key, '"') + 1), '") ', ' ')
    ELSE key
END;

-- `GlobalState::channels` lists the channels of all threads and schedules, except DMs. It is keyed by workspace and id.
WITH used (workspace, channel) AS (
    SELECT DISTINCT workspace, data -> 'channel' FROM threads
    UNION
    SELECT value ->> '$.origin.workspace', value -> '$.origin.channel'
    FROM key_values, json_each(data, '$.schedules') WHERE key_values.key = 'global_state'
), by_id AS (
    -- Format 1 also stored a public channel as private if a task in it was requested privately. Until the platform
    -- reports such a channel, it has the strictest kind, which neither gives text to another channel nor receives any.
    SELECT workspace, json_set(channel, '$.kind', iif(min(channel ->> 'kind') = 'Private', 'Direct', 'Public')) AS channel
    FROM used
    WHERE used.channel ->> 'kind' != 'Direct' GROUP BY workspace, used.channel ->> 'id'
), by_workspace (workspace, channels) AS (
    SELECT workspace, json_group_object(channel ->> 'id', json(channel)) FROM by_id GROUP BY workspace
)
UPDATE key_values
    SET data = json_set(data, '$.channels', json((SELECT json_group_object(workspace, json(channels)) FROM by_workspace)))
    WHERE key = 'global_state';
