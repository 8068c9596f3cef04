//! The messages and state machines behind the guarantees. Pure: time comes in as an argument, and
//! what must be stored or sent comes out as a value.
//!
//! ```text
//!            offer, verdict                 answer                  lease
//!   Owner  ────────────────▶  Hosted  ────────────────▶  Gate  ────────────▶  Gate
//! (origin) ◀────────────────  (agent) ◀────────────────  (sidecar)         (each node)
//!     │         report           │         request
//!     │ promise?                 │ ticket
//!     └───────▶  Notary  ◀───────┘
//!               (witness)
//! ```
//!
//! Messages carry state, not changes, so any of them can be lost or repeated.

pub mod ending;
pub mod gate;
pub mod hosted;
pub mod leadership;
pub mod lease;
pub mod notary;
pub mod owner;
pub mod spool;
pub mod wire;
