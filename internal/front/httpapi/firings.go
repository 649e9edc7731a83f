package httpapi

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
)

const (
	defaultWait = 20 * time.Second // within the idle timeout of most proxies
	maxWait     = 5 * time.Minute
)

// A receipt is opaque, so that no client can round the numbers in it.
type receipt string

func receiptOf(id string, generation, delivery uint64) receipt {
	b := binary.AppendUvarint(binary.AppendUvarint(nil, generation), delivery)
	return receipt(base64.RawURLEncoding.EncodeToString(append(b, id...)))
}

func (r receipt) proto() (*pb.Receipt, *refusal.Error) {
	if r == "" {
		return nil, refusal.Invalid("receipt is missing")
	}
	b, err := base64.RawURLEncoding.DecodeString(string(r))
	generation, n := binary.Uvarint(b)
	delivery, m := binary.Uvarint(b[max(n, 0):])
	if err != nil || n <= 0 || m <= 0 {
		return nil, refusal.Invalid("%.40q is not a receipt that receive gave", r)
	}
	return &pb.Receipt{Id: string(b[n+m:]), Generation: generation, Delivery: delivery}, nil
}

type receiveRequest struct {
	Max        uint32             `json:"max" help:"The most firings to return. The default is 1."`
	Wait       *timetext.Duration `json:"wait" help:"How long to wait for the first: 20s by default, and at most 5m."`
	AckTimeout timetext.Duration  `json:"ack_timeout" help:"A firing that is not answered is sent again after this long. The default is 30s."`
	ID         string             `json:"id" help:"Wait for this timer alone."`
	Consumer   string             `json:"consumer" help:"A name for this consumer, to give to extend too."`
}

type delivery struct {
	spelling.Firing
	Receipt receipt `json:"receipt"`
}

type deliveries struct {
	Firings []delivery `json:"firings"`
}

func receive(x *exchange, _ *none, in *receiveRequest) (*deliveries, *refusal.Error) {
	wait := defaultWait
	if in.Wait != nil {
		wait = time.Duration(*in.Wait)
	}
	if wait < 0 || wait > maxWait {
		return nil, refusal.Invalid("wait is %v; it must be from 0s to %v", in.Wait, timetext.Duration(maxWait))
	}
	req := &pb.WatchRequest{Queue: x.queue, Id: in.ID, MaxInFlight: in.Max, AckTimeoutMs: spelling.Millis(in.AckTimeout), Consumer: in.Consumer}
	sent := false
	// The reply is sent from here, so that firings that cannot be sent go to another consumer.
	err := x.call.Receive(x.ctx, req, wait, func(firings []*pb.Firing) error {
		var reply deliveries
		for _, f := range firings {
			reply.Firings = append(reply.Firings, delivery{spelling.FiringOf(x.queue, f), receiptOf(f.Id, f.Generation, f.Delivery)})
		}
		sent = true
		return errors.Join(send(x, &reply), http.NewResponseController(x.w).Flush())
	})
	switch {
	case sent:
		return nil, nil
	case err != nil:
		return nil, refusalOf(err)
	}
	return &deliveries{}, nil
}

type receipts struct {
	Receipt  receipt     `json:"receipt"`
	Receipts receiptList `json:"receipts" help:"In place of receipt, for several."`
}

// A receiptList stops decoding past the largest batch, as three bytes of JSON can take sixteen in memory.
type receiptList []receipt

func (l *receiptList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return json.UnmarshalDecode(dec, (*[]receipt)(l))
	}
	_, err := dec.ReadToken()
	for *l = (receiptList{}); err == nil && dec.PeekKind() != ']'; {
		var r receipt
		if err = json.UnmarshalDecode(dec, &r); len(*l) <= maxItems {
			*l = append(*l, r)
		}
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}

func (in *receipts) proto() ([]*pb.Receipt, *refusal.Error) {
	list := in.Receipts
	if in.Receipt != "" || list == nil {
		list = append(list, in.Receipt)
	}
	all := make([]*pb.Receipt, len(list))
	for i, r := range list {
		var refused *refusal.Error
		if all[i], refused = r.proto(); refused != nil {
			return nil, refused
		}
	}
	return all, nil
}

type answered struct {
	Stale   []receipt `json:"stale" help:"The receipts that changed nothing."`
	Revoked []receipt `json:"revoked,omitempty" help:"From extend: those of stale whose work should be abandoned."`
}

