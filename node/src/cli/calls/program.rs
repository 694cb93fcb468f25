//! The program that makes the calls on a grid, and its molecules.
//!
//! A call that waits is `Run:id:repeat:attempt:arguments:stdin:files`. One that is over is `Ran:id:attempt:tried`
//! or `Failed:id:attempt:tried`, where `tried` is `Ok:outcome`, or `Error:message` if the tool could not be started.

use std::path::Path;

use kernels::Outcome;
use language::value::Data;
use language::{Program, Value};

use super::{Answer, Policy};
use crate::cli::problem::Result;

/// What a sweep's job calls its program.
pub(super) const SOURCE_NAME: &str = "map";
/// The constant that lists the files of every call.
pub const COMMON: &str = "common";
pub const WAITING: &str = "Run";
pub const FAILED: &str = "Failed";
/// A retry counts as this many more repeats, so that its entropy is no other call's.
const REPEATS_A_RETRY: u64 = 1 << 32;

/// `attempt` counts from 1.
pub(super) fn repeat_of_attempt(repeat: u32, attempt: u32) -> u64 {
    u64::from(repeat) + u64::from(attempt - 1) * REPEATS_A_RETRY
}

pub fn quoted(text: &str) -> String {
    Value::string(text).to_string()
}

/// The whole program. `declarations` must declare [`COMMON`], and `items` are the molecules beside the rule.
pub fn text(tool: &Path, policy: &Policy, declarations: &str, items: &str) -> String {
    let successes: Vec<_> = [0].iter().chain(&policy.ok_status).map(|status| format!("Exit:{status}")).collect();
    let timeout = policy.call_timeout.map(|limit| format!(", Timeout:{:.3}", limit.as_secs_f64())).unwrap_or_default();
    let (tool, successes, retries) = (quoted(&tool.to_string_lossy()), successes.join(", "), policy.retries);
    let retry = format!(
        "
  else if tried[0] == Ok && attempt <= {retries} then Run:row:repeat + {REPEATS_A_RETRY}:attempt + 1:arguments:stdin:files"
    );
    let retry = if retries > 0 { &retry } else { "" };
    format!(
        "extern tool from {tool} in
{declarations}let call = replace Run:row:repeat:attempt:arguments:stdin:files by
  let tried = try(tool(arguments, stdin, files @ {COMMON}, [Repeat:repeat{timeout}])) in
  if tried[0] == Ok && contains([{successes}], tried[1][0]) then Ran:row:attempt:tried{retry}
  else Failed:row:attempt:tried in
< call{items} >"
    )
}

pub fn for_a_job(tool: &Path, policy: &Policy) -> Result<Program> {
    // Buckets' summaries count what any rule could match. So this one, which is in no solution, lets `status` count
    // the failed calls without reading a bucket.
    let declarations = format!("let {COMMON} = [] in\nlet failed = replace {FAILED}:_:_:_ by nothing in\n");
    Ok(language::compile(SOURCE_NAME, &text(tool, policy, &declarations, ""))?.program)
}

pub(super) fn file_list(files: impl IntoIterator<Item = (String, Data)>) -> Value {
    Value::list(files.into_iter().map(|(name, data)| Value::tuple([Value::string(&name), data.into_value()])))
}

pub(super) fn waiting(id: u64, call: kernels::Call) -> Value {
    Value::tuple([
        Value::symbol(WAITING),
        Value::Int(id as i64),
        Value::Int(call.repeat as i64),
        Value::Int(1),
        Value::list(call.arguments.iter().map(|argument| Value::string(argument))),
        call.stdin.into_value(),
        file_list(call.files),
    ])
}

/// The id and the other fields of a molecule with this tag.
fn tagged<'a>(tag: &str, molecule: &'a Value) -> Option<(u64, &'a [Value])> {
    let Value::Tuple(fields) = molecule else { return None };
    let [Value::Symbol(found), Value::Int(id), others @ ..] = &fields[..] else { return None };
    (**found == *tag).then_some((u64::try_from(*id).ok()?, others))
}

pub fn id_of_waiting(molecule: &Value) -> Option<u64> {
    Some(tagged(WAITING, molecule)?.0)
}

pub(super) fn answer(molecule: &Value, machine: &str) -> Option<Answer> {
    let (id, fields) = tagged("Ran", molecule).or_else(|| tagged(FAILED, molecule))?;
    let [Value::Int(attempts), Value::Tuple(tried)] = fields else { return None };
    let outcome = match &tried[..] {
        [_, Value::String(why)] => Err(why.to_string()),
        [_, outcome] => Ok(Outcome::from_value(outcome)?),
        _ => return None,
    };
    Some(Answer { id, outcome, attempts: u32::try_from(*attempts).ok()?, machine: machine.into() })
}
