"""Prints and acks the firings of a queue. Usage: consumer.py ADDRESS QUEUE"""

import sys
import time

import grpc
import timerd_pb2 as pb
import timerd_pb2_grpc

PASSING = (grpc.StatusCode.ABORTED, grpc.StatusCode.UNAVAILABLE)


def handle(firing):
    print(firing.id, firing.payload.decode(), flush=True)


def consume(timers, queue):
    # Each firing held must be acked or extended within 30 s, so hold few.
    for response in timers.Watch(pb.WatchRequest(queue=queue, max_in_flight=4)):
        for firing in response.firings:
            receipt = pb.Receipt(id=firing.id, generation=firing.generation, delivery=firing.delivery)
            try:
                handle(firing)
            except Exception as error:
                timers.Nack(pb.NackRequest(queue=queue, receipt=receipt, reason=repr(error)))
            else:
                timers.Ack(pb.AckRequest(queue=queue, receipts=[receipt]))


def main(address, queue):
    options = [("grpc.keepalive_time_ms", 30_000)]
    while True:
        # Closing the channel ends the stream, which hands back whatever was not acked.
        with grpc.insecure_channel(address, options) as channel:
            try:
                consume(timerd_pb2_grpc.TimerServiceStub(channel), queue)
            except grpc.RpcError as error:
                if error.code() not in PASSING:
                    raise
                print("reconnecting:", error.details(), file=sys.stderr)
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
