-- One schema for SQLite and PostgreSQL. Times are Unix microseconds. A doc is
-- the row as JSON; the other columns repeat what queries need. A node is '' while
-- no process is working on the row.

-- +goose Up
CREATE TABLE waybill_runs (
    seq          BIGINT PRIMARY KEY,
    id           TEXT   NOT NULL UNIQUE,
    kind         TEXT   NOT NULL,
    subject      TEXT   NOT NULL,
    dataset      TEXT   NOT NULL,
    status       TEXT   NOT NULL,
    node         TEXT   NOT NULL,
    trigger_seq  BIGINT NOT NULL,
    waits_up_to  BIGINT NOT NULL,
    ended_at     BIGINT,
    loaded       BIGINT NOT NULL,
    errored      BIGINT NOT NULL,
    doc          TEXT   NOT NULL
);
CREATE INDEX waybill_runs_by_kind ON waybill_runs (kind, seq);
CREATE INDEX waybill_runs_by_status ON waybill_runs (status, kind, seq);
CREATE INDEX waybill_runs_by_dataset ON waybill_runs (dataset, kind, seq);
CREATE INDEX waybill_runs_by_subject ON waybill_runs (kind, subject, seq);
CREATE INDEX waybill_runs_by_end ON waybill_runs (ended_at, kind, subject);

CREATE TABLE waybill_failures (
    run_id TEXT PRIMARY KEY REFERENCES waybill_runs (id) ON DELETE CASCADE,
    doc    TEXT NOT NULL
);

CREATE TABLE waybill_subjects (
    kind   TEXT NOT NULL,
    name   TEXT NOT NULL,
    due_at BIGINT,
    doc    TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX waybill_subjects_by_due ON waybill_subjects (due_at);

CREATE TABLE waybill_events (
    seq        BIGINT PRIMARY KEY,
    id         TEXT   NOT NULL UNIQUE,
    type       TEXT   NOT NULL,
    created_at BIGINT NOT NULL,
    doc        TEXT   NOT NULL
);
CREATE INDEX waybill_events_by_type ON waybill_events (type, seq);
CREATE INDEX waybill_events_by_time ON waybill_events (created_at);

CREATE TABLE waybill_deliveries (
    seq      BIGINT PRIMARY KEY,
    id       TEXT   NOT NULL UNIQUE,
    event_id TEXT   NOT NULL REFERENCES waybill_events (id) ON DELETE CASCADE,
    alert    TEXT   NOT NULL,
    status   TEXT   NOT NULL,
    node     TEXT   NOT NULL,
    due_at   BIGINT,
    incident TEXT   NOT NULL,
    doc      TEXT   NOT NULL
);
CREATE INDEX waybill_deliveries_by_incident ON waybill_deliveries (alert, incident, seq);
CREATE INDEX waybill_deliveries_by_event ON waybill_deliveries (event_id, status);
CREATE INDEX waybill_deliveries_by_status ON waybill_deliveries (status, seq);
CREATE INDEX waybill_deliveries_by_due ON waybill_deliveries (status, due_at);

CREATE TABLE waybill_acks (
    seq    BIGINT PRIMARY KEY,
    stream TEXT   NOT NULL,
    node   TEXT   NOT NULL,
    doc    TEXT   NOT NULL
);
CREATE INDEX waybill_acks_by_stream ON waybill_acks (stream, node, seq);

CREATE TABLE waybill_nodes (
    id         TEXT   PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    public_url TEXT   NOT NULL
);

CREATE TABLE waybill_holds (
    destination TEXT   PRIMARY KEY,
    ends_at     BIGINT NOT NULL
);

CREATE TABLE waybill_secrets (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
