//! How a batch gets out: a worker takes it as a [`Flight`](flight::Flight), writes it, and
//! settles its rows. The alarm covers what falls due with time alone.

mod alarm;
mod attempt;
mod claims;
mod flight;
mod part;
mod worker;
mod write;

pub(crate) use self::alarm::start_alarm;
pub(crate) use self::worker::{dead_letter_leftovers, start_worker};
