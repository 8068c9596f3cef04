//! The CustomResourceDefinitions, generated from the model's types.

use crate::{GROUP, VERSION};
use decent_model::*;

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

/// Each definition, with the plural that names its file.
pub fn all() -> [(&'static str, Value); 3] {
    [("jobs", job()), ("subsystems", subsystem()), ("checkpoints", checkpoint())]
}

fn job() -> Value {
    let mut schema = object::<JobSpec, JobStatus>(
        "A parallel job, placed on whichever batch cluster will finish it soonest. \
         Use the short name djob: `kubectl get jobs` means batch/v1.",
    );
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    schema["x-kubernetes-validations"] =
        FROZEN_FIELDS.iter().map(|field| frozen(field)).chain([frozen_indices()]).collect();
    let columns = [
        column("Phase", "string", ".status.phase"),
        column("Subsystem", "string", ".status.subsystem"),
        column("Nodes", "integer", ".status.nodes"),
        column("Exit", "integer", ".status.exitCode"),
        column("Checkpoint", "date", ".status.checkpoint.time"),
        column("Reason", "string", ".status.conditions[?(@.type==\"Stalled\")].reason"),
    ];
    let mut job = definition("Job", "Namespaced", &["djob", "djobs"], schema, &columns);
    job["spec"]["versions"][0]["selectableFields"] =
        json!([{"jsonPath": ".status.phase"}, {"jsonPath": ".status.subsystem"}]);
    job
}

fn frozen(field: &str) -> Value {
    let same = format!(
        "has(self.spec.{field}) ? has(oldSelf.spec.{field}) && self.spec.{field} == oldSelf.spec.{field} : !has(oldSelf.spec.{field})"
    );
    once_started(&same, field)
}

fn frozen_indices() -> Value {
    let same = "!has(self.spec.array) || !has(oldSelf.spec.array) || self.spec.array.indices == oldSelf.spec.array.indices";
    once_started(same, "array.indices")
}

fn once_started(same: &str, field: &str) -> Value {
    json!({
        "rule": format!(
            "!has(oldSelf.status) \
             || !(has(oldSelf.status.placement) || has(oldSelf.status.startedAt) || has(oldSelf.status.finishedAt)) \
             || ({same}) \
             || has(self.spec.rerun) && self.spec.rerun > (has(oldSelf.status.rerun) ? oldSelf.status.rerun : 0)"
        ),
        "message": "cannot change once the job has started; raise spec.rerun in the same edit to run it again",
        "fieldPath": format!(".spec.{field}"),
    })
}

fn subsystem() -> Value {
    let mut schema = object::<SubsystemSpec, SubsystemStatus>(
        "One batch cluster, served by this site's agents or reached through a peer.",
    );
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    schema["properties"]["metadata"] =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}});
    let columns = [
        column("Peer", "string", ".spec.peer.site"),
        column("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status"),
        column("Reason", "string", ".status.conditions[?(@.type==\"Ready\")].reason"),
        column("Nodes", "integer", ".status.nodes"),
        column("Idle", "integer", ".status.idleNodes"),
        column("Queued", "integer", ".status.queuedJobs"),
    ];
    definition("Subsystem", "Cluster", &["dsub", "dsubs"], schema, &columns)
}

fn checkpoint() -> Value {
    let schema = object::<CheckpointSpec, CheckpointStatus>(
        "One verified generation of a job. Create one to ask a running job for a checkpoint now.",
    );
    let columns = [
        column("Job", "string", ".spec.job"),
        column("Phase", "string", ".status.phase"),
        column("Generation", "integer", ".status.generation.number"),
        column("Bytes", "integer", ".status.generation.snapshot.bytes"),
    ];
    definition("Checkpoint", "Namespaced", &["dckpt", "dckpts"], schema, &columns)
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn definition(kind: &str, scope: &str, short: &[&str], schema: Value, columns: &[Value]) -> Value {
    let singular = kind.to_lowercase();
    let columns = [columns, &[column("Age", "date", ".metadata.creationTimestamp")]].concat();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {
                "kind": kind,
                "singular": singular,
                "plural": format!("{singular}s"),
                "shortNames": short,
                "categories": ["decentsched"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

fn object<Spec: JsonSchema, Status: JsonSchema>(description: &str) -> Value {
    json!({
        "type": "object",
        "description": description,
        "required": ["spec"],
        "properties": {"spec": schema::<Spec>(), "status": schema::<Status>()},
    })
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(tidy)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

fn tidy(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    // Without `nullable`, the apiserver drops a field that is written with no value.
    schema.remove("nullable");
    schema.remove("title");
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    // A map whose keys are names. The apiserver has no patterns for keys.
    if let Some(Value::Object(patterns)) = schema.remove("patternProperties") {
        schema.extend(patterns.into_iter().map(|(_, of)| ("additionalProperties".into(), of)));
    }
    // OpenAPI has no unsigned formats.
    if schema.get("format").and_then(Value::as_str).is_some_and(|format| format.starts_with("uint"))
    {
        schema.insert("format".into(), "int64".into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_yaml_is_not_stale() {
        for (plural, definition) in all() {
            let path = format!("{}/yaml/{plural}.yaml", env!("CARGO_MANIFEST_DIR"));
            let yaml = serde_yaml::to_string(&definition).unwrap();
            let yaml = format!("# Generated from crds/model by `make crds`.\n{yaml}");
            if std::env::var_os("UPDATE_CRDS").is_some() {
                std::fs::write(&path, &yaml).unwrap();
            }
            assert!(
                std::fs::read_to_string(&path).unwrap() == yaml,
                "{path} is stale: run `make crds`"
            );
        }
    }

    #[test]
    fn every_field_is_described_for_kubectl_explain() {
        fn check(path: String, schema: &Value) {
            let fields = schema["properties"].as_object().into_iter().flatten();
            for (name, field) in fields.filter(|(name, _)| *name != "metadata") {
                assert!(field["description"].is_string(), "{path}.{name} has no description");
                check(format!("{path}.{name}"), field.get("items").unwrap_or(field));
            }
        }
        for (plural, definition) in all() {
            check(plural.into(), &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
        }
    }

    #[test]
    fn every_field_of_a_job_is_frozen_or_known_to_be_safe_to_edit() {
        let editable = [
            "placement",
            "failover",
            "lease",
            "cancel",
            "suspend",
            "rerun",
            "rerunFailed",
            "array",
            "after",
            "outputs",
        ];
        let mut known = [&FROZEN_FIELDS[..], &editable].concat();
        known.sort_unstable();
        let schema = schema::<JobSpec>();
        let mut fields: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
        fields.sort_unstable();
        assert_eq!(fields, known);
    }
}
