//! Exported functions, and what instrumenting must keep true of any module.

use brownian_kernels::Limits;
use language::Value;

use crate::{Fixture, load};

fn module(fields: &str) -> Vec<u8> {
    wat::parse_str(format!("(module {fields})")).unwrap()
}

/// A module whose function `k` goes from an Int to an Int.
fn int_function(fields: &str, body: &str) -> Fixture {
    let function = format!(r#"{fields} (func $k (export "k") (param $n i64) (result i64) {body})"#);
    Fixture::new("(n::Int)::Int", &module(&function), Limits::default())
}

#[test]
fn numbers_convert_to_the_widths_of_the_function() {
    let scale =
        r#"(func (export "k") (param i32 f32) (result f32) (f32.mul (f32.convert_i32_s (local.get 0)) (local.get 1)))"#;
    let mut fixture = Fixture::new("(n::Int, x::Float)::Float", &module(scale), Limits::default());
    assert_eq!(fixture.says("-3, 0.5"), "-1.5");
    assert_eq!(fixture.says("3, 2"), "6.0");
    assert_eq!(fixture.says("4294967296, 1"), "the kernel `k` takes an Int of 32 bits for `n`, not 4294967296");
    assert_eq!(fixture.says("1.0, 1"), "the kernel `k` takes an Int for `n`, not 1.0");
}

#[test]
fn no_call_sees_an_earlier_one() {
    let in_memory = "(memory 1) (func $add (i64.store (i32.const 0) (i64.add (i64.load (i32.const 0)) (i64.const 1))))";
    let in_global = "(global $g (mut i64) (i64.const 0)) (start $add) (func $add (global.set $g (i64.add (global.get $g) (i64.const 1))))";
    for (mut fixture, expected) in [
        (int_function(in_memory, "(call $add) (i64.load (i32.const 0))"), "1"),
        (int_function(in_global, "(call $add) (global.get $g)"), "2"),
        (
            int_function(
                "",
                "(loop (br_if 0 (i64.lt_s (local.tee $n (i64.add (local.get $n) (i64.const 1))) (i64.const 999)))) (local.get $n)",
            ),
            "999",
        ),
    ] {
        let calls = [(); 3].map(|()| (fixture.says("0"), fixture.tally.work));
        assert!(calls.iter().all(|call| *call == calls[0] && call.0 == expected && call.1 > 0), "{calls:?}");
    }
}

#[test]
fn every_way_out_of_a_loop_keeps_its_value_and_its_work() {
    let step = "(local.tee $n (i64.sub (local.get $n) (i64.const 1)))";
    let pair = format!(
        "(func $pair (param $n i64) (result i64 i64) (loop (br_if 0 (i64.ne {step} (i64.const 0)))) (i64.const 3) (i64.const 4))"
    );
    for (fields, body) in [
        ("", format!("(loop (if (i64.eqz {step}) (then (return (i64.const 7)))) (br 0)) unreachable")),
        ("", format!("(loop (drop (br_if 1 (i64.const 7) (i64.eqz {step}))) (br 0)) unreachable")),
        (
            "",
            format!(
                "(loop (drop (block (result i64) (br_table 0 2 (i64.const 7) (i64.eqz {step})))) (br 0)) unreachable"
            ),
        ),
        ("", format!("(i64.const 7) (loop (param i64) (result i64) (br_if 0 (i64.ne {step} (i64.const 0))))")),
        ("", format!("(loop (result i64) (loop (br_if 1 (i64.ne {step} (i64.const 0)))) (i64.const 7))")),
        (&*pair, "(i64.add (call $pair (local.get $n)))".into()),
    ] {
        let mut fixture = int_function(fields, &body);
        let [short, long] = ["1000", "1000000"].map(|turns| (fixture.says(turns), fixture.tally.work));
        assert!(
            short.0 == "7" && long.0 == "7" && (900..=1100).contains(&(long.1 / short.1)),
            "{body}: {short:?} {long:?}"
        );
    }
}

#[test]
fn locals_of_every_type_keep_their_values_while_the_host_is_called() {
    let body = "(local $i i32) (local $f f32) (local $d f64) (local $v v128) (local $odd i64)
        (loop
            (local.set $i (i32.add (local.get $i) (i32.const 1)))
            (local.set $f (f32.add (local.get $f) (f32.const 2)))
            (local.set $d (f64.add (local.get $d) (f64.const 3)))
            (local.set $v (i64x2.add (local.get $v) (v128.const i64x2 0 4)))
            (local.set $odd (i64.add (local.get $odd) (i64.and (local.get $n) (i64.const 1))))
            (br_if 0 (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
        (i64.extend_i32_u (local.get $i)) (i64.trunc_f32_s (local.get $f)) (i64.trunc_f64_s (local.get $d))
        (i64x2.extract_lane 1 (local.get $v)) (local.get $odd) i64.add i64.add i64.add i64.add";
    assert_eq!(int_function("", body).says("1000000"), "10500000");
}

#[test]
fn every_way_to_run_for_ever_is_abandoned() {
    for (fields, body) in [
        ("", "(loop (br 0)) unreachable"),
        ("", "(return_call $k (local.get $n))"),
        ("(tag $t)", "(loop (try_table (catch_all 0) (throw $t))) unreachable"),
        (
            "",
            "(if (result i64) (i64.eqz (local.get $n)) (then (i64.const 0)) (else (i64.add (call $k (i64.sub (local.get $n) (i64.const 1))) (call $k (i64.sub (local.get $n) (i64.const 1))))))",
        ),
        ("(memory 16)", "(loop (memory.fill (i32.const 0) (i32.const 1) (i32.const 1000000)) (br 0)) unreachable"),
        ("(start $s) (func $s (loop (br 0)))", "(local.get $n)"),
    ] {
        let mut fixture = int_function(fields, body);
        fixture.tally.patience = 500_000;
        assert_eq!(fixture.says("99"), "Abandoned", "{body}");
        assert!(fixture.tally.largest_report < 50_000, "{body}");
    }
}

#[test]
fn traps_are_errors_of_the_call() {
    assert_eq!(
        int_function("", "(i64.add (i64.const 1) (call $k (local.get $n)))").says("0"),
        "the kernel `k` recursed too deeply (in k)"
    );
    let mut divide = int_function("", "(i64.div_s (i64.const 6) (local.get $n))");
    assert_eq!([divide.says("0"), divide.says("2")], ["the kernel `k` crashed: integer divide by zero (in k)", "3"]);
    let grow = "(i64.extend_i32_s (memory.grow (i32.wrap_i64 (local.get $n))))";
    let mut grow = int_function("(memory 1)", grow);
    assert_eq!(
        [grow.says("65535"), grow.says("65536")],
        ["1", "the kernel `k` passed its limit of 4096 MiB of memory"]
    );
    let nested = int_function("(func $outer (call $inner)) (func $inner unreachable)", "(call $outer) (local.get $n)");
    assert_eq!({ nested }.says("0"), "the kernel `k` aborted (in inner, from outer, from k)");
    assert_eq!(int_function("(memory 1 1)", "(i64.extend_i32_s (memory.grow (i32.const 1)))").says("0"), "-1");
}

/// The figure follows from the module's bytes alone, so it must be the same wherever this test runs.
#[test]
fn the_stack_ends_at_the_same_depth_on_every_processor() {
    let down = "(if (result i64) (i64.eqz (local.get $n)) (then (i64.const 0))
        (else (i64.add (i64.const 1) (call $k (i64.sub (local.get $n) (i64.const 1))))))";
    let mut fixture = int_function("", down);
    let deepest = (4 << 20) / (192 + 8 + 13) - 1;
    for _ in 0..2 {
        assert_eq!(fixture.says(&deepest.to_string()), deepest.to_string());
        assert!(fixture.says(&(deepest + 1).to_string()).contains("recursed too deeply"));
    }
}

#[test]
fn an_exception_reaches_its_handler_through_loops_and_calls() {
    let thrower = "(tag $t (param i64)) (func $throw (param i64) (loop (throw $t (local.get 0))))
        (func $rethrow (param i64) (local $e exnref)
            (local.set $e (block $all (result exnref) (loop (try_table (catch_all_ref $all) (call $throw (local.get 0)))) (return)))
            (throw_ref (local.get $e)))";
    let sum = "(local $sum i64)
        (loop $next
            (block $caught (result i64)
                (loop (loop (try_table (catch $t $caught) (call $rethrow (local.get $n))))) unreachable)
            (local.set $sum (i64.add (local.get $sum)))
            (br_if $next (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
        (local.get $sum)";
    assert_eq!(int_function(thrower, sum).says("30000"), "450015000");
    let uncaught = int_function(thrower, "(call $throw (local.get $n)) (local.get $n)").says("1");
    assert!(uncaught.starts_with("the kernel `k` threw an exception that nothing caught"), "{uncaught}");
}

/// On x86-64 the processor's own NaN has the sign bit, and on Arm it has not.
#[test]
fn a_nan_has_the_same_bits_however_it_is_seen() {
    let zero = "(f64.convert_i64_s (local.get $n))";
    let nan = format!("(f64.div {zero} {zero})");
    let zeros = format!("(f64x2.splat {zero})");
    for body in [
        format!("(i64.reinterpret_f64 {nan})"),
        format!("(f64.store (i32.const 0) {nan}) (i64.load (i32.const 0))"),
        format!(
            "(local $a f64) (local $b f64) (local.set $a {nan}) (loop (local.set $b (local.get $a))) (i64.reinterpret_f64 (local.get $b))"
        ),
        format!("(local $a f64) (drop (f64.sqrt (local.tee $a {nan}))) (i64.reinterpret_f64 (local.get $a))"),
        format!("(i64.reinterpret_f64 (f64.neg (f64.neg (block (result f64) {nan}))))"),
        format!("(i64.reinterpret_f64 (call $same (select {nan} {zero} (i32.const 1))))"),
        format!("(i64.reinterpret_f64 (f64.copysign (f64.const nan) {nan}))"),
        format!("(i64.reinterpret_f64 (f64.add (f64.const -nan:0x123) {zero}))"),
        format!("(i64.reinterpret_f64 (f64.promote_f32 (f32.demote_f64 {nan})))"),
        format!("(i64x2.extract_lane 1 (f64x2.sqrt (f64x2.div {zeros} {zeros})))"),
    ] {
        let mut fixture = int_function("(memory 1) (func $same (param f64) (result f64) (local.get 0))", &body);
        assert_eq!(fixture.call(&[Value::Int(0)]), Ok(Value::Int(0x7ff8 << 48)), "{body}");
    }
    let copied = "(f64.store (i32.const 0) (f64.reinterpret_i64 (local.get $n))) (i64.load (i32.const 0))";
    assert_eq!(int_function("(memory 1)", copied).says("-1"), "-1");
}

#[test]
fn a_module_that_does_not_fit_its_declaration_is_refused_in_place() {
    let function = module(r#"(func (export "k") (param f64 i32) (result i64) (i64.const 0)) (func (export "other"))"#);
    let signature = "(x::Int)::Int";
    for (signature, module, expected) in [
        (signature, function.clone(), "declare it as `k(x::Float, arg2::Int)::Int`"),
        ("", function, "is not a WASI command"),
        (signature, module(r#"(func (export "other"))"#), "it exports `other`; link it with `-Wl,--export=k`"),
        (signature, module(r#"(func (export "k"))"#), "returns one number"),
        (signature, module(r#"(import "env" "sin" (func))"#), "imports `sin` from `env`"),
        (signature, module(r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#), "fd_write"),
        (signature, module("(memory 1 1 shared)"), "is not a module that can run here"),
        (signature, module("(func (global.set 0 (i64.const 9)))"), "is not a module that can run here"),
        (signature, module("(func try catch_all end)"), "-wasm-use-legacy-eh=false"),
        ("", b"\x7fELF".into(), "is not a WebAssembly module"),
        ("", b"\0asm\x0d\0\x01\0".into(), "is a WebAssembly component"),
    ] {
        let message = load(signature, &module).err().map(|errors| errors.to_string()).unwrap_or_default();
        assert!(message.contains(expected) && message.contains("job.hocl:1:8"), "{expected}: {message}");
    }
}

#[test]
fn no_arguments_make_the_host_panic() {
    const CALLS: [(&str, &str); 14] = [
        ("args_get", "ii"),
        ("fd_allocate", "iII"),
        ("fd_close", "i"),
        ("fd_pread", "iiiIi"),
        ("fd_pwrite", "iiiIi"),
        ("fd_readdir", "iiiIi"),
        ("fd_renumber", "ii"),
        ("fd_seek", "iIii"),
        ("fd_write", "iiii"),
        ("path_create_directory", "iii"),
        ("path_open", "iiiiiIIii"),
        ("path_rename", "iiiiii"),
        ("poll_oneoff", "iiii"),
        ("random_get", "ii"),
    ];
    let ty = |width| if width == 'I' { "i64" } else { "i32" };
    let imports = CALLS.map(|(name, widths)| {
        let parameters = widths.chars().map(ty).collect::<Vec<_>>().join(" ");
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {parameters}) (result i32)))"#)
    });
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..20 {
        let calls = (0..500).map(|_| {
            let (name, widths) = CALLS[random.usize(..CALLS.len())];
            let argument = |width| {
                format!(
                    "({}.const {})",
                    ty(width),
                    random.choice([0, 0, 1, 1, 2, 3, 3, 3, 4, 8, 66, 65535, -1]).unwrap()
                )
            };
            format!("(drop (call ${name} {}))", widths.chars().map(argument).collect::<String>())
        });
        let memory = r#"(memory (export "memory") 1) (data (i32.const 0) "a/..b")"#;
        let said = int_function(&(imports.concat() + memory), &(calls.collect::<String>() + "(i64.const 1)")).says("0");
        assert!(said == "1" || said.contains("passed its limit"), "{said}");
    }
}
