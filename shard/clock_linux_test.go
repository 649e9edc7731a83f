package shard_test

import (
	"os"
	"strings"
	"testing"

	"github.com/timerd/timerd/shard"
)

func timerfds(t *testing.T) (n int) {
	fds, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, fd := range fds {
		if target, _ := os.Readlink("/proc/self/fd/" + fd.Name()); strings.Contains(target, "timerfd") {
			n++
		}
	}
	return n
}

func TestCloseReleasesTimerfds(t *testing.T) {
	before := timerfds(t)
	set := shard.New(shard.WithShards(3))
	open := timerfds(t)
	set.Close()
	if closed := timerfds(t); open != before+3 || closed != before {
		t.Errorf("%d timerfds before, %d while open, %d after", before, open, closed)
	}
}