func spellReceipts(list []*pb.Receipt) (spelled []receipt) {
	for _, r := range list {
		spelled = append(spelled, receiptOf(r.Id, r.Generation, r.Delivery))
	}
	return spelled
}

func staleIf(stale bool, r receipt) *answered {
	if stale {
		return &answered{Stale: []receipt{r}}
	}
	return &answered{}
}

// onReceipts makes the handler of an operation that takes only receipts, and says which were stale.
func onReceipts[Item, Answer any](op *batch.Op[Item, Answer], item func(queue string, list []*pb.Receipt) *Item, stale func(*Answer) []*pb.Receipt,
) func(*exchange, *none, *receipts) (*answered, *refusal.Error) {
	return func(x *exchange, _ *none, in *receipts) (*answered, *refusal.Error) {
		list, refused := in.proto()
		if refused != nil {
			return nil, refused
		}
		resp, refused := gateway.Do(x.ctx, x.call, op, item(x.queue, list))
		return &answered{Stale: spellReceipts(stale(resp))}, refused
	}
}

var (
	ack = onReceipts(batch.Acks, func(queue string, list []*pb.Receipt) *pb.AckRequest {
		return &pb.AckRequest{Queue: queue, Receipts: list}
	}, (*pb.AckResponse).GetStale)

	release = onReceipts(batch.Releases, func(queue string, list []*pb.Receipt) *pb.ReleaseRequest {
		return &pb.ReleaseRequest{Queue: queue, Receipts: list}
	}, (*pb.ReleaseResponse).GetStale)
)

type extendRequest struct {
	receipts
	Consumer string `json:"consumer" help:"As given to receive."`
}

func extend(x *exchange, _ *none, in *extendRequest) (*answered, *refusal.Error) {
	list, refused := in.proto()
	if refused != nil {
		return nil, refused
	}
	resp, refused := gateway.Do(x.ctx, x.call, batch.Extends, &pb.ExtendRequest{Queue: x.queue, Receipts: list, Consumer: in.Consumer})
	return &answered{spellReceipts(resp.GetStale()), spellReceipts(resp.GetRevoked())}, refused
}

type nackRequest struct {
	Receipt    receipt           `json:"receipt"`
	Reason     string            `json:"reason" help:"Kept as the timer's last_error."`
	RetryAfter timetext.Duration `json:"retry_after" help:"In place of the queue's backoff."`
	GiveUp     bool              `json:"give_up" help:"Whatever attempts remain."`
}

func nack(x *exchange, _ *none, in *nackRequest) (*answered, *refusal.Error) {
	r, refused := in.Receipt.proto()
	if refused != nil {
		return nil, refused
	}
	resp, refused := gateway.Do(x.ctx, x.call, batch.Nacks, &pb.NackRequest{
		Queue: x.queue, Receipt: r, Reason: in.Reason, RetryAfterMs: spelling.Millis(in.RetryAfter), GiveUp: in.GiveUp,
	})
	return staleIf(resp.GetStale(), in.Receipt), refused
}

type snoozeRequest struct {
	Receipt receipt `json:"receipt"`
	when
	Payload jsontext.Value `json:"payload" help:"Replaces the payload: a string, or any other JSON as it is written."`
	Binary  []byte         `json:"payload_base64"`
}

func snooze(x *exchange, _ *none, in *snoozeRequest) (*answered, *refusal.Error) {
	r, badReceipt := in.Receipt.proto()
	delayMs, atMs, badTime := in.proto()
	if refused := cmp.Or(badReceipt, badTime); refused != nil {
		return nil, refused
	}
	req := &pb.SnoozeRequest{Queue: x.queue, Receipt: r, DelayMs: *cmp.Or(delayMs, new(int64)), AtMs: atMs, Payload: in.Binary}
	switch kind := in.Payload.Kind(); {
	case len(in.Payload) == 0 || kind == 'n':
	case in.Binary != nil:
		return nil, refusal.Invalid("give payload or payload_base64, not both")
	case kind == '"':
		req.Payload, _ = jsontext.AppendUnquote([]byte{}, in.Payload) // the decoder has checked it
	default:
		req.Payload = in.Payload
	}
	resp, refused := gateway.Do(x.ctx, x.call, batch.Snoozes, req)
	return staleIf(resp.GetStale(), in.Receipt), refused
}
