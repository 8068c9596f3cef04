//! Where a job's files come from, and where else its outputs go.

use crate::{Digest, KeyRef, Name, ids::object_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// As an input's path: the work directory itself.
pub const WORK_DIR: &str = ".";

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.configMap), has(self.upload), has(self.job), has(self.data), has(self.url)].exists_one(given, given)", "message": "give exactly one of configMap, upload, job, data and url", "fieldPath": ".path"},
    {"rule": "has(self.url) || !(has(self.sha256) || has(self.secret))", "message": "sha256 and secret are only for a url", "fieldPath": ".url"},
]))]
pub struct Input {
    /// Where the file or folder goes, relative to the work directory. With "." a folder's contents
    /// go into the work directory itself.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = [
        {"rule": r"self == '.' || !self.matches('(^|/)[.]{0,2}(/|$)|\\x00')", "message": "must be a relative path with no empty, '.' or '..' part"},
    ]))]
    pub path: String,
    /// The ConfigMap, in the Job's namespace, that holds the file.
    pub config_map: Option<KeyRef>,
    /// The hash of a file or folder on the submitter's machine. `decent submit --input` writes it,
    /// and the job waits until that or `decent upload` has sent the data.
    pub upload: Option<Digest>,
    /// The outputs of another Job in this namespace. This job waits for that one to succeed.
    pub job: Option<OutputsOf>,
    /// A file or folder below a cluster's data root. It is copied, so the job may run anywhere.
    pub data: Option<DataPath>,
    /// https://HOST/PATH or s3://BUCKET/KEY. A key that ends in "/" is a folder.
    #[schemars(length(max = 4096), regex(pattern = r"^(https|s3)://[^\s/]+(/[^\x00]*)?$"))]
    pub url: Option<String>,
    /// The SHA-256 that the file at the url must have.
    #[schemars(length(max = 64), regex(pattern = r"^[0-9a-fA-F]{64}$"))]
    pub sha256: Option<String>,
    /// A Secret that opens the url: with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and
    /// AWS_ENDPOINT_URL for S3, or AUTHORIZATION for HTTPS. It never leaves this site.
    #[serde(default)]
    #[schemars(transform = object_name)]
    pub secret: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct OutputsOf {
    /// The Job's name.
    #[schemars(transform = object_name)]
    pub name: String,
    /// One file or folder of its outputs. The default is all. From an array, each member's goes
    /// into a folder that is named by its index.
    #[serde(default)]
    #[schemars(transform = relative_path)]
    pub path: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DataPath {
    /// The root's name in the cluster's profile.
    pub root: Name,
    /// The path below it.
    #[schemars(transform = relative_path)]
    pub path: String,
    /// The cluster. It may be left out if only one has a root of that name.
    pub subsystem: Option<Name>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.url) != has(self.data)", "message": "give exactly one of url and data", "fieldPath": ".url"},
]))]
pub struct Output {
    /// s3://BUCKET/PREFIX.
    #[schemars(length(max = 4096), regex(pattern = r"^s3://[^\s/]+(/[^\x00]*)?$"))]
    pub url: Option<String>,
    /// The Secret that opens it, as for an input.
    #[serde(default)]
    #[schemars(transform = object_name)]
    pub secret: Option<String>,
    /// A folder below a cluster's writable data root.
    pub data: Option<DataPath>,
    /// Only the files that match these globs, which are read as in a .gitignore file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub include: Vec<String>,
}

pub enum Source<'a> {
    ConfigMap(&'a KeyRef),
    Upload(Digest),
    Job(&'a OutputsOf),
    Data(&'a DataPath),
    Url(&'a str),
}

impl Input {
    /// `None` unless it has exactly one.
    pub fn source(&self) -> Option<Source<'_>> {
        let given = [
            self.config_map.as_ref().map(Source::ConfigMap),
            self.upload.map(Source::Upload),
            self.job.as_ref().map(Source::Job),
            self.data.as_ref().map(Source::Data),
            self.url.as_deref().map(Source::Url),
        ];
        let mut given = given.into_iter().flatten();
        given.next().filter(|_| given.next().is_none())
    }
}

/// The rule of [`crate::validate::is_inside`], for the apiserver.
pub(crate) fn relative_path(schema: &mut schemars::Schema) {
    schema.insert("maxLength".into(), 1024.into());
    let rule = serde_json::json!([{
        "rule": r"!self.matches('(^|/)[.]{0,2}(/|$)|\\x00')",
        "message": "must be a relative path with no empty, '.' or '..' part",
    }]);
    schema.insert("x-kubernetes-validations".into(), rule);
}
