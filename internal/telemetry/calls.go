package telemetry

import (
	"path"

	"go.uber.org/atomic"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
)

var (
	callsEnded  = describe("timerd_calls_total", "gRPC calls that have ended, by method and status code. A stream is one call.", "method", "code")
	streamsOpen = describe("timerd_streams", "Open gRPC streams.", "method")
	refusals    = describe("timerd_refusals_total", "Calls and batch items that failed, by reason.", "reason")

	messageBytes    = describe("timerd_message_bytes", "Memory of the requests and replies that are under way.")
	connectionBytes = describe("timerd_connection_bytes", "Memory that connections and streams take by being open, as estimated.")
)

var reasons = []string{
	pb.ReasonInvalidArgument, pb.ReasonAlreadyExists, pb.ReasonNotFound, pb.ReasonWrongGeneration,
	pb.ReasonRequestTooLarge, pb.ReasonTooManyQueues, pb.ReasonTooManyStreams, pb.ReasonQueueFull, pb.ReasonMemoryFull, pb.ReasonDiskFull,
	pb.ReasonUnauthenticated, pb.ReasonPermissionDenied, pb.ReasonNotServing, pb.ReasonOutcomeUnknown, pb.ReasonDamaged,
}

// calls' maps never change, so counting takes no lock and no client can add a series.
type calls struct {
	methods  map[string]*method // by full name
	refusals map[string]*atomic.Uint64
}

type method struct {
	stream bool
	open   atomic.Int64
	ended  [codes.Unauthenticated + 1]atomic.Uint64
}

func newCalls() calls {
	c := calls{methods: map[string]*method{}, refusals: map[string]*atomic.Uint64{}}
	service := &pb.TimerService_ServiceDesc
	for _, m := range service.Methods {
		c.methods[path.Join("/", service.ServiceName, m.MethodName)] = &method{}
	}
	for _, s := range service.Streams {
		c.methods[path.Join("/", service.ServiceName, s.StreamName)] = &method{stream: true}
	}
	for _, reason := range reasons {
		c.refusals[reason] = new(atomic.Uint64)
	}
	return c
}

func (c calls) collect(out output) {
	for name, m := range c.methods {
		name = path.Base(name)
		for code := range codes.Code(len(m.ended)) {
			if n := m.ended[code].Load(); n > 0 || code == codes.OK {
				out.counter(callsEnded, n, name, code.String())
			}
		}
		if m.stream {
			out.gauge(streamsOpen, float64(m.open.Load()), name)
		}
	}
	for reason, n := range c.refusals {
		out.counter(refusals, n.Load(), reason)
	}
}

func (c calls) end(m *method, err error) {
	if err == nil {
		m.ended[codes.OK].Inc()
		return
	}
	st, ok := status.FromError(err)
	if !ok {
		st = status.FromContextError(err) // as gRPC tells the client
	}
	m.ended[st.Code()].Inc()
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			c.refuse(info.Reason)
		}
	}
}

func (c calls) refuse(reason string) {
	if n := c.refusals[reason]; n != nil {
		n.Inc()
	}
}

// CountCall counts the end of a single call, or a stream that was refused before it opened.
func (m *Metrics) CountCall(fullMethod string, err error) {
	if method := m.calls.methods[fullMethod]; method != nil {
		m.calls.end(method, err)
	}
}

// CountStream is an interceptor that counts a stream while it is open, and its end.
func (m *Metrics) CountStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	method := m.calls.methods[info.FullMethod]
	if method == nil {
		return handler(srv, stream)
	}
	method.open.Inc()
	defer method.open.Dec()
	err := handler(srv, stream)
	m.calls.end(method, err)
	return err
}

// CountFailures counts the failed items of a batch, which its stream's status does not show.
func (m *Metrics) CountFailures(items []*pb.Error) {
	for _, item := range items {
		m.calls.refuse(item.Reason)
	}
}

// AddClients adds the memory that clients take beside their timers.
func (m *Metrics) AddClients(clients *admission.Controller) {
	m.add(func(out output) {
		usage := clients.Usage()
		out.gauge(messageBytes, float64(usage.MessageBytes))
		out.gauge(connectionBytes, float64(usage.OpenBytes))
	})
}
