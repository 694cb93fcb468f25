//! Brownian's settings, directories and keys.
