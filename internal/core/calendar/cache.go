package calendar

import (
	"strings"
	"sync"

	"go.uber.org/atomic"
)

// A cache remembers values by the text that they were built from, and starts
// afresh when it is full. A hit takes no lock, and a miss holds none while it builds.
type cache[V any] struct {
	limit  int64
	size   atomic.Int64
	values sync.Map
}

func (c *cache[V]) get(text string, build func(string) (V, error)) (V, error) {
	if v, ok := c.values.Load(text); ok {
		return v.(V), nil
	}
	own := strings.Clone(text) // the caller's may point into a request
	v, err := build(own)
	if err != nil {
		return v, err
	}
	if c.size.Inc()%c.limit == 0 {
		c.values.Clear()
	}
	c.values.Store(own, v)
	return v, nil
}
