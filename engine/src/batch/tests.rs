use fastrand::Rng;
use language::Program;
use language::value::{List, Rule, Solution};

use super::*;

fn program() -> Program {
    language::compile("test.hocl", "< (replace A:x by (keep = replace y::Int by x)) >").unwrap().program
}

fn value(random: &mut Rng, depth: u32) -> Value {
    let several = |random: &mut Rng, least| -> Vec<Value> {
        let count = if random.u8(..8) == 0 { 40 } else { random.usize(least..4) };
        (0..count).map(|_| value(random, depth - 1)).collect()
    };
    match random.u8(..if depth == 0 { 7 } else { 13 }) {
        0 => Value::Bool(random.bool()),
        1 => Value::Int(random.i64(..) >> random.u8(..64)),
        2 => Value::Int(random.i64(-2..3)),
        3 => Value::Float(f64::from(random.i8(..)) / 2.0),
        4 => Value::string(["", "a", "é", "a long text that starts alike", "a long text too"][random.usize(..5)]),
        5 => Value::symbol(["A", "B"][random.usize(..2)]),
        6 => Value::bytes(vec![random.u8(..2)]),
        7..=9 => Value::tuple(several(random, 2)),
        10 => Value::list(several(random, 0)),
        11 => Value::Solution(Solution::with_inertia(several(random, 0).into(), random.bool())),
        _ => Value::Rule(Rule::new(1, Some("keep".into()), [value(random, depth - 1)])),
    }
}

fn molecules(seed: u64, count: usize) -> Vec<Value> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(|_| value(&mut random, 2)).collect()
}

#[test]
fn a_batch_sorts_scatters_and_survives_encoding() {
    let program = program();
    for seed in 0..20 {
        let mut molecules = molecules(seed, 200);
        let batch = Batch::from_iter(molecules.clone());
        let decoded = Batch::decode(&batch.encode(), &program, &files::Files::temporary()).unwrap();
        assert!(decoded.iter().eq(batch.iter()) && decoded.encode() == batch.encode());
        assert_eq!(decoded.active_rows(), Vec::from_iter(batch.iter().map(|one| one.traits().is_active())));
        assert_eq!(batch.key_hashes(&[]), Vec::from_iter(batch.iter().map(|one| one.portable_hash())));

        let mut reunited = Batch::default();
        decoded
            .scatter(3, &Vec::from_iter((0..200).map(|row| row % 3)))
            .into_iter()
            .for_each(|part| reunited.append(part));
        molecules.sort();
        assert_eq!(Vec::from_iter(Batch::from_solution(&reunited.into_solution(false)).sorted()), molecules);
    }
}

#[test]
fn many_rows_sort_and_print_as_their_values_do() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let shifts = [(); 3].map(|()| [0, 20, 31, 50, 58, 63][random.usize(..6)]);
        let mut molecule = |_| match (shifts.map(|shift| Value::Int(random.i64(..) >> shift)), random.u8(..8)) {
            ([a, b, _], 0 | 1) => Value::tuple([Value::string(&format!("{b}{a}")), a]),
            ([a, b, _], 2) => Value::tuple([a, b, value(&mut random, 1)]),
            (three, _) => Value::tuple(three),
        };
        let mut molecules: Vec<Value> = (0..3000).map(&mut molecule).collect();
        if seed % 4 == 0 {
            molecules.sort();
            molecules[..2000].reverse();
        }
        let (batch, mut printed) = (Batch::from_iter(molecules.clone()), Vec::new());
        molecules.sort();
        assert!(batch.sorted().eq(molecules.iter().cloned()), "{shifts:?}");
        let in_columns = Value::Solution(batch.clone().into_solution(false));
        assert_eq!(in_columns.portable_hash(), Value::solution(molecules.clone()).portable_hash());
        batch.print(language::output::Format::Text, &Default::default(), true, &mut printed).unwrap();
        assert!(String::from_utf8(printed).unwrap().lines().eq(molecules.iter().map(Value::to_string)));
    }
}

#[test]
fn bytes_do_not_depend_on_how_a_list_is_stored() {
    let rope = List::range(1, 50).concat(&List::from_table(Table::new(50, [Column::Int((51..=100).collect())])));
    let bytes = encode_value(&Value::List(rope));
    assert_eq!(bytes, encode_value(&Value::list((1..=100).map(Value::Int))));
    assert!(bytes.len() < 120, "an Int of a narrow column takes a byte");
}

