use super::*;

fn read(text: &str) -> Manifests {
    let mut manifests = Manifests::default();
    manifests.read("test.yaml", text.as_bytes(), "default").unwrap();
    manifests
}

fn images(text: &str) -> Vec<String> {
    let templates = read(text).templates;
    templates.iter().flat_map(|template| template.spec.pulls()).map(|(_, image)| image.to_owned()).collect()
}

fn error(text: &str) -> String {
    Manifests::default().read("test.yaml", text.as_bytes(), "default").unwrap_err().to_string()
}

#[test]
fn every_place_for_an_image_is_found() {
    let text = "
{apiVersion: v1, kind: Pod, spec: {initContainers: [{image: a}], containers: [{image: b}],
  volumes: [{image: {reference: c}}]}}
---
{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {containers: [{image: d}]}}}}}}
---
{apiVersion: v1, kind: PodTemplate, template: {spec: {containers: [{image: e}]}}}
---
{apiVersion: v1, kind: List,
  items: [{apiVersion: apps/v1, kind: DaemonSet, spec: {template: {spec: {containers: [{image: f}]}}}}]}
---
{apiVersion: v1, kind: PodList, items: [{spec: {containers: [{image: g}]}, status: {containers: [{image: no}]}}]}
---
{apiVersion: ray.io/v1, kind: RayCluster,
  spec: {groups: [{template: {spec: {containers: [{image: h}]}}}, {containers: [{image: i}]}]}}
";
    assert_eq!(images(text).concat(), "abcdefghi");
}

#[test]
fn patterns_patches_and_other_files_name_no_image() {
    let text = "
{apiVersion: kyverno.io/v1, kind: Policy, spec: {pattern: {containers: [{image: '!*:latest'}, {image: '{{x}}'}]}}}
---
{apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {containers: [{name: patched}]}}}}
---
{apiVersion: example.test/v1, kind: Thing, spec: {containers: [a, b], volumes: 3}}
---
{replicas: 2, containers: [{image: values-file}]}
";
    assert_eq!(images(text), [""; 0]);
    assert_eq!(images("{apiVersion: v1, kind: Pod, spec: {containers: [{image: }]}}"), [""]);
}

#[test]
fn an_operators_secrets_reach_its_templates() {
    let text = "{apiVersion: example.test/v1, kind: Db, \
        spec: {imagePullSecrets: [{name: s}], pod: {containers: [{image: a}]}}}";
    for text in [text, &text.replace("{name: s}", "s")] {
        assert_eq!(read(text).templates[0].spec.secret_names(), ["s"]);
    }
    assert!(read(&text.replace("[{name: s}]", "s")).warnings[0].contains("not checking a pod's spec in Db"));
}

#[test]
fn secrets_are_read_as_the_api_server_stores_them() {
    let secret = |fields: &str| {
        let text = format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, type: kubernetes.io/dockerconfigjson, {fields}}}"
        );
        read(&text).unapplied.secrets.remove(&("default".to_owned(), "s".to_owned())).unwrap()
    };
    let config = r#"{"auths": {"r.test": {"username": "u", "password": "p"}}}"#;
    assert_eq!(secret(&format!("data: {{.dockerconfigjson: {}}}", BASE64_STANDARD.encode(config))).entries().len(), 1);
    assert_eq!(
        secret(&format!("data: {{.dockerconfigjson: e30=}}, stringData: {{.dockerconfigjson: '{config}'}}"))
            .entries()
            .len(),
        1
    );
    for fields in ["data: {.dockerconfigjson: $PLACEHOLDER}", "stringData: {.dockerconfigjson: ENC}, sops: {}"] {
        assert!(matches!(secret(fields).contents, Contents::Unreadable(_)), "{fields}");
    }
}

#[test]
fn a_broken_file_is_refused_by_line_without_being_quoted() {
    let broken = error("kind: Secret\nstringData:\n  password: hunter2\n other: [\n");
    assert!(broken.contains("line 4") && !broken.contains("hunter2"), "{broken}");
    assert!(error("{\n\"kind\": \"Pod\"\n\"spec\": {}}").contains("line 3"));
    assert!(error("{\"kind\": \"Pod\"}\n{\"kind\": \"Pod\"}\n{\"kind\" 1}").contains("line 3"));
    assert!(error("kind: Pod\nspec:\n  {{- include \"x\" . }}\n  a: b\n").contains("render it first"));
    assert!(
        error("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: {image: a}}}").contains("Pod p")
    );
}

#[test]
fn nesting_and_aliases_are_bounded() {
    assert!(error(&"[".repeat(100_000)).starts_with("invalid"));
    let doublings: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(error(&format!("a0: &a0 x\n{doublings}")).starts_with("invalid YAML"));
}

#[test]
fn a_pod_without_its_kind_or_version_is_not_skipped_in_silence() {
    for half in ["apiVersion: v1", "kind: Pod"] {
        let warnings = read(&format!("{{{half}, spec: {{containers: [{{image: a}}]}}}}")).warnings;
        assert_eq!(warnings, ["test.yaml: not checking an object that lacks its kind or its apiVersion"]);
        assert_eq!(read(half).warnings, [""; 0]);
    }
}
