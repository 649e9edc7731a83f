package queue

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const day = 24 * time.Hour

func (r *rig) at(text, zone string) int64 {
	location, err := time.LoadLocation(zone)
	r.require(err == nil, "%v", err)
	t, err := time.ParseInLocation("2006-01-02 15:04", text, location)
	r.require(err == nil, "%v", err)
	return t.UnixMilli()
}

// firings acks a timer's next firings as they come, and returns their deadlines.
func (r *rig) firings(id string, most int) (deadlines []int64) {
	c := r.watch(&pb.WatchRequest{})
	defer c.Part(Cancelled)
	for t := r.get(id); t != nil && t.State != ended && len(deadlines) < most; t = r.get(id) {
		if wait := time.UnixMilli(t.DeadlineMs).Sub(r.wall()) - time.Millisecond; wait > 0 {
			r.stall(wait)
			r.require(len(c.wait(0)) == 0, "%v fired early", t)
		}
		firings := c.wait(2 * time.Millisecond)
		r.require(len(firings) == 1 && r.ack(firings...), "got %v for %v", firings, t)
		deadlines = append(deadlines, firings[0].DeadlineMs)
	}
	return deadlines
}

func TestATimerFiresWhenItsPreviewSays(t *testing.T) {
	const berlin = "Europe/Berlin"
	for name, c := range map[string]struct {
		at, notBefore, until string
		options              *pb.Options
		want                 []string
	}{
		"the 31st": {at: "2027-01-31 09:00", options: &pb.Options{EveryMonths: 1, TimeZone: berlin, MaxTicks: 4},
			want: []string{"2027-01-31 09:00", "2027-02-28 09:00", "2027-03-31 09:00", "2027-04-30 09:00"}},
		"two weeks between dates": {notBefore: "2027-03-15 08:00", until: "2027-04-12 08:00", options: &pb.Options{EveryDays: 14, TimeZone: berlin},
			want: []string{"2027-03-15 08:00", "2027-03-29 08:00", "2027-04-12 08:00"}},
		"a start that has passed": {notBefore: "2026-10-30 12:00", options: &pb.Options{EveryMonths: 2, TimeZone: berlin, MaxTicks: 2},
			want: []string{"2027-02-28 12:00", "2027-04-30 12:00"}},
		"a first deadline before the start": {at: "2027-01-02 10:00", notBefore: "2027-01-05 00:00", until: "2027-01-09 00:00", options: &pb.Options{EveryMs: 2 * day.Milliseconds()},
			want: []string{"2027-01-06 10:00", "2027-01-08 10:00"}},
		"cron between dates": {notBefore: "2027-02-01 06:00", until: "2027-02-15 05:59", options: &pb.Options{Cron: "0 6 * * MON", TimeZone: berlin},
			want: []string{"2027-02-01 06:00", "2027-02-08 06:00"}},
		"no tick left": {at: "2026-01-01 00:00", until: "2026-06-01 00:00", options: &pb.Options{EveryDays: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{}, func(r *rig) {
				req := &pb.ScheduleRequest{Id: "a", Options: c.options}
				for field, text := range map[*int64]string{&req.AtMs: c.at, &c.options.NotBeforeMs: c.notBefore, &c.options.UntilMs: c.until} {
					if text != "" {
						*field = r.at(text, berlin)
					}
				}
				var want []int64
				for _, text := range c.want {
					want = append(want, r.at(text, berlin))
				}
				state := r.schedule(req).State
				r.require((state == ended) == (want == nil), "it is %v", state)
				preview, err := r.n.Preview(&pb.PreviewRequest{Schedule: req})
				r.require(err == nil && slices.Equal(preview.TicksMs, want), "the preview is %v, want %v: %v", preview, want, err)
				if got, _, _ := r.n.Describe(&pb.GetRequest{Queue: r.queue, Id: "a"}); got != nil {
					r.require(slices.Equal(got.NextTicksMs, want[1:]), "the next ticks are %v, want %v", got.NextTicksMs, want[1:])
				}
				fired := r.firings("a", 10)
				r.require(slices.Equal(fired, want), "it fired at %v, want %v", fired, want)
			})
		})
	}
}

func TestAMonthlyTimerMovedInFebruaryReturnsToThe31st(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.schedule(&pb.ScheduleRequest{Id: "a", AtMs: r.at("2027-01-31 09:00", "UTC"), Options: &pb.Options{EveryMonths: 1, MaxTicks: 3}})
		r.firings("a", 1)
		r.moveTo(r.in("copy"))
		got := r.in("copy").firings("a", 5)
		r.require(slices.Equal(got, []int64{r.at("2027-02-28 09:00", "UTC"), r.at("2027-03-31 09:00", "UTC")}), "it fired at %v", got)
	})
}

