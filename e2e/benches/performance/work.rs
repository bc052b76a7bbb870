//! What is done for each diagnosis, which shows where its time goes.

use std::collections::BTreeMap;

use e2e::api::text;
use e2e::*;

pub struct Work {
    api_calls: usize,
    replays: f64,
    replay_seconds: f64,
    /// By program.
    cpu_seconds: BTreeMap<String, f64>,
}

impl Work {
    pub fn so_far() -> Work {
        let of_replays = |part| controller::metric(&format!("pulldoctor_probe_duration_seconds_{part}"), &[]);
        Work {
            api_calls: controller::api_calls().len(),
            replays: of_replays("count").unwrap_or_default(),
            replay_seconds: of_replays("sum").unwrap_or_default(),
            cpu_seconds: Process::cpu_seconds_by_program(),
        }
    }

    pub fn print_since(before: &Work, diagnoses: usize) {
        let now = Work::so_far();
        let each = |total: f64| total / diagnoses as f64;
        let replays = now.replays - before.replays;
        let replay_millis = 1000.0 * (now.replay_seconds - before.replay_seconds) / replays;
        println!("       each: {:.1} replays of {replay_millis:.1} ms", each(replays));
        for (program, seconds) in &now.cpu_seconds {
            let millis = each(1000.0 * (seconds - before.cpu_seconds.get(program).unwrap_or(&0.0)));
            if millis >= 1.0 {
                println!("       each: {millis:.1} ms of CPU in {program}");
            }
        }

        let mut by_kind: BTreeMap<String, (f64, f64)> = BTreeMap::new();
        for call in controller::api_calls().iter().skip(before.api_calls).filter(|call| call["verb"] != "watch") {
            let time = |field| text(&call[field]).parse::<jiff::Timestamp>().expect("the audit log has times");
            let kind = format!("{} {}", text(&call["verb"]), text(&call["objectRef"]["resource"]));
            let (count, millis) = by_kind.entry(kind).or_default();
            *count += 1.0;
            *millis += time("stageTimestamp").duration_since(time("requestReceivedTimestamp")).as_millis_f64();
        }
        for (kind, (count, millis)) in by_kind.into_iter().filter(|(_, (count, _))| each(*count) >= 0.5) {
            println!("       each: {:.1} times {kind}, of {:.1} ms", each(count), millis / count);
        }
    }
}
