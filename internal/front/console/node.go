package console

import (
	"net/http"
	"time"

	"github.com/timerd/timerd/internal/version"
)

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

func (p *page) node(w http.ResponseWriter, _ *http.Request) {
	figures := p.gateway.Figures()
	v := nodeView{
		Version: version.String(), Now: time.Now().UnixMilli(), Span: (samplesKept * sampleEvery).Milliseconds(),
		Memory: figures.Memory, MemoryLimit: figures.MemoryLimit, Journal: figures.Journal, Samples: p.history.all(),
	}
	for _, s := range figures.Shards {
		v.Shards = append(v.Shards, shardView{s.Live, s.Zombies})
	}
	writeJSON(w, v)
}
