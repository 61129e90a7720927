-- json(doc) ->> reads a field on both engines. PostgreSQL refuses a document
-- with an escaped NUL, so those are read as spaces.

-- +goose Up
ALTER TABLE waybill_runs ADD COLUMN provider TEXT NOT NULL DEFAULT '';
UPDATE waybill_runs SET provider = COALESCE(json(replace(doc, '\u0000', '\u0020')) ->> 'provider_id', '');
CREATE INDEX waybill_runs_by_provider ON waybill_runs (provider, seq);

ALTER TABLE waybill_failures ADD COLUMN provider TEXT NOT NULL DEFAULT '';
UPDATE waybill_failures SET provider = (SELECT provider FROM waybill_runs WHERE id = run_id);
CREATE INDEX waybill_failures_by_provider ON waybill_failures (provider);

ALTER TABLE waybill_events ADD COLUMN provider TEXT NOT NULL DEFAULT '';
ALTER TABLE waybill_deliveries ADD COLUMN provider TEXT NOT NULL DEFAULT '';
UPDATE waybill_events SET provider = COALESCE(json(replace(doc, '\u0000', '\u0020')) -> 'data' ->> 'provider_id', '');
UPDATE waybill_deliveries SET provider = (SELECT provider FROM waybill_events AS e WHERE e.id = event_id);
-- An event about a delivery named no provider.
UPDATE waybill_events SET provider = COALESCE((
    SELECT d.provider FROM waybill_deliveries AS d
    WHERE d.id = (json(replace(waybill_events.doc, '\u0000', '\u0020')) -> 'data' ->> 'delivery_id')
), '') WHERE type IN ('webhook.delivered', 'webhook.failed');
CREATE INDEX waybill_events_by_provider ON waybill_events (provider, seq);
CREATE INDEX waybill_deliveries_by_provider ON waybill_deliveries (provider, seq);

-- The rows that a dataset's extracts could not take, for as long as they stand.
CREATE TABLE waybill_failed_rows (
    dataset  TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    doc      TEXT NOT NULL
);

-- What was counted in the lake. A row may be deleted at any time: it is then
-- counted again. rejections is last, so that reading the others skips it.
CREATE TABLE waybill_counts (
    kind       TEXT NOT NULL,
    name       TEXT NOT NULL,
    provider   TEXT NOT NULL,
    acked      BIGINT NOT NULL,
    doc        TEXT NOT NULL,
    rejections TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX waybill_counts_by_acked ON waybill_counts (acked);

-- What buttons have done. result is NULL while the action is under way.
CREATE TABLE waybill_actions (
    id         TEXT   PRIMARY KEY,
    created_at BIGINT NOT NULL,
    result     TEXT
);

-- A queued run waits in a lane, and takes its turn there. See queue.go.
ALTER TABLE waybill_runs ADD COLUMN lane TEXT NOT NULL DEFAULT '';
ALTER TABLE waybill_runs ADD COLUMN turn BIGINT NOT NULL DEFAULT 0;
CREATE INDEX waybill_runs_by_turn ON waybill_runs (status, lane, turn, seq);
CREATE INDEX waybill_runs_queued_by_provider ON waybill_runs (status, provider, lane, turn);

-- config is the digest of the one that the node has in force.
ALTER TABLE waybill_nodes ADD COLUMN config TEXT NOT NULL DEFAULT '';

CREATE TABLE waybill_providers (
    id  TEXT PRIMARY KEY,
    doc TEXT NOT NULL
);

-- Ties a name to the key of its state, and defines what was made by API (posted).
CREATE TABLE waybill_resources (
    kind      TEXT   NOT NULL,
    state_key TEXT   NOT NULL,
    name      TEXT   NOT NULL,
    provider  TEXT   NOT NULL,
    posted    BIGINT NOT NULL,
    doc       TEXT   NOT NULL,
    PRIMARY KEY (kind, state_key)
);
CREATE INDEX waybill_resources_by_name ON waybill_resources (kind, name);
CREATE INDEX waybill_resources_by_provider ON waybill_resources (provider);

-- An entry that redefines a provider tells the other nodes to read it again.
CREATE TABLE waybill_audit (
    seq       BIGINT PRIMARY KEY,
    type      TEXT   NOT NULL,
    provider  TEXT   NOT NULL,
    resource  TEXT   NOT NULL,
    redefines BIGINT NOT NULL,
    doc       TEXT   NOT NULL
);
CREATE INDEX waybill_audit_by_provider ON waybill_audit (provider, seq);
CREATE INDEX waybill_audit_by_redefines ON waybill_audit (redefines, seq);

-- Erasures that were asked for, and have not finished.
CREATE TABLE waybill_erasures (
    id  TEXT PRIMARY KEY,
    doc TEXT NOT NULL
);

-- API keys and portal links, by the hash of their token.
CREATE TABLE waybill_keys (
    id       TEXT PRIMARY KEY,
    hash     TEXT NOT NULL UNIQUE,
    provider TEXT NOT NULL,
    doc      TEXT NOT NULL
);
CREATE INDEX waybill_keys_by_provider ON waybill_keys (provider);

-- The records that an accepted batch left awaiting acknowledgement. stream is a key.
CREATE TABLE waybill_batches (
    id         TEXT   PRIMARY KEY,
    stream     TEXT   NOT NULL,
    provider   TEXT   NOT NULL,
    created_at BIGINT NOT NULL,
    doc        TEXT   NOT NULL
);
CREATE INDEX waybill_batches_by_stream ON waybill_batches (stream);
CREATE INDEX waybill_batches_by_provider ON waybill_batches (provider);
CREATE INDEX waybill_batches_by_time ON waybill_batches (created_at);

-- The loads that moved or failed a record, which are few among all runs.
CREATE INDEX waybill_runs_by_throughput ON waybill_runs (ended_at, subject, provider, loaded, errored, status)
    WHERE kind = 'load' AND (loaded > 0 OR errored > 0 OR status = 'interrupted');

-- What an alert with group_wait gathers.
CREATE TABLE waybill_causes (
    alert   TEXT   NOT NULL,
    cause   TEXT   NOT NULL,
    is_open BIGINT NOT NULL,
    doc     TEXT   NOT NULL,
    PRIMARY KEY (alert, cause)
);

CREATE TABLE waybill_members (
    group_id TEXT   NOT NULL,
    kind     TEXT   NOT NULL,
    name     TEXT   NOT NULL,
    event_id TEXT   NOT NULL REFERENCES waybill_events (id) ON DELETE CASCADE,
    alert    TEXT   NOT NULL,
    cause    TEXT   NOT NULL,
    stands   BIGINT NOT NULL,
    PRIMARY KEY (group_id, kind, name)
);
CREATE INDEX waybill_members_by_event ON waybill_members (event_id);
CREATE INDEX waybill_members_by_name ON waybill_members (kind, name, stands);
CREATE INDEX waybill_members_by_cause ON waybill_members (stands, alert, cause);

-- What a provider has entered in the portal, and not yet started.
CREATE TABLE waybill_drafts (
    provider TEXT NOT NULL,
    product  TEXT NOT NULL,
    doc      TEXT NOT NULL,
    PRIMARY KEY (provider, product)
);
