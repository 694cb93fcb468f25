//! `Draft::run` on several threads.

use brownian_engine::{Draft, Ending};
use model::JobOptions;

use crate::interleaving::{draft, printed};

const SQUARES: &str = "let square = replace Task:i by i * i in let add = replace a::Int, b::Int by a + b in
                       < square, add, for i in 1..500 yield Task:i >";

fn in_buckets() -> JobOptions {
    JobOptions { bucket_molecules: Some(10), ..JobOptions::default() }
}

#[test]
fn threads_reach_the_same_result() {
    let finished = draft(SQUARES).run(&in_buckets(), 3, |_| true).unwrap();
    assert_eq!((finished.ending, printed(&finished.contents.molecules)), (Ending::Inert, vec!["41791750".to_owned()]));
    assert_eq!((finished.tally.reactions(), finished.threads.iter().sum()), (999, 999));
}

#[test]
fn a_stopped_run_goes_on_from_where_it_was() {
    for (options, threads) in [(JobOptions::default(), 1), (in_buckets(), 3)] {
        let first = draft(SQUARES);
        let job = first.job().clone();
        let stopped =
            first.run(&JobOptions { max_reactions: Some(300), ..options.clone() }, threads, |_| true).unwrap();
        assert_eq!(stopped.ending, Ending::ReactionLimit);
        let resumed =
            Draft::resume(&job, stopped.contents.molecules).unwrap().run(&options, threads, |_| true).unwrap();
        assert_eq!(printed(&resumed.contents.molecules), ["41791750"]);
        assert_eq!(stopped.tally.reactions() + resumed.tally.reactions(), 999);
    }
}

#[test]
fn endless_reactions_can_be_stopped() {
    let source = "let spin(n) = spin(n) in let start = replace n::Int by spin(n) in < start, 1..4 >";
    for threads in [1, 2] {
        let timed = draft(source)
            .run(&JobOptions { timeout_ms: Some(300), ..JobOptions::default() }, threads, |_| true)
            .unwrap();
        assert_eq!(
            (timed.ending, timed.at_work.len(), printed(&timed.contents.molecules).len()),
            (Ending::TimedOut, 1, 4)
        );
        assert_eq!(draft(source).run(&in_buckets(), threads, |_| false).unwrap().ending, Ending::Cancelled);
    }
}
