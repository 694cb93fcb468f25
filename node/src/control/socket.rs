//! The channel itself: the only part of the control API that depends on the platform.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::{Listener, Stream, connect, listen, remove};
#[cfg(windows)]
pub use windows::{Listener, Stream, connect, listen, remove};
