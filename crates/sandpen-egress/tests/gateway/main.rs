//! The gateway's protocols, byte by byte, against servers that each test starts on loopback.

#![cfg(test)]

mod hops;
mod keys;
mod limits;
mod names;
mod registries;
mod rig;
mod secrets;
mod tunnels;
mod upstream;
