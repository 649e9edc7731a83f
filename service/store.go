package service

import (
	"context"
	"fmt"

	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/store/datadir"
	"github.com/timerd/timerd/internal/store/journal"
)

// A store gives a Server its partitions. Its methods are called in this order.
type store interface {
	configure(*queue.Config)
	// route says how calls reach the partitions.
	route(*gateway.Config)
	// start begins loading them.
	start()
	// handOver is the first step of a shutdown: no partition is loaded after it.
	handOver()
	close() error
}

func (s *Server) openStore(ctx context.Context) (store, error) {
	if s.cfg.Postgres != "" {
		return s.joinCluster(ctx)
	}
	st := &singleStore{s: s, loaded: make(chan struct{})}
	if !s.cfg.Memory {
		log, err := datadir.Open(s.cfg.DataDir, datadir.Options{FS: s.cfg.fs, Logger: s.log})
		if err != nil {
			return nil, err
		}
		s.metrics.AddDisk(log.DiskBytes, log.Free)
		st.log = s.metrics.Timed(log)
	}
	return st, nil
}

// A singleStore is one partition, on the local disk or in memory.
type singleStore struct {
	s      *Server
	log    journal.Log // nil in memory
	cancel context.CancelFunc
	loaded chan struct{}
}

func (st *singleStore) configure(cfg *queue.Config) {
	// Memory is now ahead of the disk, and only a restart can tell by how much.
	cfg.Failed = func(_ int, err error) { st.s.failOn(fmt.Errorf("cannot write the journal: %w", err)) }
}

func (*singleStore) route(cfg *gateway.Config) { cfg.Timers = cfg.Local }

func (st *singleStore) start() {
	ctx, cancel := context.WithCancel(context.Background())
	st.cancel = cancel
	go func() {
		defer close(st.loaded)
		if err := st.s.node.Load(ctx, 0, st.log); err == nil {
			st.s.setReady(true)
		} else if ctx.Err() == nil {
			st.s.failOn(fmt.Errorf("cannot recover the timers: %w", err))
		}
	}()
}

func (st *singleStore) handOver() {
	st.cancel()
	<-st.loaded
}

func (st *singleStore) close() error {
	if st.log == nil {
		return nil
	}
	return st.log.Close()
}
