//! Kernels, through the interface that the evaluator calls.

mod commands;
mod functions;
mod records;

use brownian_kernels::{ExternError, Externs, Kernels, Limits, Meter, Outcome, Poll};
use language::Value;

/// Adds up work, and abandons the call once there is too much.
struct Tally {
    work: u64,
    largest_report: u64,
    patience: u64,
    memory_cap: usize,
}

impl Meter for Tally {
    fn spend(&mut self, work: u64) -> Poll {
        self.work += work;
        self.largest_report = self.largest_report.max(work);
        if self.work > self.patience { Poll::Abandon } else { Poll::Continue }
    }

    fn memory_cap(&self) -> usize {
        self.memory_cap
    }
}

/// One kernel, called `k`.
struct Fixture {
    externs: Box<dyn Externs>,
    tally: Tally,
}

fn load(signature: &str, module: &[u8]) -> Result<Kernels, brownian_kernels::LoadError> {
    let program = language::compile("job.hocl", &format!("extern k{signature} from \"k.wasm\" in <>")).unwrap().program;
    Kernels::load(&program, &[module.to_vec().into()], files::Files::temporary())
}

fn parsed(arguments: &str) -> Vec<Value> {
    match language::input::parameter("", &Value::list([]), &format!("[{arguments}]")) {
        Ok(Value::List(arguments)) => arguments.to_vec(),
        _ => panic!("{arguments}"),
    }
}

impl Fixture {
    fn new(signature: &str, module: &[u8], limits: Limits) -> Self {
        let externs = load(signature, module).unwrap_or_else(|errors| panic!("{errors}")).with_limits(limits).externs();
        Fixture { externs, tally: Tally { work: 0, largest_report: 0, patience: u64::MAX, memory_cap: usize::MAX } }
    }

    fn call(&mut self, arguments: &[Value]) -> Result<Value, ExternError> {
        self.tally.work = 0;
        self.externs.call(0, arguments, &mut self.tally)
    }

    fn outcome(&mut self, arguments: &str) -> Outcome {
        Outcome::from_value(&self.call(&parsed(arguments)).unwrap()).unwrap()
    }

    /// The result as it prints, or the error's message. The arguments are written as in a program.
    fn says(&mut self, arguments: &str) -> String {
        match self.call(&parsed(arguments)) {
            Ok(value) => value.to_string(),
            Err(ExternError::Failed(message)) => message,
            Err(other) => format!("{other:?}"),
        }
    }
}
