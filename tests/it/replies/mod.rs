//! Replies are true, and whatever is accepted can be handled.

pub mod accepted;
mod bulk;
mod submits;
mod tasks;
