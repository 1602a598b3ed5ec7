//! Each target on a fixed series of inputs. `PROPTEST_CASES` asks for another number of them.

use std::cell::RefCell;
use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// One of the seeds with a few bytes replaced, added or removed.
fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(&b"\0\x01\x7f\xff019,"[..])];
    (select(seeds), vec((any::<Index>(), 0..8, byte), 1..4)).prop_map(|(mut file, edits)| {
        for (place, edit, byte) in edits {
            match (edit, place.index(file.len())) {
                (0, at) => file.insert(at, byte),
                (1, at) => _ = file.remove(at),
                (_, at) => file[at] = byte,
            }
        }
        file
    })
}

fn survives(name: &str, cases: u32) {
    let (_, target) = faltung_fuzz::TARGETS.into_iter().find(|(own, _)| *own == name).unwrap();
    let inputs = match fs::read_dir(format!("seeds/{name}")) {
        Ok(files) => {
            let mut seeds =
                Vec::from_iter(files.map(|file| fs::read(file.unwrap().path()).unwrap()));
            seeds.sort();
            assert!(seeds.iter().all(|seed| target(seed)));
            damaged(seeds).boxed()
        }
        Err(_) => vec(any::<u8>(), 100).boxed(),
    };
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    };
    let outcomes = RefCell::new([0; 2]);
    let count = |input: Vec<u8>| {
        outcomes.borrow_mut()[usize::from(target(&input))] += 1;
        Ok(())
    };
    TestRunner::new(config).run(&inputs, count).unwrap();
    let [refused, accepted] = outcomes.take();
    assert!(refused > cases / 100 && accepted > cases / 100, "{refused} and {accepted}");
}

macro_rules! tests {
    ($($name:ident: $cases:literal),*) => {$(
        #[test]
        fn $name() {
            survives(stringify!($name), $cases);
        }
    )*};
}

tests!(idx: 2000, weights: 5000, checkpoint: 2000, configuration: 500, onnx: 5000, geometry: 10_000, operations: 20_000);
