//! One suite for both backends.
