//! Tests that drive the server with packets, as a client would. They share `client`, `fixture` and `simulation`.

mod client;
mod clock_errors;
mod conflicts;
mod fixture;
mod floods;
mod inheritance;
mod journal;
mod ledger;
mod machines;
mod model;
mod options;
mod parsers;
mod protocol;
mod reload;
mod simulation;

use proptest::test_runner::{Config, RngSeed};

/// A fixed seed and number of cases, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` gives another.
fn seeded(cases: u32) -> Config {
    let (from_env, is_set) = (Config::default(), |name| std::env::var_os(name).is_some());
    Config {
        cases: if is_set("PROPTEST_CASES") { from_env.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { from_env.rng_seed } else { RngSeed::Fixed(2131) },
        failure_persistence: None,
        ..from_env
    }
}
