//! Templates, who may do what, and which socket a client trusts.

pub mod machine;
mod roles;
mod sockets;
mod templates;
