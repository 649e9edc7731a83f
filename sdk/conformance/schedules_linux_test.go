package conformance

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/timerd/timerd/client"
)

func TestHeadersCarryTraceContext(t *testing.T) {
	scenario(t, func(s scene) {
		d := s.connect(s.serve().addr, args{"trace": true})
		d.call("schedule", args{"queue": "q", "id": "a", "headers": args{"tenant": "é"}})
		d.call("consume", args{"queue": "q", "auto": true, "max_firings": 1})
		for _, event := range []string{"traced", "started"} {
			f := d.sees(event, "a")
			s.expect(maps.Equal(f.Headers, map[string]string{"tenant": "é", "traceparent": "injected"}), f)
		}
	})
}

func TestCalendarsAndRunningNow(t *testing.T) {
	scenario(t, func(s scene) {
		srv := s.serve()
		d := s.connect(srv.addr, nil)
		day := func(month time.Month, day int) time.Time { return time.Date(2099, month, day, 9, 0, 0, 0, time.UTC) }
		monthly := args{"queue": "q", "id": "a", "at": date(day(1, 31)), "every_months": 1, "max_ticks": 9, "until": date(day(4, 1))}
		preview := maps.Clone(monthly)
		preview["count"] = 4
		ticks := result[[]int64](d, d.begin("preview", preview), "")
		s.expect(slices.Equal(ticks, each([]time.Time{day(1, 31), day(2, 28), day(3, 31)}, time.Time.UnixMilli)), ticks)

		d.call("schedule", monthly)
		stored := srv.awaitState("a", client.Pending)
		s.expect(stored.MaxTicks == 9 && stored.Until.Equal(day(4, 1)), stored)
		d.call("reschedule", args{"queue": "q", "id": "a", "keep_phase": true})
		d.call("wait", args{"queue": "q", "id": "a"})

		consuming := d.begin("consume", args{"queue": "q"})
		made := d.call("schedule", args{"queue": "q", "id": "b", "delay_ms": 1, "every_ms": hour})
		f := d.sees("started", "b")
		s.expect(f.Tick == made.Deadline, f, made)
		d.call("finish", args{"id": "b", "verdict": "snooze", "at": date(day(1, 1))})
		d.drains(consuming)
		listed := result[[]value](d, d.begin("list", args{"queue": "q", "by_deadline": true}), "")
		s.expect(len(listed) == 2 && listed[0].Deadline == day(1, 1).UnixMilli() && listed[1].Deadline == ticks[0], listed)
	})
}

func TestSettingsAndHistory(t *testing.T) {
	scenario(t, func(s scene) {
		d := s.connect(s.serve().addr, nil)
		type settings struct {
			Rate      float64
			KeepEnded int64 `json:"keep_ended_ms"`
		}
		got := result[settings](d, d.begin("configure", args{"queue": "q", "rate": 99.5, "keep_ended_ms": hour}), "")
		s.expect(got == settings{99.5, hour}, got)

		d.call("schedule", args{"queue": "q", "id": "a"})
		d.call("wait", args{"queue": "q", "id": "a"})
		ended := d.call("get", args{"queue": "q", "id": "a"})
		again := d.call("schedule", args{"queue": "q", "id": "a", "if_exists": "once"})
		s.expect(ended.State == "ended" && ended.Ending == "acked" && again.State == "ended", ended, again)

		got = result[settings](d, d.begin("configure", args{"queue": "q", "keep_ended_ms": nil}), "")
		s.expect(got == settings{Rate: 99.5}, got)
		d.fails("INVALID_ARGUMENT", "configure", args{"queue": "q", "rate": -1})
	})
}
