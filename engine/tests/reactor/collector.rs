//! Old objects that come to point at young ones, at sizes that go through many collections of both kinds.

use super::*;

/// Each back end must leave just `true`. `noise` makes garbage, which takes the place of whatever was freed too soon.
fn holds(program: &str) {
    let text = format!(
        r#"let name(i) = "a name that is long " + i in
           let noise(i) = length([for j in 1..20 yield name(i + j):[j]]) - 20 in {program}"#
    );
    for compilation in [Compilation::Never, Compilation::Early, Compilation::WhenHot] {
        let mut reactor = reactor(&machine(&text), 1, compiling(compilation));
        assert_eq!(run_out(&mut reactor), Stop::Inert, "{text}");
        assert_eq!(contents(reactor), [Value::Bool(true)], "{compilation:?}: {text}");
    }
}

#[test]
fn rows_keep_what_is_put_in_them() {
    holds(
        "< (replace-one <?w> by [for K:i:s:t in w if s == name(i) && t == (i:[name(-i)]) yield i] == [1..9000]),
           < (replace Go:i by K:i + noise(i):name(i):(i:[name(-i)]), Go:i + 1 if i <= 9000), Go:1 > >",
    );
    holds(
        "< (replace-one <?w> by [for K:k:s in w yield s] == [for k in 8900..8999 yield [name(k)]]),
           < (replace K:k:_, Go:i by K:k:[name(i + noise(i))], Go:i + 1 if i < 9000 && k == i mod 100),
             for k in 0..99 yield K:k:[], Go:0 > >",
    );
}

/// The lists hold only numbers at first, so the collector has stopped looking inside them when they gain pointers.
/// The ballast grows old and dies, which brings on major collections.
#[test]
fn lists_keep_what_is_added_at_either_end() {
    let item = "let item(i) = if i < 3000 then i + noise(i) else name(i + noise(i)) in";
    for step in ["made @ [item(i)]", "made @ [item(i), item(i)]", "[item(i)] @ made", "[item(i), ...made]"] {
        holds(&format!(
            "{item} let grow(made, i, ballast) = if i == 6000 then made
               else grow({step}, i + 1, if i mod 100 == 0 then [for j in 1..30_000 yield j] else ballast) in
             < (replace-one Go by let all = grow([], 0, []) in
                  let n = length(all) / 6000 in sort(all) == sort([for i in 0..5999 yield for _ in 1..n yield item(i)])), Go >"
        ));
    }
}

#[test]
fn a_row_overwrites_the_header_of_its_list_only_if_no_one_else_has_that() {
    let gather = "(replace Go:i by K:i mod 30:[name(i + noise(i))], Go:i + 1 if i < 6000), Go:0";
    for joined in ["a @ b", "b @ a", "[...a, ...b]"] {
        holds(&format!(
            "< (replace-one <?w> by [for K:_:l in w yield sort(l)] == [for k in 0..29 yield sort([for i in 0..199 yield name(30 * i + k)])]),
               < (replace K:k:a, K:k:b by K:k:{joined}), {gather} > >"
        ));
    }
    // Each of these passes a row's list on, with the length that it had then.
    for rule in [
        "replace K:k:a, K:k:b by K:k:a @ b, Was:a:length(a), Was:b:length(b)",
        "replace K:k:a, K:k:b by K:k:a @ b), (replace K:k:a, Look:k by K:k:a, Was:a:length(a)",
        "replace K:k:a, K:k:b by K:k:a @ b), (replace Look:k, x by x, Was:x[2]:length(x[2]) if x[0] == K && x[1] == k",
    ] {
        holds(&format!(
            "< (replace-one <?w> by let all = [for Was:l:n in w yield length(l) == n] in length(all) > 500 && !contains(all, false)),
               < ({rule}), (replace Go:i by Go:i + 1, Look:i mod 3, K:i mod 3:[i] if i < 600), Go:0 > >"
        ));
    }
}
