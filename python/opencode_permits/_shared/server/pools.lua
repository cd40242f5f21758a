-- What a namespace keeps on the server, and how a pool's use is counted.
--
--   marker   hash        when the namespace was last heard from, and each pool's notes
--   state    hash        "e|ID" an entry, "p|POOL" a pool, "s|ID" a spend
--   index    sorted set  "l|LANE|RANK|ID" the waiters in order, "o|ID" every entry,
--                        "r|ID" the model requests that hold permits
--   timers   sorted set  "m|HEARTBEAT", "s|ID", "w|POOL" and "h|POOL", scored by when each is due
--
-- Only the marker lasts. The others empty as work ends, and expire if every machine goes.

local marker, state, index, timers = unpack(KEYS)
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local OWN_LIMIT = -1 -- in a claim: follow the limit that is stored for the pool

local function read(key, field)
  local text = redis.call("HGET", key, field)
  return text and cjson.decode(text) or nil, text
end

local function add_to(counts, name, step)
  local count = (counts[name] or 0) + step
  counts[name] = count > 0 and count or nil
end

-- A pool is read once in a call, and written back at its end if it has changed.
local pools, stored = {}, {}

local function pool_named(name)
  if not pools[name] then
    local pool, pool_text = read(state, "p|" .. name)
    local notes, notes_text = read(marker, "n|" .. name)
    pool = pool or {
      holders = 0, weight = 0, alone = 0, spent = 0, waiting = 0, successes = 0,
      limits = {}, machines = {}, lanes = {},
    }
    -- Notes outlast the pool's work: an override, and what the machines have learnt.
    notes = notes or {}
    if now > (notes.lapses or now) then notes = { override = notes.override } end
    pool.name, pool.notes = name, notes
    pools[name], stored[name] = pool, { pool = pool_text, notes = notes_text }
  end
  return pools[name]
end

local function every_pool()
  local names = {}
  for key, prefix in pairs({ [state] = "p|", [marker] = "n|" }) do
    for _, field in ipairs(redis.call("HKEYS", key)) do
      if string.sub(field, 1, 2) == prefix then table.insert(names, string.sub(field, 3)) end
    end
  end
  return names
end

local function write(key, field, value, before)
  local text = value and cjson.encode(value) or false
  if text and text ~= before then
    redis.call("HSET", key, field, text)
  elseif before and not text then
    redis.call("HDEL", key, field)
  end
end

local function save_pools()
  for name, pool in pairs(pools) do
    local notes, in_use = pool.notes, pool.holders + pool.waiting + pool.spent > 0
    pool.name, pool.notes = nil, nil
    write(state, "p|" .. name, in_use and pool, stored[name].pool)
    write(marker, "n|" .. name, next(notes) and notes, stored[name].notes)
  end
end

-- The pools in which a waiter may have come to fit.
local touched = {}

local function touch(name)
  touched[name] = true
  return pool_named(name)
end

-- Counts a holder in, with a step of 1, or out.
local function count(entry, step)
  for _, claim in ipairs(entry.claims) do
    local pool = touch(claim.pool)
    pool.holders = pool.holders + step
    pool.weight = pool.weight + step * claim.weight
    pool.alone = pool.alone + (claim.alone and step or 0)
    add_to(pool.limits, tostring(claim.limit), step)
    add_to(pool.machines, entry.machine, step)
    -- Only the script of 0.2.0 reads these and `pool.successes`. Without them it would fail half
    -- way through a release, and leak the permit, while a fleet is being upgraded.
    claim.level, claim.successes = 0, pool.successes
  end
end

local function smaller(limit, other)
  return (limit == 0 or (other > 0 and other < limit)) and other or limit
end

local function limit_named(pool, named)
  return pool.notes.override or (named == OWN_LIMIT and (pool.notes.limit or 0) or named)
end

local function limit_of(pool)
  local limit = pool.notes.override or 0
  for named in pairs(pool.limits) do limit = smaller(limit, limit_named(pool, tonumber(named))) end
  return limit
end

-- A spend counts as in use though nobody holds it. To send one again changes nothing.
local function spend(id, name, weight, lasts)
  local field = "s|" .. id
  if redis.call("HSETNX", state, field, cjson.encode({ pool = name, weight = weight })) == 1 then
    local pool = touch(name)
    pool.spent = pool.spent + weight
    redis.call("ZADD", timers, now + lasts, field)
  end
end

local function unspend(field)
  local spent = read(state, field)
  if spent then
    local pool = touch(spent.pool)
    pool.spent = pool.spent - spent.weight
    redis.call("HDEL", state, field)
  end
end

local function close(pool, ends)
  pool.notes.closed = ends
  redis.call("ZADD", timers, ends, "w|" .. pool.name)
end

local function reopen(pool)
  pool.notes.closed, pool.notes.tester = nil, nil
  redis.call("ZREM", timers, "w|" .. pool.name)
  touch(pool.name)
end

local function is_closed(pool)
  return now < (pool.notes.closed or 0)
end

local function learnt_of(pool)
  local notes = pool.notes
  return notes.at and {
    limit = notes.limit, proven = notes.proven,
    age = now - notes.at, cause = notes.cause, pause = notes.pause,
  }
end

local function describe(pool)
  local notes = pool.notes
  local limit = smaller(limit_of(pool), pool.waiting > 0 and pool.next_limit or 0)
  if pool.holders + pool.waiting == 0 then limit = limit_named(pool, OWN_LIMIT) end
  return {
    limit = limit,
    used = math.max(pool.weight + pool.spent, pool.alone > 0 and limit or 0),
    waiting = pool.waiting,
    short = pool.waiting > 0 and pool.next_limit ~= nil,
    machines = pool.machines,
    overridden = notes.override ~= nil,
    closed_for = not notes.tester and now < (notes.closed or 0) and notes.closed - now or nil,
    closed = is_closed(pool),
    learnt = learnt_of(pool),
  }
end
