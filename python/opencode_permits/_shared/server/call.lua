-- One call from one machine: all its changes since the last, and then one dispatch.
-- messages.py describes the call and the reply.

local call = cjson.decode(ARGV[1])
local asked = call.asked or {}
local script_was_missing, channel = ARGV[2] == "1", ARGV[3]
local MINUTE, LONGEST_PAUSES, EXPIRES_AFTER = 60000, 20, 1000
local reply = { now = now, pools = {} }

local heard, paused_until, paused_at =
  unpack(redis.call("HMGET", marker, "heard", "paused_until", "paused_at"))
heard, paused_until, paused_at = tonumber(heard), tonumber(paused_until), tonumber(paused_at)

-- Grants nothing for a while, so that every machine can send its holders again first.
local function pause()
  paused_at = paused_until and now < paused_until and paused_at or now
  paused_until = math.min(now + call.pause, paused_at + LONGEST_PAUSES * call.pause)
  redis.call("HSET", marker, "paused_until", paused_until, "paused_at", paused_at)
  redis.call("ZADD", timers, paused_until, "pause")
end

local function remove_all(members, each)
  for _, member in ipairs(members) do
    local entry = remove(string.sub(member, 3))
    if entry then each(entry) end
  end
end

-- In a pool that has no limit, a spend would only take up memory.
local function spend_if_limited(use)
  if limit_named(pool_named(use.pool), use.limit) > 0 then
    spend(use.id, use.pool, use.weight, use.lasts)
  end
end

-- Nobody will say what a lost request used, so its estimate counts for the whole minute.
local function spend_estimates(entry)
  for i, claim in ipairs(entry.status == "held" and entry.claims or {}) do
    if claim.per_minute then
      local id = entry.id .. "." .. i
      spend_if_limited({
        id = id, pool = claim.pool, limit = claim.limit, weight = claim.weight, lasts = MINUTE,
      })
    end
  end
end

local function ring_timers()
  for _, timer in ipairs(redis.call("ZRANGEBYSCORE", timers, "-inf", now)) do
    redis.call("ZREM", timers, timer)
    local kind, name = string.sub(timer, 1, 2), string.sub(timer, 3)
    if kind == "m|" then
      remove_all(starting_with("o|" .. name .. ".", -1), spend_estimates)
    elseif kind == "s|" then
      unspend(timer)
    elseif kind == "w|" then
      reopen(pool_named(name))
    end
  end
end

-- The ids from `first` up to `last` are of connections whose work was sent again, or has ended.
local function retire(first, last)
  remove_all(redis.call("ZRANGEBYLEX", index, "[o|" .. first, "(o|" .. last), function(entry)
    redis.call("ZREM", timers, "m|" .. string.match(entry.id, "^(.*)%."))
  end)
end

local function has_lapsed()
  for heartbeat in pairs(call.expects) do
    if not redis.call("ZSCORE", timers, "m|" .. heartbeat) then return true end
    if redis.call("EXISTS", state, index) < 2 then return true end
  end
  return false
end

local function forget(key)
  for _, name in ipairs(every_pool()) do
    local rest = string.sub(name, #key + 1, #key + 1)
    if string.sub(name, 1, #key) == key and (rest == "" or rest == "/") then
      local pool = pool_named(name)
      reopen(pool)
      pool.notes = { override = pool.notes.override }
      table.insert(announced, { pool = name })
    end
  end
end

local function apply()
  for _, range in ipairs(call.retire or {}) do retire(range[1], range[2]) end
  for heartbeat in pairs(call.expects) do
    if not call.heartbeats[heartbeat] then redis.call("ZREM", timers, "m|" .. heartbeat) end
  end
  for heartbeat, ttl in pairs(call.heartbeats) do
    redis.call("ZADD", timers, now + ttl, "m|" .. heartbeat)
  end
  for id, progress in pairs(call.reports or {}) do report(id, progress) end
  for _, change in ipairs(asked.keep or {}) do keep(change) end
  for _, id in ipairs(call.remove or {}) do remove(id) end
  for _, use in ipairs(call.spends or {}) do spend_if_limited(use) end
  for _, closure in ipairs(asked.close or {}) do close_for(closure) end
  local holders_came = false
  for _, entry in ipairs(call.add or {}) do
    add(entry)
    holders_came = holders_came or entry.status == "held"
  end
  -- A large fleet takes longer to come back, so the pause lasts until holders stop arriving.
  if holders_came and call.retire and now < (paused_until or now) then pause() end
  for _, id in ipairs(asked.revoke or {}) do revoke(id) end
  for _, change in ipairs(asked.limits or {}) do
    touch(change.pool).notes.override = change.limit
  end
  for _, key in ipairs(asked.forget or {}) do forget(key) end
end

-- Whether a holder that has not started yet may do so. A stated wait may have come since its grant.
local function may_start(id)
  local entry = read(state, "e|" .. id)
  if not entry or entry.status ~= "held" then return false end
  for _, claim in ipairs(entry.claims) do
    local pool = pool_named(claim.pool)
    if (is_closed(pool) or pool.notes.needs_test) and pool.notes.tester ~= id then return false end
  end
  return true
end

local function list()
  local entries, fields = {}, redis.call("HGETALL", state)
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 2) == "e|" then table.insert(entries, fields[i + 1]) end
  end
  return "[" .. table.concat(entries, ",") .. "]"
end

ring_timers()
reply.lapsed = has_lapsed()
-- A server that restarts forgets its scripts, even if it loads an old snapshot. If a machine finds
-- itself cut off and no other was heard meanwhile, it was the server that was away, from them all.
local all_were_cut_off = (reply.lapsed or call.was_cut_off) and now - (heard or 0) > call.quiet
if script_was_missing or not heard or all_were_cut_off then pause() end
redis.call("HSET", marker, "heard", now)

if not reply.lapsed then apply() end
if paused_until and now >= paused_until then
  paused_until = nil
  redis.call("HDEL", marker, "paused_until", "paused_at")
  for _, name in ipairs(every_pool()) do touch(name) end
end
reply.paused = paused_until ~= nil
if not reply.paused then dispatch() end

for _, name in ipairs(asked.list and every_pool() or call.describe or {}) do
  reply.pools[name] = describe(pool_named(name))
end
local confirmed = {}
for _, id in ipairs(asked.confirm or {}) do
  if may_start(id) then table.insert(confirmed, id) end
end
reply.confirmed = table.concat(confirmed, " ")
local catch_up = call.catch_up and everything_announced()
save_pools()

-- These go out before the grants, so that a machine knows what else is in flight when it starts.
if #announced > 0 then redis.call("PUBLISH", channel .. "all", cjson.encode(announced)) end
if catch_up then redis.call("PUBLISH", channel .. call.machine, cjson.encode(catch_up)) end
reply.news = table.concat(news[call.machine] or {}, " ")
for machine, items in pairs(news) do
  if machine ~= call.machine then
    redis.call("PUBLISH", channel .. machine, table.concat(items, " "))
  end
end

-- No script runs by itself, so a machine that has waiters calls again when a timer is due.
if call.describe then
  local first = redis.call("ZRANGE", timers, 0, 0, "WITHSCORES")[2]
  reply.due_in = first and first - now
end
local last = redis.call("ZRANGE", timers, -1, -1, "WITHSCORES")[2]
if last then
  for _, key in ipairs({ state, index, timers }) do
    redis.call("PEXPIREAT", key, string.format("%.0f", last + EXPIRES_AFTER))
  end
end
return { cjson.encode(reply), asked.list and list() or "[]" }
