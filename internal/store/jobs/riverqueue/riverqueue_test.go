package riverqueue

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/waybill/waybill/internal/store/jobs"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func start(t *testing.T, url string, take func(jobs.Job)) *Queue {
	db, err := sql.Open("pgx", url)
	if err != nil {
		t.Error(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	q := New(Options{Postgres: db, URL: url, Redact: strings.Clone})
	if err := q.Start(context.Background(), take); err != nil {
		t.Error(err)
		return nil
	}
	t.Cleanup(func() {
		if err := q.Stop(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return q
}

// offerUntil offers as a dispatcher does: again and again.
func offerUntil(t *testing.T, q *Queue, job jobs.Job, taken <-chan jobs.Job) {
	t.Helper()
	for deadline := time.After(time.Minute); ; {
		err := q.Offer(t.Context(), []jobs.Job{job})
		select {
		case got := <-taken:
			if got == job {
				return
			}
		case <-time.After(50 * time.Millisecond):
		case <-deadline:
			t.Fatalf("%v was never taken; the last offer's error: %v", job, err)
		}
	}
}

func TestNodesThatStartTogetherShareABurst(t *testing.T) {
	t.Parallel()
	const nodes, burst = 3, 60
	url, queues := testserver.Postgres(t), make([]*Queue, nodes)
	taken := make(chan [2]string, 2*burst)
	var starting sync.WaitGroup
	for i := range queues {
		starting.Go(func() { queues[i] = start(t, url, func(job jobs.Job) { taken <- [2]string{job.ID, fmt.Sprint(i)} }) })
	}
	if starting.Wait(); t.Failed() {
		return
	}
	var offered []jobs.Job
	for i := range burst {
		offered = append(offered, jobs.Job{Kind: jobs.Run, ID: fmt.Sprint(i)})
	}
	if err := queues[0].Offer(t.Context(), append(offered, offered[0])); err != nil {
		t.Fatal(err)
	}
	ids, takers := map[string]bool{}, map[string]bool{}
	for range burst {
		job := <-taken
		ids[job[0]], takers[job[1]] = true, true
	}
	if len(ids) != burst || len(takers) < 2 {
		t.Errorf("%d of %d jobs were taken, by %d nodes", len(ids), burst, len(takers))
	}
}

func TestJobOnAStuckNodeNeitherPilesUpNorBlocks(t *testing.T) {
	t.Parallel()
	url, job := testserver.Postgres(t), jobs.Job{Kind: jobs.Acks, ID: "users"}
	taken, wake := make(chan jobs.Job, 100), make(chan struct{})
	defer close(wake)
	q := start(t, url, func(job jobs.Job) { taken <- job; <-wake })
	began := time.Now()
	offerUntil(t, q, job, taken)
	offerUntil(t, q, job, taken)
	var stored int
	if err := q.options.Postgres.QueryRowContext(t.Context(), `SELECT count(*) FROM river_job`).Scan(&stored); err != nil {
		t.Fatal(err)
	}
	if periods := int(time.Since(began)/uniqueFor) + 2; stored > periods {
		t.Errorf("%d jobs are stored after %d periods", stored, periods)
	}
}

func TestQueueOutlivesItsConnections(t *testing.T) {
	t.Parallel()
	link, url := testserver.ProxyURL(t, testserver.Postgres(t))
	taken := make(chan jobs.Job, 100)
	q := start(t, url, func(job jobs.Job) { taken <- job })
	link.Cut()
	if err := q.Offer(t.Context(), []jobs.Job{{Kind: jobs.Run, ID: "lost"}}); err == nil {
		t.Error("an offer without PostgreSQL did not fail")
	}
	link.Mend()
	offerUntil(t, q, jobs.Job{Kind: jobs.Delivery, ID: "later"}, taken)
}

func TestLogIsQuietAndRedacted(t *testing.T) {
	var text bytes.Buffer
	logger := newLogger(slog.NewTextHandler(&text, nil), strings.NewReplacer("hunter2", "***").Replace)
	logger.Info("started")
	for range 3 {
		logger.With("url", "hunter2").Error("hunter2 failed", "error", errors.New("hunter2 is wrong"))
	}
	if got := text.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "*** is wrong") || strings.Contains(got, "hunter2") {
		t.Errorf("logged %s", got)
	}
}
