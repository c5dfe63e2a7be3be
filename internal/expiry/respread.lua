-- Moves each of KEYS that expires inside a window to the instant, next or previous, that has the key's phase.
-- Times are Unix milliseconds by the server's clock.
--   ARGV[1]  jitter
--   ARGV[2]  0 to extend; to shorten, the time that a key must have left
--   ARGV[3]  1 to write, 0 for a dry run
--   ARGV[4]  the windows in order, as pairs of doubles [from, to)
--   ARGV[5]  each key's phase, as a double
-- Returns each key's resulting expiry (-1 without a TTL, -2 if gone), and then the number moved.
local jitter, needed, write, windows, phases = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1', ARGV[4], ARGV[5]
local call, decode, format, floor = redis.call, struct.unpack, string.format, math.floor

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + floor(time[2] / 1000)
end
local now = clock()

-- Redis 6.2 has no PEXPIRETIME, and its clock runs on during a script. An expiry that is read 1 ms off would move a
-- whole jitter again, so a reading counts only if the clock shows the same millisecond before and after it.
local function expiryByClock(key)
  while true do
    local before, left = now, call('PTTL', key)
    if left < 0 then return left end
    now = clock()
    if now == before then return now + left end
  end
end
local exact = rawget(redis, 'REDIS_VERSION_NUM') ~= nil

local from, to = 0, 0
local function findWindow(at)
  local low, high = 0, #windows / 16 - 1
  while low <= high do
    local middle = floor((low + high) / 2)
    from, to = decode('<dd', windows, middle * 16 + 1)
    if at < from then high = middle - 1 elseif at >= to then low = middle + 1 else return true end
  end
  return false
end

local result, moved = {}, 0
for i, key in ipairs(KEYS) do
  local at = exact and call('PEXPIRETIME', key) or expiryByClock(key)
  if at >= from and at < to or at > 0 and findWindow(at) then
    local past = (at - decode('<d', phases, i * 8 - 7)) % jitter
    if past > 0 and (needed == 0 or at - now > needed) then
      at = at - past + (needed == 0 and jitter or 0)
      if write then call('PEXPIREAT', key, format('%d', at)) end
      moved = moved + 1
    end
  end
  result[i] = at
end
result[#KEYS + 1] = moved
return result
