//! `example`: the programs under `examples/`, built into the binary.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser};

use super::Cli;
use super::folder::{Folder, Name};
use super::problem::{Problem, Result};
use super::terminal::{print_table, say};

macro_rules! files {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../../examples-data/", $name)))),*]
    };
}

struct BuiltIn {
    name: &'static str,
    about: &'static str,
    /// The command, and the options that it has unless the user gives them. `@` marks one of its files.
    command: [&'static str; 2],
    options: &'static [[&'static str; 2]],
    tool_arguments: &'static [&'static str],
    files: &'static [(&'static str, &'static [u8])],
}

const PLAIN: BuiltIn =
    BuiltIn { name: "", about: "", command: ["", ""], options: &[], tool_arguments: &[], files: &[] };

const EXAMPLES: &[BuiltIn] = &[
    BuiltIn {
        name: "primes",
        about: "counts primes and twin primes past a trillion",
        command: ["run", "@primes.hocl"],
        files: files!["primes.hocl"],
        ..PLAIN
    },
    BuiltIn {
        name: "mandelbrot",
        about: "draws mandelbrot/mandelbrot.png with a C program",
        command: ["run", "@mandelbrot.hocl"],
        options: &[["--output", "mandelbrot"]],
        files: files!["mandelbrot.hocl", "kernels/mandelbrot.wasm", "kernels/mandelbrot.c"],
        ..PLAIN
    },
    BuiltIn {
        name: "epidemic",
        about: "sweeps a C simulator over a table with `map`, into epidemic/",
        command: ["map", "@kernels/epidemic.wasm"],
        options: &[["--input", "@data/epidemic.csv"], ["--output", "epidemic"]],
        tool_arguments: &["--", "--beta", "{beta}", "--seed", "{seed}"],
        files: files![
            "kernels/epidemic.wasm",
            "kernels/epidemic.c",
            "data/epidemic.csv",
            "kernels/wasi-cc.sh",
            "kernels/wasi-port.c",
            "kernels/wasi-port.cpp",
            "kernels/wasi-port.h"
        ],
    },
    BuiltIn {
        name: "knapsack",
        about: "packs a knapsack by branch and bound",
        command: ["run", "@knapsack.hocl"],
        options: &[["--input", "@data/knapsack.csv"]],
        files: files!["knapsack.hocl", "data/knapsack.csv"],
        ..PLAIN
    },
    BuiltIn {
        name: "kmers",
        about: "counts the k-mers of a FASTA file",
        command: ["run", "@kmers.hocl"],
        options: &[["--input", "@data/reads.fasta"]],
        files: files!["kmers.hocl", "data/reads.fasta"],
        ..PLAIN
    },
    BuiltIn {
        name: "matrix",
        about: "multiplies two sparse matrices",
        command: ["run", "@matrix.hocl"],
        files: files!["matrix.hocl"],
        ..PLAIN
    },
    BuiltIn {
        name: "workflow",
        about: "repairs a failed simulation by injecting a rule",
        command: ["run", "@workflow.hocl"],
        files: files!["workflow.hocl", "kernels/epidemic.wasm", "kernels/epidemic.c"],
        ..PLAIN
    },
    BuiltIn {
        name: "service",
        about: "rebinds a service as failures and policies come in",
        command: ["run", "@service.hocl"],
        files: files!["service.hocl"],
        ..PLAIN
    },
];

#[derive(Args)]
pub struct Example {
    /// Which example to run [default: list them]
    name: Option<String>,
    /// Write its files into this folder, and do not run it
    #[arg(long, value_name = "DIR", requires = "name", conflicts_with = "options")]
    copy: Option<PathBuf>,
    /// Options for `run` or `map`, such as --peers 3
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<String>,
}

impl Example {
    pub fn run(self) -> Result {
        let Some(name) = &self.name else {
            return print_table(EXAMPLES.iter().map(|example| [example.name.into(), example.about.into()]));
        };
        let example = EXAMPLES.iter().find(|example| example.name.eq_ignore_ascii_case(name.trim_end_matches(".hocl")));
        let example = example.ok_or_else(|| {
            Problem::wrong(format!("there is no example `{name}`")).help("`brownian example` lists them")
        })?;

        if let Some(root) = &self.copy {
            let line = example.unpack(&Folder::create(root)?, &[])?.join(" ".as_ref());
            say(format!("to run it: `{}`", line.display()));
            return Ok(());
        }
        let scratch = tempfile::tempdir().map_err(Problem::file("make a folder in", &std::env::temp_dir()))?;
        let line = example.unpack(&Folder::create(scratch.path())?, &self.options)?;
        Cli::try_parse_from(line).map_err(Problem::from)?.command.run()
    }
}

impl BuiltIn {
    /// Writes the files, and returns the command line that runs them.
    fn unpack(&self, folder: &Folder, given: &[String]) -> Result<Vec<OsString>> {
        let files = self
            .files
            .iter()
            .map(|&(name, contents)| Ok((Name::new(name).map_err(Problem::wrong)?, contents.to_vec().into())));
        folder.write_all(&files.collect::<Result<Vec<_>>>()?, false)?;

        let is_given = |option: &str| given.iter().any(|word| word.split('=').next() == Some(option));
        let defaults = self.options.iter().filter(|[option, _]| !is_given(option)).flatten();
        let own = ["brownian"].iter().chain(&self.command).chain(defaults);
        let resolve = |word: &&str| word.strip_prefix('@').map_or(word.into(), |file| folder.root.join(file).into());
        let tool_arguments = self.tool_arguments.iter().map(OsString::from);
        Ok(own.map(resolve).chain(given.iter().map(OsString::from)).chain(tool_arguments).collect())
    }
}
