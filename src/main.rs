use std::alloc::System;

use zeroizing_alloc::ZeroAlloc;

/// Passwords pass through buffers of the HTTP, TLS and JSON libraries. This wipes each one when it is freed.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

fn main() -> std::process::ExitCode {
    pulldoctor::run()
}
