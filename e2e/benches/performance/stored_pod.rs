//! The API server takes a quarter of an hour to create 150,000 pods. So one pod goes through it, and the others are
//! copies of what it stored, put straight into etcd.

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::api::{self, text};
use e2e::*;

const PER_TRANSACTION: usize = 100;

/// A pod as etcd holds it.
pub struct StoredPod {
    key: String,
    protobuf: Vec<u8>,
    uid: String,
}

impl StoredPod {
    pub fn read(namespace: &str, name: &str) -> StoredPod {
        let pod = api::get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).expect("the pod exists");
        let key = format!("/registry/pods/{namespace}/{name}");
        let stored = etcd("range", &json!({"key": BASE64_STANDARD.encode(&key)}));
        let protobuf = BASE64_STANDARD.decode(text(&stored["kvs"][0]["value"])).expect("etcd gives base64");
        StoredPod { key, protobuf, uid: text(&pod["metadata"]["uid"]).to_owned() }
    }

    /// Pods that are stored together share a resource version, so a watch that resumes there would skip some.
    pub fn copy_one(&self, number: usize, changes: Vec<(String, String)>) {
        self.copy(number..=number, |_| changes.clone());
    }

    /// Stores a copy for each number, with a UID of its own and with `changes` made wherever their text stands.
    pub fn copy(&self, numbers: impl Iterator<Item = usize>, changes: impl Fn(usize) -> Vec<(String, String)>) {
        let put = |n: usize| {
            let mut key = self.key.clone();
            let mut pod = self.protobuf.clone();
            let uid = (self.uid.clone(), format!("{n:08}{}", &self.uid[8..]));
            for (old, new) in changes(n).into_iter().chain([uid]) {
                assert_eq!(old.len(), new.len(), "another length would break the protobuf");
                key = key.replace(&old, &new);
                for at in 0..=pod.len() - old.len() {
                    if pod[at] == old.as_bytes()[0] && pod[at..].starts_with(old.as_bytes()) {
                        pod[at..at + new.len()].copy_from_slice(new.as_bytes());
                    }
                }
            }
            json!({"request_put": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(pod)}})
        };
        for batch in Vec::from_iter(numbers).chunks(PER_TRANSACTION) {
            etcd("txn", &json!({"success": Vec::from_iter(batch.iter().copied().map(put))}));
        }
    }
}

fn etcd(call: &str, body: &Value) -> Value {
    let reply = api::http(|client| client.post(format!("http://127.0.0.1:2379/v3/kv/{call}")).body(body.to_string()));
    let reply = reply.expect("etcd answers");
    assert!(reply.status().is_success(), "etcd says {}", reply.body());
    serde_json::from_str(reply.body()).expect("etcd gives JSON")
}
