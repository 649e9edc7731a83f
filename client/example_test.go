package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/service"
)

func Example() {
	ctx := context.Background()
	server, err := service.Start(ctx, service.Config{Listen: "127.0.0.1:0", Memory: true})
	if err != nil {
		log.Panic(err)
	}
	defer server.Shutdown(ctx) //nolint:errcheck // nothing is on disk

	c, err := client.New(server.Addr())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	for _, order := range []string{"paid", "unpaid"} {
		if _, err := c.Schedule(ctx, client.Schedule{Queue: "orders", ID: order, In: 10 * time.Millisecond}); err != nil {
			log.Panic(err)
		}
	}
	outcome, err := c.Stop(ctx, client.Stop{Queue: "orders", ID: "paid"})
	fmt.Println("stopped:", outcome, err)

	consuming, done := context.WithCancel(ctx)
	defer done()
	err = c.Consume(consuming, "orders", func(_ context.Context, f client.Firing) error {
		fmt.Println("fired:", f.ID)
		done()
		return nil
	})
	fmt.Println("drained:", err)
	// Output:
	// stopped: in_time <nil>
	// fired: unpaid
	// drained: <nil>
}
