//! The programs that seeds choose from: the language's cases, some that take injections, and generated ones.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use engine::{Draft, Outcome, Unattended, Worker};
use language::ir::Definition;
use language::value::Value;

/// Cases whose `//>` lines give the one right result, or that fail, with arguments that replace their own.
const CASES: &[(&str, &str)] = &[
    ("classic/circular", ""),
    ("classic/eraser", ""),
    ("classic/getmax", ""),
    ("classic/philosophers", ""),
    ("classic/service", ""),
    ("classic/sieve", ""),
    ("classic/sieve", "--set n=45"),
    ("classic/sort_equal_values", ""),
    ("classic/split_merge", ""),
    ("classic/string_manip", ""),
    ("classic/sum", ""),
    ("classic/switcher", ""),
    ("errors/keep_going", ""),
    ("errors/overflow", ""),
    ("jobs/components", ""),
    ("jobs/kmers", ""),
    ("jobs/life", "--set size=4 --set generations=1"),
    ("jobs/montecarlo", "--set blocks=12 --set darts=5"),
    ("jobs/nqueens", "--set n=5 --set split=2"),
    ("jobs/tsp", "--set n=5 --input cities=tsp.csv"),
    ("jobs/workflow", ""),
    ("language/closure", ""),
    ("language/distinct_reactants", ""),
    ("language/inner_solutions_react", ""),
    ("language/new_rule_wakes_molecules", ""),
    ("language/one_shot", ""),
    ("language/phases", ""),
    ("language/rival_rules", ""),
    ("language/three_reactants", ""),
];

/// Programs, with what is injected into them, one line at a time. No two lines are the same.
const OWN: &[(&str, &[&str])] = &[
    (
        // Reactions so long that a step may be stopped in the midst of one.
        "let slow = replace Long:i by Done:i:sum(sort([for k in 1..3000 yield hash(k) % 10])) in < slow, Long:1, Long:2 >",
        &[],
    ),
    (
        "let square = replace Raw:i by Item:i * i in let halve = replace Item:i by Half:i / 2 in
         let next = replace-one <square = done, ?w> by <halve, w> in
         let last = replace-one <halve = done, ?w> by w in
         < next, last, < square, for i in 1..14 yield Raw:i > >",
        &[],
    ),
    ("let sieve = replace x, y by y if x mod y == 0 in < sieve, for i in 1..14 yield 2 + hash(i) % 40 >", &[]),
    ("let sort = replace i:x, j:y by i:y, j:x if i < j && x > y in < sort, for i in 1..9 yield i:hash(i) % 100 >", &[]),
    (
        "let square = replace Task:i by i * i in let add = replace a::Int, b::Int by a + b in
         < square, add, for i in 1..6 yield Task:i >",
        &["Task:10", "Task:11, Task:12", "Task:13", "14", "Task:15", "Task:16, 17"],
    ),
    (
        "let fast = replace Request:i by Fast:i in let slow = replace Request:i by Slow:i in
         let rebind = replace-one fast = old, Down by slow in
         < fast, for i in 1..8 yield Request:i >",
        &["Request:20", "rebind", "Request:21, Request:22", "Down", "Request:23"],
    ),
];

/// Blocks of pure computation. The result counts them, so one that is lost or done twice shows.
const BLOCKS: &str = "
    param blocks = 1 in param rounds = 1 in
    let churn(x, left) = if left == 0 then x else churn((x * 48271 + left) % 2147483647, left - 1) in
    let work = replace Block:b by Done:1:churn(b, rounds) in
    let add = replace Done:m:a, Done:n:b by Done:m + n:a + b in
    let skip = replace Block:b by Skipped:b in
    < work, add, for b in 1..blocks yield Block:b >";

/// A program that is ready to be submitted, stepped and checked.
pub struct Workload {
    pub name: String,
    pub draft: Draft,
    pub worker: RefCell<Worker>,
    pub given: Vec<(usize, Value)>,
    pub keep_going: bool,
    /// Where every reaction of the first rule costs this, so that a step's length can be foreseen.
    pub work_of_a_block: Option<u64>,
    /// The most work that a step spends on planning its rules, where that is known. It is not stretched.
    pub set_up: u64,
    /// The result as it prints, where only one is right.
    pub expected: Option<Vec<String>>,
    pub injections: &'static [&'static str],
    /// The work of running it on one machine.
    pub work: u64,
}

#[derive(Default)]
pub struct Library(BTreeMap<usize, Rc<Workload>>);

