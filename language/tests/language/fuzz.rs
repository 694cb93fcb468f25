//! No text makes the compiler panic or overflow its stack.

use brownian_language::{MAX_NESTING, compile};

use crate::cases::samples;

const PIECES: &str = "let rec in replace replace-one by if then else for yield nothing new instanceof mod param input \
    extern from import ( ) [ ] < > ⟨ ⟩ , : :: = == >= .. ... . ? - ! + @ && ; _ x ω A Int Math \" \\ /* // \n 0x 1e 9 2.5 é";

/// Compiles `text`, and checks that whatever is said has a place in it.
fn check(text: &str) -> bool {
    let (said, is_valid) = match compile("f", text) {
        Ok(compiled) => (compiled.warnings, true),
        Err(errors) => (errors.errors, false),
    };
    assert!(is_valid || !said.is_empty(), "{text}");
    assert!(said.iter().all(|diagnostic| text.get(diagnostic.span.start..diagnostic.span.end).is_some()), "{text}");
    is_valid
}

#[test]
fn damaged_programs_compile_or_get_a_located_error() {
    let pieces: Vec<_> = PIECES.split(' ').collect();
    let (samples, mut random) = (samples(), fastrand::Rng::with_seed(1));
    let cases = std::env::var("FUZZ_CASES").map_or(10_000, |cases| cases.parse().unwrap());
    let mut valid = 0;
    for _ in 0..cases {
        let text = &samples[random.usize(..samples.len())].1;
        let mut words: Vec<_> = text.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..words.len()), random.usize(..words.len()));
            match random.u8(..4) {
                0 => words[at] = "",
                1 => words[at] = words[other],
                2 => words.swap(at, other),
                _ => words.insert(at, pieces[random.usize(..pieces.len())]),
            }
        }
        valid += usize::from(check(&words.concat()));
        check(&(0..random.usize(..12)).flat_map(|_| [pieces[random.usize(..pieces.len())], " "]).collect::<String>());
    }
    assert!(valid > cases / 20 && valid < cases, "{valid} were valid");
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_beyond() {
    let forms = [
        ("< ", "(", "1", ")", " >"),
        ("< ", "[", "1", "]", " >"),
        ("< ", "<", "1", ">", " >"),
        ("< ", "A:(", "1", ")", " >"),
        ("< ", "- ", "1", "", " >"),
        ("< ", "abs(", "1", ")", " >"),
        ("< ", "", "1", " + 1", " >"),
        ("< ", "", "1", ".abs()", " >"),
        ("< ", "let x = 1 in ", "x", "", " >"),
        ("< ", "if true then 1 else ", "1", "", " >"),
        ("< ", "for x in [] yield ", "1", "", " >"),
        ("< ", "replace _ by ", "1", "", " >"),
        ("< replace ", "<", "x", ">", " by x >"),
        ("< replace ", "1:(", "x", ")", " by x >"),
    ];
    let run = move || {
        for (before, open, middle, close, after) in forms {
            let text = |depth| [before, &open.repeat(depth), middle, &close.repeat(depth), after].concat();
            assert!(compile("f", &text(MAX_NESTING - 5)).is_ok(), "{open}{close}");
            assert!(compile("f", &text(20_000)).unwrap_err().to_string().contains("levels deep"), "{open}{close}");
        }
        // Chains inside one another's first operands add up.
        let chains = format!("< {}1{} >", "(".repeat(100), format!("{})", " + 1".repeat(100)).repeat(100));
        assert!(compile("f", &chains).unwrap_err().to_string().contains("levels deep"));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn long_flat_programs_compile() {
    let constants: String = (0..20_000).map(|n| format!("let c{n} = c{} in\n", n + 1)).collect();
    assert!(check(&format!("{constants}let c20000 = 0 in < {}c0 >", "A:1, ".repeat(50_000))));
    assert_eq!(compile("f", &format!("< {}x >", "x, ".repeat(50_000))).unwrap_err().errors.len(), 20);
}
