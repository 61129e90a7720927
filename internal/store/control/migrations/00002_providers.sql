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
