//! The cluster's processes, seen from its hub.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;

use crate::{sh, state_path, wait_for};

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn controller() -> Process {
        wait_for("the controller's process", || Self::find("/pulldoctor\0controller").ok_or("none"))
    }

    /// The first process whose command line starts so.
    pub fn find(command: &str) -> Option<Process> {
        Process::all().find(|process| process.read("cmdline").starts_with(command))
    }

    /// The process that a container started with.
    pub fn of_container(id: &str) -> Option<Process> {
        Process::all().find(|process| {
            !id.is_empty() && process.read("cgroup").contains(id) && process.read("cmdline").starts_with('/')
        })
    }

    fn all() -> impl Iterator<Item = Process> {
        assert!(state_path("pki").is_dir(), "only the cluster's own processes may be found");
        let pids = fs::read_dir("/proc")
            .expect("/proc is readable")
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.map(Process)
    }

    /// Empty once the process has ended.
    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    pub fn resident_mib(&self) -> f64 {
        self.mib("VmRSS:")
    }

    /// What is resident, less the mapped binary, which the kernel may drop at any time.
    pub fn anonymous_mib(&self) -> f64 {
        self.mib("RssAnon:")
    }

    pub fn peak_mib(&self) -> f64 {
        self.mib("VmHWM:")
    }

    /// User and system time so far.
    pub fn cpu_seconds(&self) -> f64 {
        self.cpu_seconds_if_alive().expect("the process lives")
    }

    /// The controller and the agents count as two programs.
    pub fn cpu_seconds_by_program() -> BTreeMap<String, f64> {
        let mut totals = BTreeMap::new();
        for process in Process::all() {
            let mut program = process.read("comm").trim().to_owned();
            if program == "pulldoctor" {
                program = process.read("cmdline").split('\0').nth(1).unwrap_or_default().to_owned();
            }
            *totals.entry(program).or_default() += process.cpu_seconds_if_alive().unwrap_or_default();
        }
        totals
    }

    fn cpu_seconds_if_alive(&self) -> Option<f64> {
        let stat = self.read("stat");
        let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        Some(ticks.map(|ticks| ticks.parse::<f64>().expect("ticks are a number")).sum::<f64>() / 100.0)
    }

    /// How often this text stands in the process's writable memory.
    pub fn count_in_memory(&self, text: &str) -> usize {
        let memory = fs::File::open(format!("/proc/{}/mem", self.0)).expect("root may read it");
        let count_in = |mapping: &str| {
            let (start, end) = mapping.split_once(" rw")?.0.split_once('-')?;
            let start = u64::from_str_radix(start, 16).ok()?;
            let mut bytes = vec![0; usize::try_from(u64::from_str_radix(end, 16).ok()? - start).ok()?];
            memory.read_exact_at(&mut bytes, start).ok()?;
            Some(String::from_utf8_lossy(&bytes).matches(text).count())
        };
        self.read("maps").lines().filter_map(count_in).sum()
    }

    pub fn signal(&self, signal: &str) {
        sh(&format!("kill -{signal} {}", self.0));
    }

    fn mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).expect("the process lives");
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        kib.expect("the kernel reports memory") / 1024.0
    }
}
