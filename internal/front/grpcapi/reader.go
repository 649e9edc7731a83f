package grpcapi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/gateway"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/internal/wire"
)

// A transportStream is grpc-go's stream below RecvMsg. These methods are not part of its API, and only this file uses them.
// RecvMsg reads a message whole before anyone sees its length, so a thousand clients could each have 4 MiB in memory.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(length int) (mem.BufferSlice, error)
	RecvCompress() string
}

// maxInflation is the most bytes that one byte of deflate can stand for.
const maxInflation = 1032

type reader struct {
	transport transportStream
	header    [5]byte // of the message being read
}

func (s *stream) openReader() error {
	var ok bool
	if s.reader.transport, ok = grpc.ServerTransportStreamFromContext(s.Context()).(transportStream); !ok {
		// A program that embeds timerd may be built with any later grpc-go.
		err := fmt.Errorf("grpc-go %s lacks the stream methods by which timerd bounds its memory; build with the version in timerd's go.mod", grpc.Version)
		s.server.cfg.Fail(err)
		return status.Error(codes.Internal, err.Error())
	}
	if s.reader.transport.RecvCompress() == "" {
		return nil
	}
	// gRPC would compress the replies too, into buffers that no budget covers.
	return grpc.SetSendCompressor(s.Context(), encoding.Identity)
}

// read returns the next request, once there is memory for it. The caller must release that, even after an error.
func (s *stream) read() (message mem.Buffer, memory admission.Reservation, err error) {
	transport, header := s.reader.transport, s.reader.header[:]
	if err := transport.ReadMessageHeader(header); errors.Is(err, io.EOF) && s.kind == gateway.Stream {
		return nil, memory, io.EOF
	} else if err != nil {
		return nil, memory, s.readError(err)
	}
	compressed, length := header[0] != 0, int64(binary.BigEndian.Uint32(header[1:]))
	room := length
	if compressed {
		room = max(length, min(length*maxInflation, s.call.MaxRequest()))
	}
	if memory, err = s.call.ReserveRequest(s.Context(), room); err != nil {
		return nil, memory, wire.Status(err)
	}
	memory.AwaitClient(true)
	frames, err := transport.Read(int(length))
	defer frames.Free()
	if err == nil && s.kind != gateway.Stream {
		err = s.readEnd()
	}
	if memory.AwaitClient(false); err != nil {
		return nil, memory, s.readError(err)
	}
	if !compressed {
		return frames.MaterializeToBuffer(wire.Buffers), memory, nil
	}
	if message, err = s.inflate(frames, room); err == nil {
		memory.Resize(s.call.Cost(int64(message.Len())))
	}
	return message, memory, err
}

func (s *stream) inflate(frames mem.BufferSlice, limit int64) (mem.Buffer, error) {
	if name := s.reader.transport.RecvCompress(); name != gzip.Name {
		return nil, status.Errorf(codes.Unimplemented, "the request is compressed as %q; use gzip or nothing", name)
	}
	compressed := frames.Reader()
	defer compressed.Close()
	var message bytes.Buffer
	inflater, err := encoding.GetCompressor(gzip.Name).Decompress(compressed)
	if err == nil {
		_, err = message.ReadFrom(io.LimitReader(inflater, limit+1))
	}
	if err != nil {
		return nil, status.Errorf(codes.Internal, "the request is not valid gzip: %v", err)
	}
	if int64(message.Len()) > limit {
		return nil, wire.Status(refusal.Errorf(pb.ReasonRequestTooLarge, "once decompressed, the request is over the limit of %d bytes", limit))
	}
	return mem.SliceBuffer(message.Bytes()), nil
}

// readEnd makes sure that nothing follows a method's only request, and so that nothing is buffered.
func (s *stream) readEnd() error {
	switch err := s.reader.transport.ReadMessageHeader(s.reader.header[:1]); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return errors.New("this method takes only one")
	default:
		return err
	}
}

func (s *stream) readError(err error) error {
	if ended := s.Context().Err(); ended != nil {
		return status.FromContextError(ended).Err()
	}
	return status.Errorf(codes.Internal, "cannot read the request: %v", err)
}
