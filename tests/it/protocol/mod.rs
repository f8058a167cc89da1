//! The socket and the library, as a program meets them.

mod library;
mod requests;
mod socket;
