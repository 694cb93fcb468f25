//! The processor time of native commands, which a node must not take for its owner's.

use std::fs;
use std::time::Duration;

/// The time that this process's descendants have used, whether they have ended or not.
pub fn cpu_time() -> Duration {
    if !super::site::has_launched() {
        return Duration::ZERO;
    }
    let (mut ticks, mut queue) = (0, vec!["self".to_owned()]);
    while let Some(process) = queue.pop() {
        // A parent is read before its children, so one that ends meanwhile is missed once and never counted twice.
        let stat = fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
        let fields = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
        // The times of the process itself, in user and in system mode, come before those of its ended children.
        let times = fields.split_whitespace().skip(11).take(4).skip(if process == "self" { 2 } else { 0 });
        ticks += times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>();
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            queue.extend(children.split_whitespace().map(String::from));
        }
    }
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}
