package kafka

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/testkit/testserver"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a cluster with the topic "users", and the options that reach it.
func start(t *testing.T, options ...kfake.Opt) (*kfake.Cluster, Options) {
	cluster, err := kfake.NewCluster(append(options, kfake.SeedTopics(3, "users"))...)
	must(t, err)
	t.Cleanup(cluster.Close)
	return cluster, Options{Brokers: cluster.ListenAddrs(), Topic: "users"}
}

func open(t *testing.T, options Options) destinations.Destination {
	d, err := New(options)
	must(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

func batchOf(records ...destinations.Record) *destinations.Batch {
	return &destinations.Batch{Origin: destinations.Origin{ProviderID: "acme", StreamID: "s", LoadID: "l"}, Records: records}
}

// sized is a record of about that many bytes, which do not compress.
func sized(id string, size int) destinations.Record {
	var noise strings.Builder
	for noise.Len() < size {
		noise.WriteString(rand.Text())
	}
	return destinations.Record{ID: id, Version: 1, Data: []byte(`{"a":"` + noise.String() + `"}`)}
}

func wantAnswer(t *testing.T, got destinations.Answer, outcome destinations.Outcome, code destinations.Code) {
	t.Helper()
	if got.Outcome != outcome || got.Code != code {
		t.Fatalf("got %+v; want %s %s", got, outcome, code)
	}
}

type consumed struct {
	Partition int
	Key       string
	Payload   *string
	Headers   []string
}

func (c consumed) header(name string) string { return c.Headers[slices.Index(c.Headers, name)+1] }

// consume reads the topic with librdkafka, which shares no code with our client.
func consume(t *testing.T, options Options) (messages []consumed) {
	out, err := exec.CommandContext(t.Context(), testserver.Program(t, "kcat"), "-C", "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10",
		"-b", options.Brokers[0], "-t", options.Topic).Output()
	must(t, err)
	for line := range bytes.Lines(out) {
		var message consumed
		must(t, json.Unmarshal(line, &message))
		messages = append(messages, message)
	}
	return messages
}

func TestMessages(t *testing.T) {
	cluster, options := start(t)
	cluster.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		if acks := request.(*kmsg.ProduceRequest).Acks; acks != -1 {
			t.Errorf("asked for %d acknowledgements, and not for all", acks)
		}
		return nil, nil, false
	})
	d := open(t, options)
	record := destinations.Record{ID: `é "1"`, Version: 7, Data: []byte(`{"n":12345678901234567890.10}`)}
	gone := destinations.Record{ID: record.ID, Version: 8, IsDeleted: true, Data: record.Data}
	for _, r := range []destinations.Record{record, record, gone} {
		wantAnswer(t, d.Send(t.Context(), batchOf(r)), destinations.Accepted, "")
		must(t, d.Close())
	}
	got := consume(t, options)
	if len(got) != 3 || got[0].Partition != got[2].Partition {
		t.Fatalf("got %+v", got)
	}
	const once = "c3ae273d-89e8-5a12-882f-ea56e34498f3"
	want := "Content-Type application/json Idempotency-Key " + once + " X-Prequel-Idempotency-Key " + once +
		" X-Waybill-Provider-Id acme X-Waybill-Stream-Id s X-Waybill-Load-Id l X-Waybill-Record-Id %C3%A9%20%221%22" +
		" X-Waybill-Record-Version 7 X-Waybill-Deleted false"
	for _, m := range got[:2] {
		if m.Key != `{"provider_id":"acme","id":"é \"1\""}` || *m.Payload != string(record.Data) || strings.Join(m.Headers, " ") != want {
			t.Errorf("got %+v", m)
		}
	}
	if m := got[2]; m.Key != got[0].Key || m.Payload != nil || m.header("X-Waybill-Deleted") != "true" ||
		m.header("X-Waybill-Record-Version") != "8" || m.header("Idempotency-Key") == once {
		t.Errorf("the tombstone is %+v", m)
	}
}

