//! The `brownian` binary again, because Cargo builds for a package's tests only that package's own binaries.

fn main() -> std::process::ExitCode {
    brownian::main()
}