#[test]
fn a_nested_column_behaves_as_its_values_do() {
    let mut random = Rng::with_seed(1);
    let mut nested = |kind: Type, texts: [Value; 2]| {
        let numbers = Column::Int((0..50).map(|_| random.i64(-3..3)).collect());
        let texts = Column::Coded((0..50).map(|_| random.u32(..2)).collect(), Rc::new(texts.into()));
        let table = Table::new(
            50,
            [Column::Same(Value::symbol("K")), Column::Nested(kind, vec![numbers.into(), texts.into()])],
        );
        Batch::from_list(&List::from_table(table), |_| true)
    };
    for kind in [Type::Tuple, Type::List] {
        let (mut batch, mut molecules) = (Batch::default(), Vec::new());
        // The second part has the form of the first, and the third has another.
        for texts in [["b", "a"].map(Value::string), ["a", "c"].map(Value::string), ["A", "B"].map(Value::symbol)] {
            let part = nested(kind, texts);
            molecules.extend(part.iter());
            batch.append(part);
            let (boxed, all) = (Batch::from_iter(molecules.clone()), vec![true; molecules.len()]);
            assert_eq!(matches!(*batch.groups[0].fields()[0], Column::Nested(..)), molecules.len() <= 100);
            assert!(batch.encode() == boxed.encode() && batch.sorted().eq(boxed.sorted()));
            assert_eq!(batch.key_hashes(&[1]), boxed.key_hashes(&[1]));
            assert_eq!(batch.int_bounds(&[1, 0], &all), boxed.int_bounds(&[1, 0], &all));
            let places = Vec::from_iter((0..molecules.len() as u32).map(|row| row % 2));
            let dealt = |batch: &Batch| Vec::from_iter(batch.scatter(3, &places).iter().map(Batch::encode));
            assert_eq!(dealt(&batch), dealt(&boxed));
        }
    }
}

#[test]
fn damaged_bytes_are_refused_or_give_sound_molecules() {
    let (program, mut random) = (program(), Rng::with_seed(1));
    let bytes = Batch::from_iter(molecules(1, 12)).encode();
    assert!(
        (0..bytes.len())
            .step_by(3)
            .all(|len| Batch::decode(&bytes[..len], &program, &files::Files::temporary()).is_err())
    );
    for _ in 0..2000 {
        let mut damaged = bytes.clone();
        damaged[random.usize(..bytes.len())] = random.u8(..) >> random.u8(..8);
        if let Ok(batch) = Batch::decode(&damaged, &program, &files::Files::temporary()) {
            assert!(
                Batch::decode(&batch.encode(), &program, &files::Files::temporary())
                    .unwrap()
                    .sorted()
                    .eq(batch.sorted())
            );
        }
    }
    let too_deep = [&[encode::VERSION][..], &[Type::List as u8, 0, 1].repeat(200_000)].concat();
    assert_eq!(
        decode_value(&too_deep, &program, &files::Files::temporary()),
        Err(DecodeError::Damaged("values nest too deep"))
    );
}

#[test]
fn stored_files_are_listed_once_and_cut_by_their_size() {
    let (program, files) = (language::compile("", "< >").unwrap().program, files::Files::temporary());
    let file = |size| language::value::Data::read(&vec![7; size][..], &files).unwrap();
    let (small, large) = (file(100_000), file(20 << 20));
    let row = |data: &language::value::Data| Value::tuple([Value::Int(1), Value::list([data.clone().into_value()])]);
    let batch = Batch::from_iter([&small, &small, &large, &small].map(row));
    let bytes = batch.encode();
    assert_eq!(model::attached_files(&bytes), [small.stored().unwrap(), large.stored().unwrap()]);
    assert!(bytes.len() < 200 && Batch::decode(&bytes, &program, &files).unwrap().iter().eq(batch.iter()));

    let pieces = crate::step::cuts::encode_or_cut(&batch, |count| crate::step::cuts::in_runs(&batch, count));
    assert_eq!(pieces.iter().map(|(piece, _)| piece.len()).collect::<Vec<_>>(), [2, 1, 1]);
}
