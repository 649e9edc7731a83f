#!/bin/sh
# Prints a Redis sorted set of deadlines as lines for `timerd import`. It changes nothing in Redis.
# Scores are Unix seconds or milliseconds. Payloads, which must be text, come from HASH if it exists.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 ZSET HASH [redis-cli options]" >&2; exit 2; }
zset=$1 hash=$2
shift 2

page='
local rows, lines = redis.call("ZRANGE", KEYS[1], ARGV[1], ARGV[1] + 999, "WITHSCORES"), {}
for i = 1, #rows, 2 do
  local at = tonumber(rows[i + 1])
  if at < 1e11 then at = at * 1000 end -- as milliseconds it would be before 1974
  local payload = redis.call("HGET", KEYS[2], rows[i]) or nil
  lines[#lines + 1] = cjson.encode({id = rows[i], at_ms = math.ceil(at), payload = payload})
end
return lines'

total=$(redis-cli -e --raw "$@" ZCARD "$zset")
start=0
while [ "$start" -lt "$total" ]; do
	redis-cli -e --raw "$@" EVAL "$page" 2 "$zset" "$hash" "$start"
	start=$((start + 1000))
done
