//! Long runs, large JVMs and faults. `cargo xtask soak` sets `JVMSCOPE_SOAK_SECONDS`; without it each has a short form.

mod endurance;
mod faults;
mod scale;

fn soak_seconds() -> Option<u64> {
    std::env::var("JVMSCOPE_SOAK_SECONDS").ok().map(|seconds| seconds.parse().unwrap())
}

fn sized<T>(short: T, long: T) -> T {
    if soak_seconds().is_some() { long } else { short }
}
