package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/timerd/timerd/bench/report"
	"github.com/timerd/timerd/bench/scaling"
	"github.com/timerd/timerd/bench/server"
	"github.com/timerd/timerd/bench/target"
)

// The values of --systems.
const (
	stubs      = "stubs"
	goClient   = "client"
	valkey     = "valkey"
	beanstalkd = "beanstalkd"
	nothing    = "ceiling"
)

// A system is a server and a way of calling it.
type system struct {
	key, name string
	prepare   func(durable bool) (*server.Server, error)
	dial      func(addr string, shape target.Shape, timers int) (target.Target, error)
}

// A toolbox builds or finds each program when it is first needed.
type toolbox struct {
	scratch   string
	timerd    func() (program string, err error)
	lockProbe func() (*scaling.LockProbe, error)
	finders   map[string]func() (system, error)
	versions  []string // Of the peers found so far.
}

func newToolbox(ctx context.Context, o *options, scratch string) *toolbox {
	box := &toolbox{scratch: scratch}
	box.timerd = sync.OnceValues(func() (string, error) {
		if o.Timerd != "" {
			return o.Timerd, nil
		}
		return server.BuildTimerd(ctx, scratch)
	})
	box.lockProbe = sync.OnceValues(func() (*scaling.LockProbe, error) { return scaling.BuildLockProbe(ctx, scratch) })
	dialStubs := func(addr string, shape target.Shape, _ int) (target.Target, error) {
		return target.DialStubs(ctx, addr, shape)
	}
	ours := func(key, name string, dial func(string, target.Shape, int) (target.Target, error)) func() (system, error) {
		return func() (system, error) {
			program, err := box.timerd()
			return system{key, name, func(durable bool) (*server.Server, error) {
				return server.Timerd(program, scratch, durable)
			}, dial}, err
		}
	}
	box.finders = map[string]func() (system, error){
		stubs: ours(stubs, report.Stubs, dialStubs),
		nothing: func() (system, error) {
			return system{nothing, report.Ceiling, func(bool) (*server.Server, error) { return server.Ceiling(scratch) }, dialStubs}, nil
		},
		goClient: ours(goClient, report.GoClient, func(addr string, shape target.Shape, _ int) (target.Target, error) {
			return target.DialClient(ctx, addr, shape)
		}),
		valkey: sync.OnceValues(func() (system, error) {
			p, err := box.note(server.FindValkey())
			return system{valkey, p.Name, func(durable bool) (*server.Server, error) {
				return server.Valkey(p.Path, scratch, durable, o.IOThreads)
			}, func(addr string, shape target.Shape, _ int) (target.Target, error) {
				return target.DialValkey(ctx, addr, shape)
			}}, err
		}),
		beanstalkd: sync.OnceValues(func() (system, error) {
			p, err := box.note(server.FindBeanstalkd())
			return system{beanstalkd, p.Name, func(durable bool) (*server.Server, error) {
				return server.Beanstalkd(p.Path, scratch, durable)
			}, func(addr string, shape target.Shape, timers int) (target.Target, error) {
				return target.DialBeanstalkd(addr, shape, timers), nil
			}}, err
		}),
	}
	return box
}

func (box *toolbox) note(p server.Program, err error) (server.Program, error) {
	if err == nil {
		box.versions = append(box.versions, p.Name+" "+p.Version)
	}
	return p, err
}

// each calls f, in this round's order, for those of the systems that were asked for.
func (r *run) each(keys []string, f func(system) error) error {
	var systems []system
	for _, key := range keys {
		if slices.Contains(r.Systems, key) {
			s, err := r.finders[key]()
			if err != nil {
				return err
			}
			systems = append(systems, s)
		}
	}
	for _, s := range inTurn(systems, r.round) {
		if err := f(s); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
