//! `kubectl pulldoctor`: the same program under the name `kubectl-pulldoctor`, where `diagnose` is the default.

use std::ffi::OsString;
use std::path::Path;

/// Any other word is a pod's name, so that a pod called `controller` starts no controller.
const COMMANDS: [&str; 5] = ["diagnose", "wait", "check", "explain", "help"];
/// The command that the program runs under the name `kubectl_complete-pulldoctor`.
pub const COMPLETE: &str = "complete-for-kubectl";

/// The command and its arguments as they are to be read, given how the program was called.
pub fn adapt(command: clap::Command, mut arguments: Vec<OsString>) -> (clap::Command, Vec<OsString>) {
    match arguments.first().and_then(|program| Path::new(program).file_name()?.to_str()) {
        Some("kubectl-pulldoctor") => {}
        Some("kubectl_complete-pulldoctor") => {
            arguments.splice(1..1, [COMPLETE.into(), "--".into()]);
            return (command, arguments);
        }
        _ => return (command, arguments),
    }
    let is_about_the_plugin =
        matches!(&arguments[1..], [only] if ["-h", "--help", "-V", "--version"].iter().any(|flag| only == flag));
    match first_word(&command, &arguments).filter(|&at| COMMANDS.iter().any(|name| arguments[at] == *name)) {
        // kubectl's users put flags before the command as often as after it.
        Some(at) => arguments[1..=at].rotate_right(1),
        None if is_about_the_plugin => {}
        None => arguments.insert(1, "diagnose".into()),
    }
    let command = command.bin_name("kubectl pulldoctor").mut_subcommands(|subcommand| {
        let is_offered = COMMANDS.contains(&subcommand.get_name());
        subcommand.hide(!is_offered)
    });
    let examples = "Without a command, it runs diagnose:
  kubectl pulldoctor                          every failing pull in the namespace
  kubectl pulldoctor web-0 -n shop            one pod's
  kubectl pulldoctor wait deployment/web      until its images are pulled, or one won't be
  kubectl pulldoctor check -f deploy/         whether manifests will pull";
    (command.after_help(examples), arguments)
}

/// The candidates for the last word, in kubectl's format: one on each line, and then whether to offer files.
pub fn complete(command: clap::Command, words: &[String]) -> String {
    let (last, earlier) = words.split_last().map_or(("", words), |(last, earlier)| (last.as_str(), earlier));
    let chosen = earlier.iter().map(String::as_str).find(|word| COMMANDS.contains(word));
    let subcommand = command.find_subcommand(chosen.unwrap_or("diagnose"));
    let flags: Vec<&clap::Arg> = subcommand.into_iter().flat_map(clap::Command::get_arguments).collect();
    let open_flag = flags.iter().find(|flag| {
        flag.get_action().takes_values() && spellings(flag).any(|spelling| earlier.last() == Some(&spelling))
    });
    let candidates: Vec<String> = match open_flag {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
        None if last.starts_with('-') => flags.iter().filter_map(|flag| spellings(flag).next()).collect(),
        None if chosen.is_none() => COMMANDS.map(str::to_owned).into(),
        None => Vec::new(),
    };
    let directive = if candidates.is_empty() { ":0" } else { ":4" };
    let matching = candidates.iter().map(String::as_str).filter(|candidate| candidate.starts_with(last));
    matching.chain([directive]).flat_map(|line| [line, "\n"]).collect()
}

/// The long one first.
fn spellings(flag: &clap::Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(flag.get_short().map(|short| format!("-{short}")))
}

/// The index of the first argument that is neither a flag nor a flag's value.
fn first_word(command: &clap::Command, arguments: &[OsString]) -> Option<usize> {
    let flags = command.get_subcommands().flat_map(clap::Command::get_arguments);
    let with_value: Vec<String> = flags.filter(|flag| flag.get_action().takes_values()).flat_map(spellings).collect();
    (1..arguments.len()).find(|&at| {
        !arguments[at].as_encoded_bytes().starts_with(b"-") && with_value.iter().all(|flag| arguments[at - 1] != **flag)
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn read_as(line: &str) -> String {
        let arguments = adapt(crate::cli::Command::command(), line.split(' ').map(Into::into).collect()).1;
        arguments[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_word_is_a_pod_unless_it_is_a_command_for_users() {
        for (typed, meant) in [
            ("web-0 -n shop", "diagnose web-0 -n shop"),
            ("-A", "diagnose -A"),
            ("-n check web-0", "diagnose -n check web-0"),
            ("-n shop check --running", "check -n shop --running"),
            ("controller", "diagnose controller"),
            ("--help", "--help"),
        ] {
            assert_eq!(read_as(&format!("/bin/kubectl-pulldoctor {typed}")), meant);
        }
        assert_eq!(read_as("kubectl-pulldoctor"), "diagnose");
        assert_eq!(read_as("pulldoctor web-0"), "web-0");
        assert_eq!(read_as("kubectl_complete-pulldoctor --he"), "complete-for-kubectl -- --he");
    }

    #[test]
    fn kubectl_is_offered_commands_flags_and_values() {
        let offered =
            |line: &str| complete(crate::cli::Command::command(), &Vec::from_iter(line.split(' ').map(Into::into)));
        assert_eq!(offered("-n shop w"), "wait\n:4\n");
        assert_eq!(offered("wait --ti"), "--timeout\n:4\n");
        assert_eq!(offered("-o j"), "json\n:4\n");
        assert_eq!(offered("check -f "), ":0\n");
    }
}
