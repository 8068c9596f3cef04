-- Argo CD's health of a DecentSched Subsystem.
local status = obj.status or {}
local ready = (status.conditions or {})[1]
if status.observedGeneration ~= obj.metadata.generation or not ready then
  return { status = "Progressing", message = "the operator has not seen this spec yet" }
end
if ready.status == "True" then
  return { status = "Healthy", message = "it takes jobs" }
end
local on_purpose = ready.reason == "Cordoned" or ready.reason == "Draining"
return { status = on_purpose and "Suspended" or "Degraded", message = ready.message }