// The topic takes less than the client would send at once, so it also refuses
// good messages for their neighbours' sake.
func TestOnlyOversizedMessagesAreRejected(t *testing.T) {
	cluster, options := start(t)
	options.Topic, options.MaxMessageBytes = "small", 100_000
	must(t, cluster.CreateTopic("small", 2, map[string]string{"max.message.bytes": "10000"}))
	d := open(t, options)
	var senders sync.WaitGroup
	for sender := range 3 {
		senders.Go(func() {
			batch := batchOf()
			for i := range 50 {
				batch.Records = append(batch.Records, sized(fmt.Sprint(sender, "-", i), 1000))
			}
			batch.Records[10], batch.Records[30] = sized("for the topic", 20_000), sized("for the client", 200_000)
			answer := d.Send(t.Context(), batch)
			var got []string
			for _, ack := range answer.Acks.Records {
				got = append(got, fmt.Sprint(ack.ID, " ", ack.Status, " ", ack.ErrorCode))
			}
			slices.Sort(got)
			if want := []string{"for the client rejected payload_too_large", "for the topic rejected payload_too_large"}; !slices.Equal(got, want) {
				t.Errorf("got %q in %+v", got, answer)
			}
		})
	}
	senders.Wait()
	keys := map[string]bool{}
	messages := consume(t, options)
	for _, m := range messages {
		keys[m.Key] = true
	}
	if len(keys) != 3*48 || len(messages) != len(keys) {
		t.Errorf("the topic has %d messages with %d keys", len(messages), len(keys))
	}
}

func TestALeaderMayMove(t *testing.T) {
	cluster, options := start(t)
	d := open(t, options)
	for round := range 3 {
		batch := batchOf()
		for i := range 20 {
			batch.Records = append(batch.Records, sized(strconv.Itoa(20*round+i), 10))
		}
		wantAnswer(t, d.Send(t.Context(), batch), destinations.Accepted, "")
		for partition := range int32(3) {
			must(t, cluster.MoveTopicPartition("users", partition, (cluster.LeaderFor("users", partition)+1)%3))
		}
	}
	if got := len(consume(t, options)); got != 60 {
		t.Errorf("the topic has %d messages", got)
	}
}

func TestWhatSetsTheBreaker(t *testing.T) {
	cluster, options := start(t)
	batch := batchOf(sized("1", 10))
	missing := options
	missing.Topic = "nope"
	wantAnswer(t, open(t, missing).Send(t.Context(), batch), destinations.Broken, destinations.NotFound)

	d := open(t, options)
	fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	wantAnswer(t, d.Send(t.Context(), batch), destinations.Broken, destinations.Forbidden)
	fault.Remove()
	wantAnswer(t, d.Send(t.Context(), batch), destinations.Accepted, "")

	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicasAfterAppend, Count: -1})
	options.Timeout = time.Second
	if answer := open(t, options).Send(t.Context(), batch); answer.Outcome != destinations.Broken || answer.Code != destinations.Timeout {
		t.Errorf("too few replicas gave %+v", answer)
	}

	cluster.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if answer := d.Send(ctx, batch); answer.Outcome != destinations.Broken || !answer.InDoubt {
		t.Errorf("brokers that went down gave %+v", answer)
	}
	answer := d.Send(t.Context(), batch)
	wantAnswer(t, answer, destinations.Broken, destinations.Unreachable)
	if answer.InDoubt {
		t.Error("a batch that was never written is in doubt")
	}
}

func TestCancellingEndsASend(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.ApiVersions, kmsg.Produce} {
		cluster, options := start(t)
		options.Timeout = time.Hour
		ctx, cancel := context.WithCancel(t.Context())
		cluster.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			cancel()
			return nil, nil, true // No answer comes.
		})
		if answer := open(t, options).Send(ctx, batchOf(sized("1", 10))); answer.Outcome == destinations.Accepted {
			t.Errorf("cancelled at %s, and accepted", key.Name())
		}
	}
}
