//! Read once, write to many places, commit once.
