package metrics

import (
	"slices"
	"strings"
	"sync"

	dto "github.com/prometheus/client_model/go"
)

// counter has two labels, and a series for each pair of values that it has seen.
type counter struct {
	name, help string
	labels     [2]string

	mu     sync.Mutex
	places map[[2]string]int
	pairs  [][]*dto.LabelPair
	counts []float64
}

func newCounter(name, help, first, second string) *counter {
	return &counter{name: name, help: help, labels: [2]string{first, second}, places: map[[2]string]int{}}
}

func (c *counter) add(first, second string, n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	values := [2]string{first, second}
	place, seen := c.places[values]
	if !seen {
		pairs := []*dto.LabelPair{{Name: &c.labels[0], Value: new(first)}, {Name: &c.labels[1], Value: new(second)}}
		slices.SortFunc(pairs, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetName(), b.GetName()) })
		place = len(c.counts)
		c.places[values], c.pairs, c.counts = place, append(c.pairs, pairs), append(c.counts, 0)
	}
	c.counts[place] += float64(n)
}

// gather returns its family, or none while nothing is counted.
func (c *counter) gather() []*dto.MetricFamily {
	c.mu.Lock()
	pairs, counts := c.pairs, slices.Clone(c.counts)
	c.mu.Unlock()
	if len(counts) == 0 {
		return nil
	}
	family := &dto.MetricFamily{Name: &c.name, Help: &c.help, Type: dto.MetricType_COUNTER.Enum(), Metric: make([]*dto.Metric, len(counts))}
	for i := range counts {
		family.Metric[i] = &dto.Metric{Label: pairs[i], Counter: &dto.Counter{Value: &counts[i]}}
	}
	return []*dto.MetricFamily{family}
}
