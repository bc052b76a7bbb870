//! Image names, judged by the real kubelet and by pulldoctor. The pull policy is Never, so no registry is asked.

use e2e::api::{items, text};
use e2e::*;

fn never(spec: &mut Value) {
    spec["containers"][0]["imagePullPolicy"] = json!("Never");
}

fn names() -> Vec<String> {
    let hosts = [
        "localhost",
        "r.test:5000",
        "R.Test",
        "r.test:",
        "r.test:x",
        "r.test:99999",
        "r-.test",
        "r_x.test",
        "r_x.test:1",
        "r.test.",
        "[::1]:5000",
        "[::1%lo]",
        "Team",
        "https://r.test",
    ];
    let paths = ["a__b", "a___b", "a---b", "a..b", "a.-b", "-a", "a_", "a//b", "a/", "App", "a b", "é", "${APP}"];
    let tags =
        ["_x", ".x", "-x", "V1", "1+2", "", "a:b", "{{.Tag}}", &"t".repeat(128), &"t".repeat(129)].map(str::to_owned);
    let hex = |length| "a".repeat(length);
    let digests =
        [("sha256", hex(64)), ("sha256", hex(63)), ("sha256", "A".repeat(64)), ("sha512", hex(128)), ("md5", hex(32))];
    let mut names = vec![hex(64), hex(63), "r.test:5000".to_owned(), format!("r.test/a:1@sha256:{}", hex(64))];
    names.extend(hosts.map(|host| format!("{host}/app")));
    names.extend(paths.map(|path| format!("r.test/{path}")));
    names.extend(tags.map(|tag| format!("r.test/app:{tag}")));
    names.extend(digests.map(|(algorithm, hex)| format!("r.test/app@{algorithm}:{hex}")));
    names.extend([255, 256].map(|length| format!("r.test/{}", "p".repeat(length))));
    names
}

#[test]
fn the_parser_accepts_what_kubelet_accepts() {
    let namespace = Namespace::create();
    let names = names();
    let container = |(index, name)| json!({"name": format!("c{index}"), "image": name, "imagePullPolicy": "Never"});
    namespace
        .workload("many", "")
        .edit(|spec| spec["containers"] = names.iter().enumerate().map(container).collect())
        .pod();

    let diagnoses = wait_for("a diagnosis of each name", || {
        let mut diagnoses = namespace.diagnoses();
        diagnoses.retain(|diagnosis| !diagnosis.status("cause").is_empty());
        if diagnoses.len() == names.len() {
            Ok(diagnoses)
        } else {
            Err(format!("{} of {}", diagnoses.len(), names.len()))
        }
    });
    let pod = namespace.pods().remove(0);
    for diagnosis in diagnoses {
        let container = &diagnosis["status"]["affected"]["containers"][0];
        let status = items(&pod["status"]["containerStatuses"]).iter().find(|status| status["name"] == *container);
        println!("{}", diagnosis.status("summary"));
        // Only the parser's own verdict says why a name is invalid, or that it is valid.
        match text(&status.unwrap()["state"]["waiting"]["reason"]) {
            "InvalidImageName" => diagnosis.mentions("summary", "is not a valid image name: "),
            "ErrImageNeverPull" => diagnosis.mentions("cause", "ImageNeverPull").has("ReferenceValid", "True"),
            // Kubelet accepts these. CRI-O has a stricter parser, and no registry for a short name.
            "ImageInspectError" if Runtime::get() == Runtime::CriO => {
                let is_short = diagnosis.status("runtimeError").contains("short-name");
                diagnosis.mentions("cause", if is_short { "ShortNameUnresolved" } else { "InvalidImageName" })
            }
            reason => panic!("kubelet says {reason} of {diagnosis:?}"),
        };
    }
}

#[test]
fn a_name_that_cannot_be_pulled_is_corrected() {
    Namespace::create().cases(&[
        ("scheme", &|case| {
            case.workload(&format!("https://{}", case.image(OPEN))).deployment(1);
            case.is_fixed_by(&case.confirmed("InvalidImageName", "https://"), false);
        }),
        ("upper", &|case| {
            case.workload(&case.image(OPEN).replace("upper", "Upper")).pod();
            case.is_fixed_by(&case.confirmed("InvalidImageName", "case"), false);
        }),
        ("never", &|case| {
            case.workload(&case.image(OPEN)).edit(never).deployment(1);
            case.confirmed("ImageNeverPull", "The pull policy is Never").mentions("fixes", "IfNotPresent");
        }),
    ]);
}
