package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/timerd/timerd/client"
)

type (
	millis  int64
	instant struct{ Date int64 }
)

func (ms millis) duration() time.Duration { return time.Duration(ms) * time.Millisecond }

func (i instant) time() (t time.Time) {
	if i.Date != 0 {
		t = time.UnixMilli(i.Date)
	}
	return t
}

// A request has the arguments of every call.
type request struct {
	Addresses, Token, Queue, ID, To, Verdict, Priority, Cron, State string
	Payload                                                         *string
	Trace, Auto, Force, All                                         bool
	Count, Concurrency, Prefetch                                    int
	Rate                                                            *float64
	At, Until                                                       instant
	Headers                                                         map[string]string
	TLS                                                             *struct{ CA, Cert, Key string }
	Items                                                           []request

	IfExists     string `json:"if_exists"`
	IfGeneration uint64 `json:"if_generation,string"`
	TimeZone     string `json:"time_zone"`
	IDPrefix     string `json:"id_prefix"`
	DryRun       bool   `json:"dry_run"`
	KeepPhase    bool   `json:"keep_phase"`
	ByDeadline   bool   `json:"by_deadline"`
	MaxAttempts  uint32 `json:"max_attempts"`
	MaxFirings   uint32 `json:"max_firings"`
	MaxTicks     uint32 `json:"max_ticks"`
	EveryMonths  uint32 `json:"every_months"`
	Delay        millis `json:"delay_ms"`
	Every        millis `json:"every_ms"`
	Grace        millis `json:"grace_ms"`
	RetryFor     millis `json:"retry_for_ms"`
	AckTimeout   millis `json:"ack_timeout_ms"`
	DrainTimeout millis `json:"drain_timeout_ms"`

	KeepEnded json.RawMessage `json:"keep_ended_ms"` // null resets it
}

func (r request) payload() []byte {
	if r.Payload == nil {
		return nil
	}
	return []byte(*r.Payload)
}

func (r request) schedule() client.Schedule {
	return client.Schedule{
		Queue: r.Queue, ID: r.ID, In: r.Delay.duration(), At: r.At.time(), Payload: r.payload(), Headers: r.Headers,
		IfExists: map[string]client.IfExists{"keep": client.Keep, "once": client.Once}[r.IfExists],
		Priority: map[string]client.Priority{"high": client.High}[r.Priority],
		Every:    r.Every.duration(), EveryMonths: r.EveryMonths, Cron: r.Cron, TimeZone: r.TimeZone,
		Until: r.Until.time(), MaxTicks: r.MaxTicks, MaxAttempts: r.MaxAttempts, Grace: r.Grace.duration(),
	}
}

func (r request) reschedule() client.Reschedule {
	return client.Reschedule{Queue: r.Queue, ID: r.ID, In: r.Delay.duration(), IfGeneration: r.IfGeneration, KeepPhase: r.KeepPhase}
}

func (r request) stop() client.Stop {
	return client.Stop{Queue: r.Queue, ID: r.ID, Force: r.Force, IfGeneration: r.IfGeneration}
}

func (r request) filter() client.Filter {
	return client.Filter{IDPrefix: r.IDPrefix, State: map[string]client.State{"pending": client.Pending}[r.State]}
}

func each[T, U any](items []T, f func(T) U) (out []U) {
	for _, item := range items {
		out = append(out, f(item))
	}
	return out
}

func spell(name fmt.Stringer) string {
	return strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(name.String()))
}

func ofResult(r client.Result) value {
	return value{Outcome: spell(r.Outcome), Generation: fmt.Sprint(r.Generation), Deadline: r.Deadline.UnixMilli(), State: spell(r.State), Stopped: r.Stopped}
}

func ofTimer(t client.Timer) value {
	return value{
		ID: t.ID, Generation: fmt.Sprint(t.Generation), State: spell(t.State), Payload: string(t.Payload),
		Deadline: t.Deadline.UnixMilli(), Headers: t.Headers, Ending: spell(t.Ending),
	}
}

func ofFiring(f client.Firing) value {
	return value{
		ID: f.ID, Generation: fmt.Sprint(f.Generation), Payload: string(f.Payload), Attempt: int(f.Attempt),
		Deadline: f.Deadline.UnixMilli(), Tick: f.Tick.UnixMilli(), Headers: f.Headers,
	}
}

func ofResults(results []client.Result, err error) (any, error) {
	values := each(results, ofResult)
	failures, _ := errors.AsType[client.BulkError](err)
	for i, failure := range failures {
		values[i].Reason = reasonOf(failure)
	}
	return values, err
}

func reasonOf(err error) string {
	if _, ok := errors.AsType[client.BulkError](err); ok {
		return "BULK"
	}
	if e, ok := errors.AsType[*client.Error](err); ok {
		return e.Reason
	}
	if errors.Is(err, client.ErrClosed) {
		return "CLOSED"
	}
	if err != nil {
		return "CRASH"
	}
	return ""
}

// A goDriver is the driver of the Go client.
type goDriver struct {
	*client.Client
	consuming context.Context
	drain     context.CancelFunc
	verdicts  sync.Map // of chan request, by id
}

func say(m args) { _ = json.NewEncoder(os.Stdout).Encode(m) } // in one write, so lines do not mix

func driveGoClient() {
	d := new(goDriver)
	d.consuming, d.drain = context.WithCancel(context.Background())
	for lines := json.NewDecoder(os.Stdin); ; {
		var line struct {
			N    int
			Op   string
			Args request
		}
		if lines.Decode(&line) != nil {
			return
		}
		go func() {
			v, err := d.perform(context.Background(), line.Op, line.Args)
			say(args{"n": line.N, "value": v, "reason": reasonOf(err), "message": fmt.Sprint(err)})
		}()
	}
}

