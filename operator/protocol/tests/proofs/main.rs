//! The production state machines, put through every order of events by a model checker, and
//! through long random histories by a simulation. Both drive one [`world`], and one [`checker`],
//! which shares no code with the product, judges both.

mod checker;
mod cluster;
mod model;
mod simulation;
mod world;
