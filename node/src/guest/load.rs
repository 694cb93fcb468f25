//! How many cores' worth of work the whole machine is doing.

#[cfg(target_os = "linux")]
pub use self::linux::Load;

#[cfg(not(target_os = "linux"))]
pub struct Load(sysinfo::System);

#[cfg(not(target_os = "linux"))]
impl Load {
    pub fn new() -> Option<Self> {
        let mut system = super::sensors::system()?;
        system.refresh_cpu_usage();
        Some(Self(system))
    }

    /// The machine's cores, and how many of them were busy since the last reading.
    pub fn read(&mut self) -> Option<(usize, f64)> {
        self.0.refresh_cpu_usage();
        let cores = self.0.cpus().len();
        Some((cores, f64::from(self.0.global_cpu_usage()) / 100.0 * cores as f64))
    }
}

/// `sysinfo` counts steal time as load. That is time which a hypervisor gave to another virtual machine, so the owner of
/// this one gains nothing if the node gives way.
#[cfg(target_os = "linux")]
mod linux {
    /// The counters of `/proc/stat`, in clock ticks.
    pub struct Load {
        cores: usize,
        busy: u64,
        total: u64,
    }

    impl Load {
        pub fn new() -> Option<Self> {
            Self::parse(&std::fs::read_to_string("/proc/stat").ok()?)
        }

        /// The machine's cores, and how many of them were busy since the last reading.
        pub fn read(&mut self) -> Option<(usize, f64)> {
            let before = std::mem::replace(self, Self::new()?);
            Some((self.cores, self.busy_cores_since(&before)))
        }

        fn parse(stat: &str) -> Option<Self> {
            let mut lines = stat.lines().filter(|line| line.starts_with("cpu"));
            let ticks: Vec<u64> = lines.next()?.split_whitespace().skip(1).map_while(|it| it.parse().ok()).collect();
            // The columns after these, for this machine's own guests, are part of `user` and `nice` already.
            let [user, nice, system, idle, iowait, irq, softirq, steal] = *ticks.first_chunk()?;
            let busy = user + nice + system + irq + softirq;
            Some(Self { cores: lines.count().max(1), busy, total: busy + idle + iowait + steal })
        }

        fn busy_cores_since(&self, before: &Self) -> f64 {
            let (busy, total) = (self.busy.saturating_sub(before.busy), self.total.saturating_sub(before.total));
            self.cores as f64 * busy as f64 / total.max(busy).max(1) as f64
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn steal_time_is_not_load() {
            let stat = |ticks| Load::parse(&format!("cpu  {ticks}\ncpu0 0\ncpu1 0\nintr 7\n")).unwrap();
            let busy = |ticks| stat(ticks).busy_cores_since(&stat("100 0 100 100 0 0 0 100 0 0"));
            assert_eq!(busy("100 0 100 120 0 0 0 280 0 0"), 0.0);
            assert_eq!(busy("130 10 105 150 0 2 3 200 30 0"), 0.5);
            assert_eq!(busy("300 0 100 100 0 0 0 100 0 0"), 2.0);
            assert!(Load::new().is_some());
        }
    }
}
