//! A job's environment variables, given outright or taken from ConfigMaps and Secrets.

use crate::ids::object_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// The variable's name. Names that begin with DECENT_ are reserved.
    #[schemars(length(max = 256), regex(pattern = r"^[A-Za-z_][A-Za-z0-9_]*$"), extend("x-kubernetes-validations" = [
        {"rule": "!self.startsWith('DECENT_')", "message": "names that begin with DECENT_ are reserved"},
    ]))]
    pub name: String,
    /// Its value, taken literally.
    #[serde(default)]
    #[schemars(length(max = 32_768))]
    pub value: String,
    /// Where to find the value instead.
    pub value_from: Option<Box<ValueFrom>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct ValueFrom {
    /// A key of a ConfigMap in the Job's namespace.
    pub config_map_key_ref: Option<KeyRef>,
    /// A key of a Secret there. The job then runs only on this site's own clusters, unless the
    /// Secret's annotation decentsched.io/export lists other sites, or is "*".
    pub secret_key_ref: Option<KeyRef>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct EnvFrom {
    /// A ConfigMap in the Job's namespace.
    pub config_map_ref: Option<ObjectRef>,
    /// A Secret there, on the terms of secretKeyRef.
    pub secret_ref: Option<ObjectRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ObjectRef {
    /// The object's name.
    #[schemars(transform = object_name)]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    #[schemars(transform = object_name)]
    pub name: String,
    /// The key, under data or binaryData.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// Whether a job may set this variable.
pub fn is_settable(name: &str, value: &str) -> bool {
    !name.is_empty()
        && !name.contains(['=', '\0'])
        && !name.starts_with("DECENT_")
        && !value.contains('\0')
}
