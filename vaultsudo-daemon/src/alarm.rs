//! Sleeping on the clock that expiry runs on. The runtime's own timers stop during suspend.

use std::io;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use vaultsudo_common::time::BootTime;

use crate::sys;

pub async fn until(moment: BootTime) -> io::Result<()> {
    let wait = moment.remaining();
    // A zero would disarm the timer.
    if wait.is_zero() {
        return Ok(());
    }
    let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
    let it_value = Timespec::try_from(wait).map_err(io::Error::other)?;
    let once = Itimerspec { it_value, it_interval: Timespec::default() };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    sys::watch(timer)?.readable().await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn it_rings_once_the_moment_has_passed() {
        for wait in [0, 15] {
            let moment = BootTime::after(Duration::from_millis(wait));
            until(moment).await.unwrap();
            assert!(moment.has_passed());
        }
    }
}
