package timerdtest_test

import (
	"errors"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
	"github.com/timerd/timerd/timerdtest"
)

func TestTimersSurviveARestartOnlyWithADataDirectory(t *testing.T) {
	for dir, want := range map[string]error{t.TempDir(): nil, "": client.ErrNotFound} {
		srv := timerdtest.StartWith(t, service.Config{DataDir: dir})
		if _, err := srv.Client.Schedule(t.Context(), client.Schedule{Queue: "q", ID: "a", In: time.Hour}); err != nil {
			t.Fatal(err)
		}
		srv.Restart()
		if _, err := srv.Client.Get(t.Context(), "q", "a"); !errors.Is(err, want) {
			t.Errorf("with DataDir %q, Get gave %v, want %v", dir, err, want)
		}
	}
}
