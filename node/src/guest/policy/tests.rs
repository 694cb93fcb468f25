use super::*;
use crate::guest::SENSING_PERIOD;

const MONDAY_NOON: u16 = 12 * 60;
const QUIET: Reading = Reading { cores: 8, load: 0.1, on_battery: false, since_input: None };

fn load(load: f64) -> Reading {
    Reading { load, ..QUIET }
}

/// A machine of eight cores that has been quiet, and whose readings follow a script.
struct Machine {
    policy: Policy,
    settings: Settings,
    now: Duration,
    changes: u32,
}

impl Machine {
    fn new(settings: &str) -> Self {
        let settings = Settings { threads: 8, ..Settings::parse(settings).unwrap() };
        let mut machine = Self { policy: Policy::default(), settings, now: Duration::ZERO, changes: 0 };
        machine.run(1.0, QUIET);
        machine.changes = 0;
        machine
    }

    fn verdict(&self) -> Result<usize, String> {
        self.policy.threads(&self.settings, || MONDAY_NOON).map_err(|reason| reason.text)
    }

    fn threads(&self) -> usize {
        self.verdict().unwrap_or(0)
    }

    /// The threads at the end.
    fn run(&mut self, seconds: f64, reading: Reading) -> usize {
        for _ in 0..(seconds / SENSING_PERIOD.as_secs_f64()) as u32 {
            let before = self.threads();
            self.now += SENSING_PERIOD;
            self.policy.observe(self.now, reading, &self.settings);
            self.changes += u32::from(self.threads() != before);
        }
        self.threads()
    }

    #[track_caller]
    fn says(&self, part: &str) {
        let reason = self.verdict().unwrap_err();
        assert!(reason.contains(part), "{reason}");
    }
}

#[test]
fn nothing_is_lent_before_the_load_is_known() {
    let reason = Policy::default().threads(&Settings::default(), || 0).unwrap_err().text;
    assert!(reason.contains("measuring"), "{reason}");
    assert_eq!(Machine::new("").threads(), 8);
}

#[test]
fn other_members_are_told_the_kind_of_reason() {
    let typing = Reading { since_input: Some(Duration::ZERO), ..QUIET };
    for (settings, reading, activity) in [
        ("", load(8.0), Activity::InUse),
        ("", typing, Activity::InUse),
        ("", Reading { on_battery: true, ..QUIET }, Activity::OnBattery),
        ("hours = 'Sun'", QUIET, Activity::OffHours),
    ] {
        let mut machine = Machine::new(settings);
        machine.run(1.0, reading);
        assert_eq!(machine.policy.threads(&machine.settings, || MONDAY_NOON).unwrap_err().activity, activity);
    }
}

#[test]
fn it_steps_back_within_a_second_by_as_many_threads_as_others_use() {
    // The load may begin just after a reading, so one period of the second is held back.
    let within = 1.0 - SENSING_PERIOD.as_secs_f64();
    let mut machine = Machine::new("");
    assert_eq!([1.0, 3.0, 4.0].map(|cores| machine.run(within, load(cores))), [7, 5, 0]);
    machine.says("other programs");
    assert_eq!(Machine::new("").run(within, Reading { cores: 2, ..load(1.0) }), 0);
}

#[test]
fn it_comes_back_only_after_a_calm() {
    let mut machine = Machine::new("");
    machine.run(5.0, load(8.0));
    assert_eq!(machine.run(9.0, QUIET), 0);
    machine.says("only just");
    machine.run(1.0, load(8.0));
    assert_eq!([9.0, 2.0].map(|seconds| machine.run(seconds, QUIET)), [0, 8]);
}

#[test]
fn short_bursts_change_nothing() {
    let mut machine = Machine::new("");
    for _ in 0..100 {
        machine.run(0.5, load(8.0));
        machine.run(2.0, QUIET);
    }
    assert_eq!((machine.threads(), machine.changes), (8, 0));
}

#[test]
fn load_that_hovers_at_a_threshold_costs_one_change() {
    let mut machine = Machine::new("");
    for _ in 0..20 {
        machine.run(30.0, load(0.55));
        machine.run(30.0, load(0.45));
    }
    assert_eq!((machine.threads(), machine.changes), (7, 1));
}

#[test]
fn load_that_keeps_coming_back_is_waited_out_and_later_forgotten() {
    let mut machine = Machine::new("");
    for _ in 0..60 {
        machine.run(5.0, load(8.0));
        machine.run(25.0, QUIET);
    }
    assert_eq!((machine.threads(), machine.changes), (0, 5));
    assert_eq!(machine.run(600.0, QUIET), 8);
    machine.run(5.0, load(8.0));
    assert_eq!(machine.run(11.0, QUIET), 8);
}

#[test]
fn a_loose_plug_does_not_make_it_flap() {
    let unplugged = Reading { on_battery: true, ..QUIET };
    let mut machine = Machine::new("");
    for _ in 0..20 {
        machine.run(3.0, QUIET);
        machine.run(0.3, unplugged);
    }
    machine.says("on battery");
    assert_eq!(machine.changes, 1);
    assert_eq!(Machine::new("on-battery = true").run(5.0, unplugged), 8);
}

#[test]
fn input_stops_it_at_once_until_the_rest_is_long_enough() {
    let rested = |seconds| Reading { since_input: Some(Duration::from_secs(seconds)), ..QUIET };
    let mut machine = Machine::new("");
    assert_eq!([180, 0, 179].map(|seconds| machine.run(0.3, rested(seconds))), [8, 0, 0]);
    machine.says("rested for 3m");
    assert_eq!(Machine::new("idle-after = '0s'").run(1.0, rested(0)), 8);
}

#[test]
fn always_overrides_the_sensors_but_not_the_hours() {
    let in_use = Reading { cores: 8, load: 8.0, on_battery: true, since_input: Some(Duration::ZERO) };
    assert_eq!(Machine::new("always = true\nhours = '9-17'").run(5.0, in_use), 8);
    Machine::new("always = true\nhours = '22-7'").says("outside its hours, which are 22-7");
}
