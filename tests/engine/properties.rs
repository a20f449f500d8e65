//! Seeded properties of the layers, without faults.

use std::sync::Arc;

use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use ticklake_core::Stage;

use crate::support::{World, for_each_seed, model, oracle};

#[tokio::test(flavor = "multi_thread")]
async fn incremental_silver_and_gold_equal_a_recomputation_in_any_order() {
    for_each_seed(24, |seed| async move {
        let mut rng = StdRng::seed_from_u64(seed);
        let world = World::over(Arc::new(InMemory::new()), model::sizes(&mut rng));
        let mut variant = rng.random_range(0..model::VARIANTS);
        model::deploy(&world, variant).await.unwrap();
        let mut samples = model::samples(&mut rng, 14);
        // Fully shuffled, most ticks would be masked by a later full one.
        samples
            .chunks_mut([1, 3, 14][seed as usize % 3])
            .for_each(|window| window.shuffle(&mut rng));
        for (at, sample) in samples.iter().enumerate() {
            world.admit(&sample.tick).await.unwrap();
            if rng.random_bool(0.05) {
                variant = rng.random_range(0..model::VARIANTS);
                model::deploy(&world, variant).await.unwrap();
            }
            let stages = if at + 1 == samples.len() {
                3
            } else {
                [0, 1, 2, 2, 2, 3, 3][rng.random_range(0..7)]
            };
            world.run(&Stage::ALL[..stages]).await;
            if stages == 3 {
                oracle::check_tables(&world, &samples[..=at], variant).await.unwrap();
            }
        }
    })
    .await;
}
