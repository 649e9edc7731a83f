package service

import (
	"flag"
	"testing"

	"github.com/timerd/timerd/internal/pgtest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // most of these tests wait for a deadline or a lease
	defer pgtest.CloseShared()
	m.Run()
}
