-- Argo CD's health of a DecentSched Job.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "the operator has not seen this spec yet" }
end

local holding = {}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" then
    holding[condition.type] = condition.message or condition.reason
  end
end

if holding.Complete then
  return { status = "Healthy", message = holding.Complete }
end
local trouble = holding.Failed or holding.Stalled or holding.CheckpointsFailing
if trouble then
  return { status = "Degraded", message = trouble }
end
if status.phase == "Suspended" and not holding.Reconciling then
  return { status = "Suspended", message = "spec.suspend is set" }
end
return { status = "Progressing", message = holding.Reconciling or status.phase }
