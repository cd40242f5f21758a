-- What all machines' model requests together say about a provider.
--
-- _limits/gates.py holds a refusal in doubt until it knows a cap from an outage. That takes a view
-- of every answer as it streams, which no machine has here. So a refusal lowers the limit at once
-- to the number of requests still in flight, which also stops more being sent. In an outage the
-- last of them is refused alone, and that undoes the drop. The times are those of _limits/.

local RECENT, LONGEST_WAIT, UNRELATED_AFTER = 65000, 300000, 120000
local FIRST_PAUSE, LONGEST_PAUSE, PAUSE_AFTER_WAIT, PAUSE_AFTER_LOSS = 5000, 45000, 15000, 600000
local SHORTEST_PACE, LONGEST_PACE = 2000, 10000

local function keep_notes(pool, lasts)
  pool.notes.lapses = math.max(pool.notes.lapses or 0, now + lasts)
  return pool.notes
end

local function claim_on(entry, name)
  for _, claim in ipairs(entry.claims) do
    if claim.pool == name then return claim end
  end
end

local function answering(report)
  for _, name in ipairs(report.gates) do
    local pool = pool_named(name)
    if pool.notes.tester == report.id then reopen(pool) end
    if not is_closed(pool) then pool.notes.waits_since = nil end
    keep_notes(pool, RECENT).served_at = now
  end
end

-- While requests wait, a success at the full limit raises it. Steps double while they succeed.
local function succeeded(pool, entry, claim)
  local notes = keep_notes(pool, RECENT)
  pool.successes, notes.served_at = pool.successes + 1, now
  if not notes.limit or entry.since < notes.at then return end
  notes.before = nil
  if claim.level < notes.limit then return end
  if notes.limit > notes.proven then
    notes.proven, notes.step, notes.pause = notes.limit, notes.step * 2, 0
  end
  if pool.next_limit and now >= notes.at + notes.pause then
    notes.limit = math.min(notes.proven + notes.step, 2 ^ 30)
  end
end

local function lower(pool, served, cause, least_pause)
  local notes, pause = keep_notes(pool, LEARNT_LASTS), FIRST_PAUSE
  if notes.limit and served >= notes.proven then -- a probe has failed
    pause = math.min(notes.pause * 3, LONGEST_PAUSE)
  end
  notes.before = notes.before or notes.proven or 0
  notes.proven = math.max(math.min(served, (notes.limit or math.huge) - 1), 1)
  notes.limit, notes.step, notes.at, notes.cause = notes.proven, 1, now, cause
  notes.pause = math.max(pause, FIRST_PAUSE, least_pause)
end

local function undo_the_drop(notes)
  if notes.before then
    notes.proven = notes.before > 0 and notes.before or nil
    notes.limit, notes.before = notes.proven, nil
  end
end

-- False if the wait is not kept, because nothing has been answered for too long.
local function keep_wait(pool, wait, needs_test)
  local notes = keep_notes(pool, wait + UNRELATED_AFTER)
  if not notes.waits_since or now > (notes.wait_ends or 0) + UNRELATED_AFTER then
    notes.waits_since = now
  end
  if now + wait - notes.waits_since > LONGEST_WAIT then return false end
  notes.wait_ends = math.max(notes.wait_ends or 0, now + wait)
  notes.tester, notes.needs_test = nil, needs_test or nil
  close(pool, notes.wait_ends)
  return true
end

-- A refusal takes time to arrive. A request that succeeded meanwhile may have filled the cap.
local function served_beside(pool, claim)
  return claim and pool.holders + pool.successes - claim.successes or 0
end

-- Returns how to send the request again, as a name of `Resend`.
local function refused(entry, report)
  local refusal, gate = report.refusal, pool_named(report.gates[1])
  local provider, is_cap = pool_named(report.gates[#report.gates]), refusal.meaning == "CAP"
  if refusal.meaning == "OVERFLOW" or refusal.meaning == "CRASH" then
    if report.adaptive and gate.holders > 0 and entry.since >= (gate.notes.at or 0) then
      lower(gate, math.floor((gate.holders + 1) / 2), refusal.cause, PAUSE_AFTER_LOSS)
    end
    return "NO"
  end
  local waits = refusal.wait > 0 and keep_wait(gate, refusal.wait, not is_cap)
  if not report.adaptive then return waits and "NOW" or "NO" end
  -- A model that is merely down must not hold back the provider's others, so that takes a cap.
  for _, pool in ipairs(is_cap and { gate, provider } or { gate }) do
    local served = served_beside(pool, claim_on(entry, pool.name))
    if served > 0 then
      lower(pool, served, refusal.cause, waits and PAUSE_AFTER_WAIT or 0)
      return "NOW"
    end
  end
  if not is_cap then undo_the_drop(gate.notes) end
  if waits then return "NOW" end
  local dry_for = now - (gate.notes.served_at or 0)
  if refusal.meaning ~= "OVERLOAD" and dry_for < RECENT then -- a quota may have run out
    keep_wait(gate, math.floor(math.min(math.max(dry_for / 2, SHORTEST_PACE), LONGEST_PACE)), true)
  end
  local in_use = provider.holders > 0 or now - (provider.notes.served_at or 0) < RECENT
  return in_use and "LATER" or "NO"
end

-- `entry` has left its pools. Returns a verdict if it was refused.
local function ended(entry, report)
  if report.refusal then
    local resend = refused(entry, report)
    local served_at = pool_named(report.gates[#report.gates]).notes.served_at or 0
    return { resend = resend, others_succeed = now - served_at < RECENT }
  end
  for _, name in ipairs(report.gates) do
    local claim = claim_on(entry, name)
    if claim then succeeded(pool_named(name), entry, claim) end
  end
end

local function quota_stated(quota)
  local pool = touch(quota.pool)
  if pool.notes.disproved then return end
  local notes = keep_notes(pool, LEARNT_LASTS)
  notes.limit, notes.proven, notes.at, notes.cause = quota.limit, quota.limit, now, "headers"
  -- The provider has counted more than we have: another user of the key, or its own rules.
  local others = quota.limit - quota.remaining - pool.weight - pool.spent
  if others > 0 then spend(quota.id, quota.pool, others, quota.lasts) end
end

local function spent(use)
  local pool = pool_named(use.pool)
  if use.limit == OWN_LIMIT and use.least > (pool.notes.limit or math.huge) then
    -- It served more in one request than the header allows, so we misread that.
    touch(use.pool).notes = { override = pool.notes.override, disproved = true }
    keep_notes(pool, LEARNT_LASTS)
  elseif limit_named(pool, use.limit) > 0 then
    spend(use.id, use.pool, use.weight, use.lasts)
  end
end
