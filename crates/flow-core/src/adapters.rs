//! [`Runtime`] for the adapter crates, which know nothing of this one.

#![cfg(any(feature = "smol", feature = "tokio"))]

use std::io;
use std::time::Instant;

use crate::{BoxFuture, Runtime, Signal, SignalStream};

macro_rules! impl_runtime {
    ($adapter:ty) => {
        impl Runtime for $adapter {
            #[inline]
            fn now(&self) -> Instant {
                <$adapter>::now(self)
            }

            fn sleep_until(&self, deadline: Instant) -> BoxFuture {
                Box::pin(<$adapter>::sleep_until(self, deadline))
            }

            fn spawn(&self, task: BoxFuture) {
                <$adapter>::spawn(self, task);
            }

            fn signal(&self, signal: Signal) -> io::Result<SignalStream> {
                Ok(match signal {
                    Signal::Interrupt => Box::pin(self.interrupts()?),
                    Signal::Terminate => Box::pin(self.terminations()?),
                })
            }
        }
    };
}

#[cfg(feature = "smol")]
impl_runtime!(flow_smol::Smol);
#[cfg(feature = "tokio")]
impl_runtime!(flow_tokio::Tokio);
