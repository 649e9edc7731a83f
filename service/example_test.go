package service_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/service"
)

// A program embeds a server, and calls it through the generated stubs.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	server, err := service.Start(ctx, service.Config{Listen: "127.0.0.1:0", Memory: true})
	check(err)
	defer func() { check(server.Shutdown(ctx)) }()
	check(server.WaitReady(ctx))

	conn, err := grpc.NewClient(server.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer conn.Close()
	timers := pb.NewTimerServiceClient(conn)
	_, err = timers.Schedule(ctx, &pb.ScheduleRequest{Queue: "orders", Id: "1042", DelayMs: new(int64(10)), Payload: []byte("unpaid")})
	check(err)

	stream, err := timers.Watch(ctx, &pb.WatchRequest{Queue: "orders"})
	check(err)
	var resp *pb.WatchResponse
	for len(resp.GetFirings()) == 0 {
		resp, err = stream.Recv()
		check(err)
	}
	firing := resp.Firings[0]
	fmt.Printf("order %s is %s\n", firing.Id, firing.Payload)
	receipt := &pb.Receipt{Id: firing.Id, Generation: firing.Generation, Delivery: firing.Delivery}
	_, err = timers.Ack(ctx, &pb.AckRequest{Queue: "orders", Receipts: []*pb.Receipt{receipt}})
	check(err)
	// Output: order 1042 is unpaid
}
