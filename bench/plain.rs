//! Each workload done the direct way in Rust: `plain WORKLOAD INPUT [PARAMETER...]`. Prints what Brownian prints.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::fmt::Write;
use std::hint::black_box;

fn rows<const N: usize>(text: &str) -> impl Iterator<Item = [i64; N]> + '_ {
    text.lines().map(|line| {
        let mut cells = line.split(',').map(|cell| cell.parse().expect("a cell is an integer"));
        [(); N].map(|()| cells.next().expect("a row is complete"))
    })
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(&mut String, T) -> std::fmt::Result) -> String {
    let mut text = String::new();
    items.into_iter().try_for_each(|item| line(&mut text, item)).expect("a string takes any text");
    text
}

fn split_mix(seed: i64) -> u64 {
    let z = (seed as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

fn sieve(text: &str) -> String {
    let mut primes: Vec<i64> = Vec::new();
    for [number] in rows(text) {
        if !primes.iter().any(|prime| number % prime == 0) {
            primes.push(number);
        }
    }
    lines(primes, |out, prime| writeln!(out, "{prime}"))
}

fn sort(text: &str) -> String {
    let mut values: Vec<i64> = rows(text).map(|[_, value]| value).collect();
    values.sort_unstable();
    lines(values.iter().enumerate(), |out, (index, value)| writeln!(out, "{index}:{value}"))
}

fn wordcount(text: &str) -> String {
    let mut counts = HashMap::new();
    for (word, count) in text.lines().filter_map(|line| line.split_once(',')) {
        *counts.entry(word).or_insert(0) += count.parse::<i64>().expect("a count is an integer");
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable();
    lines(counts, |out, (word, count)| writeln!(out, "\"{word}\":{count}"))
}

fn paths(text: &str) -> String {
    let nodes = text.lines().count() / 8;
    let (mut edges, mut distances) = (vec![Vec::new(); nodes], vec![1_000_000_000_000_000; nodes]);
    rows(text).for_each(|[from, to, weight]| edges[from as usize].push((to as usize, weight)));
    let mut nearest = BinaryHeap::from([Reverse((0, 0))]);
    distances[0] = 0;
    while let Some(Reverse((distance, node))) = nearest.pop() {
        let settled = distance == distances[node];
        for &(next, weight) in edges[node].iter().take_while(|_| settled) {
            if distance + weight < distances[next] {
                distances[next] = distance + weight;
                nearest.push(Reverse((distance + weight, next)));
            }
        }
    }
    lines(distances.iter().enumerate(), |out, (node, distance)| writeln!(out, "{node}:{distance}"))
}

fn fib(n: i64) -> i64 {
    if n < 2 { n } else { fib(n - 1) + fib(n - 2) }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn collatz(start: i64) -> i64 {
    let (mut n, mut terms) = (start as u64, 1);
    while n != 1 {
        (n, terms) = (if n % 2 == 0 { n / 2 } else { 3 * n + 1 }, terms + 1);
    }
    terms
}

fn volunteer(blocks: i64, rounds: i64) -> String {
    let churn = |block| (1..=rounds).rev().fold(block, |x, left| (x * 48271 + left) % 2_147_483_647);
    format!("Done:{blocks}:{}\n", (1..=blocks).map(churn).sum::<i64>())
}

fn components(text: &str, n: i64) -> String {
    fn root(parents: &mut [usize], mut vertex: usize) -> usize {
        while parents[vertex] != vertex {
            parents[vertex] = parents[parents[vertex]];
            vertex = parents[vertex];
        }
        vertex
    }
    let (mut parents, mut sizes) = (Vec::from_iter(0..n as usize), BTreeMap::new());
    for ends in rows::<2>(text) {
        let [a, b] = ends.map(|end| root(&mut parents, end as usize));
        parents[a.max(b)] = a.min(b);
    }
    (0..n as usize).for_each(|vertex| *sizes.entry(root(&mut parents, vertex)).or_insert(0) += 1);
    lines(sizes, |out, (smallest, size)| writeln!(out, "Component:{smallest}:{size}"))
}

fn kmers(text: &str, k: usize) -> String {
    let (text, mut counts) = (text.to_uppercase(), HashMap::new());
    for read in text.lines() {
        (k..=read.len()).for_each(|end| *counts.entry(&read[end - k..end]).or_insert(0) += 1);
    }
    let mut ranked = Vec::from_iter(counts.into_iter().map(|(kmer, count)| (Reverse(count), kmer)));
    ranked.sort_unstable();
    lines((1..=10).zip(ranked), |out, (rank, (count, kmer))| writeln!(out, "{rank}:\"{kmer}\":{}", count.0))
}

fn life(size: i64, generations: i64) -> String {
    let alive = (0..size * size).filter(|cell| (split_mix(*cell) >> 1) % 3 == 0);
    let mut cells: HashSet<_> = alive.map(|cell| (cell / size, cell % size)).collect();
    for _ in 0..generations {
        let mut votes = HashMap::new();
        for (x, y) in &cells {
            for (dx, dy) in [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)] {
                *votes.entry(((x + dx).rem_euclid(size), (y + dy).rem_euclid(size))).or_insert(0) += 1;
            }
        }
        votes.retain(|cell, count| *count == 3 || (*count == 2 && cells.contains(cell)));
        cells = votes.into_keys().collect();
    }
    let mut cells = Vec::from_iter(cells);
    cells.sort_unstable();
    lines(cells, |out, (x, y)| writeln!(out, "Cell:{x}:{y}"))
}

fn montecarlo(darts: i64) -> String {
    let square = |seed| ((split_mix(seed) >> 11) as f64 / (1u64 << 53) as f64).powi(2);
    let hits = (0..darts).filter(|dart| square(2 * dart) + square(2 * dart + 1) < 1.0).count();
    format!("Hits:{hits}\nPi:{:?}\n", 4.0 * hits as f64 / darts as f64)
}

fn queens(n: i64, row: i64, [cols, left, right]: [i64; 3]) -> i64 {
    let free = (0..n).map(|column| 1 << column).filter(|bit| (cols | left | right) & bit == 0);
    if row == n {
        1
    } else {
        free.map(|bit| queens(n, row + 1, [cols | bit, (left | bit) << 1, (right | bit) >> 1])).sum()
    }
}

fn tsp(text: &str, n: usize) -> String {
    let cities: Vec<[i64; 2]> = rows(text).collect();
    let squared = |a: usize, b: usize| (cities[a][0] - cities[b][0]).pow(2) + (cities[a][1] - cities[b][1]).pow(2);
    let distance = |a, b| (squared(a, b) as f64).sqrt().round() as i64;
    let (mut best, mut paths) = ((i64::MAX, Vec::new()), vec![(0, vec![0])]);
    while let Some((cost, tour)) = paths.pop() {
        let last = tour[tour.len() - 1];
        let bound = cost + distance(last, 0) - (n - tour.len()) as i64;
        if tour.len() == n {
            best = best.min((bound, tour));
        } else if bound <= best.0 {
            let left = (1..n).filter(|city| !tour.contains(city));
            paths.extend(left.map(|city| (cost + distance(last, city), [&tour[..], &[city]].concat())));
        }
    }
    format!("Best:{}:{:?}\n", best.0, best.1)
}

fn workflow(width: i64) -> String {
    let mut done: Vec<i64> = (1..=width).map(|task| 100 + task * task).collect();
    done[2] = (done[1] + done[3]) / 2;
    let tasks = lines((1..).zip(&done), |out, (task, value): (i64, _)| writeln!(out, "Done:{task}:{value}"));
    format!("{tasks}Repaired:3:\"diverged\"\nTotal:{}\n", done.iter().sum::<i64>())
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let text = &std::fs::read_to_string(&arguments[2]).expect("the input can be read");
    let parameter = |at: usize| arguments[3 + at].parse::<i64>().expect("a parameter is an integer");
    let number = |result: Option<i64>| format!("{}\n", result.expect("there is a row"));
    let output = match &*arguments[1] {
        "getmax" => number(rows(text).map(|[x]| x).max()),
        "sieve" => sieve(text),
        "sort" => sort(text),
        "wordcount" => wordcount(text),
        "paths" => paths(text),
        "fib" => number(rows(text).map(|[n]| fib(n)).next()),
        "gcd" => number(rows(text).map(|[x]| x).reduce(gcd)),
        "collatz" => number(rows(text).flat_map(|[low, high]| low..=high).map(collatz).max()),
        "volunteer" => volunteer(parameter(0), parameter(1)),
        "countdown" => number((0..=parameter(0)).rev().map(black_box).reduce(|_, left| left)),
        "bystanders" => number(Some(parameter(1) + 11)),
        "rest" => format!("Bag:{}:<>\n", (1..=parameter(0)).map(black_box).sum::<i64>()),
        "components" => components(text, parameter(0)),
        "kmers" => kmers(text, parameter(0) as usize),
        "life" => life(parameter(0), parameter(1)),
        "montecarlo" => montecarlo(parameter(0) * parameter(1)),
        "nqueens" => format!("Count:{}\n", queens(parameter(0), 0, [0; 3])),
        "tsp" => tsp(text, parameter(0) as usize),
        "workflow" => workflow(parameter(0)),
        other => panic!("there is no workload called {other}"),
    };
    std::io::Write::write_all(&mut std::io::stdout(), output.as_bytes()).expect("the output can be written");
}