impl Library {
    pub fn choose(&mut self, rng: &mut fastrand::Rng) -> Result<Rc<Workload>> {
        let number = match rng.u32(..10) {
            0..5 => rng.usize(..CASES.len()),
            5 | 6 => CASES.len() + rng.usize(..OWN.len()),
            _ => {
                let seed = rng.u64(..1_000_000);
                let sample = reference::generate_sized(seed, 8);
                return Workload::new(&format!("generated {seed}"), &sample.text, "", Path::new(""))
                    .and_then(Workload::for_checking);
            }
        };
        if let Some(workload) = self.0.get(&number) {
            return Ok(workload.clone());
        }
        let workload = match CASES.get(number) {
            Some((name, arguments)) => Workload::case(name, arguments)?,
            None => {
                let (text, injections) = OWN[number - CASES.len()];
                Workload {
                    injections,
                    ..Workload::new(&format!("own {}", number - CASES.len()), text, "", Path::new(""))?
                }
            }
        };
        Ok(self.0.entry(number).or_insert(workload.for_checking()?).clone())
    }
}

fn cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases")
}

impl Workload {
    pub fn blocks(count: u64, rounds: u64) -> Result<Self> {
        let of = |count| Self::new("blocks", BLOCKS, &format!("blocks={count} rounds={rounds}"), Path::new(""));
        let four = of(4)?.run_alone()?.0;
        let block = four - of(3)?.run_alone()?.0;
        Ok(Self { work_of_a_block: Some(block), set_up: four.saturating_sub(4 * block), ..of(count)? })
    }

    pub fn case(name: &str, arguments: &str) -> Result<Self> {
        let path = cases().join(name).with_extension("hocl");
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let said = |prefix| text.lines().filter_map(move |line| line.strip_prefix(prefix)).map(String::from);
        let own: String = said("// args: ").collect();
        let folder = path.parent().unwrap_or(&path);
        let workload = Self::new(name, &text, if arguments.is_empty() { &own } else { arguments }, folder)?;
        Ok(Self { expected: arguments.is_empty().then(|| said("//> ").collect()), ..workload })
    }

    /// `arguments` are as for `brownian run`, with files in `folder`.
    pub fn new(name: &str, text: &str, arguments: &str, folder: &Path) -> Result<Self> {
        let program = language::compile(name, text).map_err(|errors| anyhow!("{errors}"))?.program;
        let mut given = Vec::new();
        for (name, text) in arguments.split(' ').filter_map(|argument| argument.split_once('=')) {
            let index =
                program.constants.iter().position(|constant| &*constant.name == name).context("no such constant")?;
            given.push(match &program.constants[index].definition {
                Definition::Input(form) => (index, language::input::read(form, &folder.join(text).to_string_lossy())?),
                _ => (index, text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Bool))?),
            });
        }
        let draft = Draft::new(program, given.clone(), Vec::new(), files::Files::temporary(), &mut Unattended)
            .map_err(|_| anyhow!("{name} does not start"))?;
        let worker = RefCell::new(draft.job().worker()?);
        let keep_going = arguments.contains("--keep-going");
        Ok(Self {
            name: name.into(),
            draft,
            worker,
            given,
            keep_going,
            work_of_a_block: None,
            set_up: 0,
            expected: None,
            injections: &[],
            work: 0,
        })
    }

    /// Has steps log their reactions and stop anywhere, and measures the work.
    fn for_checking(mut self) -> Result<Rc<Self>> {
        let worker = self.worker.get_mut();
        (worker.options.log, worker.options.compilation) = (true, engine::Compilation::Never);
        self.work = self.run_alone()?.0;
        self.worker.get_mut().slice = (self.work / 200).max(1);
        Ok(Rc::new(self))
    }

    /// The work of the whole program on one thread, and its result.
    pub fn run_alone(&self) -> Result<(u64, Vec<Value>)> {
        let options = model::JobOptions { keep_going: self.keep_going, ..Default::default() };
        let program = self.draft.job().program().clone();
        let draft = Draft::new(program, self.given.clone(), Vec::new(), files::Files::temporary(), &mut Unattended)
            .map_err(|_| anyhow!("it does not start"))?;
        let finished = draft.run(&options, 1, |_| true)?;
        Ok((finished.tally.work.max(1), finished.contents.molecules.sorted().collect()))
    }

    /// The buckets of one line of [`Self::injections`].
    pub fn injection(&self, line: usize) -> Result<Outcome> {
        let worker = self.worker.borrow();
        let body = language::compile_items(worker.job().program(), self.injections[line])
            .map_err(|errors| anyhow!("{errors}"))?;
        match worker.machine().release(&body, &mut Unattended) {
            Ok(items) => Ok(worker.injection(items, 0)),
            _ => Err(anyhow!("`{}` does not evaluate", self.injections[line])),
        }
    }
}
