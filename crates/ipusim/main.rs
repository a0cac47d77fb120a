//! The `ipusim` command.

mod cli;

/// Scheduling makes and drops many large vectors, which the system's allocator would give back to
/// the kernel and fault in again each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main().into()
}
