package shard_test

import (
	"testing"

	"github.com/timerd/timerd/shard"
)

func nothing() {}

func newSet(tb testing.TB, opts ...shard.Option) *shard.Set {
	set := shard.New(opts...)
	tb.Cleanup(set.Close)
	return set
}
