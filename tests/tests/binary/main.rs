//! End-to-end tests. They start the binary as a user's script would, in fresh directories, and stay on loopback.
#![cfg(unix)]

mod cases;
mod crashes;
mod dashboard;
#[cfg(feature = "ci")]
mod durability;
mod examples;
mod fleet;
mod grid;
mod guest;
mod jobs;
mod kernels;
mod live;
mod map;
mod map_files;
mod map_keeping;
#[cfg(target_os = "linux")]
mod native;
mod released;
mod results;
mod resume;
mod rights;
mod run;
mod seeing;
mod service;
mod sharing;
mod shortages;
mod tutorial;
mod user;

#[cfg(feature = "ci")]
#[test]
#[should_panic = "overflow"]
fn arithmetic_is_checked_for_overflow() {
    std::hint::black_box(std::hint::black_box(u8::MAX) + 1);
}