func (d *goDriver) connect(r request) (err error) {
	opts := []client.Option{client.WithToken(r.Token), client.WithRetryFor(cmp.Or(r.RetryFor.duration(), 15*time.Second))}
	if r.TLS != nil {
		cfg, err := client.LoadTLS(r.TLS.CA, r.TLS.Cert, r.TLS.Key)
		if err != nil {
			return err
		}
		opts = append(opts, client.WithTLS(cfg))
	}
	if r.Trace {
		opts = append(opts, client.WithPropagator(client.Propagator{
			Inject: func(_ context.Context, headers map[string]string) { headers["traceparent"] = "injected" },
			Extract: func(ctx context.Context, headers map[string]string) context.Context {
				say(args{"event": "traced", "value": value{ID: "a", Headers: maps.Clone(headers)}})
				return ctx
			},
		}))
	}
	d.Client, err = client.New(r.Addresses, opts...)
	return err
}

func (d *goDriver) consume(r request) error {
	return d.Consume(d.consuming, r.Queue, func(ctx context.Context, f client.Firing) error {
		verdict := make(chan request, 1)
		d.verdicts.Store(f.ID, verdict)
		say(args{"event": "started", "value": ofFiring(f)})
		if r.Auto {
			return nil
		}
		select {
		case <-ctx.Done():
			say(args{"event": "cancelled", "value": ofFiring(f)})
			return ctx.Err()
		case v := <-verdict:
			if v.At.Date != 0 {
				return client.SnoozeUntil(v.At.time(), v.payload())
			}
			broke := errors.New("it broke")
			return map[string]error{
				"fail": broke, "retry": client.RetryAfter(v.Delay.duration(), broke),
				"give_up": client.GiveUp(broke), "snooze": client.Snooze(v.Delay.duration(), v.payload()),
			}[v.Verdict]
		}
	}, client.Concurrency(cmp.Or(r.Concurrency, 16)), client.Prefetch(r.Prefetch), client.MaxFirings(r.MaxFirings),
		client.AckTimeout(cmp.Or(r.AckTimeout, 30_000).duration()), client.DrainTimeout(cmp.Or(r.DrainTimeout, 20_000).duration()))
}

func collect(timers iter.Seq2[client.Timer, error]) (all []client.Timer, _ error) {
	for t, err := range timers {
		if err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	return all, nil
}

func (d *goDriver) configure(ctx context.Context, r request) (any, error) {
	change, keep := client.Settings{Rate: r.Rate}, millis(0)
	var reset []client.Setting
	if string(r.KeepEnded) == "null" {
		reset = append(reset, client.ResetKeepEnded)
	} else if json.Unmarshal(r.KeepEnded, &keep) == nil {
		change.KeepEnded = new(keep.duration())
	}
	now, err := d.Configure(ctx, r.Queue, change, reset...)
	reply := args{"rate": now.Rate}
	if now.KeepEnded != nil {
		reply["keep_ended_ms"] = now.KeepEnded.Milliseconds()
	}
	return reply, err
}

func (d *goDriver) perform(ctx context.Context, op string, r request) (any, error) {
	switch op {
	case "connect":
		return nil, d.connect(r)
	case "close":
		return nil, d.Close()
	case "ping":
		return nil, d.Ping(ctx)
	case "schedule":
		got, err := d.Schedule(ctx, r.schedule())
		return ofResult(got), err
	case "reschedule":
		got, err := d.Reschedule(ctx, r.reschedule())
		return ofResult(got), err
	case "stop":
		outcome, err := d.Stop(ctx, r.stop())
		return value{Outcome: spell(outcome)}, err
	case "schedule_many":
		return ofResults(d.ScheduleMany(ctx, each(r.Items, request.schedule)))
	case "reschedule_many":
		return ofResults(d.RescheduleMany(ctx, each(r.Items, request.reschedule)))
	case "stop_many":
		return ofResults(d.StopMany(ctx, each(r.Items, request.stop)))
	case "get":
		t, err := d.Get(ctx, r.Queue, r.ID)
		return ofTimer(t), err
	case "preview":
		ticks, err := d.Preview(ctx, r.schedule(), r.Count)
		return each(ticks, time.Time.UnixMilli), err
	case "list":
		list := d.List
		if r.ByDeadline {
			list = d.ListByDeadline
		}
		timers, err := collect(list(ctx, r.Queue, r.filter()))
		return each(timers, ofTimer), err
	case "copy":
		timers, err := collect(d.List(ctx, r.Queue, client.Filter{}))
		if err != nil {
			return nil, err
		}
		for i := range timers {
			timers[i].Queue = r.To
		}
		return ofResults(d.Restore(ctx, timers))
	case "purge":
		return d.Purge(ctx, client.Purge{Queue: r.Queue, Filter: r.filter(), All: r.All, DryRun: r.DryRun})
	case "pause":
		return nil, d.Pause(ctx, r.Queue)
	case "resume":
		return nil, d.Resume(ctx, r.Queue)
	case "configure":
		return d.configure(ctx, r)
	case "stats":
		return d.Stats(ctx)
	case "wait":
		f, err := d.Wait(ctx, r.Queue, r.ID)
		return ofFiring(f), err
	case "consume":
		return nil, d.consume(r)
	case "finish":
		verdict, _ := d.verdicts.Load(r.ID)
		verdict.(chan request) <- r
	case "drain":
		d.drain()
	default:
		return nil, fmt.Errorf("there is no call %q", op)
	}
	return nil, nil
}
