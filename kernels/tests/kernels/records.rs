//! A replay of calls that the clock or a machine's caps cut short.

use brownian_kernels::StepTerms;
use model::{CallRecord, Cut};

use crate::Fixture;
use crate::commands::probe;

/// What the call gives and the work that it counts, twice over, with the step's records.
fn step(fixture: &mut Fixture, terms: StepTerms, arguments: &str) -> ([(String, u64); 2], Vec<CallRecord>) {
    fixture.externs.begin_step(terms);
    ([(); 2].map(|()| (fixture.says(arguments), fixture.tally.work)), fixture.externs.end_step())
}

fn replay(records: &[CallRecord]) -> StepTerms {
    StepTerms { replay: Some(records.into()), ..StepTerms::default() }
}

#[test]
fn a_call_that_timed_out_is_replayed_to_the_same_instruction() {
    let (mut probe, call) = (probe(), r#"["print"], "", [], [Timeout:0.03]"#);
    let (calls, records) = step(&mut probe, StepTerms::default(), call);
    assert!(calls[0].0.starts_with("TimedOut:") && calls[0] == calls[1], "{calls:?}");
    assert!(matches!(records[..], [CallRecord { milliseconds: 30.., cut: Some(Cut::Time(_)), .. }]));
    assert_eq!(step(&mut probe, replay(&records), call), (calls, records));
}

#[test]
fn a_replay_has_no_time_out_of_its_own() {
    let (calls, _) = step(&mut probe(), replay(&[]), r#"["sweep", "500"], "", [], [Timeout:0.000001]"#);
    assert!(calls[0].0.starts_with("(Exit:0):"), "{calls:?}");
}

#[test]
fn a_call_that_outgrows_the_largest_machine_fails_and_a_larger_one_can_replay_that() {
    for (call, trouble, limit) in [
        (r#"["hoard"], """#, "OutOfMemory", "32 MiB of memory, the most"),
        (r#"["fill"], """#, "Host(", "0.125 MiB of disk, the most"),
    ] {
        let (mut probe, terms) = (probe(), StepTerms { disk_cap: Some(1 << 17), ..StepTerms::default() });
        probe.tally.memory_cap = 32 << 20;
        assert!(step(&mut probe, terms.clone(), call).0[0].0.starts_with(trouble));
        let (calls, records) = step(&mut probe, StepTerms { last_resort: true, ..terms }, call);
        assert!(calls[0].0.contains(limit), "{calls:?}");
        probe.tally.memory_cap = usize::MAX;
        assert_eq!(step(&mut probe, replay(&records), call), (calls, records));
    }
}
