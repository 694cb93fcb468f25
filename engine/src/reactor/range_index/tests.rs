use super::*;

#[test]
fn a_search_finds_what_a_scan_finds() {
    for (seed, keys, side) in [(1, 3, 300), (2, 1, 20), (3, 2000, 300), (4, 1, 5000)] {
        let (mut random, mut tree, mut all) = (fastrand::Rng::with_seed(seed), Tree::default(), Vec::<Entry>::new());
        for row in 0..24_000 {
            let key = random.i64(0..keys) - 1;
            let mut point = |from: i32| [0; 2].map(|_| f64::from(random.i32(from..from + side)));
            let (low, size, entry) = (point(-side / 3), point(0), Entry { key, point: point(-side / 3), row });
            // The tree grows, empties and grows again.
            if !all.is_empty() && random.u32(..9000) < row % 12_000 {
                tree.remove(all.swap_remove(random.usize(..all.len())).row);
            } else {
                tree.insert(entry);
                all.push(entry);
            }
            if row % 20 < 2 {
                let (low, scale) = if row % 2 == 0 { (low, 1.0) } else { (entry.point.map(|x| x - 2.0), 0.03) };
                let wanted = Bounds { low, high: [0, 1].map(|axis| low[axis] + scale * size[axis]) };
                assert_eq!(found(&mut tree, key, wanted), scanned(&all, key, wanted));
            }
        }
    }
}

/// Intervals come in order among a few that lie ahead, so most searches are answered from the latest leaf.
#[test]
fn a_sweep_with_open_boxes_finds_what_a_scan_finds() {
    let (mut random, mut tree, mut all) = (fastrand::Rng::with_seed(5), Tree::default(), Vec::<Entry>::new());
    let mut local = 0;
    for row in 0..6000 {
        let (key, start) = match row {
            ..100 => (random.i64(0..3), f64::from(random.u32(..20_000))),
            _ => (i64::from(row / 2000), f64::from(10 * (row % 2000))),
        };
        let end = start + f64::from(if random.u8(..100) == 0 { 900 } else { random.u32(..15) });
        let around = Bounds { low: [f64::NEG_INFINITY, start], high: [start, f64::INFINITY] };
        let inside = Bounds { low: [start, f64::NEG_INFINITY], high: [end, f64::INFINITY] };
        let near = Bounds { low: [start - 30.0; 2], high: [end; 2] };
        for wanted in [around, inside, near, near] {
            let found = found(&mut tree, key, wanted);
            local += usize::from(tree.finger.searches >= 2 && !tree.finger.outside.iter().any(|it| it.meets(&wanted)));
            assert_eq!(found, scanned(&all, key, wanted));
            if let Some(gone) = found.first().filter(|_| random.u8(..9) == 0) {
                tree.remove(*gone);
                all.retain(|entry| entry.row != *gone);
            }
        }
        all.push(Entry { key, point: [start, end], row });
        tree.insert(all[all.len() - 1]);
    }
    assert!(local > 6000, "{local}");
}

fn found(tree: &mut Tree, key: i64, wanted: Bounds) -> Vec<u32> {
    let mut search = Search::default();
    search.start(key, wanted);
    let mut rows: Vec<_> = std::iter::from_fn(|| search.next(tree)).collect();
    rows.sort_unstable();
    rows
}

fn scanned(all: &[Entry], key: i64, wanted: Bounds) -> Vec<u32> {
    let fits = |it: &&Entry| it.key == key && wanted.with(Bounds::of(it.point)) == wanted;
    let mut rows: Vec<_> = all.iter().filter(fits).map(|it| it.row).collect();
    rows.sort_unstable();
    rows
}
