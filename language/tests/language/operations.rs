//! Operators and built-ins at their edges.

use brownian_language::builtin::{self, BUILTINS};
use brownian_language::ir::BinaryOp::*;
use brownian_language::ir::Builtin;
use brownian_language::ops::{self, OpError};
use brownian_language::{Value, input};

fn values(text: &str) -> Vec<Value> {
    let Ok(Value::List(values)) = input::parameter("", &Value::list([]), &format!("[{text}]")) else {
        panic!("{text}")
    };
    values.to_vec()
}

fn shown(outcome: Result<Value, OpError>) -> String {
    outcome.map_or_else(
        |error| if error.is_wrong_type() { "wrong type".into() } else { error.message },
        |value| value.to_string(),
    )
}

#[test]
fn operators() {
    for (op, operands, expected) in [
        (Divide, "-9223372036854775808, -1", "Int overflow in -9223372036854775808 / -1"),
        (Remainder, "-9223372036854775808, -1", "0"),
        (Modulo, "7, -2", "-1"),
        (Modulo, "-7.5, 2", "0.5"),
        (Modulo, "7, 0", "division by zero in 7 mod 0"),
        (Divide, "1.0, 0", "inf"),
        (Add, "A:\"b\", \"!\"", r#""A:\"b\"!""#),
        (Add, "[1], [2]", "wrong type"),
        (Concat, "\"a\", [2]", "wrong type"),
        (Less, "9007199254740992.0, 9007199254740993", "true"),
        (Less, "1, 1.0", "false"),
        (Less, "[1], [1.0]", "true"),
        (Less, "A, B", "wrong type"),
        (Equal, "1:1, 1:1.0", "false"),
        (Range, "3, 2", "[]"),
        (Range, "0, 9223372036854775807", "the list would have more than 4294967295 elements"),
        (Index, "\"né!\", 2", "\"!\""),
        (Index, "[1], -1", "index -1 is out of range for a List of length 1"),
        (Index, "<1>, 0", "wrong type"),
    ] {
        let values = values(operands);
        assert_eq!(shown(ops::binary(op, &values[0], &values[1])), expected, "{op:?} {operands}");
    }
}

#[test]
fn built_ins() {
    for (name, arguments, expected) in [
        ("min", "1.0, 2, 1", "1"),
        ("max", "[\"a\", \"é\"]", "\"é\""),
        ("max", "[]", "`max` of an empty list"),
        ("max", "1, \"a\"", "wrong type"),
        ("pow", "-1, 9223372036854775807", "-1"),
        ("pow", "2, 63", "Int overflow in pow(2, 63)"),
        ("pow", "2, 0.5", "1.4142135623730951"),
        ("round", "0.49999999999999994", "0"),
        ("int", "9223372036854775808.0", "9.223372036854776e18 does not fit an Int"),
        ("int", "\" -12 \"", "-12"),
        ("int", "\"1.5\"", "\"1.5\" is not an Int"),
        ("mulmod", "-3, 4, 5", "3"),
        ("powmod", "5, 0, 1", "0"),
        ("powmod", "2, 1, 0", "`powmod` needs a positive modulus, and an exponent of 0 or more"),
        ("shl", "3, 63", "-9223372036854775808"),
        ("shl", "1, 64", "0"),
        ("shr", "-8, 99", "-1"),
        ("random", "0", "0.8833108082136426"),
        ("hash", "0, 8147104208329303767", "8147104208329303767"),
        ("slice", "\"héllo\", 1, 3", "\"él\""),
        ("slice", "[1..5], 4, 2", "[]"),
        ("slice", "[1], -1", "index -1 is out of range: `slice` counts from 0"),
        ("contains", "[1..100], 100.0", "true"),
        ("contains", "[1..100], 101", "false"),
        ("sum", "[1, 0.5]", "1.5"),
        ("sum", "[\"a\"]", "wrong type"),
        ("split", "\"né\", \"\"", r#"["n", "é"]"#),
        ("join", "[1, \"a\", B], \"-\"", "\"1-a-B\""),
        ("sort", "[1..1000000000]", "the list would have more than 268435456 elements"),
        ("list", "<2, 1>", "[1, 2]"),
        ("compareTo", "\"a\", \"c\"", "-1"),
        ("error", "No:1", "No:1"),
        ("log10", "1000", "3.0"),
        ("log2", "0.125", "-3.0"),
        ("asin", "1", "1.5707963267948966"),
        ("acos", "-1", "3.141592653589793"),
        ("atan", "1", "0.7853981633974483"),
        ("sinh", "1", "1.1752011936438014"),
        ("cosh", "1", "1.543080634815244"),
        ("tanh", "1", "0.7615941559557649"),
        ("asinh", "1", "0.881373587019543"),
        ("acosh", "2", "1.3169578969248166"),
        ("atanh", "0.5", "0.5493061443340548"),
        ("erf", "1", "0.8427007929497149"),
        ("erfc", "1", "0.15729920705028513"),
        ("isnan", "inf", "false"),
        ("mean", "[9223372036854775807, 9223372036854775807]", "9.223372036854776e18"),
        ("mean", "[]", "`mean` of an empty list"),
        ("zip", "[1..4000000000], [A, B], <2, 1>", "[1:A:1, 2:B:2]"),
        ("reverse", "\"né\"", "\"én\""),
        ("find", "\"héllo\", \"l\"", "2"),
        ("find", "[1, 2], 3", "-1"),
        ("replaceAll", "\"a-b-c\", \"-\", \"\"", "\"abc\""),
        ("get", "{1:A, 1.0:B, 1:C}, 1", "C"),
        ("get", "{1:A}, 2", "the map has no key 2"),
        ("put", "{B:(1:2)}, -0.0, {}", "{0.0:{}, B:(1:2)}"),
        ("remove", "{1:A, 2:B}, 1", "{2:B}"),
        ("values", "{2:A, 1:B}", "[B, A]"),
        ("json", r#"" {\"b\": [1, 2.5, null], \"a\": {\"\": true}} ""#, r#"{"a":{"":true}, "b":[1, 2.5, Missing]}"#),
        ("json", "\"[1,\"", "this is not JSON: EOF while parsing a value at line 1 column 3"),
    ] {
        let builtin = BUILTINS.iter().find(|entry| entry.0 == name).unwrap().1;
        assert_eq!(shown(builtin::call(builtin, &values(arguments))), expected, "{name}({arguments})");
    }
}

#[test]
fn rounding_goes_by_the_exact_value_and_away_from_zero() {
    for (arguments, expected) in [
        ("2.345, 1", "2.3"),
        ("2.675, 2", "2.67"),
        ("0.125, 2", "0.13"),
        ("-2.5, 0", "-3.0"),
        ("9.9951, 2", "10.0"),
        ("999.5, 0", "1000.0"),
        ("1250.0, -2", "1300.0"),
        ("50.0, -2", "100.0"),
        ("49.0, -9223372036854775808", "0.0"),
        ("0.1, 9223372036854775807", "0.1"),
        ("1.26e-30, 31", "1.3e-30"),
        ("inf, 2", "inf"),
        ("-1250, -2", "-1300"),
        ("7, 3", "7"),
        ("9223372036854775807, -1", "Int overflow in round(9223372036854775807, -1)"),
    ] {
        assert_eq!(shown(builtin::call(Builtin::RoundTo, &values(arguments))), expected, "{arguments}");
    }
}

#[test]
fn normal_variates_have_the_normal_distribution() {
    let all: Vec<_> = (0..100_000).map(brownian_language::number::normal).collect();
    let share_below = |x: f64| all.iter().filter(|variate| **variate < x).count() as f64 / 1e5;
    for (x, expected) in [(-2.0, 0.02275), (-1.0, 0.15866), (0.0, 0.5), (1.0, 0.84134), (3.0, 0.99865)] {
        assert!((share_below(x) - expected).abs() < 0.004, "{x}");
    }
    assert!(all.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>().abs() < 1000.0);
}

#[test]
fn long_texts_are_indexed_by_character_in_any_order() {
    let mut random = fastrand::Rng::with_seed(2);
    let characters = [(); 2].map(|()| (0..2000).map(|_| random.char(..)).collect::<Vec<_>>());
    let texts = characters.each_ref().map(|all| Value::string(&String::from_iter(all)));
    for _ in 0..500 {
        let (which, at) = (usize::from(random.u8(..4) == 0), random.usize(..2000));
        let expected = Value::string(&characters[which][at].to_string());
        assert_eq!(ops::binary(Index, &texts[which], &Value::Int(at as i64)), Ok(expected));
    }
}

#[test]
fn any_arguments_give_a_value_or_a_message() {
    let mut samples =
        values("true, 0, -1, 64, 9223372036854775807, -9223372036854775808, inf, \"é\", A, 1:2, [], [1, \"a\"], <1>");
    samples.extend([Value::Float(f64::NAN), Value::bytes(vec![0xff])]);
    samples.extend(values("{0:1}, \"1\""));
    for (name, builtin, least, most) in BUILTINS {
        let outcomes = (least..=most.min(3)).flat_map(|count| {
            let samples = &samples;
            let arguments = move |number: usize| {
                (0..count as u32)
                    .map(|at| samples[number / samples.len().pow(at) % samples.len()].clone())
                    .collect::<Vec<_>>()
            };
            (0..samples.len().pow(count as u32)).map(move |number| builtin::call(builtin, &arguments(number)))
        });
        let (values, errors): (Vec<_>, Vec<_>) = outcomes.partition(Result::is_ok);
        assert!(
            values.is_empty() == (name == "error") && errors.iter().all(|error| !shown(error.clone()).is_empty()),
            "{name}"
        );
    }
}
