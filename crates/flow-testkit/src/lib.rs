//! Runs one test on tokio, smol and a hand-written runtime, in virtual time.
//!
//! ```
//! flow_testkit::on_every_runtime! {
//!     async fn an_hour_takes_no_time(env) {
//!         env.sleep(flow_testkit::ms(3_600_000)).await;
//!         assert_eq!(env.elapsed().as_secs(), 3600);
//!     }
//! }
//! ```

#![forbid(unsafe_code)]

mod clock;
mod env;
mod flavor;
mod logs;
mod probes;
mod queue_executor;

pub use env::{Env, Task};
pub use flavor::Flavor;
pub use logs::Logs;
pub use probes::{Census, Counted, Log, WakeProbe, expected_panic};

/// Milliseconds. Tests use whole ones, because tokio's timers round up to them.
pub const fn ms(milliseconds: u64) -> std::time::Duration {
    std::time::Duration::from_millis(milliseconds)
}

/// Makes three tests of each function, one for each [`Flavor`]. The argument is an [`Env`].
#[macro_export]
macro_rules! on_every_runtime {
    ($($(#[$meta:meta])* async fn $name:ident($env:pat_param) $body:block)*) => {$(
        $(#[$meta])*
        async fn $name($env: $crate::Env) $body

        mod $name {
            #[test]
            fn tokio() {
                $crate::Flavor::Tokio.run(super::$name);
            }

            #[test]
            fn smol() {
                $crate::Flavor::Smol.run(super::$name);
            }

            #[test]
            fn custom() {
                $crate::Flavor::Custom.run(super::$name);
            }
        }
    )*};
}
