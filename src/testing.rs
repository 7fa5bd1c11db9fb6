//! What the unit tests share.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Seeded values of a strategy, for a test that also checks what they came to as a whole.
pub fn sample<T: std::fmt::Debug>(count: usize, strategy: impl Strategy<Value = T>) -> Vec<T> {
    let mut runner = TestRunner::new(seeded(1));
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}
