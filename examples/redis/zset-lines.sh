#!/bin/sh
# Prints a Redis sorted set of deadlines as lines for `timerd import`. It changes nothing in Redis.
# Scores are Unix seconds or milliseconds. Payloads, which must be text, come from HASH; give '' for none.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 ZSET HASH [redis-cli options]" >&2; exit 2; }
zset=$1 hash=$2
shift 2

page='
local rows, lines = redis.call("ZRANGE", KEYS[1], ARGV[1], ARGV[1] + 999, "WITHSCORES"), {}
for i = 1, #rows, 2 do
  local at = tonumber(rows[i + 1])
  if at < 1e11 then at = at * 1000 end -- as milliseconds it would be before 1974
  local payload = KEYS[2] ~= "" and redis.call("HGET", KEYS[2], rows[i]) or nil
  local line = {id = rows[i], payload = payload}
  if at >= 1e13 then
    return redis.error_reply("ERR member " .. cjson.encode(rows[i]) .. " has the score " .. rows[i + 1] .. ", which is no time in seconds or milliseconds")
  elseif at < 978307200000 then -- before 2001, as 0 and -inf are
    line["in"] = "0s"
  else
    line.at_ms = math.ceil(at)
  end
  lines[#lines + 1] = cjson.encode(line)
end
return lines'

for key in "$zset" ${hash:+"$hash"}; do
	exists=$(redis-cli -e --raw "$@" EXISTS "$key")
	[ "$exists" = 1 ] || { echo "$0: Redis has no key $key" >&2; exit 1; }
done

# With these marks, an import knows whether the copy got to its end.
echo '{"export": "begin"}'
total=$(redis-cli -e --raw "$@" ZCARD "$zset")
start=0
while [ "$start" -lt "$total" ]; do
	redis-cli -e --raw "$@" EVAL "$page" 2 "$zset" "$hash" "$start"
	start=$((start + 1000))
done
echo '{"export": "end"}'