func TestACalendarTimerThatIsBehindFiresOnceForTheLatestTickWithinItsBounds(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		r.schedule(&pb.ScheduleRequest{Id: "a", Options: &pb.Options{Cron: "@daily", UntilMs: r.at("2027-01-06 12:00", "UTC")}})
		r.stall(30 * day)
		c := r.watch(&pb.WatchRequest{})
		r.ack(c.next(0))
		f := c.next(0)
		r.require(f.TickMs == r.at("2027-01-06 00:00", "UTC") && f.Missed == 3 && r.ack(f) && r.get("a") == nil, "%v, and then %v", f, r.get("a"))
	})
}

func TestJitterSpreadsTimersAndIsTheSameForEachTick(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		midnight, hour := r.at("2027-01-02 00:00", "UTC"), time.Hour.Milliseconds()
		var quarters [4]int
		for i := range 400 {
			got := r.in("spread").schedule(&pb.ScheduleRequest{Id: fmt.Sprint(i), AtMs: midnight, Options: &pb.Options{JitterMs: hour - 1}})
			quarters[(got.DeadlineMs-midnight)*4/hour]++
		}
		r.require(slices.Min(quarters[:]) > 60, "the quarters of the hour have %v", quarters)

		// The bound is on the tick, so the last one fires after it.
		r.schedule(&pb.ScheduleRequest{Id: "a", Options: &pb.Options{Cron: "@daily", JitterMs: hour, UntilMs: midnight + 24*hour}})
		r.require(r.get("a").TickMs == midnight, "%v", r.get("a"))
		got := r.firings("a", 5)
		r.require(len(got) == 2 && got[0] > midnight && got[0] <= midnight+hour && got[1] == got[0]+24*hour, "it fired at %v", got)

		capped := r.after("b", 0, &pb.Options{JitterMs: hour, MaxDelayMs: 5})
		r.require(capped.DeadlineMs <= r.wall().UnixMilli()+5, "%v", capped)
	})
}

func TestUpdateAppliesNewBoundsToTheTickThatIsWaiting(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		declare := func(o *pb.Options) *pb.ScheduleResponse {
			o.Cron = "@daily"
			return r.schedule(&pb.ScheduleRequest{Id: "a", IfExists: pb.IfExists_IF_EXISTS_UPDATE, Options: o})
		}
		first := declare(&pb.Options{MaxTicks: 3})
		r.require(declare(&pb.Options{MaxTicks: 4}).Generation == first.Generation, "a bound that did not matter moved it")
		r.firings("a", 2)
		later := r.at("2027-02-01 00:00", "UTC")
		r.require(declare(&pb.Options{MaxTicks: 3, NotBeforeMs: later}).DeadlineMs == later && r.get("a").Ticks == 2, "%v", r.get("a"))
		r.require(declare(&pb.Options{MaxTicks: 2, NotBeforeMs: later}).State == ended && r.get("a") == nil, "%v", r.get("a"))
	})
}

func TestOptionsThatContradictEachOtherAreRefusedByName(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		now := r.wall().UnixMilli()
		before := r.after("a", time.Hour, nil)
		for want, req := range map[string]*pb.ScheduleRequest{
			"every_days and every_months": {Options: &pb.Options{EveryDays: 1, EveryMonths: 1}},
			"time_zone applies":           {Options: &pb.Options{EveryMs: 5, TimeZone: "UTC"}},
			"max_ticks apply only":        {Options: &pb.Options{MaxTicks: 5}},
			"after until_ms":              {Options: &pb.Options{EveryMs: 5, NotBeforeMs: now + 2, UntilMs: now + 1}},
			"between ticks, 5":            {Options: &pb.Options{EveryMs: 5, JitterMs: 5}},
			"between ticks, 60000":        {Options: &pb.Options{Cron: "0,1 12 * * *", JitterMs: 60_000}},
			"every_months":                {Options: &pb.Options{EveryMonths: 5000}},
			"until_ms is 5":               {Options: &pb.Options{EveryMs: 5, UntilMs: 5}},
			"the limit is 4096":           {Headers: map[string]string{"k": strings.Repeat("v", 4096)}},
			"is not UTF-8":                {Headers: map[string]string{"k": "\xff"}},
		} {
			req.Queue, req.Id, req.DelayMs, req.IfExists = r.queue, "a", new(int64(1)), pb.IfExists_IF_EXISTS_REPLACE
			errs := r.try(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{req}}).Errors
			r.require(len(errs) == 1 && strings.Contains(errs[0].Message, want), "%v gave %v, want %q", req, errs, want)
		}
		r.require(r.get("a").Generation == before.Generation, "a refusal changed the timer")
	})
}

func TestJitterThatIsCappedStillFollowsItsTick(t *testing.T) {
	withRig(t, Config{}, func(r *rig) {
		req := &pb.ScheduleRequest{Queue: "q", Id: "a", Options: &pb.Options{Cron: "0 3 * * *", JitterMs: 3600_000, MaxDelayMs: 600_000}}
		p, _ := r.n.Preview(&pb.PreviewRequest{Schedule: req})
		got := r.schedule(req)
		r.require(got.DeadlineMs == p.TicksMs[0], "due after %v, preview %v, next %v", r.since(got.DeadlineMs), r.since(p.TicksMs[0]), r.get("a"))
	})
}
