package deploy_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// nginxDefaults is the least that passes gRPC on.
const nginxDefaults = `server {
	listen 7443 ssl http2;
	ssl_certificate /etc/timerd/tls.crt;
	ssl_certificate_key /etc/timerd/tls.key;
	location / { grpc_pass grpc://127.0.0.1:7070; }
}`

// behindNginx starts timerd, and a real nginx with site before it.
func behindNginx(t *testing.T, site string) pb.TimerServiceClient {
	here, address := shell{dir: t.TempDir()}, freeAddress()
	here.run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=timerd", "-addext", "subjectAltName=DNS:timerd", "-keyout", "tls.key", "-out", "tls.crt")
	listen, _ := startNode(t, "--memory")
	site = strings.NewReplacer("127.0.0.1:7070", listen, "7443", address, "/etc/timerd", here.dir).Replace(site)
	for _, module := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		site += fmt.Sprintf("\n%s_temp_path temp;", module)
	}
	write(t, filepath.Join(here.dir, "nginx.conf"), "daemon off; master_process off; pid pid; events {} http { access_log off;\n"+site+"}")
	here.start(t, "nginx", "-p", here.dir, "-c", "nginx.conf", "-e", "stderr")
	eventually(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	trust := must(credentials.NewClientTLSFromFile(filepath.Join(here.dir, "tls.crt"), "timerd"))
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(trust)))
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTimerServiceClient(conn)
}

// sendMiBs sends 8 MiB on one Batch stream.
func sendMiBs(ctx context.Context, timers pb.TimerServiceClient) error {
	stream, err := timers.Batch(ctx)
	for i := 0; i < 32 && err == nil; i++ {
		_ = stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{ // Recv has the error
			{Queue: "q", Id: fmt.Sprint(i), DelayMs: new(int64(1e6)), Payload: make([]byte, 256<<10)},
		}})
		_, err = stream.Recv()
	}
	return err
}

// watchManyQueues opens 150 Watch streams on one connection, and has a timer fire on each.
func watchManyQueues(ctx context.Context, timers pb.TimerServiceClient) error {
	for i := range 150 {
		queue := fmt.Sprint("queue", i)
		stream, err := timers.Watch(ctx, &pb.WatchRequest{Queue: queue})
		if err == nil {
			_, err = timers.Schedule(ctx, &pb.ScheduleRequest{Queue: queue, Id: "t", DelayMs: new(int64(0))})
		}
		for resp := new(pb.WatchResponse); err == nil && len(resp.Firings) == 0; {
			resp, err = stream.Recv()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", queue, err)
		}
	}
	return nil
}

func TestLongAndManyStreamsPassThroughNginx(t *testing.T) {
	t.Parallel()
	timers := behindNginx(t, read("nginx/timerd.conf"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := sendMiBs(ctx, timers); err != nil {
		t.Error(err)
	}
	if err := watchManyQueues(ctx, timers); err != nil {
		t.Error(err)
	}
}

// If this fails, nginx no longer needs those settings.
func TestNginxsDefaultsWouldNotDo(t *testing.T) {
	t.Parallel()
	timers := behindNginx(t, nginxDefaults)
	must(timers.Stats(t.Context(), new(pb.StatsRequest)))
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	for _, try := range []func(context.Context, pb.TimerServiceClient) error{sendMiBs, watchManyQueues} {
		err := try(ctx, timers)
		if t.Log(err); err == nil {
			t.Error("it worked")
		}
	}
}
