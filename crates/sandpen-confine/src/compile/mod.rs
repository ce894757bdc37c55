pub mod filter;
pub mod layout;
pub mod mediation;
