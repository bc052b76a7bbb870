//! Blocking JSON calls to the API server as its administrator. They are far cheaper than kubectl, so poll with these.

use std::sync::LazyLock;
use std::time::Duration;
use std::{future, thread};

use axum::http;
use serde_json::Value;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

use crate::{certificate, state_path};

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    certificate::crypto().install_default().expect("no other provider is installed");
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime starts");
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(future::pending::<()>()));
    handle
});

static KUBERNETES: LazyLock<kube::Client> = LazyLock::new(|| {
    // Never the default kubeconfig, which may be a cluster that matters.
    let kubeconfig = kube::config::Kubeconfig::read_from(state_path("pki/admin.kubeconfig"));
    block_on(async {
        let kubeconfig = kubeconfig.expect("the cluster has a kubeconfig");
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
        config.expect("the kubeconfig is valid").try_into().expect("a client can be built")
    })
});

static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    block_on(async { reqwest::Client::builder().timeout(Duration::from_secs(60)).build() }).expect("a client is built")
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    RUNTIME.spawn(task)
}

/// For calls that stream.
pub fn client() -> kube::Client {
    KUBERNETES.clone()
}

/// The object at this path; `None` if there is none.
pub fn get(path: &str) -> Option<Value> {
    match call("GET", path, None) {
        Ok(object) => Some(object),
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        Err(error) => panic!("GET {path}: {error}"),
    }
}

pub fn list(path: &str) -> Vec<Value> {
    let list = get(path).unwrap_or_else(|| panic!("the API server has no {path}"));
    list["items"].as_array().cloned().unwrap_or_default()
}

pub fn create(path: &str, object: &Value) -> Value {
    call("POST", path, Some(object)).unwrap_or_else(|error| panic!("POST {path}: {error}"))
}

/// Applies a JSON merge patch.
pub fn patch(path: &str, patch: &Value) -> Value {
    call("PATCH", path, Some(patch)).unwrap_or_else(|error| panic!("PATCH {path}: {error}"))
}

pub fn delete(path: &str) {
    call("DELETE", path, None).unwrap_or_else(|error| panic!("DELETE {path}: {error}"));
}

/// Any call, for when an error is expected.
pub fn call(method: &str, path: &str, body: Option<&Value>) -> kube::Result<Value> {
    let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let request = http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body);
    block_on(KUBERNETES.request(request.expect("the path is a valid URI")))
}

/// Sends a request to any other server of the cluster, and gives the headers and body of its successful reply.
pub fn http(
    build: impl FnOnce(&reqwest::Client) -> reqwest::RequestBuilder,
) -> reqwest::Result<http::Response<String>> {
    let request = build(&HTTP);
    block_on(async {
        let response = request.send().await?.error_for_status()?;
        let headers = response.headers().clone();
        let mut reply = http::Response::new(response.text().await?);
        *reply.headers_mut() = headers;
        Ok(reply)
    })
}

/// A string field, or "" where it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field, or nothing where it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
