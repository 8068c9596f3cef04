//! What users write and read: the specs and statuses of Jobs, Subsystems and Checkpoints.
//!
//! ```text
//! Job ──placed on──▶ Subsystem ──served by──▶ an agent of this site, or of a peer
//!  └────saved as───▶ Checkpoint
//! ```
//!
//! Doc comments on fields become the text of `kubectl explain`.

pub mod array;
pub mod batch;
pub mod checkpoint;
pub mod environment;
pub mod files;
pub mod ids;
pub mod job;
pub mod platform;
pub mod policy;
pub mod scheduling;
pub mod selector;
pub mod status;
pub mod subsystem;
pub mod units;
pub mod validate;

pub use array::{ArraySpec, ArrayStatus, Mark};
pub use batch::*;
pub use checkpoint::*;
pub use environment::*;
pub use files::*;
pub use ids::*;
pub use job::*;
pub use platform::*;
pub use policy::*;
pub use scheduling::*;
pub use selector::*;
pub use status::*;
pub use subsystem::*;
pub use units::*;

/// The apiserver refuses a whole status for one larger number, so those from peers are capped.
pub const MAX_INTEGER: u64 = (1 << 53) - 1;

/// Text from outside that is not a valid value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), expected }
    }
}

/// Gives a type with `Display` and `FromStr` a string form in serde and in the CRDs.
macro_rules! as_string {
    ($type:ty, $($schema:tt)*) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", $($schema)* })
            }
        }
    };
}
pub(crate) use as_string;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
