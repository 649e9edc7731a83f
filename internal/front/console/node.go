package console

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/version"
)

// node reports on the process that serves the page. It needs no token, and answers during recovery.
type node struct {
	figures func() *gateway.Figures
	history *history
}

type nodeView struct {
	Version     string      `json:"version"`
	Now         int64       `json:"now"`
	Span        int64       `json:"span"` // of the charts, in milliseconds
	Memory      int64       `json:"memory"`
	MemoryLimit int64       `json:"memoryLimit"`
	Journal     int64       `json:"journal"`
	Samples     []sample    `json:"samples"`
	Shards      []shardView `json:"shards"`
}

type shardView struct {
	Live    uint64 `json:"live"`
	Zombies uint64 `json:"zombies"`
}

func (n *node) serve(w http.ResponseWriter, _ *http.Request) {
	figures := n.figures()
	v := nodeView{
		Version: version.String(), Now: time.Now().UnixMilli(), Span: (samplesKept * sampleEvery).Milliseconds(),
		Memory: figures.Memory, MemoryLimit: figures.MemoryLimit, Journal: figures.Journal, Samples: n.history.all(),
	}
	for _, s := range figures.Shards {
		v.Shards = append(v.Shards, shardView{s.Live, s.Zombies})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // it fails only if the reader has left
}
