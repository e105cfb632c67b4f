//! The `darknet` program, run as users run it.

#[cfg(feature = "cuda")]
mod cards;
#[path = "../support/checkpoint.rs"]
mod checkpoint;
mod commands;
mod downloads;
mod inputs;
mod loading;
mod project;
mod replicas;
#[path = "../support/shared.rs"]
mod shared;
mod training;
