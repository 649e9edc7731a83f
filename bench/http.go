package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/server"
)

const (
	httpCallers     = 64 // for PUT, and as the webhook's concurrency
	timerdOverHTTP  = "timerd, HTTP"
	bareHTTP        = "bare net/http"
	httpQueue       = "/v1/queues/bench"
	httpPayload     = "0123456789abcdef0123456789abcdef"
	httpTimersShare = 20 // each row makes one request for this many of --timers
)

var (
	httpRows    = []string{"put", "webhook"}
	putRate     = report.Metric{Name: "HTTP PUT", Unit: report.Rate, Must: 0.5, Goal: 0.8}
	webhookRate = report.Metric{Name: "webhooks delivered", Unit: report.Rate, Must: 0.6, Goal: 0.9}
)

// overHTTP races durable timerd against net/http doing nothing else: as a server for PUT, and as a client for webhooks.
func (r *run) overHTTP(ctx context.Context) (err error) {
	empty, err := server.EmptyHandler(r.scratch)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, empty.Close()) }()
	if err := empty.Start(ctx); err != nil {
		return err
	}
	c := &httpLoad{ctx, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: httpCallers}}, r.Timers / httpTimersShare}
	defer c.client.CloseIdleConnections()
	type entrant struct {
		row    string
		metric report.Metric
		system string
		run    func() (time.Duration, error)
	}
	for _, e := range inTurn([]entrant{
		{"put", putRate, timerdOverHTTP, func() (time.Duration, error) { return r.onTimerd(ctx, c.putAndCount) }},
		{"put", putRate, bareHTTP, func() (time.Duration, error) { return c.put(empty.HTTP) }},
		{"webhook", webhookRate, timerdOverHTTP, func() (time.Duration, error) {
			return r.onTimerd(ctx, func(addr string) (time.Duration, error) { return c.deliver(addr, empty.HTTP) })
		}},
		{"webhook", webhookRate, bareHTTP, func() (time.Duration, error) { return c.post(empty.HTTP) }},
	}, r.round) {
		if !r.wants(e.row) {
			continue
		}
		took, err := e.run()
		if err != nil {
			return fmt.Errorf("%s, %s: %w", e.metric.Name, e.system, err)
		}
		r.record(e.metric, fmt.Sprint(httpCallers, " at once"), e.system, float64(c.count)/took.Seconds())
	}
	return nil
}

func (r *run) onTimerd(ctx context.Context, measure func(addr string) (time.Duration, error)) (_ time.Duration, err error) {
	program, err := r.timerd()
	if err != nil {
		return 0, err
	}
	s, err := server.Timerd(program, r.scratch, true)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(s.Explain(err), s.Close()) }()
	if err := s.Start(ctx); err != nil {
		return 0, err
	}
	return measure(s.HTTP)
}

func httpTable(results *report.Results) *excerpt {
	e := newExcerpt("Workload", "timerd", bareHTTP, "Ratio")
	for _, row := range results.Rows {
		e.add(row, row.Name, row.Figure(timerdOverHTTP), row.Figure(bareHTTP), row.Lead(timerdOverHTTP))
	}
	return e
}

// An httpLoad makes count requests with a stock client.
type httpLoad struct {
	ctx    context.Context
	client *http.Client
	count  int
}

func (c *httpLoad) do(method, target, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(c.ctx, method, "http://"+target, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s", resp.Status, text)
	}
	return text, err
}

func (c *httpLoad) timeEach(request func(n int64) ([]byte, error)) (time.Duration, error) {
	var callers errgroup.Group
	var next atomic.Int64
	start := time.Now()
	for range httpCallers {
		callers.Go(func() (err error) {
			for n := next.Inc(); n <= int64(c.count) && err == nil; n = next.Inc() {
				_, err = request(n)
			}
			return err
		})
	}
	err := callers.Wait()
	return time.Since(start), err
}

func (c *httpLoad) put(addr string) (time.Duration, error) {
	return c.timeEach(func(n int64) ([]byte, error) {
		return c.do(http.MethodPut, fmt.Sprint(addr, httpQueue, "/timers/", n), `{"in":"1h","payload":"`+httpPayload+`"}`)
	})
}

func (c *httpLoad) putAndCount(addr string) (time.Duration, error) {
	took, err := c.put(addr)
	if err != nil {
		return 0, err
	}
	held, err := c.counts(addr)
	if err == nil && held.Pending != c.count {
		err = fmt.Errorf("it holds %d of %d timers", held.Pending, c.count)
	}
	return took, err
}

// post sends a body like a firing's, which it does not have to encode or sign.
func (c *httpLoad) post(receiver string) (time.Duration, error) {
	const body = `{"queue":"bench","id":"12345","generation":"12345","deadline":"2030-01-01T00:00:00.123Z","attempt":1,"missed":0,"overdue":false,"payload":"` + httpPayload + `"}`
	return c.timeEach(func(int64) ([]byte, error) { return c.do(http.MethodPost, receiver, body) })
}

type queueCounts struct {
	Pending, Ready, Dead int
	InFlight             int `json:"in_flight"`
}

func (c *httpLoad) counts(addr string) (counts queueCounts, err error) {
	text, err := c.do(http.MethodGet, addr+httpQueue, "")
	if err == nil {
		err = json.Unmarshal(text, &counts)
	}
	return counts, err
}

// deliver times a backlog from when its queue is resumed until the last ack.
func (c *httpLoad) deliver(addr, receiver string) (time.Duration, error) {
	_, err := c.do(http.MethodPatch, addr+httpQueue, fmt.Sprintf(`{"paused":true,"max_attempts":1,"webhook":{"url":"http://%s","concurrency":%d}}`, receiver, httpCallers))
	for n := 0; n < c.count && err == nil; {
		var timers []string
		for ; n < c.count && len(timers) < 1000; n++ {
			timers = append(timers, fmt.Sprintf(`{"id":"%d","in":"0s","payload":%q}`, n, httpPayload))
		}
		_, err = c.do(http.MethodPost, addr+httpQueue+"/timers", "["+strings.Join(timers, ",")+"]")
	}
	if err != nil {
		return 0, err
	}
	left, err := c.counts(addr)
	if err != nil || left.Pending+left.Ready != c.count {
		return 0, errors.Join(err, fmt.Errorf("the backlog is %+v", left))
	}
	start := time.Now()
	for _, err = c.do(http.MethodPatch, addr+httpQueue, `{"paused":false}`); err == nil && left != (queueCounts{}); {
		time.Sleep(5 * time.Millisecond)
		if left, err = c.counts(addr); left.Dead > 0 {
			err = fmt.Errorf("%d requests failed", left.Dead)
		}
	}
	return time.Since(start), err
}
