//! Standard output, standard error and Ctrl-C.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use tracing_subscriber::EnvFilter;

use super::problem::{Problem, Result, Status};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Text with its control characters replaced. Names and messages may come from other members, and must not steer the
/// terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Tells the user something on standard error. If that is closed, there is nobody left to tell.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(harmless(&format!("{message}\n")).as_bytes());
}

pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(Problem::printing)
}

pub fn print(text: impl Display) -> Result {
    print_with(|out| writeln!(out, "{}", harmless(&text.to_string())))
}

pub fn print_json(value: &impl Serialize) -> Result {
    print_with(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Prints rows in aligned columns.
pub fn print_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| harmless(&cell).replace('\n', " "))).collect();
    let width = |column: usize| rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    print_with(|out| {
        rows.iter().try_for_each(|row| {
            let pad = |(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None);
            let cells: Vec<_> = row.iter().map(String::as_str).zip(widths).map(pad).collect();
            writeln!(out, "{}", cells.join("  ").trim_end())
        })
    })
}

/// Prints rows under a header or, if there are none, says so.
pub fn print_list<const N: usize>(header: [&str; N], rows: Vec<[String; N]>, if_empty: &str) -> Result {
    if rows.is_empty() {
        say(if_empty);
        return Ok(());
    }
    print_table([header.map(String::from)].into_iter().chain(rows))
}

/// Sends logs to standard error: those that `BROWNIAN_LOG` selects, or else those that `default` does.
pub fn start_logs(default: &str) {
    let filter = EnvFilter::try_from_env("BROWNIAN_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    logs.with_ansi(io::stderr().is_terminal()).with_target(false).init();
}

/// From now on the first Ctrl-C only makes [`is_interrupted`] true, and the second ends the process.
pub fn catch_interrupt() -> Result {
    static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
    if IS_CAUGHT.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    on_interrupt(|| {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(Status::Interrupted as i32);
        }
    })
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Calls `handler` at each Ctrl-C or request to terminate, and when the terminal closes.
pub fn on_interrupt(handler: impl FnMut() + Send + 'static) -> Result {
    #[cfg(unix)]
    let installed = on_signals(handler);
    #[cfg(not(unix))]
    let installed = ctrlc::set_handler(handler);
    installed.map_err(|cause| Problem::wrong(format!("cannot listen for Ctrl-C: {cause}")))
}

#[cfg(unix)]
fn on_signals(mut handler: impl FnMut() + Send + 'static) -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    // Under `nohup` standard error is no terminal, and a hang-up must stay ignored.
    let hang_up = io::stderr().is_terminal().then_some(SIGHUP);
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    // Both the kernel and the shell report a hang-up, which is not the user insisting.
    let counts = |&(before, signal): &(usize, _)| before == 0 || signal != SIGHUP;
    std::thread::Builder::new().spawn(move || signals.forever().enumerate().filter(counts).for_each(|_| handler()))?;
    Ok(())
}
