//! Tests of the pure rules, with a simulated clock and thousands of random event sequences.

mod actions;
mod budget;
mod buttons;
mod checkouts;
mod forge_invariants;
mod github;
mod parsing;
mod permissions;
mod properties;
mod simulation;
mod thread_invariants;
mod time;
mod world;

use proptest::test_runner::{Config, RngSeed};

/// Uses a fixed seed by default. Set `PROPTEST_CASES` and `PROPTEST_RNG_SEED` for a longer search.
fn build_proptest_config() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(142), ..config },
        RngSeed::Fixed(_) => config,
    }
}
