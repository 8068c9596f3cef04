//! The three kinds of `decentsched.io/v1alpha1`, and the names that the operator and the command
//! line share. [`definitions`] generates the YAML in `crds/yaml`.

pub mod access;
pub mod definitions;

use decent_model::{
    CheckpointSpec, CheckpointStatus, JobSpec, JobStatus, SubsystemSpec, SubsystemStatus,
};
use kube::core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta, Resource};
use serde::{Deserialize, Serialize, ser::SerializeStruct};
use std::borrow::Cow;

pub const GROUP: &str = "decentsched.io";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "decentsched.io/v1alpha1";

/// The operator's namespace, unless it is told another.
pub const DEFAULT_NAMESPACE: &str = "decentsched";
/// The Lease there that the leading replica holds, and the note on it that gives its release.
pub const LEASE: &str = "decentsched-operator";
pub const VERSION_ANNOTATION: &str = "decentsched.io/version";
/// Where other sites' jobs are shown while this site runs them.
pub const GUEST_NAMESPACE: &str = "decentsched-guests";
/// On a guest Job: the site that owns it.
pub const ORIGIN_LABEL: &str = "decentsched.io/origin";
/// On a Job: a person's word that the placement with this number will never run again. For an array
/// it is a list of `INDEX.PLACEMENT`, separated by commas.
pub const LOST_ANNOTATION: &str = "decentsched.io/lost-placement";
/// On a Job: `PLACEMENT:SUBSYSTEM`, a request to leave that placement for that Subsystem.
pub const MIGRATE_ANNOTATION: &str = "decentsched.io/migrate";
/// On a Secret: the other sites that it may be sent to, separated by commas, or `*`.
pub const EXPORT_ANNOTATION: &str = "decentsched.io/export";

// `#[derive(CustomResource)]` must sit on the spec, and the specs live in a crate without kube.
macro_rules! kind {
    ($kind:ident, $plural:literal, $scope:ty, $spec:ty, $status:ty) => {
        #[derive(Clone, Debug, Deserialize)]
        pub struct $kind {
            pub metadata: ObjectMeta,
            pub spec: $spec,
            pub status: Option<$status>,
        }

        impl Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                let mut out = out.serialize_struct(stringify!($kind), 5)?;
                out.serialize_field("apiVersion", API_VERSION)?;
                out.serialize_field("kind", stringify!($kind))?;
                out.serialize_field("metadata", &self.metadata)?;
                out.serialize_field("spec", &self.spec)?;
                if let Some(status) = &self.status {
                    out.serialize_field("status", status)?;
                }
                out.end()
            }
        }

        impl Resource for $kind {
            type DynamicType = ();
            type Scope = $scope;

            fn kind(_: &()) -> Cow<'_, str> {
                stringify!($kind).into()
            }
            fn group(_: &()) -> Cow<'_, str> {
                GROUP.into()
            }
            fn version(_: &()) -> Cow<'_, str> {
                VERSION.into()
            }
            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind!(Job, "jobs", NamespaceResourceScope, JobSpec, JobStatus);
kind!(Subsystem, "subsystems", ClusterResourceScope, SubsystemSpec, SubsystemStatus);
kind!(Checkpoint, "checkpoints", NamespaceResourceScope, CheckpointSpec, CheckpointStatus);
