//! The cgroup hooks of a session. docs/network.md states what they enforce.
//!
//! [`route`] chooses where a connection goes, and [`wall`] checks each packet, so no promise rests
//! on what was true at `connect`. Both go by the [`tag`] on the socket and never by the calling
//! task, because the supervisor connects and binds on the agent's behalf.
//!
//! The programs named `gateway_*` are attached to the gateway's cgroup, and the rest to the
//! session's, above it. A socket there that is not marked as the gateway's is confined.

#![no_std]
#![no_main]

mod address;
mod callers;
mod gateway;
#[path = "../../vaultsudo-common/src/kernel.rs"]
mod kernel;
mod options;
mod packet;
mod route;
#[allow(unsafe_code)]
mod sys;
mod tag;
mod wall;

/// What a cgroup program returns. A refused call fails with EPERM, and a refused packet is dropped.
const REFUSE: i32 = 0;
const ALLOW: i32 = 1;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
