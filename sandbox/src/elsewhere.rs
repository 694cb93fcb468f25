//! The platforms that have no sandbox, where every native command is refused.

use std::path::Path;
use std::time::Duration;

use files::Files;

use crate::{Call, Caller, Ending, Environment, Packed, Settings, Tool, Trouble, Unfit};

const WHY: &str = "the sandbox needs Linux, which WSL 2 or a virtual machine can provide";

pub fn serve_if_asked() {}

pub fn configure(_: Settings) {}

pub fn set_disk(_: u64) {}

pub fn shut_down() {}

pub fn check() -> Result<(), String> {
    Err(WHY.into())
}

pub fn memory_in_use() -> (u64, u64) {
    (0, 0)
}

pub fn cpu_time() -> Duration {
    Duration::ZERO
}

pub fn trim(_: u64) -> u64 {
    0
}

pub fn pack(_: &str, _: &Path, _: &Environment, _: &Files) -> Result<Packed, Unfit> {
    Err(Unfit {
        problem: "is not a WebAssembly module that can be read".into(),
        help: format!("For a native command, {WHY}"),
    })
}

pub fn prepare(_: &Tool, _: &Files, _: &dyn Fn() -> bool) -> Result<(), Trouble> {
    Err(Trouble::NoSandbox(WHY.into()))
}

pub fn run(_: &Tool, _: &Files, _: &Call, _: &mut dyn Caller) -> Result<(Ending, Duration), Trouble> {
    Err(Trouble::NoSandbox(WHY.into()))
}
