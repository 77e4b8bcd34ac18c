//! One line of the table.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// What a figure counts, which also says whether more or less of it is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Nanoseconds; less is better.
    Nanos,
    /// Microseconds; less is better.
    Micros,
    /// Milliseconds; less is better.
    Millis,
    /// Bytes; less is better.
    Bytes,
    /// A count of which less is better, such as allocations.
    Cost,
    /// A count of which more is better, such as writes a query.
    Count,
    /// A rate; more is better.
    PerSecond,
    /// A share; more is better.
    Percent,
}

/// A measurement: alone, or the median of several.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Value {
    /// The middle sample.
    pub median: f64,
    /// Half of the interquartile range, as a share of the median.
    pub spread: Option<f64>,
}

impl Value {
    /// Summarises one or more samples.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let rank = share * (samples.len() - 1) as f64;
            let (below, above) = (samples[rank.floor() as usize], samples[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        let median = quantile(0.5);
        let spread = (samples.len() > 1 && median > 0.0)
            .then(|| (quantile(0.75) - quantile(0.25)) / 2.0 / median);
        Self { median, spread }
    }
}

impl From<f64> for Value {
    fn from(median: f64) -> Self {
        Self { median, spread: None }
    }
}

/// What a figure should reach.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Goal {
    /// At least this many times as good as the peer.
    Ratio(f64),
    /// At least this, in the figure's unit.
    AtLeast(f64),
    /// At most this, in the figure's unit.
    AtMost(f64),
}

/// One line of the table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figure {
    /// The group that measured it, which the suite fills in.
    pub group: String,
    /// What was measured.
    pub name: String,
    /// Where it ran, such as "tokio 2". May be empty.
    pub on: String,
    /// The unit of both sides.
    pub unit: Unit,
    /// Flow's result.
    pub ours: Value,
    /// The name and result of what it is compared with.
    pub peer: Option<(String, Value)>,
    /// The target.
    pub must: Option<Goal>,
    /// The target beyond that.
    pub aim: Option<Goal>,
}

impl Figure {
    /// A figure with no peer and no target.
    pub fn new(name: impl Into<String>, ours: impl Into<Value>, unit: Unit) -> Self {
        let (name, ours) = (name.into(), ours.into());
        let (group, on) = Default::default();
        Self { group, name, on, unit, ours, peer: None, must: None, aim: None }
    }

    /// Says where it ran.
    pub fn on(self, on: impl ToString) -> Self {
        Self { on: on.to_string(), ..self }
    }

    /// Sets what it is compared with.
    pub fn peer(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self { peer: Some((name.into(), value.into())), ..self }
    }

    /// Sets the target.
    pub fn must(self, goal: impl Into<Option<Goal>>) -> Self {
        Self { must: goal.into(), ..self }
    }

    /// Sets the target beyond that.
    pub fn aim(self, goal: impl Into<Option<Goal>>) -> Self {
        Self { aim: goal.into(), ..self }
    }

    /// How many times as good as the peer flow is, unless either side is zero.
    pub fn ratio(&self) -> Option<f64> {
        let (ours, peer) = (self.ours.median, self.peer.as_ref()?.1.median);
        let ratio = match self.unit {
            Unit::Count | Unit::PerSecond | Unit::Percent => ours / peer,
            Unit::Nanos | Unit::Micros | Unit::Millis | Unit::Bytes | Unit::Cost => peer / ours,
        };
        ratio.is_normal().then_some(ratio)
    }

    /// Gathers the figures that differ only in where they ran.
    pub fn by_workload(figures: &[Self]) -> Vec<Vec<&Self>> {
        fn workload(figure: &Figure) -> (&str, Option<&String>) {
            (&figure.name, figure.peer.as_ref().map(|(name, _)| name))
        }
        let of = |wanted| figures.iter().filter(|figure| workload(figure) == wanted).collect();
        figures.iter().map(workload).unique().map(of).collect()
    }

    /// Each place where one of `figures` ran: set-ups in order, then the rest as they come.
    pub fn places(figures: &[Self]) -> Vec<&str> {
        let places = figures.iter().map(|figure| figure.on.as_str()).unique();
        let places = places.sorted_by_key(|on| match on.split_once(' ') {
            Some(("tokio", threads)) => (0, threads),
            Some(("smol", threads)) => (1, threads),
            _ => (2, ""),
        });
        places.collect()
    }

    /// Whether it reaches `goal`.
    pub fn reaches(&self, goal: Goal) -> bool {
        match goal {
            Goal::Ratio(least) => self.ratio().is_some_and(|ratio| ratio >= least),
            Goal::AtLeast(least) => self.ours.median >= least,
            Goal::AtMost(most) => self.ours.median <= most,
        }
    }

    /// Whether it has a Must and falls short of it.
    pub fn is_missed(&self) -> bool {
        self.must.is_some_and(|goal| !self.reaches(goal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let value = Value::of([11.0, 900.0, 10.0, 9.0, 8.0]);
        assert_eq!((value.median, value.spread), (10.0, Some(0.1)));
    }

    #[test]
    fn a_ratio_above_one_always_means_that_flow_is_better() {
        let ratio = |unit| Figure::new("", 10.0, unit).peer("", 40.0).ratio();
        assert_eq!(ratio(Unit::Nanos), Some(4.0));
        assert_eq!(ratio(Unit::PerSecond), Some(0.25));
    }

    #[test]
    fn a_ratio_target_without_a_peer_is_missed() {
        assert!(Figure::new("", 1.0, Unit::Nanos).must(Goal::Ratio(1.0)).is_missed());
    }
}
