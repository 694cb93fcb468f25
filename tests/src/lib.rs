//! End-to-end tests of the brownian binary.
