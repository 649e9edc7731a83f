"""Prints and acks the firings of a queue. Usage: consumer.py ADDRESS QUEUE"""

import sys
import time

import grpc
import timerd_pb2 as pb
import timerd_pb2_grpc

# Trying again cannot mend these. A restart, or a proxy during one, can give any other code.
FATAL = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


def handle(firing):
    print(firing.id, firing.payload.decode(), flush=True)


def answer(call, request):
    # A firing stays ours across a restart, and its answer is harmless to repeat.
    while True:
        try:
            return call(request, timeout=10)
        except grpc.RpcError as error:
            pause(error)


def pause(error):
    if error.code() in FATAL:
        raise error
    print("reconnecting:", error.code().name, error.details(), file=sys.stderr, flush=True)
    time.sleep(1)


def consume(timers, queue):
    # Each firing held must be acked or extended within 30 s, so hold few.
    for response in timers.Watch(pb.WatchRequest(queue=queue, max_in_flight=4)):
        for firing in response.firings:
            receipt = pb.Receipt(id=firing.id, generation=firing.generation, delivery=firing.delivery)
            try:
                handle(firing)
            except Exception as error:
                answer(timers.Nack, pb.NackRequest(queue=queue, receipt=receipt, reason=repr(error)))
            else:
                answer(timers.Ack, pb.AckRequest(queue=queue, receipts=[receipt]))


def main(address, queue):
    options = [
        ("grpc.keepalive_time_ms", 30_000),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ]
    with grpc.insecure_channel(address, options) as channel:
        while True:
            try:
                consume(timerd_pb2_grpc.TimerServiceStub(channel), queue)
            except grpc.RpcError as error:
                pause(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
