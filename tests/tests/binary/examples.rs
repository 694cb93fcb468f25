//! The built-in examples, each against an answer worked out here in another way.

use std::collections::BTreeMap;
use std::fs;

use crate::user::{User, assert_has, repository};

fn example(arguments: &str) -> String {
    let done = User::new().run(&format!("example {arguments}")).exits(0);
    assert_eq!(done.stderr, "");
    done.stdout
}

#[test]
fn every_program_is_listed_and_checks_cleanly_once_copied() {
    let user = User::new();
    let listed = user.ok("example");
    for entry in fs::read_dir(repository("examples")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix(".hocl") else { continue };
        assert_has(&listed, &[name]);
        user.run(&format!("example {name} --copy here")).exits(0).says(&format!("brownian run here/{file}"));
        assert_eq!(user.run(&format!("check here/{file}")).exits(0).stderr, "");
    }
    user.run("example absent").exits(2);
    user.run("example primes --absent").exits(2).says("--absent");
}

#[test]
fn primes() {
    // There are 9,592 primes and 1,224 twin pairs below 100,000.
    assert_eq!(
        example("primes --set start=0 --set blocks=10 --set width=10000 --peers 3"),
        "Primes:9592\nTwins:1224\n"
    );
    let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let found = (1_000_000_000_000..1_000_000_000_500).filter(is_prime).count();
    assert!(example("primes --set blocks=5 --set width=100").starts_with(&format!("Primes:{found}\n")));
}

#[test]
fn knapsack() {
    let mut best = [0; 1501];
    for line in fs::read_to_string(repository("examples/data/knapsack.csv")).unwrap().lines().skip(1) {
        let [weight, value] = [1, 2].map(|column| line.split(',').nth(column).unwrap().parse::<usize>().unwrap());
        (weight..best.len()).rev().for_each(|room| best[room] = best[room].max(best[room - weight] + value));
    }
    let result = example("knapsack");
    assert!(result.starts_with(&format!("Best:{}:[", best[1500])) && result.lines().count() == 1, "{result}");
    assert_eq!(example("knapsack --peers 3"), result);
}

#[test]
fn kmers() {
    let fasta = fs::read_to_string(repository("examples/data/reads.fasta")).unwrap();
    let mut counts = BTreeMap::<_, usize>::new();
    for read in fasta.lines().filter(|line| !line.starts_with('>')) {
        (12..=read.len()).for_each(|end| *counts.entry(&read[end - 12..end]).or_default() += 1);
    }
    let expected = format!("Distinct:{}\nKmer:\"GATTACAGATTC\":{}\n", counts.len(), counts["GATTACAGATTC"]);
    assert_eq!(example("kmers --set show=1"), expected);
}

#[test]
fn matrix() {
    let hash = |seed: u64| {
        let z = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z ^ (z >> 31)) >> 1
    };
    let cell = |matrix, i: u64, j: u64| {
        Some(hash(hash(matrix) ^ (i * 20 + j))).filter(|h| h % 3 == 0).map_or(0, |h| 1 + h / 3 % 9)
    };
    let mut expected = String::new();
    for (i, j) in (1..=20).flat_map(|i| (1..=20).map(move |j| (i, j))) {
        let sum: u64 = (1..=20).map(|k| cell(1, i, k) * cell(2, k, j)).sum();
        expected.extend((sum > 0).then(|| format!("C:{i}:{j}:{sum}\n")));
    }
    assert_eq!(example("matrix --set n=20 --peers 2 --bucket-size 50"), expected);
}

#[test]
fn service() {
    assert_has(&example("service"), &["Bound:\"paris\"", "Gone:\"quito\""]);
}

#[test]
fn mandelbrot() {
    let user = User::new();
    user.ok("example mandelbrot --set width=64 --set height=50 --set band=50");
    user.ok("example mandelbrot --set width=64 --set height=50 --set band=7 --peers 2 --output banded");
    let picture = fs::read(user.path("mandelbrot/mandelbrot.png")).unwrap();
    assert!(picture.starts_with(b"\x89PNG") && picture[16..24] == [0, 0, 0, 64, 0, 0, 0, 50]);
    assert_eq!(picture, fs::read(user.path("banded/mandelbrot.png")).unwrap());
}

#[test]
fn epidemic() {
    let user = User::new();
    user.run("example epidemic").exits(0).says("24 done now");
    for line in user.read("epidemic/summary.csv").lines().skip(1) {
        let [beta, ill] = [0, 3].map(|column| line.split(',').nth(column).unwrap().parse::<f64>().unwrap());
        // It dies out where each case makes less than one more, and reaches most people where each makes three.
        assert!((beta > 0.1 || ill < 1000.0) && (beta < 0.3 || ill > 90_000.0), "{line}");
    }
}

#[test]
fn workflow() {
    let result = example("workflow");
    assert_has(&result, &["Ill:\"lockdown\":", "Repaired:\"lockdown\":", "--beta needs a number above 0"]);
    assert_eq!(result.lines().count(), 5);
}
