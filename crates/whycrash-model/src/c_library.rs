//! Functions of the C library that both readers and rules look for on a stack, by their names without decoration.

/// Whether the function sends a signal.
pub fn sends_signal(name: &str) -> bool {
    matches!(name, "raise" | "gsignal" | "kill" | "tgkill" | "tkill") || name.starts_with("pthread_kill")
}

/// Whether a thread in the function only waits, so that it can neither fault nor abort.
pub fn only_sleeps(name: &str) -> bool {
    const CALLS: [&str; 9] =
        ["epoll_wait", "poll", "ppoll", "select", "pselect", "nanosleep", "clock_nanosleep", "pause", "sigsuspend"];
    CALLS.contains(&name) || name.starts_with("epoll_pwait")
}
