-- Entries and their order. The rules are those of _ledger/, which explains them.
--
-- Waiters for the same set of pools stand in one lane. Whatever holds back the first of a lane
-- holds back the rest, so a dispatch looks only at the first of each, however long they are.

local LONGEST_TEST = 30000

-- An entry's id is "MACHINE.CONNECTION.TTL.SERIAL". Without the serial it is its heartbeat key.
local news = {}

local function tell(id, what)
  local machine = string.match(id, "^[^.]*")
  news[machine] = news[machine] or {}
  table.insert(news[machine], what .. id)
end

-- What every machine is told at the end of the call. See relay.lua.
local announced = {}

local function announce(entry, gone)
  if not entry.progress then return end
  local member = "r|" .. entry.id
  if gone then redis.call("ZREM", index, member) else redis.call("ZADD", index, 0, member) end
  table.insert(announced, { id = entry.id, progress = entry.progress, gone = gone })
end

local function starting_with(prefix, most)
  return redis.call("ZRANGEBYLEX", index, "[" .. prefix, "(" .. prefix .. "\255", "LIMIT", 0, most)
end

local function line_up(entry, step)
  local member = "l|" .. entry.lane .. "|" .. entry.rank .. "|" .. entry.id
  if step > 0 then redis.call("ZADD", index, 0, member) else redis.call("ZREM", index, member) end
  for _, claim in ipairs(entry.claims) do
    local pool = touch(claim.pool)
    pool.waiting = pool.waiting + step
    add_to(pool.lanes, entry.lane, step)
  end
end

local function save(entry)
  redis.call("HSET", state, "e|" .. entry.id, cjson.encode(entry))
end

local function add(entry)
  if redis.call("ZADD", index, 0, "o|" .. entry.id) == 0 then return end
  local names = {}
  for i, claim in ipairs(entry.claims) do names[i] = claim.pool end
  table.sort(names)
  entry.lane = string.sub(redis.sha1hex(cjson.encode(names)), 1, 16)
  -- After a clock is set back, its tickets lie in the future, where they would wait for everyone.
  local arrived = math.max(math.min(entry.since, now), 0)
  local place = (arrived + entry.handicap) * 1000
  entry.rank = string.format("%d%018.0f%012.0f", entry.tier, place, entry.serial)
  entry.since = math.floor(arrived)
  if entry.status == "held" then
    count(entry, 1)
    announce(entry)
  else
    line_up(entry, 1)
  end
  save(entry)
end

-- Lets the others follow, if this is the request that went first after a closure.
local function end_test(entry)
  for _, claim in ipairs(entry.claims) do
    local pool = pool_named(claim.pool)
    if pool.notes.tester == entry.id then reopen(pool) end
  end
end

local function leave_pools(entry)
  if entry.status == "held" then
    count(entry, -1)
    announce(entry, true)
    end_test(entry)
  elseif entry.status == "waiting" then
    line_up(entry, -1)
  end
end

-- Does nothing the second time. Returns the entry, if there was one.
local function remove(id)
  redis.call("ZREM", index, "o|" .. id)
  local entry = read(state, "e|" .. id)
  if entry then
    if entry.status == "revoked" then tell(id, "-") end
    leave_pools(entry)
    redis.call("HDEL", state, "e|" .. id)
  end
  return entry
end

-- The entry stays until its machine removes it, so that one which missed the news hears it later.
local function revoke(id)
  local entry = read(state, "e|" .. id)
  if entry then
    leave_pools(entry)
    entry.status = "revoked"
    save(entry)
    tell(id, "-")
  end
end

local function first_of(lane)
  while true do
    local member = starting_with("l|" .. lane .. "|", 1)[1]
    if not member then return nil end
    local entry = read(state, "e|" .. string.match(member, "[^|]*$"))
    if entry and entry.status == "waiting" then return entry end
    redis.call("ZREM", index, member) -- someone has deleted the state and left the index
  end
end

-- `kept` is the room that is kept in a pool for earlier waiters, which are stuck in another.
local function fits(pool, kept, claim)
  local limit = smaller(smaller(limit_of(pool), kept.limit), limit_named(pool, claim.limit))
  local others = pool.holders + kept.waiters
  if is_closed(pool) then return false, limit end
  if others + pool.spent == 0 then return true, limit end -- however heavy, or it could never run
  if others > 0 and (claim.alone or kept.alone or pool.alone > 0) then return false, limit end
  return limit == 0 or pool.weight + pool.spent + kept.weight + claim.weight <= limit, limit
end

local function grant(entry)
  line_up(entry, -1)
  entry.status, entry.since = "held", now
  count(entry, 1)
  for _, claim in ipairs(entry.claims) do
    local pool = pool_named(claim.pool)
    if pool.notes.needs_test then -- after a stated wait, one request goes first
      pool.notes.needs_test, pool.notes.tester = nil, entry.id
      close(pool, now + LONGEST_TEST)
    end
  end
  save(entry)
  announce(entry)
  tell(entry.id, "+")
end

-- The first of each lane that a touched pool can affect, directly or through other lanes.
local function lanes_in_reach()
  local firsts, seen, kept, pending = {}, {}, {}, {}
  for name in pairs(touched) do table.insert(pending, name) end
  while #pending > 0 do
    local pool = pool_named(table.remove(pending))
    if not kept[pool] then
      kept[pool], pool.next_limit = { waiters = 0, weight = 0, limit = 0 }, nil
      for lane in pairs(pool.lanes) do
        if not seen[lane] then
          seen[lane], firsts[lane] = true, first_of(lane)
          for _, claim in ipairs(firsts[lane] and firsts[lane].claims or {}) do
            table.insert(pending, claim.pool)
          end
        end
      end
    end
  end
  return firsts, kept
end

-- Ranks are digits of one length, so they compare in every locale as they do in the index.
local function earliest(firsts)
  local best
  for _, entry in pairs(firsts) do
    if not best or entry.rank < best.rank or (entry.rank == best.rank and entry.id < best.id) then
      best = entry
    end
  end
  return best
end

-- A pool gets a `next_limit` when the first waiter finds it full. Whoever queues behind that waiter
-- is not granted, and has no room kept for it in its other pools.
local function try(entry, kept)
  for _, claim in ipairs(entry.claims) do
    if pool_named(claim.pool).next_limit then return false end
  end
  local everywhere = true
  for _, claim in ipairs(entry.claims) do
    local pool = pool_named(claim.pool)
    local room, limit = fits(pool, kept[pool], claim)
    if not room then everywhere, pool.next_limit = false, limit end
  end
  if everywhere then return true end
  for _, claim in ipairs(entry.claims) do
    local pool = pool_named(claim.pool)
    local room = kept[pool]
    room.waiters, room.weight = room.waiters + 1, room.weight + claim.weight
    room.limit = smaller(room.limit, limit_named(pool, claim.limit))
    room.alone = room.alone or claim.alone
  end
  return false
end

local function dispatch()
  local firsts, kept = lanes_in_reach()
  while next(firsts) do
    local entry = earliest(firsts)
    local lane = entry.lane
    if try(entry, kept) then
      grant(entry)
      firsts[lane] = pool_named(entry.claims[1].pool).lanes[lane] and first_of(lane)
    else
      firsts[lane] = nil
    end
  end
end
