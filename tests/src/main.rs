//! The `brownian` binary again, because Cargo builds for a package's tests only that package's own binaries.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    brownian::main()
}
